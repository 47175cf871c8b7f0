//! The named devices of one node, indexed for the solver.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::device::DeviceSpec;
use super::{Device, Grant};
use crate::{Invalid, Name, Quantity, Resources, limits};

#[derive(Debug, Default)]
pub(crate) struct DeviceSet {
    pub(crate) devices: Vec<Device>,
    pub(crate) counters: BTreeMap<Name, Quantity>,
    /// The most of each resource that the devices can be in use for at once.
    pub(crate) totals: Resources,
    /// Whether any device is the node's own, and counts as something.
    pub(crate) has_local_devices: bool,
    pub(super) facts: Vec<Facts>,
    /// The devices that counters tie together, such as a GPU and its partitions.
    pub(super) groups: Vec<Vec<usize>>,
    /// The length of a room's list of what is used.
    pub(super) slots: usize,
    positions: HashMap<Name, usize>,
}

/// What is worked out once about a device.
#[derive(Debug)]
pub(super) struct Facts {
    /// Each counter by its position, with the thousandths drawn.
    pub(super) draws: SmallVec<[(usize, i64); 2]>,
    pub(super) group: usize,
    /// For a shared device, where a room keeps what is used of its amount and of each capacity.
    pub(super) portions: Range<usize>,
}

impl PartialEq for DeviceSet {
    fn eq(&self, other: &Self) -> bool {
        (&self.devices, &self.counters) == (&other.devices, &other.counters)
    }
}

impl Eq for DeviceSet {}

impl DeviceSet {
    pub(crate) fn new(devices: Vec<Device>, counters: BTreeMap<Name, Quantity>) -> Self {
        let counter_positions: HashMap<&Name, usize> = counters.keys().zip(0..).collect();
        let mut set = Self { slots: devices.len(), ..Self::default() };
        for (Device(spec), position) in devices.iter().zip(0..) {
            let draws = spec.draws.iter().filter(|(_, amount)| **amount > Quantity::ZERO);
            let draws = draws
                .filter_map(|(name, amount)| Some((*counter_positions.get(name)?, amount.thousandths())));
            let portions = set.slots..set.slots + if spec.is_shared { 1 + spec.capacities.len() } else { 0 };
            set.slots = portions.end;
            set.facts.push(Facts { draws: draws.collect(), group: 0, portions });
            set.positions.entry(spec.name.clone()).or_insert(position);
            set.has_local_devices |= !spec.is_networked && spec.amount > Quantity::ZERO;
        }
        (set.devices, set.counters) = (devices, counters);
        set.find_groups();
        set.totals = set.add_up();
        set
    }

    #[inline]
    pub(super) fn spec(&self, device: usize) -> &DeviceSpec {
        &self.devices[device].0
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    pub(crate) fn provides(&self, resource: &str) -> bool {
        self.totals.get(resource) > Quantity::ZERO
    }

    pub(crate) fn networked(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().filter(|device| device.0.is_networked)
    }

    /// Fills in what a host need not say of a grant.
    pub(crate) fn complete(&self, grant: &mut Grant) {
        let Some(spec) = self.find(&grant.device).map(|device| self.spec(device)) else { return };
        (grant.resource, grant.networked) = (spec.resource.clone(), spec.is_networked);
        grant.amount = match (grant.admin_access, spec.is_shared) {
            (true, _) => Quantity::ZERO,
            (false, false) => spec.amount,
            (false, true) => {
                Quantity::at_least_zero(spec.amount_for(consumed(spec, grant))).max(grant.amount)
            }
        };
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        limits::at_most(limits::DEVICES_PER_NODE as usize, self.devices.len(), "devices")?;
        limits::at_most(limits::DEVICES_PER_NODE as usize, self.counters.len(), "counters")?;
        for (at, Device(spec)) in self.devices.iter().enumerate() {
            let checked = match spec.draws.keys().find(|name| !self.counters.contains_key(*name)) {
                Some(name) => Err(Invalid::unknown("counter", name, self.counters.keys()).under("draws")),
                None if self.find(&spec.name) != Some(at) => {
                    return Err(Invalid::new(format!("two are called `{}`", spec.name)).under("devices"));
                }
                None => spec.check(),
            };
            checked.map_err(|invalid| invalid.under_item("devices", at))?;
        }
        Ok(())
    }

    fn find_groups(&mut self) {
        let mut drawers: Vec<Vec<usize>> = vec![Vec::new(); self.counters.len()];
        for (device, facts) in self.facts.iter().enumerate() {
            facts.draws.iter().for_each(|(counter, _)| drawers[*counter].push(device));
        }
        let mut is_grouped = vec![false; self.devices.len()];
        for first in 0..self.devices.len() {
            let (mut group, mut next) = (Vec::new(), vec![first]);
            while let Some(device) = next.pop() {
                if !std::mem::replace(&mut is_grouped[device], true) {
                    group.push(device);
                    self.facts[device].group = self.groups.len();
                    self.facts[device]
                        .draws
                        .iter()
                        .for_each(|(counter, _)| next.append(&mut drawers[*counter]));
                }
            }
            self.groups.extend((!group.is_empty()).then_some(group));
        }
    }

    fn add_up(&self) -> Resources {
        let (sizes, mut totals): (Vec<i64>, _) =
            (self.counters.values().map(|size| size.thousandths()).collect(), Resources::default());
        for group in &self.groups {
            let mut members = group.clone();
            members.sort_by_key(|device| &self.spec(*device).resource);
            for alike in members.chunk_by(|a, b| self.spec(*a).resource == self.spec(*b).resource) {
                totals.add(&self.spec(alike[0]).resource, self.most_at_once(alike, &sizes));
            }
        }
        totals
    }

    /// An upper bound on what devices of one group count as together. For a GPU and its partitions it is the GPU.
    fn most_at_once(&self, devices: &[usize], sizes: &[i64]) -> i64 {
        let amount = |device: &usize| self.spec(*device).amount.thousandths();
        // The parts that the devices in use take of a budget add up to at most 1.
        let bound = |part: &dyn Fn(&Facts) -> f64| {
            let rates = devices.iter().map(|device| amount(device) as f64 / part(&self.facts[*device]));
            (rates.fold(0.0, f64::max) + 1e-6) as i64
        };
        let part = |(counter, drawn): &(usize, i64)| *drawn as f64 / sizes[*counter].max(1) as f64;
        let mut counters: Vec<usize> = devices
            .iter()
            .flat_map(|device| &self.facts[*device].draws)
            .map(|(counter, _)| *counter)
            .collect();
        counters.sort_unstable();
        counters.dedup();
        let of_one = self.facts[devices[0]].draws.iter().map(|(counter, _)| {
            bound(&|facts| facts.draws.iter().find(|(own, _)| own == counter).map_or(0.0, part))
        });
        let of_all = (!counters.is_empty())
            .then(|| bound(&|facts| facts.draws.iter().map(part).sum::<f64>() / counters.len() as f64));
        of_one.chain(of_all).fold(devices.iter().map(amount).sum(), i64::min)
    }
}

/// What a grant takes of each capacity of a shared device. Of one that it does not name, it takes all.
pub(super) fn consumed(spec: &DeviceSpec, grant: &Grant) -> impl Iterator<Item = i64> {
    spec.capacities.iter().map(|(name, all)| grant.capacities.get(name).unwrap_or(all).thousandths())
}
