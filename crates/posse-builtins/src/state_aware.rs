//! Starts one gang at a time, so that drivers cannot fill a queue before any of them has its executors.
//!
//! A gang is starting from its first allocation until its next one, its end or a timeout. Meanwhile no other
//! gang starts, and afterwards only the earliest may.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use posse_model::{Cause, Seconds, Time};
use posse_plugin::{GangOrder, OrderContext, Plugin, PluginResult, QueuedGang, Rank};
use serde::Deserialize;

use crate::fifo::key_of;

/// A gang with any value for this annotation has started as soon as it is placed.
const DISABLE: &str = "application.stateaware.disable";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    /// How long a gang is starting at most.
    timeout: Option<Seconds>,
}

pub(crate) fn plugin(arguments: Arguments) -> PluginResult<Plugin> {
    let timeout = arguments.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0);
    Ok(Plugin::new().gang_order(StateAware { timeout, ..StateAware::default() }))
}

#[derive(Clone, Default)]
struct StateAware {
    timeout: Duration,
    /// The waiting gangs that have no task yet, earliest first.
    accepted: BTreeSet<(Time, u64)>,
    /// When each gang that is starting runs out of time.
    starting: BTreeSet<(Time, u64)>,
    /// The same by gang.
    deadlines: BTreeMap<u64, Time>,
}

impl StateAware {
    fn file(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang, is_live: bool) -> PluginResult {
        let (place, first) = ((gang.arrived(), gang.number()), self.accepted.first().copied());
        self.accepted.remove(&place);
        self.deadlines
            .remove(&gang.number())
            .map(|deadline| self.starting.remove(&(deadline, gang.number())));
        let is_exempt = gang.info().annotations().get(DISABLE).is_some_and(|value| !value.is_empty());
        match gang.started() {
            _ if !is_live => {}
            None if gang.is_waiting() && !gang.awaits_tasks() => drop(self.accepted.insert(place)),
            Some(started) if gang.allocations() == 1 && !is_exempt => {
                self.deadlines.insert(gang.number(), started + self.timeout);
                self.starting.insert((started + self.timeout, gang.number()));
            }
            _ => {}
        }
        first.iter().chain(self.accepted.first()).for_each(|(_, number)| cx.rerank(*number));
        Ok(())
    }
}

impl GangOrder for StateAware {
    fn rank(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Rank> {
        let rank = Rank::new(key_of(gang.arrived()));
        Ok(match self.starting.last() {
            _ if gang.started().is_some() || gang.awaits_tasks() => rank,
            _ if self.accepted.first() != Some(&(gang.arrived(), gang.number())) => {
                rank.held(Cause::new("an earlier gang has not started"))
            }
            Some((deadline, _)) if cx.now() < *deadline => {
                rank.held(Cause::new("another gang is starting")).until(*deadline)
            }
            _ => rank,
        })
    }

    fn add(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult {
        self.file(cx, gang, true)
    }

    fn update(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult {
        self.file(cx, gang, true)
    }

    fn remove(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult {
        self.file(cx, gang, false)
    }
}
