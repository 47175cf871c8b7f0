//! For each node, the least that evicting from it could cost. A search for victims reads these, and then only a few nodes.

use std::cell::OnceCell;

use posse_model::cluster::{DeviceAsk, PlacedTask, Seat, Store};
use posse_model::{NodeId, Time};

use super::{GangRecord, Gangs};

/// What counts before the work that is lost, weightiest first. Lower is a better thing to lose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Severity {
    pub(crate) reluctance: u8,
    /// Whether a gang goes whole.
    pub(crate) is_whole: bool,
    pub(crate) priority: i64,
}

impl Severity {
    pub(crate) const LOWEST: Self = Self { reluctance: 0, is_whole: false, priority: i64::MIN };
    pub(crate) const HIGHEST: Self = Self { reluctance: u8::MAX, is_whole: true, priority: i64::MAX };
}

/// What the running tasks of one node come to. A task's *start* is that of the work which it would lose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct VictimBound {
    /// The lowest severity of any task, and the latest start among the tasks that have it.
    pub(crate) lowest: Severity,
    pub(crate) latest_start: Time,
    /// The highest severity among the tasks that have devices.
    pub(crate) highest_on_devices: Severity,
    /// The thousandths of devices that those tasks have, and the sum of their starts in milliseconds, once for each thousandth.
    devices: u64,
    device_starts: u64,
}

impl VictimBound {
    const EMPTY: Self = Self {
        lowest: Severity::HIGHEST,
        latest_start: Time::ZERO,
        highest_on_devices: Severity::LOWEST,
        devices: 0,
        device_starts: 0,
    };

    /// The mean start of the work on its devices.
    #[inline]
    pub(crate) fn mean_start(&self) -> Time {
        Time::from_millis(self.device_starts / self.devices.max(1))
    }

    #[inline]
    fn add(&mut self, gang: &GangRecord, is_elastic: bool, task: &PlacedTask, since: Time) {
        let (info, start) = (&gang.spec.info, since.max(gang.checkpoint()));
        let severity = match info.is_preemptible() {
            true => Severity {
                reluctance: task.reluctance(),
                is_whole: !is_elastic,
                priority: info.priority().into(),
            },
            false => Severity::HIGHEST,
        };
        if severity < self.lowest || (severity == self.lowest && start > self.latest_start) {
            (self.lowest, self.latest_start) = (severity, start);
        }
        if !task.devices().is_empty() {
            let (count, share) = DeviceAsk::of(task.needs().plain_requests()).count_and_share();
            let devices = u64::from(count) * u64::from(share);
            self.highest_on_devices = self.highest_on_devices.max(severity);
            self.devices += devices;
            self.device_starts = self.device_starts.saturating_add(start.as_millis().saturating_mul(devices));
        }
    }

    fn count(node: NodeId, store: &Store, gangs: &Gangs) -> Self {
        let mut bound = Self::EMPTY;
        for (gang, task) in store.tasks_on(node).iter().filter_map(|task| Some((gangs.running(task)?, task)))
        {
            if let Some((_, since)) = gang.task_state(Seat::of(task).key).running() {
                bound.add(gang, gang.has_extra_replicas(), task, since);
            }
        }
        bound
    }
}

/// By node. A task that starts is added at once. Any other change has the node counted again when it is next read.
#[derive(Default)]
pub(crate) struct VictimBounds(Vec<OnceCell<VictimBound>>);

impl VictimBounds {
    /// No trial may have lifted a running task.
    #[inline]
    pub(crate) fn of(&self, node: NodeId, store: &Store, gangs: &Gangs) -> &VictimBound {
        self.0[node.index()].get_or_init(|| VictimBound::count(node, store, gangs))
    }

    /// For a node that is new. `is_empty` is false if tasks may be put on it without a start.
    pub(super) fn open(&mut self, node: NodeId, is_empty: bool) {
        self.0.resize_with(self.0.len().max(node.index() + 1), OnceCell::new);
        self.0[node.index()] = if is_empty { VictimBound::EMPTY.into() } else { OnceCell::new() };
    }

    #[inline]
    pub(super) fn add(&mut self, gang: &GangRecord, tasks: &[PlacedTask], since: Time) {
        let is_elastic = gang.has_extra_replicas();
        for task in tasks {
            if let Some(bound) = self.0[Seat::of(task).node.index()].get_mut() {
                bound.add(gang, is_elastic, task, since);
            }
        }
    }

    #[inline]
    pub(super) fn outdate<'a>(&mut self, tasks: impl IntoIterator<Item = &'a PlacedTask>) {
        tasks.into_iter().for_each(|task| _ = self.0[Seat::of(task).node.index()].take());
    }

    /// Panics where a bound is not what a count gives.
    #[cfg(debug_assertions)]
    pub(super) fn check(&self, store: &Store, gangs: &Gangs) {
        for (node, bound) in store.nodes().iter().filter_map(|node| Some((node, self.0[node.index()].get()?)))
        {
            assert_eq!(
                *bound,
                VictimBound::count(node, store, gangs),
                "the victims on {}",
                store.node(node).name()
            );
        }
    }
}
