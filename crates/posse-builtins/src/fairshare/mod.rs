//! `proportion` with memory: what a queue or a user has used lately counts against its turn.

mod history;

use std::time::Duration;

use posse_model::{Seconds, Time};
use posse_plugin::{Contender, Context, Plugin, PluginResult, QueueOrder, QueueRank, Share};
use serde::{Deserialize, Deserializer, de};

use history::History;

/// The past is read in steps, so that time passing does not have every contender ranked for every turn.
const STEPS_PER_HALF_LIFE: u64 = 1000;
/// Each step has all of them ranked, so it doubles in length whenever they double beyond this number.
const FEW_CONTENDERS: u64 = 64;
const LONGEST_STEP: u64 = 32;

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
    let step_millis = (half_life.as_millis() as u64).div_ceil(STEPS_PER_HALF_LIFE);
    Ok(Plugin::new().queue_order(FairShare {
        history: History::new(half_life),
        step_millis,
        contenders: 0,
        users,
    }))
}

struct FairShare {
    history: History,
    step_millis: u64,
    contenders: u64,
    users: bool,
}

impl QueueOrder for FairShare {
    fn rank(&mut self, cx: &Context<'_>, contender: &Contender<'_>) -> PluginResult<QueueRank> {
        let step =
            self.step_millis * self.contenders.div_ceil(FEW_CONTENDERS).next_power_of_two().min(LONGEST_STEP);
        let step_start = cx.now().as_millis() - cx.now().as_millis() % step;
        let past = self.history.past(contender, Time::from_millis(step_start));
        // Users divide whatever their queue has, so for them every resource counts.
        let present = |share: &Share<'_>| {
            if share.is_contended() || contender.user().is_some() { share.ratio() } else { 0.0 }
        };
        // The past is held against the weights and not against deserved, which shrinks when a queue wants little.
        let of_share = |share: &Share<'_>| match past(share.resource) {
            past if past > 0.0 && share.total.thousandths() > 0 => {
                present(share) + past / (share.total.thousandths() as f64 * contender.weighted_part())
            }
            _ => present(share),
        };
        let key = contender.shares().iter().map(of_share).fold(0.0, f64::max);
        Ok(QueueRank::new(key).until(Time::from_millis(step_start.saturating_add(step))))
    }

    fn add(&mut self, cx: &Context<'_>, contender: &Contender<'_>) -> PluginResult {
        self.contenders += 1;
        self.update(cx, contender)
    }

    fn update(&mut self, cx: &Context<'_>, contender: &Contender<'_>) -> PluginResult {
        self.history.note(contender, cx.now());
        Ok(())
    }

    fn remove(&mut self, cx: &Context<'_>, contender: &Contender<'_>) -> PluginResult {
        self.contenders = self.contenders.saturating_sub(1);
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
