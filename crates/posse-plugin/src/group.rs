use posse_model::cluster::{DomainId, Store};
use posse_model::{Name, NodeId, NodeSet};

/// A node group as it stands after every filter has spoken.
///
/// For a gang of several shapes the figures are those of its main task, which is passed beside the group.
#[derive(Clone, Copy, Debug)]
pub struct Group<'a>(pub(crate) GroupFacts<'a>);

/// The inside of a [`Group`].
#[derive(Clone, Copy, Debug)]
pub struct GroupFacts<'a> {
    /// The cluster.
    pub store: &'a Store,
    /// The nodes, in the whole cluster, that passed every filter.
    pub eligible: &'a NodeSet,
    /// The domain; the root stands for the nodes that are in none.
    pub domain: DomainId,
    /// If set, the group is only the domain's nodes that have devices, or that lack them.
    pub half: Option<bool>,
    /// See [`Group::has_devices`].
    pub has_devices: bool,
    /// See [`Group::has_partly_used_node`].
    pub has_partly_used_node: bool,
    /// See [`Group::room`].
    pub room: u64,
    /// See [`Group::wanted`].
    pub wanted: u64,
}

#[doc(hidden)]
impl<'a> From<GroupFacts<'a>> for Group<'a> {
    #[inline]
    fn from(facts: GroupFacts<'a>) -> Self {
        Self(facts)
    }
}

impl Group<'_> {
    /// The topology level. `None` for the group of nodes that are in no domain.
    #[inline]
    pub fn level(&self) -> Option<&Name> {
        let topology = self.0.store.topology();
        topology.levels().get(usize::from(topology.depth(self.0.domain)).checked_sub(1)?)
    }

    /// The domain's label values from the widest level down, as in `east/r1`.
    pub fn name(&self) -> Name {
        self.0.store.topology().name(self.0.domain)
    }

    /// How many such tasks fit in the domain.
    #[inline]
    pub fn room(&self) -> u64 {
        self.0.room
    }

    /// How many such tasks are looking for room.
    #[inline]
    pub fn wanted(&self) -> u64 {
        self.0.wanted
    }

    /// Whether taking the group would put tasks on nodes that have devices.
    ///
    /// For a task that no topology binds, each widest domain is scored as two groups: its nodes with devices,
    /// and those without.
    #[inline]
    pub fn has_devices(&self) -> bool {
        self.0.has_devices
    }

    /// Whether a task that no topology binds would fit on one of its nodes whose devices are not all free.
    #[inline]
    pub fn has_partly_used_node(&self) -> bool {
        self.0.has_partly_used_node
    }

    /// The group's nodes that passed every filter, whether or not they have room, by ascending id.
    pub fn nodes(&self) -> Vec<NodeId> {
        let GroupFacts { store, eligible, domain, half, .. } = self.0;
        let mut nodes = Vec::new();
        match domain {
            DomainId::ROOT => nodes.extend(&store.topology().domain(domain).members),
            _ => store.topology().each_node(domain, &mut |node| nodes.push(node)),
        }
        let is_in_half = |node| half.is_none_or(|has| has == store.has_devices(node));
        nodes.retain(|node| eligible.contains(*node) && is_in_half(*node));
        nodes.sort_unstable();
        nodes
    }
}
