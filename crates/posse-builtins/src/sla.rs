//! The gang whose waiting time runs out first goes first.

use posse_model::{Cause, Seconds};
use posse_plugin::{GangOrder, OrderContext, Plugin, PluginResult, QueuedGang, Rank};
use serde::Deserialize;

use crate::fifo::key_of;

/// The annotation with which a gang states its own waiting time.
const WAITING_TIME: &str = "sla-waiting-time";

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sla {
    /// For gangs that state none. Without it they have no deadline.
    waiting_time: Option<Seconds>,
    /// Whether nothing starts behind a gang that is overdue.
    #[serde(default)]
    block: bool,
}

pub(crate) fn plugin(sla: Sla) -> PluginResult<Plugin> {
    Ok(Plugin::new().gang_order(sla))
}

impl GangOrder for Sla {
    fn rank(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Rank> {
        let waiting_time = match gang.info().annotations().get(WAITING_TIME).map(|text| text.parse()) {
            Some(Ok(own)) => Some(own),
            Some(Err(_)) => {
                let cause = Cause::new("this annotation is not a time such as 90 or 15m:");
                return Ok(Rank::new(i64::MAX).held(cause.detail(WAITING_TIME)));
            }
            None => self.waiting_time,
        };
        let Some(Seconds(waiting_time)) = waiting_time else { return Ok(Rank::new(i64::MAX)) };
        let deadline = gang.arrived() + waiting_time;
        let rank = Rank::new(key_of(deadline));
        Ok(match self.block {
            true if deadline <= cx.now() => rank.blocking(),
            true => rank.until(deadline),
            false => rank,
        })
    }

    fn holds_gangs_back(&self) -> bool {
        self.block
    }
}
