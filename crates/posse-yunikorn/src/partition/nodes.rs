//! Nodes, and the foreign allocations on them.

use std::collections::{BTreeMap, BTreeSet};

use posse::{Change, Name, Node, Running};

use super::Partition;
use super::ask::needs_of;
use super::context::check_id;
use crate::amounts::{each, quantity};
use crate::si::event_record::{ChangeDetail, ChangeType, Type};
use crate::si::node_info::ActionFromRm;
use crate::si::{self, TerminationType};

/// The label by which an ask requires its node.
pub(super) const NODE_ID: &str = "posse.dev/node-id";
/// A drained node has this taint and is not cordoned, so that it still takes the asks which require it.
pub(super) const DRAINED: &str = "drained";
/// posse's limit.
const MAX_RESOURCE_NAMES: usize = 4096;

#[derive(Default)]
pub(super) struct KnownNode {
    spec: NodeSpec,
    /// Its allocations, by application and number.
    pub(super) asks: BTreeSet<(u64, u64)>,
}

#[derive(Clone, Default)]
struct NodeSpec {
    attributes: BTreeMap<String, String>,
    capacity: Option<si::Resource>,
    is_drained: bool,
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
        let mut node =
            spec.attributes.iter().fold(Node::new(id), |node, (key, value)| node.label(key, value));
        for (name, amount) in each(&spec.capacity) {
            node =
                node.resource(name, quantity(name, amount).map_err(|invalid| format!("{name}: {invalid}"))?);
        }
        node = spec
            .is_drained
            .then(|| format!("{DRAINED}:NoSchedule"))
            .iter()
            .fold(node, |node, taint| node.taint(&**taint));
        node = node.label(NODE_ID, id);
        node.check().map_err(|invalid| invalid.to_string())?;
        let names = &mut self.cx.resource_names;
        let new: Vec<String> = each(&spec.capacity)
            .map(|(name, _)| name)
            .filter(|name| !names.contains(*name))
            .cloned()
            .collect();
        if names.len() + new.len() > MAX_RESOURCE_NAMES {
            return Err(format!("a partition has at most {MAX_RESOURCE_NAMES} resource names"));
        }
        names.extend(new);
        self.cx.outbox.record((Type::Node, id), change, "", &spec.capacity);
        self.cx.changes.push(Change::upsert_node(node));
        self.cx.unsettled_nodes.extend(self.cx.nodes.contains_key(id).then(|| id.clone()));
        self.cx.nodes.entry(id.clone()).or_default().spec = spec;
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
        self.cx.foreign.insert(key, node);
        Ok(())
    }

    pub(super) fn remove_foreign(&mut self, key: &str) {
        self.cx.changes.extend(self.cx.foreign.remove(key).map(|_| Change::remove_foreign(key)));
    }
}
