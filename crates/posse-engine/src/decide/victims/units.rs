//! What could be evicted, in the units in which it would go, and what each would cost.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use posse_model::cluster::{PlacedTask, Seat};
use posse_model::{Name, NodeSet, Resources};
use smallvec::SmallVec;

use crate::ids::GangId;
use crate::quota::{Accounts, QueueId};
use crate::state::GangRecord;
pub(crate) use crate::state::Severity;

/// Lower is a better thing to lose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    /// The highest among the victims.
    pub(crate) severity: Severity,
    /// The work that is lost, as the bits of an `f64`. It is never negative, so the bits sort as the number does.
    work: u64,
    /// Of equal victims the latest to arrive goes, and of equal sets the smallest.
    tie: u64,
}

/// Tasks that go together are as reluctant as the most reluctant of them.
pub(crate) fn reluctance<'a>(tasks: impl IntoIterator<Item = &'a PlacedTask>) -> u8 {
    tasks.into_iter().map(|task| task.reluctance()).max().unwrap_or(0)
}

impl Cost {
    pub(crate) const UNKNOWN: Self = Self { severity: Severity::HIGHEST, work: 0, tie: 0 };

    pub(crate) fn new(severity: Severity, work: f64, tie: u64) -> Self {
        Self { severity, work: work.to_bits(), tie }
    }

    pub(crate) fn work(self) -> f64 {
        f64::from_bits(self.work)
    }

    pub(crate) fn with_work(self, work: f64) -> Self {
        Self::new(self.severity, work, self.tie)
    }

    /// Turns the cost of a set's first victim into that of the whole set.
    pub(crate) fn with_severity(self, severity: Severity, victims: usize) -> Self {
        Self { severity, tie: (victims as u64) << 40 | self.tie << 24 >> 24, ..self }
    }

    pub(crate) fn tied_as(self, other: Self) -> Self {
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

/// One extra replica or subgroup, or what is left of a gang without them.
pub(crate) struct Victim {
    pub(crate) gang: GangId,
    pub(crate) queue: QueueId,
    pub(crate) tasks: SmallVec<[PlacedTask; 1]>,
    /// Whether it is the gang's minimum. The gang then goes whole, so its other victims have to go too.
    pub(crate) is_core: bool,
    /// All the gang's victims. Its core, if that may go, is the last.
    pub(crate) family: Range<u32>,
    pub(crate) cost: Cost,
    /// Its part of the cluster.
    pub(crate) size: f64,
}

#[derive(Default)]
pub(crate) struct Victims {
    pub(crate) list: Vec<Victim>,
    /// Set if they are a shortlist: the only nodes that are worth clearing, beside their own.
    pub(crate) near: Option<NodeSet>,
    /// The largest part of the cluster that a task with these needs takes of any resource.
    sizes: HashMap<*const Resources, f64>,
}

impl std::ops::Index<u32> for Victims {
    type Output = Victim;
    #[inline]
    fn index(&self, at: u32) -> &Victim {
        &self.list[at as usize]
    }
}

impl Victims {
    pub(crate) fn with_prerequisites(&self, victim: u32) -> Range<u32> {
        if self[victim].is_core { self[victim].family.clone() } else { victim..victim + 1 }
    }

    pub(crate) fn cost(&self, gone: &[u32]) -> Cost {
        gone.iter().map(|victim| self[*victim].cost).sum()
    }

    pub(crate) fn size(&mut self, task: &PlacedTask, accounts: &Accounts) -> f64 {
        *self.sizes.entry(task.uses()).or_insert_with(|| accounts.dominant_share(task.uses()))
    }

    /// Adds a gang that can only go whole.
    pub(crate) fn add_whole(
        &mut self,
        gang: GangId,
        queue: QueueId,
        tasks: SmallVec<[PlacedTask; 1]>,
        cost: Cost,
    ) {
        let at = self.list.len() as u32;
        self.list.push(Victim { gang, queue, tasks, size: 0.0, is_core: true, family: at..at + 1, cost });
    }
}

/// A gang's tasks as they are placed and evicted: singly, or by subgroup. The last come first.
pub(crate) fn units<T>(
    record: &GangRecord,
    items: impl Iterator<Item = T>,
    task: fn(&T) -> &PlacedTask,
) -> Vec<SmallVec<[T; 1]>> {
    let mut units: BTreeMap<Reverse<_>, SmallVec<[T; 1]>> = BTreeMap::new();
    let mut named: HashMap<&Name, _> = HashMap::default();
    for item in items {
        let key = Seat::of(task(&item)).key;
        let size =
            record.spec.roles[usize::from(key.role)].subgroup.as_ref().map_or(1, |subgroup| subgroup.size());
        let place = match record.spec.named_task(key).and_then(|task| task.subgroup.as_deref()) {
            Some((name, _)) => *named.entry(name).or_insert((key.role, key.index)),
            None => (key.role, key.index / size),
        };
        units.entry(Reverse(place)).or_default().push(item);
    }
    units.into_values().collect()
}

/// How many tasks a gang has above its minimum, by role and in all.
pub(crate) struct SpareTasks(SmallVec<[i64; 4]>, i64);

impl SpareTasks {
    pub(crate) fn of(record: &GangRecord) -> Self {
        let roles = record.roles.iter().zip(&record.spec.roles);
        let by_role = roles
            .map(|(role, spec)| i64::from(role.running + role.finished) - i64::from(spec.min()))
            .collect();
        // Finished tasks count toward the minimum, and still a gang with none left running has gone whole.
        let running = record.running_count();
        Self(
            by_role,
            (i64::from(record.present()) - i64::from(record.spec.least_tasks())).min(i64::from(running) - 1),
        )
    }

    /// How many tasks could go, at most, and leave it its minimum.
    pub(crate) fn most(&self) -> u32 {
        self.1.min(self.0.iter().map(|spare| *spare.max(&0)).sum()).max(0) as u32
    }

    pub(crate) fn add<'a>(&mut self, tasks: impl IntoIterator<Item = &'a PlacedTask>, sign: i64) {
        for task in tasks {
            self.0[usize::from(Seat::of(task).key.role)] += sign;
            self.1 += sign;
        }
    }

    /// Whether the gang has too few tasks in all, or of the role of one of these.
    pub(crate) fn lacks<'a>(&self, tasks: impl IntoIterator<Item = &'a PlacedTask>) -> bool {
        self.1 < 0 || self.lacks_role(tasks)
    }

    pub(crate) fn lacks_role<'a>(&self, tasks: impl IntoIterator<Item = &'a PlacedTask>) -> bool {
        tasks.into_iter().any(|task| self.0[usize::from(Seat::of(task).key.role)] < 0)
    }
}
