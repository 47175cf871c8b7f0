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
use crate::quota::{Accounts, IdleRoom, Listed, QueueId};
use crate::state::GangRecord;
use crate::trial::Trial;

/// A running gang that the taker's priority or its queue's share lets it look at.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) queue: QueueId,
    pub(super) gang: GangId,
    pub(super) priority: i32,
}

/// The running gangs that a taker may look at: which queues they are in, and how high their priority may be.
pub(super) struct Reach {
    taker: GangId,
    own: QueueId,
    /// In its own queue, the gangs of a lower priority than this.
    own_below: i64,
    /// There also the gangs of just this priority that have extra replicas.
    own_elastic: Option<i32>,
    /// Whether the `spared` are spared there too.
    spares_own: bool,
    /// By ascending id.
    others: Vec<QueueId>,
    others_below: i64,
    /// Gangs whose evictions have led to the taker's. Reclaiming from them would close a cycle.
    spared: HashSet<GangId>,
}

impl Reach {
    /// Those of its own queue first.
    pub(super) fn candidates<'a>(&'a self, trial: &'a Trial<'_>) -> impl Iterator<Item = Candidate> + 'a {
        let accounts: &Accounts = &trial.accounts;
        let of = |queue| move |&(priority, _, gang): &Listed| Candidate { queue, gang, priority };
        let below = move |queue: QueueId, limit: i64| {
            accounts[queue]
                .evictable
                .iter()
                .take_while(move |(priority, ..)| i64::from(*priority) < limit)
                .map(of(queue))
        };
        let elastic =
            accounts[self.own].elastic.iter().filter(|(priority, ..)| Some(*priority) == self.own_elastic);
        below(self.own, self.own_below)
            .chain(elastic.map(of(self.own)))
            .chain(self.others.iter().flat_map(move |queue| below(*queue, self.others_below)))
            .filter(|candidate| !self.is_spared(candidate))
    }

    /// The gang as one of [`Reach::candidates`], if it is one.
    #[inline]
    pub(super) fn candidate(&self, trial: &Trial<'_>, gang: &GangRecord) -> Option<Candidate> {
        let info = &gang.spec.info;
        let (queue, priority) = (trial.accounts.find(info.queue())?, info.priority());
        let is_reached = if queue == self.own {
            i64::from(priority) < self.own_below
                || (Some(priority) == self.own_elastic && gang.has_extra_replicas())
        } else {
            i64::from(priority) < self.others_below && self.others.binary_search(&queue).is_ok()
        };
        let candidate = Candidate { queue, gang: gang.id, priority };
        (is_reached && info.is_preemptible() && !self.is_spared(&candidate)).then_some(candidate)
    }

    #[inline]
    fn is_spared(&self, Candidate { queue, gang, .. }: &Candidate) -> bool {
        *gang == self.taker || ((*queue != self.own || self.spares_own) && self.spared.contains(gang))
    }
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
    pub(super) fn reach(&mut self, fairness: &mut Fairness) -> Reach {
        let (own, priority) = (self.seeker.payer.queue, self.seeker.gang.spec.info.priority());
        let nobody = Reach {
            taker: self.seeker.gang.id,
            own,
            own_below: i64::MIN,
            own_elastic: None,
            spares_own: false,
            others: Vec::new(),
            others_below: i64::MAX,
            spared: self.spared.clone(),
        };
        if self.seeker.gang.spec.info.entitlement() != Entitlement::Priority {
            return Reach {
                others: fairness.givers(self.trial, self.findings),
                own_below: if self.rules.preempts { priority.into() } else { i64::MIN },
                own_elastic: (self.rules.preempts && !self.seeker.demand.is_growth).then_some(priority),
                ..nobody
            };
        }
        // An entitlement by priority is to room on nodes, from gangs of no higher priority in any queue. It frees no quota.
        let accounts = &*self.trial.accounts;
        if accounts.refusal(self.seeker.payer, fairness.ask(), IdleRoom::IsSearched).is_some() {
            self.findings.note(NoEviction::AboveShare);
            return nobody;
        }
        let (others, above) =
            (accounts.reclaimable_leaves().filter(|queue| *queue != own), i64::from(priority) + 1);
        Reach { others: others.collect(), own_below: above, others_below: above, spares_own: true, ..nobody }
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
