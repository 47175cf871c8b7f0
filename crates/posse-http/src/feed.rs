//! The event stream. The latest events are kept, so that a reader can go on after a broken connection.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use axum::Extension;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use posse::{Error, Event, Events, Posse};
use posse_wire::views;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use crate::params::Params;
use crate::problem::{Answer, Problem};
use crate::site::{Gate, Runtime};
use crate::tokens::Grant;

/// An event counts once, and once more for each of its tasks.
const KEPT: usize = 262_144;
const MAX_READERS: usize = 128;
const BATCH: usize = 256;

pub(crate) struct Feed {
    /// Tells this runtime's numbers from those of any other.
    epoch: u64,
    log: watch::Receiver<Log>,
    readers: Arc<Semaphore>,
    _pump: JoinSet<()>,
}

#[derive(Default)]
struct Log {
    events: VecDeque<Event>,
    weight: usize,
    /// The number of the event to come.
    end: u64,
}

impl Log {
    fn push(&mut self, event: Event) {
        (self.weight, self.end) = (self.weight + weight(&event), event.number + 1);
        self.events.push_back(event);
        while self.weight > KEPT && self.events.len() > 1 {
            self.weight -= self.events.pop_front().as_ref().map_or(0, weight);
        }
    }

    /// `None` if some of them are no longer kept.
    fn from(&self, number: u64) -> Option<Vec<Event>> {
        let skipped = self.events.len().checked_sub(usize::try_from(self.end.checked_sub(number)?).ok()?)?;
        Some(self.events.range(skipped..).take(BATCH).cloned().collect())
    }
}

fn weight(event: &Event) -> usize {
    1 + event.kind.tasks().len()
}

impl Feed {
    /// It starts with the first reader, so that a runtime which nobody follows pays nothing.
    pub(crate) async fn start(posse: Posse, gate: Option<Gate>) -> Result<Self, Problem> {
        let (snapshot, events) = posse.subscribe().await?;
        let ((writer, log), mut pump) =
            (watch::channel(Log { end: snapshot.next_event, ..Log::default() }), JoinSet::new());
        pump.spawn(async { drop(fill(posse, events, gate, writer).await) });
        let epoch = uuid::Uuid::new_v4().as_u64_pair().1;
        Ok(Self { epoch, log, readers: Arc::new(Semaphore::new(MAX_READERS)), _pump: pump })
    }
}

async fn fill(
    posse: Posse,
    mut events: Events,
    gate: Option<Gate>,
    log: watch::Sender<Log>,
) -> Result<(), Problem> {
    loop {
        let first = match events.recv().await {
            Err(Error::Lagged) => {
                let snapshot;
                (snapshot, events) = posse.subscribe().await?;
                log.send_replace(Log { end: snapshot.next_event, ..Log::default() });
                continue;
            }
            first => first?,
        };
        let rest = std::iter::from_fn(|| events.try_recv().ok().flatten());
        let batch: Vec<Event> = std::iter::once(first).chain(rest).take(KEPT / 16).collect();
        if let Some(gate) = &gate {
            gate().await?;
        }
        log.send_modify(|log| batch.into_iter().for_each(|event| log.push(event)));
        tokio::task::yield_now().await;
    }
}

pub(crate) async fn events(
    runtime: Runtime,
    params: Params,
    headers: HeaderMap,
    grant: Option<Extension<Grant>>,
) -> Answer {
    let feed = runtime.feed().await?;
    let is_full = |_| {
        Problem::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("at most {MAX_READERS} event streams are open at once"),
        )
    };
    let place = feed.readers.clone().try_acquire_owned().map_err(is_full)?;
    let (epoch, log) = (feed.epoch, feed.log.clone());
    let last_id = headers.get("last-event-id").and_then(|id| id.to_str().ok()).or(params.text("after"));
    let next = match last_id {
        Some(id) => id.strip_prefix(&format!("{epoch:x}-")).and_then(|number| number.parse().ok()),
        None => Some(log.borrow().end),
    };
    // An id is the number of the event that follows.
    let message = move |next: u64| sse::Event::default().id(format!("{epoch:x}-{next}"));
    let notice = move |name: &str, next: u64| message(next).event(name).data("{}");
    // A stream that cannot go on says so first, so that its reader lists only once.
    let is_kept = next.is_some_and(|next| log.borrow().from(next).is_some());
    let ready = next.filter(|_| is_kept).map(|next| notice("ready", next));
    let node = params.text("node").map(posse::Name::from);
    let batches = stream::unfold((log, next, (place, node)), move |(mut log, next, own)| async move {
        let (events, end) = {
            let log = log.wait_for(|log| Some(log.end) != next).await.ok()?;
            (next.and_then(|next| log.from(next)), log.end)
        };
        let Some(events) = events else {
            return Some((vec![notice("reset", end), notice("ready", end)], (log, Some(end), own)));
        };
        let form = |event| {
            own.1
                .as_ref()
                .map_or_else(|| Some(views::Event::of(event)), |node| views::Event::on_node(event, node))
        };
        let messages =
            events.iter().filter_map(|event| message(event.number + 1).json_data(form(event)?).ok());
        Some((messages.collect(), (log, events.last().map(|last| last.number + 1), own)))
    });
    let is_revoked = async {
        match grant.and_then(|Extension(grant)| grant.lasts) {
            Some(mut lasts) => drop(lasts.changed().await),
            None => std::future::pending().await,
        }
    };
    let messages = stream::iter(ready).chain(batches.flat_map(stream::iter)).take_until(is_revoked);
    Ok(Sse::new(messages.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default()).into_response())
}
