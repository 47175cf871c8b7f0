//! Placements that wait for confirms, and the nodes that confirms have refused.

use foldhash::HashMap;
use posse_model::cluster::{PlacedTask, PlacementId, Seat};
use posse_model::{NodeId, NodeSet, TaskInfo};
use posse_plugin::Verdicts;
use posse_plugin::host::{self, Question};

use super::{Allocator, Place, Timer, Waiter};
use crate::backoff::Backoff;
use crate::decide::victims::{Doubt, Eviction, Ousting};
use crate::plugins::{Call, PluginId, PluginSet, Reply, Topic};
use crate::search::demand::Demand;

use crate::ids::GangId;
use crate::state::Record;

/// Refused proposals in a row, after which a gang pauses before the next.
const REFUSALS_BEFORE_PAUSE: u32 = 64;

pub(super) struct Proposal {
    placement: PlacementId,
    is_growth: bool,
    /// Once for each question.
    pub(super) awaited: Vec<PluginId>,
    evictions: Vec<Eviction>,
    is_refused: bool,
    failure: Option<(PluginId, String)>,
}

/// What one gang has been refused so far.
#[derive(Default)]
pub(super) struct Refusals {
    pub(super) excluded: Vec<(PluginId, Verdicts)>,
    /// For a node that a filter calls "not now", how many choices of victims have not changed its mind.
    pub(super) tries: HashMap<NodeId, u32>,
    in_a_row: u32,
    backoff: Backoff,
    has_alarm: bool,
    /// Whether the excluded nodes get another chance at the alarm.
    forgives: bool,
}

impl Allocator {
    /// Puts a promised placement to the confirms, and to the filters that doubt it.
    pub(super) fn propose(
        &mut self,
        record: &mut Record,
        gang: GangId,
        demand: &Demand,
        tasks: Vec<PlacedTask>,
        confirms: PluginSet,
        ousting: Ousting,
    ) {
        let (placement, victims) = (tasks[0].placement(), ousting.victims());
        let confirm = |plugin| {
            (plugin, Topic::Proposal(gang, placement), Question::Confirm(tasks.clone(), victims.clone()))
        };
        let doubt = |Doubt { filter: plugin, task, nodes }| {
            let absent = victims.iter().chain(&tasks).cloned().collect();
            (
                plugin,
                Topic::Doubt(gang, placement),
                Question::FilterWithout(TaskInfo::clone(&task), nodes, absent),
            )
        };
        let mut awaited = Vec::new();
        for (plugin, topic, question) in confirms.map(confirm).chain(ousting.doubts.into_iter().map(doubt)) {
            let serial = self.plugins.open_call(plugin, topic);
            self.plugins.fill(plugin, serial, Call::Ask(question));
            awaited.push(plugin);
        }
        if awaited.is_empty() {
            return self.take_over(record, gang, ousting.evictions);
        }
        let (is_growth, evictions) = (demand.is_growth, ousting.evictions);
        self.proposals.insert(
            gang,
            Proposal { placement, is_growth, awaited, evictions, is_refused: false, failure: None },
        );
    }

    /// Whether a minimum may have to be placed again soon, so that extra replicas should not take the room yet.
    pub(super) fn may_yet_refuse_a_minimum(&self) -> bool {
        let mut awaited = self
            .proposals
            .values()
            .filter(|proposal| !proposal.is_growth)
            .flat_map(|proposal| proposal.awaited.iter().copied());
        awaited.any(|plugin| self.plugins.is_worth_waiting_for(plugin, self.plugins.now))
    }

    pub(super) fn settle_proposal(
        &mut self,
        record: &mut Record,
        (gang, placement): (GangId, PlacementId),
        plugin: PluginId,
        reply: Reply,
        is_doubt: bool,
    ) {
        let Some(proposal) = self.proposals.get_mut(&gang).filter(|proposal| proposal.placement == placement)
        else {
            return;
        };
        proposal.awaited.iter().position(|awaited| *awaited == plugin).map(|at| proposal.awaited.remove(at));
        match reply {
            Reply::Verdicts(verdicts) if verdicts.refused().is_empty() => {}
            Reply::Verdicts(verdicts) if is_doubt => {
                let promised =
                    record.gangs.get(gang).into_iter().flat_map(|entry| entry.promise.iter().flatten());
                let mut nodes: NodeSet = promised.map(|task| Seat::of(task).node).collect();
                nodes.intersect_with(verdicts.refused());
                proposal.is_refused |= !nodes.is_empty();
                let tries = &mut self.refusals.entry(gang).or_default().tries;
                nodes.iter().for_each(|node| *tries.entry(node).or_default() += 1);
            }
            Reply::Verdicts(verdicts) => {
                proposal.is_refused = true;
                let mut nodes: NodeSet = record.nodes.store.nodes().clone();
                nodes.intersect_with(verdicts.refused());
                let excluded = &mut self.refusals.entry(gang).or_default().excluded;
                let at = excluded.iter().position(|(known, _)| *known == plugin).unwrap_or_else(|| {
                    excluded.push((plugin, Verdicts::default()));
                    excluded.len() - 1
                });
                host::overwrite(&mut excluded[at].1, &nodes, &verdicts);
            }
            Reply::Failed(_) if self.plugins.setup(plugin).is_ignorable => {}
            Reply::Failed(failure) => proposal.failure = Some((plugin, failure)),
            Reply::Skipped | Reply::Created(_) => proposal.is_refused = true,
        }
        if proposal.awaited.is_empty() {
            self.conclude(record, gang, plugin);
        }
    }

    fn conclude(&mut self, record: &mut Record, gang: GangId, last: PluginId) {
        let Some(Proposal { is_refused, mut failure, evictions, .. }) = self.proposals.remove(&gang) else {
            return;
        };
        let is_confirmed = !is_refused && failure.is_none();
        let holds = |eviction: &Eviction| {
            record.gangs.get(eviction.gang).is_some_and(|entry| eviction.holds_for(entry))
        };
        let is_promised = record.gangs.get(gang).is_some_and(|entry| entry.promise.is_some());
        if is_confirmed && is_promised && !record.is_paused && evictions.iter().all(holds) {
            // A taker that has to wait is searched for again, and should not be sent back to refused nodes.
            self.refusals.get_mut(&gang).into_iter().for_each(|refusals| refusals.tries.clear());
            return self.take_over(record, gang, evictions);
        }
        let Some(turn) = self.withdraw(record, gang) else { return };
        if !is_confirmed {
            let refusals = self.refusals.entry(gang).or_default();
            refusals.in_a_row += 1;
            if refusals.in_a_row.is_multiple_of(REFUSALS_BEFORE_PAUSE) {
                failure.get_or_insert((last, format!("refused {} placements in a row", refusals.in_a_row)));
            }
        }
        match failure {
            None => self.file(record, gang, turn),
            Some((plugin, failure)) => {
                let place = Place::Held(Box::new(self.plugins.reason(plugin, Some(&failure))));
                self.waiters.insert(gang, Waiter { turn: Some(turn), place });
                self.refile_later(gang);
            }
        }
    }

    pub(super) fn refile_later(&mut self, gang: GangId) {
        let refusals = self.refusals.entry(gang).or_default();
        if !std::mem::replace(&mut refusals.has_alarm, true) {
            self.timers.insert((self.plugins.now + refusals.backoff.next(), Timer::Refile(gang)));
        }
    }

    /// A confirm's refusal cannot be cached for good, so a gang that ran out of nodes gets them back after a while.
    pub(super) fn forgive_later(&mut self, gang: GangId) {
        self.refusals.entry(gang).or_default().forgives = true;
        self.refile_later(gang);
    }

    /// Gives back the nodes that a plugin refused, since it may now say otherwise.
    pub(super) fn forget_refusals(&mut self, record: &mut Record, plugin: PluginId) {
        let drops_some = |(gang, refusals): (&GangId, &mut Refusals)| {
            (refusals.excluded.extract_if(.., |(by, _)| *by == plugin).count() > 0).then_some(*gang)
        };
        let mut gangs: Vec<GangId> = self.refusals.iter_mut().filter_map(drops_some).collect();
        gangs.sort_unstable();
        gangs.into_iter().for_each(|gang| self.refile(record, gang));
    }

    pub(super) fn retry_refused(&mut self, record: &mut Record, gang: GangId) {
        let Some(refusals) = self.refusals.get_mut(&gang) else { return };
        refusals.has_alarm = false;
        if std::mem::take(&mut refusals.forgives) {
            refusals.excluded.clear();
            refusals.tries.clear();
        }
        self.refile(record, gang);
    }
}
