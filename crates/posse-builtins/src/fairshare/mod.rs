//! `proportion` with memory: what a queue or a user has used lately counts against its turn.

mod history;

use std::time::Duration;

use posse_model::Seconds;
use posse_plugin::{Contender, Context, Depends, Plugin, PluginResult, QueueOrder, Share};
use serde::{Deserialize, Deserializer, de};

use history::History;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Arguments {
    /// The time after which past usage counts half.
    #[serde(deserialize_with = "above_zero")]
    half_life: Duration,
    /// Whether the users inside each queue take turns too.
    users: bool,
}

impl Default for Arguments {
    fn default() -> Self {
        Self { half_life: Duration::from_secs(86_400), users: true }
    }
}

fn above_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let Seconds(time) = Seconds::deserialize(deserializer)?;
    if time.is_zero() { Err(de::Error::custom("a half-life is above 0")) } else { Ok(time) }
}

pub(crate) fn plugin(Arguments { half_life, users }: Arguments) -> PluginResult<Plugin> {
    Ok(Plugin::new()
        .queue_order(FairShare { history: History::new(half_life), users })
        .depends_on(Depends::Outside))
}

struct FairShare {
    history: History,
    users: bool,
}

impl QueueOrder for FairShare {
    fn key(&mut self, cx: &Context<'_>, contender: &Contender<'_>) -> PluginResult<f64> {
        let past = self.history.past(contender, cx.now());
        // The past is held against the weights and not against deserved, which shrinks when a queue wants little.
        let of_share = |share: &Share<'_>| match past(share.resource) {
            past if past > 0.0 && share.total.thousandths() > 0 => {
                share.ratio() + past / (share.total.thousandths() as f64 * contender.weighted_part())
            }
            _ => share.ratio(),
        };
        Ok(contender.shares().iter().map(of_share).fold(0.0, f64::max))
    }

    fn add(&mut self, cx: &Context<'_>, contender: &Contender<'_>) -> PluginResult {
        self.update(cx, contender)
    }

    fn update(&mut self, cx: &Context<'_>, contender: &Contender<'_>) -> PluginResult {
        self.history.note(contender, cx.now());
        Ok(())
    }

    fn remove(&mut self, cx: &Context<'_>, contender: &Contender<'_>) -> PluginResult {
        self.update(cx, contender)
    }

    fn orders_users(&self) -> bool {
        self.users
    }

    fn save(&mut self, cx: &Context<'_>) -> PluginResult<Option<String>> {
        Ok(Some(self.history.save(cx.now())?))
    }

    fn restore(&mut self, cx: &Context<'_>, saved: &str) -> PluginResult {
        self.history.restore(saved, cx.now())
    }
}
