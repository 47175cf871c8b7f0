//! The gang that asks for the least work goes first, until another has waited too long.

use std::time::Duration;

use posse_model::{Name, Seconds};
use posse_plugin::{GangOrder, OrderContext, Plugin, PluginResult, QueuedGang, Rank};
use serde::Deserialize;

use crate::fifo::key_of;

/// A gang's size is in the first of these that it asks for.
const SIZES: [&str; 3] = ["gpu", "nvidia.com/gpu", "cpu"];

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Shortest {
    /// Gangs that have waited for so long go before all others, by arrival.
    #[serde(default = "default_patience")]
    patience: Seconds,
    /// The resource that sizes are in, in place of [`SIZES`].
    resource: Option<Name>,
}

fn default_patience() -> Seconds {
    Seconds(Duration::from_hours(24))
}

pub(crate) fn plugin(shortest: Shortest) -> PluginResult<Plugin> {
    Ok(Plugin::new().gang_order(shortest))
}

impl Shortest {
    /// Size times estimate, in thousandths times seconds. A gang with no estimate has the largest.
    fn area(&self, gang: &QueuedGang) -> i64 {
        let of = |resource: &str| gang.requests(resource).thousandths();
        let size = match &self.resource {
            Some(resource) => of(resource),
            None => {
                SIZES.map(of).into_iter().find(|size| *size > 0).unwrap_or(1000 * u128::from(gang.tasks()))
            }
        };
        let area = gang.info().estimate().map(|estimate| size.saturating_mul(estimate.as_millis()) / 1000);
        area.and_then(|area| area.try_into().ok()).unwrap_or(i64::MAX)
    }
}

impl GangOrder for Shortest {
    fn rank(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Rank> {
        let overdue = gang.arrived() + self.patience.0;
        Ok(if overdue <= cx.now() {
            Rank::new(i64::MIN + key_of(gang.arrived()))
        } else {
            Rank::new(self.area(gang)).until(overdue)
        })
    }

    fn holds_gangs_back(&self) -> bool {
        false
    }
}
