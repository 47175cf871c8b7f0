//! Refuses the victims that YuniKorn's preemption properties shield.

use posse::plugin::{Context, Plugin, PluginResult, Verdict, VictimGuard};
use posse::{Cause, Entitlement, GangInfo, PlacedTask};

use super::SharedRules;
use crate::queues::{Properties, upward};

const HIGHER_PRIORITY: &str = "it has a higher priority";

pub(super) fn plugin(rules: SharedRules) -> Plugin {
    Plugin::new().victim_guard(rules)
}

impl VictimGuard for SharedRules {
    fn check(&mut self, _: &Context<'_>, taker: &GangInfo, victims: &[PlacedTask]) -> PluginResult<Verdict> {
        let (rules, Some(victim)) = (self.read(), victims.first()) else {
            return Ok(Verdict::Fits);
        };
        // A gang's queue and its ancestors, below the one that it shares with the other.
        let side = |own: &GangInfo, other: &GangInfo| -> Vec<&Properties> {
            let below =
                upward(own.queue()).take_while(|path| upward(other.queue()).all(|shared| shared != *path));
            below.filter_map(|path| rules.get(path)).collect()
        };
        let priority = |base: i32, own: &GangInfo, other: &GangInfo| {
            side(own, other)
                .into_iter()
                .fold(i64::from(base), |priority, queue| queue.shown_priority(priority))
        };
        let (giver, highest) = (victim.gang(), victims.iter().map(|task| task.priority()).max().unwrap_or(0));
        let refusal = if victims.iter().any(|task| task.is_protected()) {
            "it has a required node"
        } else if taker.entitlement() == Entitlement::Priority {
            // For an ask with a required node, no queue's properties count.
            if highest <= taker.priority() {
                return Ok(Verdict::Fits);
            }
            HIGHER_PRIORITY
        } else if rules.get(giver.queue()).is_some_and(|queue| !queue.is_preemptible) {
            "its queue has preemption disabled"
        } else if side(taker, giver).iter().any(|queue| queue.fences_preemption) {
            "it is outside the preemption fence"
        } else if priority(highest, giver, taker) > priority(taker.priority(), taker, giver) {
            HIGHER_PRIORITY
        } else {
            return Ok(Verdict::Fits);
        };
        Ok(Verdict::Never(Cause::new(refusal)))
    }
}
