//! One driver's pool of devices, translated from its slices.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use posse::{Device, Labels, Name, Quantity};

use super::cel::Facts;
use super::selectors::{Expressions, Question, Questions, class_key};
use crate::objects::devices::{
    CounterSet, DeviceClass, DeviceTaintRule, ResourceSlice, SliceDevice, SliceSpec, TaintTarget,
    WrittenSelector,
};
use crate::objects::{NODE_NAME, Taint};

/// The taints of the devices of a pool that cannot be used. No request tolerates them.
const INCOMPLETE: &str = "posse.dev/incomplete-pool";
const INVALID: &str = "posse.dev/invalid-pool";
const NVIDIA_DRIVER: &str = "gpu.nvidia.com";
/// The name that quotas know NVIDIA's GPUs by, whether a device plugin or a driver offers them.
const NVIDIA_RESOURCE: &str = "nvidia.com/gpu";
/// The compute slices of a GPU that is cut up for good, and so has no counters.
const NVIDIA_SLICES: f64 = 7.0;

/// `DRIVER/POOL`.
pub(super) fn pool_key(slice: &SliceSpec) -> Name {
    format!("{}/{}", slice.driver, slice.pool.name).into()
}

pub(super) struct Pool {
    /// Each has the name `DRIVER/POOL/DEVICE`.
    pub(super) entries: Vec<Entry>,
    pub(super) counters: BTreeMap<Name, Quantity>,
    pub(super) positions: HashMap<Name, usize>,
    /// Whether devices that different nodes reach draw on its counters.
    is_spanning: bool,
}

pub(super) struct Entry {
    pub(super) device: Device,
    pub(super) kind: Arc<DeviceKind>,
    slice: Arc<ResourceSlice>,
    position: usize,
}

/// Where a device can be used.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach<'a> {
    Node(&'a Name),
    Nodes(&'a WrittenSelector),
    Everywhere,
    Nowhere,
}

/// All that a pod's requests depend on of a device. A cluster has few kinds.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct DeviceKind {
    /// The keys of the classes and selectors that accept it.
    pub(super) accepted: BTreeSet<Name>,
    /// Those that fail on it, each with the cause.
    pub(super) failed: BTreeMap<Name, Name>,
    pub(super) resource: Name,
    /// The least of that which a task is charged for it.
    pub(super) least: Quantity,
    /// Whether a container's request for that resource can get it.
    pub(super) is_extended: bool,
    pub(super) taint_keys: BTreeSet<Name>,
    /// Nodes that agree on these labels agree on whether they reach it.
    pub(super) reach_labels: BTreeSet<Name>,
}

/// What a pool is translated against.
pub(super) struct Surroundings<'a> {
    pub(super) classes: &'a BTreeMap<Name, DeviceClass>,
    pub(super) rules: &'a BTreeMap<Name, DeviceTaintRule>,
    pub(super) questions: &'a Questions,
    pub(super) expressions: &'a mut Expressions,
}

impl Entry {
    pub(super) fn written(&self) -> &SliceDevice {
        &self.slice.spec.devices[self.position]
    }

    pub(super) fn reach(&self) -> Reach<'_> {
        reach(&self.slice.spec, self.written())
    }

    /// Whether taking one of the two can keep the other from being taken.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let (own, others) = (&self.written().consumes_counters, &other.written().consumes_counters);
        std::ptr::eq(self, other) || own.iter().any(|set| others.iter().any(|other| other.name == set.name))
    }
}

impl Reach<'_> {
    pub(super) fn includes(self, node: &Labels) -> bool {
        match self {
            Self::Node(name) => node.get(NODE_NAME) == Some(name),
            Self::Nodes(nodes) => nodes.selector.matches(node),
            Self::Everywhere => true,
            Self::Nowhere => false,
        }
    }
}

fn reach<'a>(slice: &'a SliceSpec, device: &'a SliceDevice) -> Reach<'a> {
    let name = [&slice.node_name, &device.node_name].into_iter().flatten().find(|name| !name.is_empty());
    let selector = slice.node_selector.as_ref().or(device.node_selector.as_ref());
    let is_everywhere = [slice.all_nodes, device.all_nodes].contains(&Some(true));
    let rest = if is_everywhere { Reach::Everywhere } else { Reach::Nowhere };
    name.map(Reach::Node).or(selector.map(Reach::Nodes)).unwrap_or(rest)
}

fn counters_of<'a>(pool: &'a str, sets: &'a [CounterSet]) -> impl Iterator<Item = (Name, Quantity)> {
    sets.iter().flat_map(move |set| {
        set.counters.iter().map(move |(name, of)| (format!("{pool}/{}/{name}", set.name).into(), of.size()))
    })
}

impl Pool {
    /// Only the slices of its latest generation count.
    pub(super) fn of(
        key: &Name,
        mut slices: Vec<&Arc<ResourceSlice>>,
        surroundings: &mut Surroundings<'_>,
    ) -> Self {
        let generation = slices.iter().map(|slice| slice.spec.pool.generation).max();
        slices.retain(|slice| Some(slice.spec.pool.generation) == generation);
        let counters: BTreeMap<Name, Quantity> =
            slices.iter().flat_map(|slice| counters_of(key, &slice.spec.shared_counters)).collect();
        let listed =
            slices.iter().flat_map(|slice| (0..slice.spec.devices.len()).map(move |at| (*slice, at)));
        let mut listed: Vec<(&Arc<ResourceSlice>, usize)> = listed.collect();
        let written = |(slice, at): &(&'_ Arc<ResourceSlice>, usize)| slice.spec.devices[*at].name.clone();
        let (count, mut names) = (listed.len(), HashSet::default());
        listed.retain(|place| names.insert(written(place)));
        let devices: Vec<(&SliceSpec, &SliceDevice)> =
            listed.iter().map(|(slice, at)| (&slice.spec, &slice.spec.devices[*at])).collect();

        let mut draws = devices.iter().flat_map(|(_, device)| counters_of(key, &device.consumes_counters));
        let fault = if slices.iter().any(|slice| slice.spec.pool.resource_slice_count != slices.len()) {
            Some(INCOMPLETE)
        } else {
            (listed.len() < count || draws.any(|(counter, _)| !counters.contains_key(&counter)))
                .then_some(INVALID)
        };
        let drawing = devices.iter().filter(|(_, device)| !device.consumes_counters.is_empty());
        let reaches: Vec<Reach<'_>> = drawing.map(|(slice, device)| reach(slice, device)).collect();
        let is_spanning = reaches.windows(2).any(|pair| pair[0] != pair[1]);
        let amounts = amounts(key, &devices, &counters);
        let mut entries = Vec::with_capacity(listed.len());
        for ((slice, position), amount) in listed.iter().zip(amounts) {
            let (spec, written) = (&slice.spec, &slice.spec.devices[*position]);
            let (mut device, kind) = surroundings.translate(key, spec, written, amount);
            let draws =
                counters_of(key, &written.consumes_counters).filter(|(name, _)| counters.contains_key(name));
            device = draws.fold(device, |device, (counter, drawn)| device.draws(counter, drawn));
            device =
                fault.iter().fold(device, |device, key| device.taint(format!("{key}:NoSchedule").as_str()));
            let is_local = matches!(reach(spec, written), Reach::Node(_));
            device = device.networked(!is_local || (is_spanning && !written.consumes_counters.is_empty()));
            entries.push(Entry {
                device,
                kind: Arc::new(kind),
                slice: Arc::clone(slice),
                position: *position,
            });
        }
        // kube-scheduler takes a pool's first devices. Starting from the last keeps the two apart for longest.
        entries.reverse();
        let positions = entries.iter().map(|entry| entry.device.name().clone()).zip(0..).collect();
        Self { entries, counters, positions, is_spanning }
    }

    /// The devices that a node lists. Those out of its reach that draw on the same counters are listed blank.
    pub(super) fn devices_for(&self, key: &str, node: &Labels) -> Vec<Device> {
        let (reached, others): (Vec<&Entry>, Vec<&Entry>) =
            self.entries.iter().partition(|of| of.reach().includes(node));
        let mut devices: Vec<Device> = reached.iter().map(|entry| entry.device.clone()).collect();
        for other in
            others.iter().filter(|other| self.is_spanning && reached.iter().any(|own| own.overlaps(other)))
        {
            let blank = Device::new(other.device.name(), other.device.resource())
                .amount(0)
                .on_request(true)
                .networked(true);
            let draws = counters_of(key, &other.written().consumes_counters)
                .filter(|(name, _)| self.counters.contains_key(name));
            devices.push(draws.fold(blank, |device, (counter, drawn)| device.draws(counter, drawn)));
        }
        devices
    }
}

/// What each device counts as. Of those that draw on one counter set, the largest counts as 1.
fn amounts(
    key: &str,
    devices: &[(&SliceSpec, &SliceDevice)],
    counters: &BTreeMap<Name, Quantity>,
) -> Vec<Quantity> {
    // The smallest part of any counter that it draws. So the partitions of a GPU add up to no more than the GPU.
    let part = |device: &SliceDevice| {
        let drawn = counters_of(key, &device.consumes_counters).filter(|(_, drawn)| *drawn > Quantity::ZERO);
        let parts = drawn.filter_map(|(name, drawn)| {
            Some(drawn.thousandths() as f64 / counters.get(&name)?.thousandths().max(1) as f64)
        });
        parts.reduce(f64::min)
    };
    let parts: Vec<Option<f64>> = devices.iter().map(|(_, device)| part(device)).collect();
    let mut largest: HashMap<&Name, f64> = HashMap::default();
    for ((_, device), part) in devices.iter().zip(&parts) {
        for set in &device.consumes_counters {
            let largest = largest.entry(&set.name).or_default();
            *largest = largest.max(part.unwrap_or(0.0));
        }
    }
    let amount = |((slice, device), part): (&(&SliceSpec, &SliceDevice), &Option<f64>)| {
        let whole = device.consumes_counters.iter().map(|set| largest[&set.name]).fold(0.0, f64::max);
        let amount = part.map(|part| part / whole).or_else(|| static_mig(slice, device)).unwrap_or(1.0);
        Quantity::from_thousandths(((amount * 1000.0 + 1e-6) as i64).clamp(1, 1000)).unwrap_or_default()
    };
    devices.iter().zip(&parts).map(amount).collect()
}

/// The part of a GPU that NVIDIA's profile, such as `3g.20gb`, stands for.
fn static_mig(slice: &SliceSpec, device: &SliceDevice) -> Option<f64> {
    let profile =
        device.attributes.get("profile").filter(|_| slice.driver == NVIDIA_DRIVER)?.string.as_ref()?;
    Some(profile.split_once('g')?.0.parse::<f64>().ok()? / NVIDIA_SLICES)
}

impl Surroundings<'_> {
    fn translate(
        &mut self,
        pool: &str,
        slice: &SliceSpec,
        written: &SliceDevice,
        amount: Quantity,
    ) -> (Device, DeviceKind) {
        let facts = Facts::of(&slice.driver, written);
        let (mut accepted, mut failed, mut attributes) = (BTreeSet::new(), BTreeMap::new(), Vec::new());
        let mut note = |key: Name, answer| match answer {
            Ok(is_accepted) => accepted.extend(Some(key).filter(|_| is_accepted)),
            Err(cause) => _ = failed.insert(key, cause),
        };
        let mut extended = None;
        for (name, class) in self.classes {
            let answer = self.expressions.all_accept(&class.spec.selectors, &facts);
            extended = extended.or(class.spec.extended_resource_name.as_ref().filter(|_| answer == Ok(true)));
            note(class_key(name), answer);
        }
        for (question, key) in &self.questions.answered {
            match question {
                Question::Selector(text) => note(key.clone(), self.expressions.accepts(text, &facts)),
                Question::Attribute(name) => {
                    attributes.extend(facts.attribute(name).map(|value| (key, value)))
                }
            }
        }
        let of_driver = if slice.driver == NVIDIA_DRIVER { NVIDIA_RESOURCE } else { &slice.driver };
        let resource = Name::from(extended.map_or(of_driver, Name::as_str));
        let is_shared = written.allow_multiple_allocations;
        let mut device = Device::new(format!("{pool}/{}", written.name), &resource)
            .amount(amount)
            .shared(is_shared)
            .on_request(extended.is_none())
            .last_resort(!written.binding_conditions.is_empty());
        device = accepted.iter().fold(device, |device, key| device.attribute(key, ""));
        device = attributes.into_iter().fold(device, |device, (key, value)| device.attribute(key, value));
        for (name, capacity) in &written.capacity {
            device = device.capacity(name, capacity.size());
            device = if is_shared { device.portions(name, capacity.portions()) } else { device };
        }
        let rules = self.rules.values().filter(|rule| {
            let target = rule.spec.device_selector.as_ref();
            target.is_some_and(|target| {
                is_named_by(target, slice, written)
                    && target
                        .device_class_name
                        .as_ref()
                        .is_none_or(|class| accepted.contains(&class_key(class)))
                    && self.expressions.all_accept(&target.selectors, &facts) == Ok(true)
            })
        });
        let taints = written.taints.iter().chain(rules.map(|rule| &rule.spec.taint));
        let mut taint_keys = BTreeSet::new();
        for Taint { key, value, effect } in
            taints.filter(|taint| ["NoSchedule", "NoExecute"].contains(&&*taint.effect))
        {
            device = device.taint(format!("{key}={value}:{effect}").as_str());
            taint_keys.insert(key.clone());
        }
        let reach_labels = match reach(slice, written) {
            Reach::Nodes(nodes) if !written.binds_to_node => {
                nodes.selector.terms.iter().flat_map(|term| &term.0).map(|test| test.key().clone()).collect()
            }
            Reach::Everywhere if !written.binds_to_node => BTreeSet::new(),
            _ => [NODE_NAME.into()].into(),
        };
        let (least, is_extended) = (if is_shared { Quantity::ZERO } else { amount }, extended.is_some());
        (device, DeviceKind { accepted, failed, resource, least, is_extended, taint_keys, reach_labels })
    }
}

fn is_named_by(target: &TaintTarget, slice: &SliceSpec, device: &SliceDevice) -> bool {
    let parts =
        [(&target.driver, &slice.driver), (&target.pool, &slice.pool.name), (&target.device, &device.name)];
    parts.into_iter().all(|(wanted, own)| wanted.as_ref().is_none_or(|wanted| wanted == own))
}
