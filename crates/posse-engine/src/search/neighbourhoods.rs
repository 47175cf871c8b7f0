//! A *neighbourhood* is the nodes that agree on the labels by which a gang's tasks want to be near each other.

use std::collections::BTreeMap;

use posse_model::relations::Relations;
use posse_model::{Name, NodeId, NodeSet};

use super::{Scope, Search};

pub(super) const NEIGHBOURHOODS_TRIED: usize = 8;

#[derive(Default)]
pub(super) struct Neighbourhoods {
    /// All that have room for such a task.
    pub(super) nodes: NodeSet,
    /// Those that have room for as many as are needed, most promising first, and one more than are tried.
    pub(super) roomy: Vec<NodeSet>,
}

impl Search<'_> {
    /// None, unless some part wants to be near its like.
    pub(super) fn neighbourhoods(&mut self, scope: Scope) -> Neighbourhoods {
        let labels_of = |search: &Self, part: usize| -> Vec<Name> {
            let relations = Relations::of(search.shape(part).task.needs());
            let own = relations.iter().flat_map(|of| of.near.iter().filter(|peers| of.has_tag(&peers.tag)));
            own.map(|peers| peers.label.clone()).collect()
        };
        let demand = self.demand;
        let mut parts = self.order.iter().flat_map(|at| demand.kinds[*at].parts.clone());
        let Some(part) = parts.find(|part| !labels_of(self, *part).is_empty()) else {
            return Neighbourhoods::default();
        };
        self.start_over();
        let (labels, view, store) = (labels_of(self, part), self.shape(part).view(), &self.trial.nodes.store);
        let mut neighbourhoods: BTreeMap<Vec<&Name>, (u64, Vec<NodeId>)> = BTreeMap::new();
        if let Some(domain) = self.reach(self.kind_of(part), scope) {
            self.topology().each_node(domain, &mut |node| {
                let values = labels.iter().map(|label| store.node(node).labels().get(label));
                if let Some(values) = values.collect::<Option<_>>().filter(|_| view.slots(node) > 0) {
                    let (room, nodes) = neighbourhoods.entry(values).or_default();
                    *room += u64::from(view.slots(node));
                    nodes.push(node);
                }
            });
        }
        let nodes = neighbourhoods.values().flat_map(|(_, nodes)| nodes).copied().collect();
        let is_alone = demand.parts.len() == 1;
        let needed = if is_alone { demand.total_short } else { 1 };
        let mut roomy: Vec<_> =
            neighbourhoods.into_values().filter(|(room, _)| *room >= needed.into()).collect();
        // Where the count is exact the tightest will do. Otherwise the roomiest has the best chance.
        roomy.sort_by_key(|(room, _)| if is_alone { *room } else { !room });
        roomy.truncate(NEIGHBOURHOODS_TRIED + 1);
        Neighbourhoods {
            nodes,
            roomy: roomy.into_iter().map(|(_, nodes)| nodes.into_iter().collect()).collect(),
        }
    }
}
