//! The nodes, with the order that they have come to be in. Ties between nodes and between domains follow that order.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Invalid, Name, Node, limits};

/// All that a [`Store`](super::Store) needs in order to break ties as another did.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    /// In the order of their columns.
    pub(super) resources: Vec<Name>,
    /// The label values of each domain, widest first. The oldest domain is first.
    pub(super) domains: Vec<Vec<Name>>,
    /// Each with its id, in the order that its domain has for it.
    pub(super) nodes: Vec<(u32, Arc<Node>)>,
    /// The ids that nodes have left. The last is the next to be used.
    pub(super) vacant: Vec<u32>,
}

impl Layout {
    /// Refuses one that no store could have had.
    pub fn check(&self) -> Result<(), Invalid> {
        limits::at_most(limits::RESOURCE_NAMES, self.resources.len(), "resources")?;
        let mut names = foldhash::HashSet::default();
        let resources: foldhash::HashSet<&Name> = self.resources.iter().collect();
        for (at, (_, node)) in self.nodes.iter().enumerate() {
            node.check().map_err(|invalid| invalid.under_item("nodes", at))?;
            if !names.insert(node.name())
                || !node.resources().iter().all(|(name, _)| resources.contains(name))
            {
                return Err(
                    Invalid::new("its name is repeated, or a resource is not listed").under_item("nodes", at)
                );
            }
        }
        let mut ids: Vec<u32> =
            self.nodes.iter().map(|(id, _)| *id).chain(self.vacant.iter().copied()).collect();
        ids.sort_unstable();
        if !ids.iter().zip(0..).all(|(id, expected)| *id == expected) {
            return Err(Invalid::new("the ids of the nodes have a gap or a repeat").under("nodes"));
        }
        Ok(())
    }
}
