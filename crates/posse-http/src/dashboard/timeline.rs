//! When the waiting gangs will start, beside the reservations and the maintenance windows.

use posse::{Forecast, Name, Posse, Seconds, Time};
use posse_engine::api::{Occupancy, ReservedRoom};
use posse_wire::views::{Window, seconds};
use serde::Serialize;

use crate::params::Params;
use crate::problem::{Answer, Problem};
use crate::search::Search;
use crate::site::Runtime;

/// The first so many gangs to start are listed, and all that have a reservation.
const MOST_GANGS: usize = 15;
const MOST_WINDOWS: usize = 10;

#[derive(Serialize)]
struct Timeline {
    /// `None` until a forecast is ready.
    forecast_at: Option<Seconds>,
    gangs: Vec<Start>,
    /// How many waiting gangs the forecast has, and how many of those never start.
    waiting: usize,
    never: usize,
    /// How many running gangs have no estimate, or are past it.
    without_estimates: usize,
    windows: Vec<Window>,
    all_windows: usize,
}

#[derive(Serialize)]
struct Start {
    gang: Name,
    tasks: u32,
    start: Option<Seconds>,
    estimate: Option<Seconds>,
    reservation: Option<Reservation>,
}

#[derive(Serialize)]
struct Reservation {
    /// `None` if the room is held with no start in sight.
    start: Option<Seconds>,
    nodes: usize,
}

pub(super) async fn timeline(runtime: Runtime, params: Params) -> Answer {
    runtime.tell(runtime.read_large(move |posse| draw(posse, &params)).await?).await
}

fn draw(posse: &Posse, params: &Params) -> Result<Timeline, Problem> {
    let search = Search::with_queues(params, posse)?;
    let Occupancy { reservations, .. } = posse.occupancy().wait()?;
    let (forecast, none) = (posse.recent_forecast().wait()?, Forecast::default());
    let Forecast { gangs, without_estimates, .. } = forecast.as_deref().unwrap_or(&none);

    // A forecast may be some seconds old, and a gang may have started since.
    let mut waiting: Vec<_> =
        gangs.iter().filter_map(|gang| Some((gang, posse.status(&gang.gang).ok()?))).collect();
    waiting.retain(|(_, status)| {
        status.is_waiting && search.as_ref().is_none_or(|of| of.finds_gang(&status.info))
    });
    waiting.sort_by_key(|(gang, _)| gang.start.unwrap_or(Time::from_millis(u64::MAX)));
    let listed = waiting.iter().enumerate().filter_map(|(at, (gang, status))| {
        let reservation = reservations.iter().find(|room| room.gang == gang.gang).map(Reservation::of);
        (at < MOST_GANGS || reservation.is_some()).then(|| Start {
            gang: gang.gang.clone(),
            tasks: gang.tasks,
            start: gang.start.map(seconds),
            estimate: status.info.estimate().map(Seconds),
            reservation,
        })
    });
    let mut windows = Window::all(posse.maintenance().wait()?);
    let all_windows = windows.len();
    windows.truncate(MOST_WINDOWS);
    Ok(Timeline {
        forecast_at: forecast.as_ref().map(|forecast| seconds(forecast.time)),
        gangs: listed.collect(),
        waiting: waiting.len(),
        never: waiting.iter().filter(|(gang, _)| gang.start.is_none()).count(),
        without_estimates: without_estimates.len(),
        windows,
        all_windows,
    })
}

impl Reservation {
    fn of(room: &ReservedRoom) -> Self {
        Self { start: room.start.map(seconds), nodes: room.nodes.len() }
    }
}
