//! Whether a CSI driver has room for a new volume near a node.

use foldhash::HashMap;
use posse::{Labels, Name, Quantity};

use crate::objects::{CsiDriver, StorageCapacity};

#[derive(Default)]
pub(crate) struct Capacities {
    pub(crate) drivers: HashMap<Name, CsiDriver>,
    pub(crate) objects: HashMap<Name, StorageCapacity>,
    /// The objects' keys, by a label and a value of which their nodes must have one.
    by_label: HashMap<Name, HashMap<Name, Vec<Name>>>,
    /// Those that name no such label.
    unlabelled: Vec<Name>,
}

impl Capacities {
    pub(super) fn index(&mut self) {
        (self.by_label, self.unlabelled) = Default::default();
        for (key, capacity) in &self.objects {
            let mut tests = capacity.node_topology.iter().flat_map(|selector| &selector.0);
            let Some((label, values)) = tests.find_map(|test| Some((test.key(), test.values()?))) else {
                self.unlabelled.push(key.clone());
                continue;
            };
            let listed = self.by_label.entry(label.clone()).or_default();
            values.iter().for_each(|value| listed.entry(value.clone()).or_default().push(key.clone()));
        }
    }

    /// As in kube-scheduler, each claim is judged by itself.
    pub(super) fn holds(&self, driver: &str, class: &Name, size: Quantity, node: &Labels) -> bool {
        let labelled = self.by_label.iter().filter_map(|(label, values)| values.get(node.get(label)?));
        let mut near = labelled.flatten().chain(&self.unlabelled).filter_map(|key| self.objects.get(key));
        !self.drivers.get(driver).is_some_and(|driver| driver.spec.storage_capacity)
            || near.any(|capacity| {
                capacity.storage_class_name == *class
                    && capacity.largest_volume() >= size
                    && capacity.node_topology.as_ref().is_some_and(|selector| selector.matches(node))
            })
    }
}
