//! Every device of the cluster, kept up to date with the slices, the classes and what the claims ask.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use posse::{Device, Grant, Labels, Name, Node, Quantity};

use super::cel::on_deep_stack;
use super::pool::{DeviceKind, Entry, Pool, Reach, Surroundings, pool_key};
use super::selectors::{Expressions, Questions};
use crate::objects::devices::{DeviceClaim, DeviceClass, DeviceTaintRule, ResourceSlice};

/// What the names of the devices begin with that stand for a device plugin's count.
const DEVICE_PLUGIN: &str = "device plugin/";

#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) classes: BTreeMap<Name, DeviceClass>,
    pub(crate) taint_rules: BTreeMap<Name, DeviceTaintRule>,
    /// Whether one of those two has changed.
    pub(crate) is_outdated: bool,
    pub(super) questions: Questions,
    expressions: Expressions,
    /// The key of each slice's pool.
    homes: HashMap<Name, Name>,
    /// By pool, and then by name.
    slices: HashMap<Name, BTreeMap<Name, Arc<ResourceSlice>>>,
    changed_pools: BTreeSet<Name>,
    pools: HashMap<Name, Pool>,
    /// The pools that name a node, by that node. Those that select their nodes are under `None`.
    by_node: HashMap<Option<Name>, BTreeSet<Name>>,
    /// How many devices there are of each kind.
    pub(super) kinds: HashMap<Arc<DeviceKind>, usize>,
}

/// What a refresh has changed.
#[derive(Default)]
pub(crate) struct CatalogNews {
    /// The nodes with other devices. `None` stands for any.
    pub(crate) nodes: BTreeSet<Option<Name>>,
    /// Whether a pod's requests may read otherwise.
    pub(crate) concerns_pods: bool,
}

impl Catalog {
    pub(crate) fn put_slice(&mut self, name: &Name, slice: Option<ResourceSlice>) {
        if let Some(pool) = self.homes.remove(name) {
            self.slices.get_mut(&pool).map(|slices| slices.remove(name));
            self.changed_pools.insert(pool);
        }
        if let Some(slice) = slice {
            let pool = pool_key(&slice.spec);
            self.slices.entry(pool.clone()).or_default().insert(name.clone(), Arc::new(slice));
            self.homes.insert(name.clone(), pool.clone());
            self.changed_pools.insert(pool);
        }
    }

    pub(crate) fn follow_claim(&mut self, old: Option<&DeviceClaim>, new: Option<&DeviceClaim>) {
        new.into_iter().for_each(|claim| self.questions.add(claim));
        old.into_iter().for_each(|claim| self.questions.remove(claim));
    }

    /// Works out the pools that something has changed for.
    pub(crate) fn refresh(&mut self) -> CatalogNews {
        let concerns_all = self.questions.renew() | std::mem::take(&mut self.is_outdated);
        if concerns_all {
            self.changed_pools.extend(self.pools.keys().cloned());
        }
        let mut news = CatalogNews { concerns_pods: concerns_all, ..CatalogNews::default() };
        if !self.changed_pools.is_empty() {
            on_deep_stack(|| {
                std::mem::take(&mut self.changed_pools)
                    .iter()
                    .for_each(|key| self.refresh_pool(key, &mut news));
                if concerns_all {
                    self.expressions.sweep();
                }
            });
        }
        news
    }

    /// The node with the devices that it reaches.
    pub(crate) fn equip(&self, mut node: Node) -> Node {
        let (mut devices, mut counters) = (Vec::new(), Vec::new());
        for key in [Some(node.name().clone()), None]
            .iter()
            .filter_map(|of| self.by_node.get(of))
            .flatten()
            .collect::<BTreeSet<_>>()
        {
            let (pool, before) = (&self.pools[key], devices.len());
            devices.extend(pool.devices_for(key, node.labels()));
            counters.extend(
                pool.counters.iter().filter(|_| devices.len() > before).map(|(name, size)| (name, *size)),
            );
        }
        if devices.is_empty() {
            return node;
        }
        // Where a device plugin offers a resource too, containers get that from the plugin, and only claims get these.
        let resources: BTreeSet<Name> = devices.iter().map(|device| device.resource().clone()).collect();
        for resource in resources {
            let count = (node.resources().get(&resource).thousandths() / 1000)
                .min(posse_model::limits::DEVICES_PER_NODE.into());
            if count > 0 {
                for device in devices.iter_mut().filter(|device| *device.resource() == resource) {
                    *device = device.clone().on_request(true);
                }
                devices.extend(
                    (0..count).map(|at| Device::new(format!("{DEVICE_PLUGIN}{resource}/{at}"), &resource)),
                );
                node = node.resource(resource, Quantity::ZERO);
            }
        }
        node.counters(counters).devices(devices)
    }

    /// Whether a grant is for a device of some slice, and not for a device plugin's.
    pub(crate) fn is_of_slice(grant: &Grant) -> bool {
        !grant.device.starts_with(DEVICE_PLUGIN)
    }

    /// Whether the device exists, and a node with these labels reaches it.
    pub(crate) fn reaches(&self, node: &Labels, device: &str) -> bool {
        self.find(device).is_some_and(|entry| entry.reach().includes(node))
    }

    /// The node that a device belongs to, if it belongs to one.
    pub(crate) fn node_of(&self, device: &str) -> Option<&Name> {
        if let Reach::Node(node) = self.find(device)?.reach() { Some(node) } else { None }
    }

    pub(crate) fn has(&self, device: &str) -> bool {
        self.find(device).is_some()
    }

    /// The device, and those that draw on a counter set that it does.
    pub(crate) fn overlapping(&self, device: &str) -> Vec<&Name> {
        let Some((pool, entry)) = self.pool_of(device).zip(self.find(device)) else { return Vec::new() };
        match entry.written().consumes_counters.is_empty() {
            true => vec![entry.device.name()],
            false => pool
                .entries
                .iter()
                .filter(|other| entry.overlaps(other))
                .map(|other| other.device.name())
                .collect(),
        }
    }

    /// Whether these grants could all stand at once.
    pub(crate) fn holds(&self, grants: &[&Grant]) -> bool {
        let names: BTreeSet<&Name> = grants.iter().map(|grant| &grant.device).collect();
        let devices = names.iter().filter_map(|name| Some(self.find(name)?.device.clone()));
        let counters = names.iter().filter_map(|name| self.pool_of(name)).flat_map(|pool| &pool.counters);
        let all = Node::new("all").counters(counters.map(|(name, size)| (name, *size))).devices(devices);
        all.holds(grants.iter().copied().filter(|grant| self.has(&grant.device)))
    }

    pub(super) fn find(&self, device: &str) -> Option<&Entry> {
        let pool = self.pool_of(device)?;
        Some(&pool.entries[*pool.positions.get(device)?])
    }

    fn pool_of(&self, device: &str) -> Option<&Pool> {
        self.pools.get(device.rsplit_once('/')?.0)
    }

    fn refresh_pool(&mut self, key: &Name, news: &mut CatalogNews) {
        let Self { classes, taint_rules: rules, questions, expressions, slices, .. } = self;
        if slices.get(key).is_some_and(BTreeMap::is_empty) {
            slices.remove(key);
        }
        let mut surroundings = Surroundings { classes, rules, questions, expressions };
        let mut new =
            slices.get(key).map(|slices| Pool::of(key, slices.values().collect(), &mut surroundings));
        for entry in new.iter_mut().flat_map(|pool| &mut pool.entries) {
            match self.kinds.get_key_value(&entry.kind) {
                Some((known, _)) => entry.kind = known.clone(),
                None => news.concerns_pods = true,
            }
            *self.kinds.entry(entry.kind.clone()).or_default() += 1;
        }
        let old = self.pools.remove(key);
        for entry in old.iter().flat_map(|pool| &pool.entries) {
            self.kinds.entry(entry.kind.clone()).and_modify(|count| *count -= 1);
            if self.kinds.get(&entry.kind) == Some(&0) {
                self.kinds.remove(&entry.kind);
                news.concerns_pods = true;
            }
        }
        let (homes_before, homes) = (homes_of(old.as_ref()), homes_of(new.as_ref()));
        for home in homes_before.difference(&homes) {
            if self.by_node.get_mut(home).is_some_and(|pools| pools.remove(key) && pools.is_empty()) {
                self.by_node.remove(home);
            }
        }
        homes.iter().for_each(|home| _ = self.by_node.entry(home.clone()).or_default().insert(key.clone()));
        if !old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| are_alike(old, new)) {
            news.nodes.extend(homes_before.into_iter().chain(homes));
        }
        self.pools.extend(new.map(|pool| (key.clone(), pool)));
    }
}

fn homes_of(pool: Option<&Pool>) -> BTreeSet<Option<Name>> {
    let home = |entry: &Entry| if let Reach::Node(node) = entry.reach() { Some(node.clone()) } else { None };
    pool.iter().flat_map(|pool| &pool.entries).map(home).collect()
}

fn are_alike(old: &Pool, new: &Pool) -> bool {
    let is_alike = |(old, new): (&Entry, &Entry)| old.device == new.device && old.reach() == new.reach();
    (&old.counters, old.entries.len()) == (&new.counters, new.entries.len())
        && old.entries.iter().zip(&new.entries).all(is_alike)
}
