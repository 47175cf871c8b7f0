//! Taints a node while it is cleared. kube-scheduler ignores posse's nominations, and would take the room.

use std::collections::BTreeMap;
use std::time::Duration;

use posse::{Name, Time};

use super::agenda::{Agenda, Alarm};
use crate::translate::node::is_own_taint;
use crate::world::World;
use crate::writes::{Outcome, Write};

/// How long a watch may take to show a write: ours a taint, and another scheduler's the taker's binds.
const WATCH_LAG: Duration = Duration::from_secs(2);
/// Without the right to patch nodes, posse clears them all the same.
const MOST_FAILURES: u32 = 3;

#[derive(Default)]
pub(super) struct Taints {
    nodes: BTreeMap<Name, Taint>,
    /// Whether this leader is about to stop, so that all go at once.
    is_closing: bool,
}

#[derive(Default)]
struct Taint {
    is_wanted: bool,
    /// Whether the last write added it. The watch may not show that yet.
    was_added: bool,
    is_under_way: bool,
    not_before: Time,
    failures: u32,
}

impl Taints {
    /// Follows a change of a node, which may have an earlier leader's taint.
    pub(super) fn note(&mut self, node: &Name, world: &World, agenda: &mut Agenda) {
        if place(node, world).is_some() && !self.nodes.contains_key(node) {
            self.nodes.entry(node.clone()).or_default().wait(agenda);
        }
    }

    /// Each node comes with whether it is to get the taint. Otherwise it only keeps one that it has.
    pub(super) fn want<'a>(&mut self, nodes: impl Iterator<Item = (&'a Name, bool)>, agenda: &mut Agenda) {
        let wanted = nodes.filter(|(node, is_new)| *is_new || self.nodes.contains_key(*node));
        let wanted: foldhash::HashSet<Name> = wanted.map(|(node, _)| node.clone()).collect();
        wanted.iter().for_each(|node| _ = self.nodes.entry(node.clone()).or_default());
        for (node, taint) in &mut self.nodes {
            let is_wanted = wanted.contains(node) && !self.is_closing;
            if std::mem::replace(&mut taint.is_wanted, is_wanted) && !is_wanted {
                taint.wait(agenda);
            }
        }
    }

    pub(super) fn close(&mut self) {
        self.is_closing = true;
        self.nodes.values_mut().for_each(|taint| (taint.is_wanted, taint.failures) = (false, 0));
    }

    pub(super) fn is_adding(&self) -> bool {
        self.nodes.values().any(|taint| taint.is_wanted && taint.is_under_way)
    }

    pub(super) fn advance(&mut self, world: &World, agenda: &mut Agenda) {
        self.nodes.retain(|name, taint| {
            let (Some(node), Some(scheduler)) = (world.nodes.get(name), world.scheduler_names.first()) else {
                return taint.is_under_way;
            };
            if taint.is_under_way || (agenda.now < taint.not_before && !self.is_closing) {
                return true;
            }
            let unseen = (taint.was_added && self.is_closing).then_some(node.spec.taints.len());
            let write = match (taint.is_wanted, place(name, world).or(unseen)) {
                (true, None) if taint.failures < MOST_FAILURES => Write::taint(node, scheduler),
                (false, Some(at)) => Write::untaint(node, at),
                (is_wanted, _) => return is_wanted,
            };
            (taint.is_under_way, taint.was_added) = (true, taint.is_wanted);
            agenda.outbox.urgent.push_back(write);
            true
        });
    }

    pub(super) fn settle(&mut self, node: &Name, outcome: &Outcome, agenda: &mut Agenda) {
        let Some(taint) = self.nodes.get_mut(node) else { return };
        taint.is_under_way = false;
        taint.wait(agenda);
        if let Outcome::Refused(cause) = outcome {
            taint.failures += 1;
            if taint.failures == MOST_FAILURES {
                tracing::warn!(%node, "cannot change its taint: {cause}");
            }
        }
        if self.is_closing && !taint.was_added {
            self.nodes.remove(node);
        }
    }
}

impl Taint {
    fn wait(&mut self, agenda: &mut Agenda) {
        self.not_before = agenda.now + WATCH_LAG;
        agenda.set_alarm(self.not_before, Alarm::Writes);
    }
}

/// The place of our taint among a node's.
fn place(node: &Name, world: &World) -> Option<usize> {
    world.nodes.get(node)?.spec.taints.iter().position(|taint| is_own_taint(taint, world))
}
