use foldhash::HashMap;
use smallvec::SmallVec;

use crate::{Name, Node, NodeId};

/// Empty domains are swept out once they outnumber the others by this many.
const EMPTY_DOMAINS_KEPT: usize = 1024;

/// A domain's place in the topology. It is stable while the domain has nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DomainId(u32);

impl DomainId {
    /// The whole cluster, at depth 0.
    pub const ROOT: Self = Self(0);

    /// A small number, for indexing tables.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The nodes that agree on a level's label and on every wider level's.
#[derive(Clone, Debug, Default)]
pub struct Domain {
    /// The label's value.
    pub value: Name,
    /// The domains that hold this one, widest first and itself last. The root is left out.
    pub path: SmallVec<[DomainId; 4]>,
    /// The domains one level down.
    pub children: Vec<DomainId>,
    /// The nodes that are in this domain and in none below it.
    pub members: Vec<NodeId>,
    /// How many nodes are in it or below it.
    pub size: u32,
    /// The place of its widest domain among the root's children, from 1. It is 0 for the root, and holds until a sweep.
    pub branch: u32,
}

/// The tree of domains. A domain of level `n`, counted from 0, has depth `n + 1`.
#[derive(Clone, Debug)]
pub struct Topology {
    levels: Vec<Name>,
    domains: Vec<Domain>,
    by_value: HashMap<(DomainId, Name), DomainId>,
    /// Each node's narrowest domain, and its position among that domain's members.
    homes: Vec<(DomainId, u32)>,
    vacant: Vec<DomainId>,
    occupied: usize,
    sweeps: u64,
}

impl Topology {
    pub(super) fn new(levels: Vec<Name>) -> Self {
        let (by_value, homes, vacant) = Default::default();
        Self { levels, domains: vec![Domain::default()], by_value, homes, vacant, occupied: 0, sweeps: 0 }
    }

    /// The label keys, widest first.
    pub fn levels(&self) -> &[Name] {
        &self.levels
    }

    /// The depth of a level's domains; 0 for no level.
    #[inline]
    pub fn depth_of(&self, level: Option<&Name>) -> u8 {
        level
            .and_then(|level| self.levels.iter().position(|known| known == level))
            .map_or(0, |at| at as u8 + 1)
    }

    /// Goes up whenever the ids of empty domains are freed for other domains.
    pub fn sweeps(&self) -> u64 {
        self.sweeps
    }

    /// One more than the highest domain index.
    pub fn id_bound(&self) -> usize {
        self.domains.len()
    }

    /// One more than the highest [`Domain::branch`].
    #[inline]
    pub fn branches(&self) -> usize {
        self.domains[0].children.len() + 1
    }

    /// The domain with this id.
    #[inline]
    pub fn domain(&self, id: DomainId) -> &Domain {
        &self.domains[id.index()]
    }

    /// How many levels down a domain is.
    #[inline]
    pub fn depth(&self, id: DomainId) -> u8 {
        self.domain(id).path.len() as u8
    }

    /// A node's narrowest domain.
    #[inline]
    pub fn home(&self, node: NodeId) -> DomainId {
        self.homes[node.index()].0
    }

    /// The domain at `depth` that holds `id`.
    #[inline]
    pub fn ancestor(&self, id: DomainId, depth: u8) -> Option<DomainId> {
        match depth {
            0 => Some(DomainId::ROOT),
            _ => self.domain(id).path.get(usize::from(depth) - 1).copied(),
        }
    }

    /// The domain at `depth` that holds a node.
    #[inline]
    pub fn domain_of(&self, node: NodeId, depth: u8) -> Option<DomainId> {
        self.ancestor(self.home(node), depth)
    }

    /// Whether `inner` is `outer` or lies in it.
    pub fn is_within(&self, inner: DomainId, outer: DomainId) -> bool {
        self.ancestor(inner, self.depth(outer)) == Some(outer)
    }

    /// Visits the domains at `depth` that lie in `id` and have nodes.
    pub fn each_domain(&self, id: DomainId, depth: u8, visit: &mut impl FnMut(DomainId)) {
        if self.depth(id) >= depth {
            return visit(id);
        }
        for child in self.domain(id).children.iter().filter(|child| self.domain(**child).size > 0) {
            self.each_domain(*child, depth, visit);
        }
    }

    /// Visits the nodes in a domain.
    pub fn each_node(&self, id: DomainId, visit: &mut impl FnMut(NodeId)) {
        self.domain(id).members.iter().for_each(|node| visit(*node));
        self.domain(id).children.iter().for_each(|child| self.each_node(*child, visit));
    }

    /// The values of the domain's path, as in `east/r1`.
    pub fn name(&self, id: DomainId) -> Name {
        self.domain(id)
            .path
            .iter()
            .map(|id| self.domain(*id).value.as_str())
            .collect::<Vec<_>>()
            .join("/")
            .into()
    }

    /// The label values of each domain, empty or not, in the order of the ids.
    pub(super) fn paths(&self) -> Vec<Vec<Name>> {
        let mut ids: Vec<DomainId> = self.by_value.values().copied().collect();
        ids.sort_unstable();
        let values = |id| self.domain(id).path.iter().map(|id| self.domain(*id).value.clone()).collect();
        ids.into_iter().map(values).collect()
    }

    /// Makes the domain of these label values, if it is not there.
    pub(super) fn open(&mut self, values: &[Name]) {
        values.iter().take(self.levels.len()).fold(DomainId::ROOT, |parent, value| self.child(parent, value));
    }

    pub(super) fn is_same_place(&self, before: &Node, after: &Node) -> bool {
        self.levels.iter().all(|level| before.labels().get(level) == after.labels().get(level))
    }

    pub(super) fn join(&mut self, id: NodeId, node: &Node) {
        let mut home = DomainId::ROOT;
        for depth in 0..self.levels.len() {
            let Some(value) = node.labels().get(&self.levels[depth]) else { break };
            home = self.child(home, value);
            self.occupied += usize::from(self.domains[home.index()].size == 0);
            self.domains[home.index()].size += 1;
        }
        self.domains[0].size += 1;
        let members = &mut self.domains[home.index()].members;
        self.homes.resize(self.homes.len().max(id.index() + 1), (DomainId::ROOT, 0));
        self.homes[id.index()] = (home, members.len() as u32);
        members.push(id);
    }

    pub(super) fn leave(&mut self, id: NodeId) {
        let (home, position) = std::mem::replace(&mut self.homes[id.index()], (DomainId::ROOT, 0));
        let members = &mut self.domains[home.index()].members;
        members.swap_remove(position as usize);
        if let Some(moved) = members.get(position as usize) {
            self.homes[moved.index()].1 = position;
        }
        self.domains[0].size -= 1;
        for domain in self.domain(home).path.clone() {
            self.domains[domain.index()].size -= 1;
            self.occupied -= usize::from(self.domains[domain.index()].size == 0);
        }
        if self.by_value.len() > 2 * self.occupied + EMPTY_DOMAINS_KEPT {
            self.sweep();
        }
    }

    fn child(&mut self, parent: DomainId, value: &Name) -> DomainId {
        *self.by_value.entry((parent, value.clone())).or_insert_with(|| {
            let id = self.vacant.pop().unwrap_or_else(|| {
                self.domains.push(Domain::default());
                DomainId(self.domains.len() as u32 - 1)
            });
            let path = self.domains[parent.index()].path.iter().copied().chain([id]).collect();
            let above = &self.domains[parent.index()];
            let branch =
                if parent == DomainId::ROOT { above.children.len() as u32 + 1 } else { above.branch };
            self.domains[id.index()] = Domain { value: value.clone(), path, branch, ..Domain::default() };
            self.domains[parent.index()].children.push(id);
            id
        })
    }

    fn sweep(&mut self) {
        let has_nodes: Vec<bool> = self.domains.iter().map(|domain| domain.size > 0).collect();
        self.by_value.retain(|_, id| has_nodes[id.index()]);
        self.domains.iter_mut().for_each(|domain| domain.children.retain(|child| has_nodes[child.index()]));
        self.vacant =
            (1..has_nodes.len()).filter(|at| !has_nodes[*at]).map(|at| DomainId(at as u32)).collect();
        let branches: HashMap<DomainId, u32> = self.domains[0].children.iter().copied().zip(1..).collect();
        for domain in &mut self.domains {
            domain.branch = domain.path.first().and_then(|widest| branches.get(widest)).copied().unwrap_or(0);
        }
        self.sweeps += 1;
    }
}
