//! What is free on each node, as columns, and the tasks that use the rest.

use std::hash::{Hash, Hasher};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Footprint, PAGE, PlacedTask, ResourceId, Seat, room};
use crate::devices::NamedRoom;
use crate::resources::DEVICE;
use crate::{Name, Node};

type Columns = HashMap<Name, ResourceId>;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Account {
    pub(super) capacity: i64,
    pub(super) free: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum Door {
    Open,
    /// Cordoned, or gone.
    Shut,
    /// It holds more than it has, so its accounts may have saturated.
    Overfull,
}

#[derive(Clone)]
pub(super) struct UsagePage {
    columns: Vec<Option<Box<[Account; PAGE]>>>,
    doors: [Door; PAGE],
    free_devices: Vec<SmallVec<[u16; 8]>>,
    tasks: Vec<Vec<PlacedTask>>,
    /// Empty until a node of the page has named devices.
    named: Vec<Option<NamedRoom>>,
}

impl UsagePage {
    pub(super) fn new() -> Self {
        let (free_devices, tasks) = (vec![SmallVec::new(); PAGE], vec![Vec::new(); PAGE]);
        Self { columns: Vec::new(), doors: [Door::Shut; PAGE], free_devices, tasks, named: Vec::new() }
    }

    #[inline]
    pub(super) fn account(&self, resource: ResourceId, at: usize) -> Account {
        self.columns
            .get(resource.0 as usize)
            .and_then(Option::as_ref)
            .map_or_else(Account::default, |column| column[at])
    }

    #[inline]
    pub(super) fn free_devices(&self, at: usize) -> impl ExactSizeIterator<Item = u32> {
        self.free_devices[at].iter().map(|free| u32::from(*free))
    }

    #[inline]
    pub(super) fn named(&self, at: usize) -> Option<&NamedRoom> {
        self.named.get(at)?.as_ref()
    }

    #[inline]
    pub(super) fn has_equal(&self, at: usize, other: &Self, other_at: usize) -> bool {
        let mut resources = (0..self.columns.len().max(other.columns.len()) as u32).map(ResourceId);
        self.doors[at] == other.doors[other_at]
            // For a few numbers, a loop is quicker than the call to `memcmp` that `==` makes.
 && self.free_devices(at).eq(other.free_devices(other_at))
            && self.named(at) == other.named(other_at)
            && resources.all(|resource| self.account(resource, at) == other.account(resource, other_at))
    }

    /// A column that came later leaves the hash of a node without that resource as it was.
    #[inline]
    pub(super) fn hash_free(&self, at: usize, hasher: &mut impl Hasher) {
        let free = self.columns.iter().flatten().map(|column| column[at].free);
        free.filter(|free| *free != 0).for_each(|free| hasher.write_i64(free));
        // Nodes whose devices have names of their own are never twins, and must not all be compared with each other.
        self.named(at)
            .and_then(|named| named.set.devices.first())
            .iter()
            .for_each(|first| first.name().hash(hasher));
    }

    pub(super) fn tasks(&self, at: usize) -> &[PlacedTask] {
        &self.tasks[at]
    }

    pub(super) fn is_overfull(&self, at: usize) -> bool {
        self.doors[at] == Door::Overfull
    }

    #[inline(always)]
    pub(super) fn slots(&self, at: usize, footprint: &Footprint) -> u32 {
        if self.doors[at] != Door::Open {
            return 0;
        }
        let on_devices = footprint.device_slots(self.free_devices(at));
        room::slots(footprint, on_devices, || self.named(at), |resource| self.account(resource, at).free)
    }

    #[inline]
    pub(super) fn add(&mut self, at: usize, task: PlacedTask, footprint: &Footprint) {
        self.charge(at, &task, footprint, 1);
        self.tasks[at].push(task);
    }

    /// An overfull node has to be recounted afterwards.
    pub(super) fn remove(&mut self, at: usize, task: &PlacedTask, footprint: &Footprint) {
        let Some(found) = self.tasks[at].iter().rposition(|there| there.is(task)) else { return };
        self.tasks[at].swap_remove(found);
        if !self.is_overfull(at) {
            self.charge(at, task, footprint, -1);
        }
    }

    pub(super) fn recount(
        &mut self,
        at: usize,
        node: Option<&Node>,
        columns: &Columns,
        unbounded: &[ResourceId],
    ) {
        self.columns.iter_mut().flatten().for_each(|column| column[at] = Account::default());
        self.free_devices[at].clear();
        self.doors[at] = if node.is_some_and(|node| node.takes_tasks()) { Door::Open } else { Door::Shut };
        let named = node.and_then(|node| node.named.clone()).map(NamedRoom::idle);
        if named.is_some() || !self.named.is_empty() {
            self.named.resize(PAGE, None);
            self.named[at] = named;
        }
        let Some(node) = node else { return };
        let listed = node.resources().iter().map(|(name, amount)| (columns[name], amount.thousandths()));
        for (resource, amount) in unbounded.iter().map(|resource| (*resource, i64::MAX)).chain(listed) {
            let column = resource.0 as usize;
            self.columns.resize(self.columns.len().max(column + 1), None);
            let column = self.columns[column].get_or_insert_with(|| Box::new([Account::default(); PAGE]));
            column[at] = Account { capacity: amount, free: amount };
        }
        let devices = node
            .resources()
            .devices()
            .filter(|(name, _)| !node.provides(name))
            .map_or(0, |(_, amount)| amount.thousandths() / i64::from(DEVICE));
        self.free_devices[at].resize(devices as usize, DEVICE as u16);
        let tasks = std::mem::take(&mut self.tasks[at]);
        for task in &tasks {
            self.charge(at, task, &Footprint::of_placed(task, columns), 1);
        }
        self.tasks[at] = tasks;
    }

    /// Hosts may report tasks that do not fit, so this never refuses: it marks the node as overfull.
    #[inline]
    fn charge(&mut self, at: usize, task: &PlacedTask, footprint: &Footprint, sign: i64) {
        let mut fits = true;
        for (resource, amount) in footprint.amounts() {
            match self.columns.get_mut(resource.0 as usize).and_then(Option::as_mut) {
                Some(column) => {
                    column[at].free = column[at].free.saturating_sub(sign * amount);
                    fits &= column[at].free >= 0;
                }
                None => fits = false,
            }
        }
        let share = sign * i64::from(footprint.devices.count_and_share().1);
        for device in task.devices() {
            match self.free_devices[at].get_mut(usize::from(*device)) {
                Some(free) => {
                    let left = i64::from(*free) - share;
                    fits &= left >= 0;
                    *free = left.max(0) as u16;
                }
                None => fits = false,
            }
        }
        if Seat::of(task).grants.is_some() {
            fits &= self.hold_named(at, task, sign);
        }
        if !fits {
            self.doors[at] = Door::Overfull;
        }
    }

    /// False if the node's named devices do not hold the task.
    fn hold_named(&mut self, at: usize, task: &PlacedTask, sign: i64) -> bool {
        match self.named.get_mut(at).and_then(Option::as_mut) {
            Some(named) => named.hold(task.grants(), sign) && !named.is_overdrawn(),
            None => task.grants().iter().all(|grant| grant.admin_access),
        }
    }
}
