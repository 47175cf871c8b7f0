//! Shares forecasts among all who ask, and spaces them out so that they take little from scheduling.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use posse_engine::Premises;
use posse_engine::api::Forecast;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::Original;
use crate::{Error, Result};

/// Forecasts take at most one part in so many of one thread's time.
const SPACING: u32 = 25;
/// They may be so far ahead of that pace, so that on a small cluster each question gets a new one.
const BURST: Duration = Duration::from_secs(2);
/// Whoever asks waits so long for a new forecast, and then gets the one before.
const PATIENCE: Duration = Duration::from_millis(500);

/// One that nobody has replaced for so long after its time was up is shown no more.
const STALE_AFTER: Duration = Duration::from_mins(1);

type Asker = oneshot::Sender<Option<Arc<Forecast>>>;

/// It differs whenever a runtime has been told something, or has decided something.
pub(crate) type Version = (u64, u64);

/// The handle's way to a recent forecast.
pub(crate) enum Forecasts {
    Spaced(mpsc::UnboundedSender<Asker>),
    /// On a manual clock an answer must not depend on timing. So one is made whenever anything has changed.
    Exact(Mutex<Option<(Version, Arc<Forecast>)>>),
}

impl Forecasts {
    /// On the core thread.
    pub(crate) fn start(original: Original) -> Self {
        if !original.is_in_real_time {
            return Self::Exact(Mutex::default());
        }
        let (askers, inbox) = mpsc::unbounded_channel();
        actix_rt::spawn(serve(original, inbox));
        Self::Spaced(askers)
    }

    pub(crate) async fn recent(
        &self,
        original: impl Future<Output = Result<(Original, Version)>>,
    ) -> Result<Option<Arc<Forecast>>> {
        match self {
            Self::Spaced(askers) => {
                let (asker, forecast) = oneshot::channel();
                let _ = askers.send(asker);
                forecast.await.map_err(|_| Error::Stopped)
            }
            Self::Exact(latest) => {
                let ((original, version), mut latest) = (original.await?, latest.lock().await);
                if latest.as_ref().is_none_or(|(made_at, _)| *made_at != version) {
                    *latest = make(&original).await.map(|forecast| (version, forecast));
                }
                Ok(latest.as_ref().map(|(_, forecast)| forecast.clone()))
            }
        }
    }
}

async fn make(original: &Original) -> Option<Arc<Forecast>> {
    let made = async { original.moment().await?.forecast(Premises::default(), None).await };
    made.await.inspect_err(|error| tracing::warn!("a forecast failed: {error}")).ok().map(Arc::new)
}

/// Runs for as long as the runtime does.
async fn serve(original: Original, mut inbox: mpsc::UnboundedReceiver<Asker>) {
    let (mut latest, mut askers, mut paid_off) = (None, Vec::new(), Instant::now());
    while inbox.recv_many(&mut askers, usize::MAX).await > 0 {
        let began = Instant::now();
        latest = latest.filter(|_| began < paid_off + STALE_AFTER);
        if paid_off <= began + BURST {
            let mut making = pin!(make(&original));
            latest = match tokio::time::timeout(PATIENCE, &mut making).await {
                Ok(made) => made,
                Err(_) => loop {
                    answer(&mut askers, &latest);
                    match select(&mut making, pin!(inbox.recv())).await {
                        Either::Left((made, _)) => break made,
                        Either::Right((Some(asker), _)) => askers.push(asker),
                        Either::Right((None, _)) => return,
                    }
                },
            };
            paid_off = paid_off.max(began) + began.elapsed() * SPACING;
        }
        answer(&mut askers, &latest);
    }
}

fn answer(askers: &mut Vec<Asker>, latest: &Option<Arc<Forecast>>) {
    askers.drain(..).for_each(|asker| drop(asker.send(latest.clone())));
}
