//! Refuses the victims that YuniKorn's preemption properties shield.

use std::sync::{Arc, PoisonError, RwLock};

use foldhash::HashMap;
use posse::plugin::{Context, Plugin, PluginResult, Verdict, VictimGuard};
use posse::{Cause, GangInfo, Name, PlacedTask};

use crate::queues::{Properties, QueueTree, upward};

/// Each queue's properties.
#[derive(Clone, Default)]
pub(crate) struct SharedRules(Arc<RwLock<HashMap<Name, Properties>>>);

impl SharedRules {
    pub(crate) fn follow(&self, tree: &QueueTree) {
        let rules =
            tree.queues.iter().map(|(path, queue)| (path.clone(), queue.properties.clone())).collect();
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = rules;
    }
}

pub(super) fn plugin(rules: SharedRules) -> Plugin {
    Plugin::new().victim_guard(rules)
}

impl VictimGuard for SharedRules {
    fn check(&mut self, _: &Context<'_>, taker: &GangInfo, victims: &[PlacedTask]) -> PluginResult<Verdict> {
        let (rules, Some(victim)) = (self.0.read().unwrap_or_else(PoisonError::into_inner), victims.first())
        else {
            return Ok(Verdict::Fits);
        };
        // A gang's queue and its ancestors, below the one that it shares with the other.
        let side = |own: &GangInfo, other: &GangInfo| -> Vec<&Properties> {
            let below =
                upward(own.queue()).take_while(|path| upward(other.queue()).all(|shared| shared != *path));
            below.filter_map(|path| rules.get(path)).collect()
        };
        let priority = |base: i32, own: &GangInfo, other: &GangInfo| {
            side(own, other).into_iter().fold(i64::from(base), |priority, queue| {
                i64::from(queue.priority_offset) + if queue.fences_priority { 0 } else { priority }
            })
        };
        let (giver, highest) = (victim.gang(), victims.iter().map(|task| task.priority()).max().unwrap_or(0));
        let refusal = if victims.iter().any(|task| task.is_protected()) {
            "it has a required node"
        } else if rules.get(giver.queue()).is_some_and(|queue| !queue.is_preemptible) {
            "its queue has preemption disabled"
        } else if side(taker, giver).iter().any(|queue| queue.fences_preemption) {
            "it is outside the preemption fence"
        } else if priority(highest, giver, taker) > priority(taker.priority(), taker, giver) {
            "it has a higher priority"
        } else {
            return Ok(Verdict::Fits);
        };
        Ok(Verdict::Never(Cause::new(refusal)))
    }
}
