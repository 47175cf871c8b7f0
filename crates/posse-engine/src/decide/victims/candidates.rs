//! Who may be evicted at all: by priority, by entitlement, by age and by the guards.

use foldhash::HashSet;
use posse_model::cluster::PlacedTask;
use posse_model::{Entitlement, Time};
use smallvec::SmallVec;

use super::fairness::Fairness;
use super::units::{Cost, Severity, SpareTasks, Victim, Victims, reluctance, units};
use crate::api::NoEviction;
use crate::decide::EvictionRules;
use crate::decide::Seeker;
use crate::decide::blocked::NoVictims;
use crate::ids::GangId;
use crate::quota::{IdleRoom, QueueId};
use crate::trial::Trial;

/// A running gang that the taker's priority or its queue's share lets it look at.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) queue: QueueId,
    pub(super) gang: GangId,
    pub(super) priority: i32,
}

/// Tasks that go together, each with its start.
type Unit<'a> = SmallVec<[(&'a PlacedTask, Time); 1]>;

/// Finds the gangs that a taker may look at, and which of their tasks may go.
pub(super) struct Eligibility<'s, 'a> {
    pub(super) trial: &'s mut Trial<'a>,
    pub(super) seeker: Seeker<'s>,
    pub(super) rules: EvictionRules,
    /// Gangs whose evictions have led to the taker's. Reclaiming from them would close a cycle.
    pub(super) spared: &'s HashSet<GangId>,
    pub(super) findings: &'s mut NoVictims,
}

impl Eligibility<'_, '_> {
    /// The gangs of the taker's queue that it may preempt, and those of the queues that it may reclaim from.
    pub(super) fn candidates(&mut self, fairness: &mut Fairness) -> Vec<Candidate> {
        let (own, priority) = (self.seeker.payer.queue, self.seeker.gang.spec.info.priority());
        if self.seeker.gang.spec.info.entitlement() == Entitlement::Priority {
            return self.outranked(fairness);
        }
        let givers = fairness.givers(self.trial, self.findings);
        let of = |queue| move |&(priority, _, gang)| Candidate { queue, gang, priority };
        let lower = self.trial.accounts[own]
            .evictable
            .iter()
            .take_while(|(of, ..)| self.rules.preempts && *of < priority);
        let mut candidates: Vec<Candidate> = lower.map(of(own)).collect();
        if self.rules.preempts && !self.seeker.demand.is_growth {
            let equal = self.trial.accounts[own]
                .elastic
                .iter()
                .filter(|(of, _, gang)| *of == priority && *gang != self.seeker.gang.id);
            candidates.extend(equal.map(of(own)));
        }
        for queue in givers {
            let theirs =
                self.trial.accounts[queue].evictable.iter().filter(|(.., gang)| !self.spared.contains(gang));
            candidates.extend(theirs.map(of(queue)));
        }
        candidates
    }

    /// For an entitlement by priority: the gangs of no higher priority, in any queue.
    fn outranked(&mut self, fairness: &Fairness) -> Vec<Candidate> {
        let (accounts, own) = (&*self.trial.accounts, self.seeker.payer.queue);
        // Such an entitlement is to room on nodes. It frees no quota.
        if accounts.refusal(self.seeker.payer, fairness.ask(), IdleRoom::IsSearched).is_some() {
            self.findings.note(NoEviction::AboveShare);
            return Vec::new();
        }
        let (highest, mut candidates) = (self.seeker.gang.spec.info.priority(), Vec::new());
        for queue in accounts.reclaimable_leaves().filter(|queue| *queue != own).chain([own]) {
            let outranked =
                accounts[queue].evictable.iter().take_while(|(priority, ..)| *priority <= highest);
            let others =
                outranked.filter(|(.., gang)| *gang != self.seeker.gang.id && !self.spared.contains(gang));
            candidates.extend(others.map(|&(priority, _, gang)| Candidate { queue, gang, priority }));
        }
        candidates
    }

    /// What the taker may evict of these gangs, each taken by itself.
    pub(super) fn victims(&mut self, fairness: &Fairness, candidates: &[Candidate]) -> Victims {
        let (own, taker, mut victims) =
            (self.seeker.payer.queue, &self.seeker.gang.spec.info, Victims::default());
        victims.list.reserve(candidates.len());
        for &Candidate { queue, gang, priority } in candidates {
            let takes_whole = if queue == own {
                let outranks = priority < taker.priority() || taker.entitlement() == Entitlement::Priority;
                outranks && !self.seeker.demand.is_growth
            } else {
                fairness.may_take_whole(self.trial, queue, gang, self.findings)
            };
            if self.trial.gangs[gang].is_running() {
                self.add_gang(&mut victims, queue, gang, takes_whole);
            } else if takes_whole && self.trial.claims.promised_wait(gang).is_some() {
                // A taker that has not started loses no work, so its promise goes before any task.
                let cost = Cost::new(
                    Severity { reluctance: 0, is_whole: false, priority: i64::MIN },
                    0.0,
                    !self.trial.gangs[gang].sequence,
                );
                victims.add_whole(gang, queue, self.trial.claims.promised(gang).into(), cost);
            }
        }
        victims
    }

    fn add_gang(&mut self, victims: &mut Victims, queue: QueueId, gang: GangId, takes_whole: bool) {
        let (record, first) = (&self.trial.gangs[gang], victims.list.len() as u32);
        let (mut spare, mut core) = (SpareTasks::of(record), Unit::new());
        let mut extras = Vec::new();
        if spare.most() > 0 {
            let mut units = units(record, record.running_since(), |(task, _)| task);
            if record.spec.is_open() {
                // The index of a named task says nothing of its age.
                units.sort_by_key(|unit| std::cmp::Reverse(unit.iter().map(|(_, since)| *since).min()));
            }
            // The most reluctant come last, so that they are the ones which make up the minimum.
            units.sort_by_key(|unit| reluctance(unit.iter().map(|(task, _)| *task)));
            for unit in units {
                spare.add(unit.iter().map(|(task, _)| *task), -1);
                if spare.lacks(unit.iter().map(|(task, _)| *task)) || !self.may_go(&unit) {
                    spare.add(unit.iter().map(|(task, _)| *task), 1);
                    core.extend_from_slice(&unit);
                } else {
                    extras.push(unit);
                }
            }
        } else {
            core.extend(record.running_since());
        }
        self.trial.count_examined(core.len() + extras.len());
        let core = Some(core).filter(|core| takes_whole && !core.is_empty() && self.may_go(core));
        let family = first..first + extras.len() as u32 + u32::from(core.is_some());
        let saved = record.checkpoint();
        for (unit, is_core) in
            extras.into_iter().map(|unit| (unit, false)).chain(core.map(|core| (core, true)))
        {
            // The millisecond keeps work that was saved just now from making every victim free.
            let mut size = 0.0;
            let work = |(task, since): &(&PlacedTask, Time)| {
                let own = victims.size(task, &self.trial.accounts);
                size += own;
                own * ((self.trial.now - saved.max(*since)).as_secs_f64() + 0.001)
            };
            let reluctance = if is_core {
                reluctance(record.running())
            } else {
                reluctance(unit.iter().map(|(task, _)| *task))
            };
            let cost = Cost::new(
                Severity { reluctance, is_whole: is_core, priority: record.spec.info.priority().into() },
                unit.iter().map(work).sum(),
                !record.sequence,
            );
            let tasks = unit.iter().map(|(task, _)| (*task).clone()).collect();
            victims.list.push(Victim { gang, queue, tasks, is_core, family: family.clone(), cost, size });
        }
    }

    fn may_go(&mut self, unit: &Unit<'_>) -> bool {
        let latest = unit.iter().map(|(_, since)| *since).max().unwrap_or_default();
        let evictable_from = self.rules.evictable_from(latest);
        if self.trial.now < evictable_from {
            self.findings.note_evictable_from(evictable_from);
            self.findings.has_met_new_task |= latest == self.trial.now;
            self.findings.note(NoEviction::TooYoung);
            return false;
        }
        let refusal = match &unit[..] {
            [(task, _)] => guard_refusal(self.trial, &self.seeker, std::slice::from_ref(task)),
            _ => guard_refusal(
                self.trial,
                &self.seeker,
                &unit.iter().map(|(task, _)| (*task).clone()).collect::<Vec<_>>(),
            ),
        };
        refusal.map(|refusal| self.findings.obstacle = Some(refusal)).is_none()
    }
}

pub(super) fn guard_refusal(
    trial: &mut Trial<'_>,
    seeker: &Seeker<'_>,
    tasks: &[PlacedTask],
) -> Option<NoEviction> {
    let (plugin, cause) = trial.plugins.guard_refusal(&trial.nodes.store, &seeker.gang.spec.info, tasks)?;
    Some(NoEviction::Guarded { plugin: trial.plugins.name(plugin), cause })
}
