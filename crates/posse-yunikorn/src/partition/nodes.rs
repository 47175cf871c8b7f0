//! Nodes, and the foreign allocations on them.

use std::collections::{BTreeMap, BTreeSet};

use posse::{Change, Name, Node, Running};

use super::Partition;
use super::ask::needs_of;
use super::context::check_id;
use crate::amounts::{Amounts, each, quantity};
use crate::si::event_record::{ChangeDetail, ChangeType, Type};
use crate::si::node_info::ActionFromRm;
use crate::si::{self, TerminationType};

/// The label by which an ask requires its node.
pub(super) const NODE_ID: &str = "posse.dev/node-id";
/// A drained node has this taint and is not cordoned, so that it still takes the asks which require it.
pub(super) const DRAINED: &str = "drained";
/// The resources that posse books device by device.
const DEVICES: [&str; 2] = ["gpu", "nvidia.com/gpu"];
/// posse's limit.
const MAX_RESOURCE_NAMES: usize = 4096;

#[derive(Default)]
pub(super) struct KnownNode {
    spec: NodeSpec,
    /// The capacity that posse has been told of.
    pub(super) told_capacity: Amounts,
    /// Its allocations, by application and number.
    pub(super) asks: BTreeSet<(u64, u64)>,
    /// Its foreign allocations, by key.
    pub(super) foreign: BTreeMap<Name, Option<si::Resource>>,
}

impl KnownNode {
    /// As the resource manager has stated it.
    pub(super) fn capacity(&self) -> Amounts {
        self.spec.capacity()
    }
}

#[derive(Clone, Default)]
struct NodeSpec {
    attributes: BTreeMap<String, String>,
    capacity: Option<si::Resource>,
    is_drained: bool,
}

impl NodeSpec {
    fn capacity(&self) -> Amounts {
        each(&self.capacity).map(|(name, amount)| (name.clone(), amount)).collect()
    }
}

impl Partition {
    pub(super) fn update_node(&mut self, info: si::NodeInfo) {
        let id = Name::from(&info.node_id);
        let known = self.cx.nodes.get(&id).map(|node| node.spec.clone());
        let action = ActionFromRm::try_from(info.action).unwrap_or_default();
        let is_new = matches!(action, ActionFromRm::Create | ActionFromRm::CreateDrain);
        let answer = match (action, known) {
            (ActionFromRm::UnknownActionFromRm, _) => Err(format!("the action {} is unknown", info.action)),
            (_, Some(_)) if is_new => Err("a node has this ID already".to_owned()),
            (_, None) if is_new => {
                let is_drained = action == ActionFromRm::CreateDrain;
                let spec =
                    NodeSpec { attributes: info.attributes, capacity: info.schedulable_resource, is_drained };
                self.put_node(&id, spec, (ChangeType::Add, ChangeDetail::DetailsNone))
            }
            (_, None) => Ok(()),
            (ActionFromRm::Decomission, _) => {
                self.remove_node(&id);
                Ok(())
            }
            (ActionFromRm::Update, Some(mut spec)) => {
                spec.attributes.extend(info.attributes);
                spec.capacity = info.schedulable_resource.or(spec.capacity);
                self.put_node(&id, spec, (ChangeType::Set, ChangeDetail::NodeCapacity))
            }
            (_, Some(spec)) => {
                let spec = NodeSpec { is_drained: action == ActionFromRm::DrainNode, ..spec };
                self.put_node(&id, spec, (ChangeType::Set, ChangeDetail::NodeSchedulable))
            }
        };
        if is_new || answer.is_err() {
            self.cx.outbox.answer_node(info.node_id, answer);
        }
    }

    fn put_node(
        &mut self,
        id: &Name,
        spec: NodeSpec,
        change: (ChangeType, ChangeDetail),
    ) -> Result<(), String> {
        check_id("nodeID", id)?;
        self.tell_node(id, &spec, spec.capacity())?;
        self.cx.outbox.record((Type::Node, id), change, "", &spec.capacity);
        self.cx.nodes.entry(id.clone()).or_default().spec = spec;
        Ok(())
    }

    /// Tells posse of a capacity other than the one that the node has stated.
    pub(super) fn tell_capacity(&mut self, id: &Name, capacity: Amounts) -> Result<(), String> {
        let spec = self.cx.nodes.get(id).map(|node| node.spec.clone());
        spec.map_or(Ok(()), |spec| self.tell_node(id, &spec, capacity))
    }

    fn tell_node(&mut self, id: &Name, spec: &NodeSpec, capacity: Amounts) -> Result<(), String> {
        let mut node =
            spec.attributes.iter().fold(Node::new(id), |node, (key, value)| node.label(key, value));
        for (name, amount) in &capacity {
            node =
                node.resource(name, quantity(name, *amount).map_err(|invalid| format!("{name}: {invalid}"))?);
        }
        node = spec
            .is_drained
            .then(|| format!("{DRAINED}:NoSchedule"))
            .iter()
            .fold(node, |node, taint| node.taint(&**taint));
        node = node.label(NODE_ID, id);
        node.check().map_err(|invalid| invalid.to_string())?;
        let names = &mut self.cx.resource_names;
        let new: Vec<String> = capacity.keys().filter(|name| !names.contains(*name)).cloned().collect();
        if names.len() + new.len() > MAX_RESOURCE_NAMES {
            return Err(format!("a partition has at most {MAX_RESOURCE_NAMES} resource names"));
        }
        names.extend(new);
        self.cx.changes.push(Change::upsert_node(node));
        self.cx.unsettled_nodes.extend(self.cx.nodes.contains_key(id).then(|| id.clone()));
        let told = &mut self.cx.nodes.entry(id.clone()).or_default().told_capacity;
        if DEVICES.iter().any(|name| capacity.get(*name) < told.get(*name)) {
            self.cx.nodes_with_fewer_devices.insert(id.clone());
        }
        *told = capacity;
        Ok(())
    }

    fn remove_node(&mut self, id: &Name) {
        let Some(node) = self.cx.nodes.remove(id) else { return };
        for (serial, number) in node.asks {
            if let Some(application) = self.applications.get_mut(&serial) {
                application.tell_release(
                    number,
                    TerminationType::StoppedByRm,
                    "its node was removed",
                    &mut self.cx,
                );
                application.discard(number, &mut self.cx);
                self.touched.insert(serial);
            }
        }
        self.cx.foreign.retain(|_, node| node != id);
        self.cx.changes.push(Change::remove_node(id));
        self.cx.outbox.record(
            (Type::Node, id),
            (ChangeType::Remove, ChangeDetail::NodeDecomission),
            "",
            &None,
        );
    }

    pub(super) fn put_foreign(&mut self, allocation: &si::Allocation) -> Result<(), String> {
        let (key, node) = (Name::from(&allocation.allocation_key), Name::from(&allocation.node_id));
        if node.is_empty() {
            return Err("a foreign allocation needs a node".to_owned());
        }
        self.cx.changes.push(Change::upsert_foreign(
            &key,
            needs_of(&allocation.resource_per_alloc)?,
            Running::on(&node),
        ));
        self.cx.unsettled_nodes.insert(node.clone());
        self.forget_foreign(&key);
        if let Some(node) = self.cx.nodes.get_mut(&node) {
            node.foreign.insert(key.clone(), allocation.resource_per_alloc.clone());
        }
        self.cx.foreign.insert(key, node);
        Ok(())
    }

    pub(super) fn remove_foreign(&mut self, key: &str) {
        if self.forget_foreign(key) {
            self.cx.changes.push(Change::remove_foreign(key));
        }
    }

    /// False if there is no such allocation.
    fn forget_foreign(&mut self, key: &str) -> bool {
        let node = self.cx.foreign.remove(key).and_then(|node| self.cx.nodes.get_mut(&node));
        node.is_some_and(|node| node.foreign.remove(key).is_some())
    }
}
