//! What could be evicted, in the units in which it would go, and what each would cost.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use posse_model::cluster::{PlacedTask, Seat};
use posse_model::{Entitlement, Name, Needs, Time};
use smallvec::SmallVec;

use super::VictimSearch;
use super::fairness::Fairness;
use crate::api::NoEviction;
use crate::ids::GangId;
use crate::quota::{Accounts, IdleRoom, QueueId};
use crate::state::gang::GangRecord;

/// Lower is a better thing to lose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    /// The highest among the victims.
    pub(super) severity: Severity,
    /// The bits of a number that is not negative, which sort as it does.
    work: u64,
    /// Of equal victims the latest to arrive goes, and of equal sets the smallest.
    tie: u64,
}

/// What counts before the work that is lost, weightiest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Severity {
    pub(super) reluctance: u8,
    /// Whether a gang goes whole.
    pub(super) is_whole: bool,
    pub(super) priority: i64,
}

impl Severity {
    const LOWEST: Self = Self { reluctance: 0, is_whole: false, priority: i64::MIN };
    const HIGHEST: Self = Self { reluctance: u8::MAX, is_whole: true, priority: i64::MAX };
}

/// Tasks that go together are as reluctant as the most reluctant of them.
pub(super) fn reluctance<'a>(tasks: impl IntoIterator<Item = &'a PlacedTask>) -> u8 {
    tasks.into_iter().map(|task| task.reluctance()).max().unwrap_or(0)
}

impl Cost {
    pub(super) const UNKNOWN: Self = Self { severity: Severity::HIGHEST, work: 0, tie: 0 };

    pub(super) fn new(severity: Severity, work: f64, tie: u64) -> Self {
        Self { severity, work: work.to_bits(), tie }
    }

    pub(super) fn work(self) -> f64 {
        f64::from_bits(self.work)
    }

    pub(super) fn with_work(self, work: f64) -> Self {
        Self::new(self.severity, work, self.tie)
    }

    /// The cost of a set of victims whose first has this one.
    pub(super) fn with_severity(self, severity: Severity, victims: usize) -> Self {
        Self { severity, tie: (victims as u64) << 40 | self.tie << 24 >> 24, ..self }
    }

    pub(super) fn tied_as(self, other: Self) -> Self {
        Self { tie: other.tie, ..self }
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        let add = |sum: Self, cost: Self| {
            Self::new(sum.severity.max(cost.severity), sum.work() + cost.work(), sum.tie + 1)
        };
        costs.fold(Self::new(Severity::LOWEST, 0.0, 0), add)
    }
}

/// A running gang that the taker's priority or its queue's share lets it look at.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) queue: QueueId,
    pub(super) gang: GangId,
    pub(super) priority: i32,
}

/// One extra replica or subgroup, or what is left of a gang without them.
pub(super) struct Victim {
    pub(super) gang: GangId,
    pub(super) queue: QueueId,
    pub(super) tasks: SmallVec<[PlacedTask; 1]>,
    /// With it the gang goes whole, so its other victims have to go too.
    pub(super) is_core: bool,
    /// All the gang's victims. Its core, if that may go, is the last.
    pub(super) family: Range<u32>,
    pub(super) cost: Cost,
    /// Its part of the cluster.
    pub(super) size: f64,
}

#[derive(Default)]
pub(super) struct Victims {
    pub(super) list: Vec<Victim>,
    /// The largest part of the cluster that a task with these needs takes of any resource.
    sizes: HashMap<*const Needs, f64>,
}

impl std::ops::Index<u32> for Victims {
    type Output = Victim;
    #[inline]
    fn index(&self, at: u32) -> &Victim {
        &self.list[at as usize]
    }
}

impl Victims {
    pub(super) fn with_prerequisites(&self, victim: u32) -> Range<u32> {
        if self[victim].is_core { self[victim].family.clone() } else { victim..victim + 1 }
    }

    pub(super) fn cost(&self, gone: &[u32]) -> Cost {
        gone.iter().map(|victim| self[*victim].cost).sum()
    }

    pub(super) fn size(&mut self, task: &PlacedTask, accounts: &Accounts) -> f64 {
        *self.sizes.entry(task.needs()).or_insert_with(|| accounts.dominant_share(task.needs().requests()))
    }

    /// Adds a gang that can only go whole.
    pub(super) fn add_whole(&mut self, gang: GangId, queue: QueueId, entry: &GangRecord, cost: Cost) {
        let at = self.list.len() as u32;
        self.list.push(Victim {
            gang,
            queue,
            tasks: entry.charged().cloned().collect(),
            size: 0.0,
            is_core: true,
            family: at..at + 1,
            cost,
        });
    }
}

type Unit<'a> = SmallVec<[(&'a PlacedTask, Time); 1]>;

/// A gang's tasks as they are placed and evicted: singly, or by subgroup. The last come first.
pub(super) fn units<T>(
    entry: &GangRecord,
    items: impl Iterator<Item = T>,
    task: fn(&T) -> &PlacedTask,
) -> Vec<SmallVec<[T; 1]>> {
    let mut units: BTreeMap<Reverse<_>, SmallVec<[T; 1]>> = BTreeMap::new();
    let mut named: HashMap<&Name, _> = HashMap::default();
    for item in items {
        let key = Seat::of(task(&item)).key;
        let size =
            entry.spec.roles[usize::from(key.role)].subgroup.as_ref().map_or(1, |subgroup| subgroup.size());
        let place = match entry.spec.named_task(key).and_then(|task| task.subgroup.as_deref()) {
            Some((name, _)) => *named.entry(name).or_insert((key.role, key.index)),
            None => (key.role, key.index / size),
        };
        units.entry(Reverse(place)).or_default().push(item);
    }
    units.into_values().collect()
}

/// How many tasks a gang has above its minimum, by role and in all.
pub(super) struct SpareTasks(SmallVec<[i64; 4]>, i64);

impl SpareTasks {
    pub(super) fn of(entry: &GangRecord) -> Self {
        let roles = entry.roles.iter().zip(&entry.spec.roles);
        let by_role = roles
            .map(|(role, spec)| i64::from(role.running + role.finished) - i64::from(spec.min()))
            .collect();
        // Finished tasks count toward the minimum, and still a gang with none left running has gone whole.
        let running = entry.running_count();
        Self(
            by_role,
            (i64::from(entry.present()) - i64::from(entry.spec.least_tasks())).min(i64::from(running) - 1),
        )
    }

    /// How many tasks could go, at most, and leave it its minimum.
    pub(super) fn most(&self) -> u32 {
        self.1.min(self.0.iter().map(|spare| *spare.max(&0)).sum()).max(0) as u32
    }

    pub(super) fn add<'a>(&mut self, tasks: impl IntoIterator<Item = &'a PlacedTask>, sign: i64) {
        for task in tasks {
            self.0[usize::from(Seat::of(task).key.role)] += sign;
            self.1 += sign;
        }
    }

    /// Whether the gang has too few tasks in all, or of the role of one of these.
    pub(super) fn lacks<'a>(&self, tasks: impl IntoIterator<Item = &'a PlacedTask>) -> bool {
        self.1 < 0 || self.lacks_role(tasks)
    }

    pub(super) fn lacks_role<'a>(&self, tasks: impl IntoIterator<Item = &'a PlacedTask>) -> bool {
        tasks.into_iter().any(|task| self.0[usize::from(Seat::of(task).key.role)] < 0)
    }
}

impl VictimSearch<'_> {
    /// The gangs of lower priority in the taker's queue, and those of the queues that it is entitled against.
    pub(super) fn candidates(&mut self, fairness: &mut Fairness) -> Vec<Candidate> {
        let (own, priority) = (self.stage.payer.queue, self.stage.request.spec.info.priority());
        if self.stage.entitlement() == Entitlement::Priority {
            return self.outranked(fairness);
        }
        let givers = fairness.givers(self.stage.accounts, &mut self.findings);
        let of = |queue| move |&(priority, gang)| Candidate { queue, gang, priority };
        let lower = self.stage.accounts[own]
            .evictable
            .iter()
            .take_while(|(of, _)| self.rules.preempts && *of < priority);
        let mut candidates: Vec<Candidate> = lower.map(of(own)).collect();
        for queue in givers {
            let theirs =
                self.stage.accounts[queue].evictable.iter().filter(|(_, gang)| !self.spared.contains(gang));
            candidates.extend(theirs.map(of(queue)));
        }
        candidates
    }

    /// For an entitlement by priority: the gangs of no higher priority, in any queue.
    fn outranked(&mut self, fairness: &Fairness) -> Vec<Candidate> {
        let (accounts, own) = (&*self.stage.accounts, self.stage.payer.queue);
        // Such an entitlement is to room on nodes. It frees no quota.
        if accounts.refusal(self.stage.payer, fairness.ask(), IdleRoom::IsSearched).is_some() {
            self.findings.note(NoEviction::AboveShare);
            return Vec::new();
        }
        let (highest, mut candidates) = (self.stage.request.spec.info.priority(), Vec::new());
        for queue in accounts.reclaimable_leaves().filter(|queue| *queue != own).chain([own]) {
            let outranked = accounts[queue].evictable.iter().take_while(|(priority, _)| *priority <= highest);
            let others =
                outranked.filter(|(_, gang)| Some(*gang) != self.stage.gang && !self.spared.contains(gang));
            candidates.extend(others.map(|&(priority, gang)| Candidate { queue, gang, priority }));
        }
        candidates
    }

    /// What the taker may evict of these gangs, each taken by itself. Without `takes_whole`, only extra replicas.
    pub(super) fn victims(
        &mut self,
        fairness: &Fairness,
        candidates: &[Candidate],
        takes_whole: bool,
    ) -> Victims {
        let (own, mut victims) = (self.stage.payer.queue, Victims::default());
        victims.list.reserve(candidates.len());
        for &Candidate { queue, gang, .. } in candidates {
            let takes_whole = takes_whole
                && (queue == own || !fairness.is_too_large(&self.stage, queue, gang, &mut self.findings));
            self.add_gang(&mut victims, queue, gang, takes_whole);
        }
        victims
    }

    fn add_gang(&mut self, victims: &mut Victims, queue: QueueId, gang: GangId, takes_whole: bool) {
        let (entry, first) = (&self.stage.gangs[gang], victims.list.len() as u32);
        let (mut spare, mut core) = (SpareTasks::of(entry), Unit::new());
        let mut extras = Vec::new();
        if spare.most() > 0 {
            let mut units = units(entry, entry.running_since(), |(task, _)| task);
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
            core.extend(entry.running_since());
        }
        self.findings.examined += core.len() + extras.len();
        let core = Some(core).filter(|core| takes_whole && !core.is_empty() && self.may_go(core));
        let family = first..first + extras.len() as u32 + u32::from(core.is_some());
        let saved = entry.history.as_ref().map_or(Time::ZERO, |history| history.checkpoint);
        for (unit, is_core) in
            extras.into_iter().map(|unit| (unit, false)).chain(core.map(|core| (core, true)))
        {
            // The millisecond keeps work that was saved just now from making every victim free.
            let mut size = 0.0;
            let work = |(task, since): &(&PlacedTask, Time)| {
                let own = victims.size(task, self.stage.accounts);
                size += own;
                own * ((self.stage.plugins.now - saved.max(*since)).as_secs_f64() + 0.001)
            };
            let reluctance = if is_core {
                reluctance(entry.running())
            } else {
                reluctance(unit.iter().map(|(task, _)| *task))
            };
            let cost = Cost::new(
                Severity { reluctance, is_whole: is_core, priority: entry.spec.info.priority().into() },
                unit.iter().map(work).sum(),
                !entry.sequence,
            );
            let tasks = unit.iter().map(|(task, _)| (*task).clone()).collect();
            victims.list.push(Victim { gang, queue, tasks, is_core, family: family.clone(), cost, size });
        }
    }

    /// When a task that started at `since` is old enough to be evicted.
    pub(super) fn ripens(&self, since: Time) -> Time {
        since + self.rules.min_runtime.max(std::time::Duration::from_millis(1))
    }

    fn may_go(&mut self, unit: &Unit<'_>) -> bool {
        let latest = unit.iter().map(|(_, since)| *since).max().unwrap_or_default();
        let ripens = self.ripens(latest);
        if self.stage.plugins.now < ripens {
            self.findings.ripens = self.findings.ripens.into_iter().chain([ripens]).min();
            self.findings.note(NoEviction::TooYoung);
            return false;
        }
        let refusal = match &unit[..] {
            [(task, _)] => self.stage.guard_refusal(std::slice::from_ref(task)),
            _ => self.stage.guard_refusal(&unit.iter().map(|(task, _)| (*task).clone()).collect::<Vec<_>>()),
        };
        refusal.map(|refusal| self.findings.obstacle = Some(refusal)).is_none()
    }
}
