//! What is free on each node, as columns, and the tasks that use the rest.

use std::hash::{Hash, Hasher};

use foldhash::HashMap;
use multiversion::multiversion;

use super::block::{self, BLOCK};
use super::device_page::DevicePage;
use super::{DeviceAsk, Footprint, PAGE, PlacedTask, ResourceId, Seat, room};
use crate::devices::NamedRoom;
use crate::resources::DEVICE;
use crate::{Name, Node, limits};

/// Fewer nodes of a block than this are quicker to count one by one.
const FEWEST_FOR_VECTORS: u32 = 4;

type Columns = HashMap<Name, ResourceId>;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Account {
    pub(super) capacity: i64,
    pub(super) free: i64,
}

/// One resource on the nodes of a page.
#[derive(Clone)]
struct Column {
    capacity: [i64; PAGE],
    free: [i64; PAGE],
}

#[derive(Clone, Copy, PartialEq)]
enum Door {
    Open,
    /// Cordoned, or gone.
    Shut,
    /// It holds more than it has, so its accounts may have saturated.
    Overfull,
}

/// What a node's devices are to a task that looks for room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceUse {
    /// It has none.
    NoDevices,
    /// No task uses any.
    Unused,
    /// Some task uses one.
    Used,
}

#[derive(Clone)]
pub(super) struct UsagePage {
    columns: Vec<Option<Box<Column>>>,
    doors: [Door; PAGE],
    devices: DevicePage,
    tasks: Vec<Vec<PlacedTask>>,
    /// Empty until a node of the page has named devices.
    named: Vec<Option<NamedRoom>>,
}

impl UsagePage {
    pub(super) fn new() -> Self {
        let (devices, tasks) = (DevicePage::new(), vec![Vec::new(); PAGE]);
        Self { columns: Vec::new(), doors: [Door::Shut; PAGE], devices, tasks, named: Vec::new() }
    }

    #[inline]
    fn column(&self, resource: ResourceId) -> Option<&Column> {
        self.columns.get(resource.index())?.as_deref()
    }

    #[inline]
    pub(super) fn account(&self, resource: ResourceId, at: usize) -> Account {
        let account = |column: &Column| Account { capacity: column.capacity[at], free: column.free[at] };
        self.column(resource).map_or_else(Account::default, account)
    }

    #[inline]
    pub(super) fn free_devices(&self, at: usize) -> impl ExactSizeIterator<Item = u32> {
        self.devices.free(at)
    }

    #[inline]
    pub(super) fn device_use(&self, at: usize) -> DeviceUse {
        let (mut has_devices, mut is_used) = (self.devices.count(at) > 0, self.devices.is_any_used(at));
        if let Some(named) = self.named(at) {
            has_devices |= named.set.has_local_devices;
            is_used |= has_devices && named.is_used();
        }
        [DeviceUse::NoDevices, DeviceUse::Unused, DeviceUse::Used]
            [usize::from(has_devices) + usize::from(is_used)]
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
    pub(super) fn hash_node(&self, at: usize, hasher: &mut impl Hasher) {
        let accounts = self.columns.iter().flatten().map(|column| (column.capacity[at], column.free[at]));
        accounts.filter(|(capacity, _)| *capacity != 0).for_each(|account| account.hash(hasher));
        (self.doors[at] as u8, self.devices.unused[at]).hash(hasher);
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
        let on_devices = self.devices.slots(at, footprint);
        room::slots(footprint, on_devices, || self.named(at), |resource| self.account(resource, at).free)
    }

    /// Does [`UsagePage::slots`] for some nodes of the block that begins at `start`. Returns those that have any.
    #[inline]
    pub(super) fn count_block(
        &self,
        start: usize,
        among: usize,
        footprint: &Footprint,
        slots: &mut [u32; BLOCK],
    ) -> usize {
        let (mut with_room, mut one_by_one) = (0, among);
        if among.count_ones() >= FEWEST_FOR_VECTORS && !footprint.seeks_named_devices() {
            let (counted, with_shares) = count_by_columns(self, start, footprint, slots);
            one_by_one &= with_shares;
            with_room = counted & among & !one_by_one;
        }
        for bit in block::bits(one_by_one) {
            slots[bit] = self.slots(start + bit, footprint);
            with_room |= usize::from(slots[bit] > 0) << bit;
        }
        with_room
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
        self.columns.iter_mut().flatten().for_each(|column| (column.capacity[at], column.free[at]) = (0, 0));
        self.devices.reset(at, 0);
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
            let column = self.columns[column]
                .get_or_insert_with(|| Box::new(Column { capacity: [0; PAGE], free: [0; PAGE] }));
            (column.capacity[at], column.free[at]) = (amount, amount);
        }
        let devices = node
            .resources()
            .devices()
            .filter(|(name, _)| !node.provides(name))
            .map_or(0, |(_, amount)| amount.thousandths() / i64::from(DEVICE));
        self.devices.reset(at, devices as u16);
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
                    column.free[at] = column.free[at].saturating_sub(sign * amount);
                    fits &= column.free[at] >= 0;
                }
                None => fits = false,
            }
        }
        let share = sign * i64::from(footprint.devices.count_and_share().1);
        for device in task.devices() {
            fits &= self.devices.take(at, *device, share);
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

/// Counts the slots of a whole block, with the widest vectors that the processor has. Returns the nodes that have any,
/// and those whose count is wrong, because a share might also fit on a device that is partly used.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn count_by_columns(
    page: &UsagePage,
    start: usize,
    footprint: &Footprint,
    slots: &mut [u32; BLOCK],
) -> (usize, usize) {
    for (slots, unused) in slots.iter_mut().zip(block::of(&page.devices.unused, start)) {
        *slots = footprint.slots_on_unused(*unused).min(limits::TASKS_PER_GANG);
    }
    for line in &footprint.lines {
        let Some(column) = page.column(line.resource) else { return (0, 0) };
        for (slots, free) in slots.iter_mut().zip(block::of(&column.free, start)) {
            *slots = line.slots(*free).min(*slots);
        }
    }
    // Only an overfull node has less than nothing free, and it is not open.
    let open = block::word(block::of(&page.doors, start), |door| *door == Door::Open);
    let with_shares = match footprint.devices {
        DeviceAsk::Share(_) => {
            block::word(block::of(&page.devices.partly_used, start), |devices| *devices > 0)
        }
        DeviceAsk::None | DeviceAsk::Whole(_) => 0,
    };
    (open & block::word(slots, |slots| *slots > 0), with_shares)
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;
    use std::sync::Arc;

    use foldhash::fast::FixedState;

    use super::*;
    use crate::cluster::{PlacementId, Store};
    use crate::spec::{GangSpec, TaskKey};
    use crate::{Gang, Needs, Role};

    fn pick<T: Copy>(choices: &[T], seed: impl Hash) -> T {
        choices[FixedState::default().hash_one(seed) as usize % choices.len()]
    }

    fn needs(seed: usize) -> Needs {
        Needs::new()
            .request("gpu", pick(&[0.0, 0.001, 0.3, 0.5, 1.0, 3.0], (seed, 0)))
            .request("cpu", pick(&[0.0, 0.001, 0.7, 5.0], (seed, 1)))
            .request("memory", pick(&["0", "1", "3Gi", "3Pi"], (seed, 2)))
            .request("rare", pick(&[0, 0, 0, 1], (seed, 3)))
    }

    /// Tasks are added whether or not they fit, so some nodes end overfull.
    fn add_task(store: &mut Store, node: crate::NodeId, needs: Needs) {
        let key = TaskKey { role: 0, index: 0 };
        let task = GangSpec::from(Gang::new("g").role(Role::new("r").needs(needs))).task(key);
        let devices = store.adopt_devices(node, &task, &Default::default(), None).devices;
        let (node_name, placement) = (Name::default(), PlacementId(0));
        let seat = Seat { task, key, node, node_name, devices, grants: None, placement, is_foreign: false };
        store.add_tasks(&[seat.into()]);
    }

    #[test]
    fn a_block_is_counted_as_its_nodes_are_device_by_device() {
        let mut store = Store::new(&[]);
        for at in 0..PAGE + 100 {
            let node = Node::new(at.to_string())
                .resource("gpu", pick(&[0, 2, 8, 20], (at, 4)))
                .resource("cpu", pick(&[7, 96, 4000], (at, 5)))
                .resource("memory", pick(&["9Gi", "8Pi"], (at, 6)))
                .resource("rare", u32::from(at < 50));
            let node = store.put_node(Arc::new(node.cordoned(at % 17 == 0)));
            (0..at % 4).for_each(|task| add_task(&mut store, node, needs(4 * at + task)));
        }
        let mut nodes_with_room = 0;
        for footprint in (0..200).map(|seed| store.footprint_for(&Arc::new(needs(seed)))) {
            for block in 0..store.id_bound().div_ceil(BLOCK) {
                let (among, mut slots) = (block::word_of(store.nodes(), block), [0; BLOCK]);
                let with_room = store.count_block(block, among, &footprint, &mut slots);
                for (node, bit) in block::nodes_of(block, among).zip(block::bits(among)) {
                    let is_open = store.uncordoned().contains(node) && !store.is_overfull(node);
                    let expected = if is_open { store.room(node, [&footprint]).slots(&footprint) } else { 0 };
                    let counted = if with_room >> bit & 1 == 1 { slots[bit] } else { 0 };
                    assert_eq!(
                        (counted, store.slots(node, &footprint)),
                        (expected, expected),
                        "{node:?} {footprint:?}"
                    );
                    nodes_with_room += u32::from(expected > 0);
                }
            }
        }
        assert!(nodes_with_room > 10_000);
    }
}
