//! Where the nodes of a template could be added.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use posse_engine::api::NewNodes;
use posse_model::cluster::Cluster;
use posse_model::config::NodeTemplate;
use posse_model::{Name, Node, NodeId, NodeSet, Quantity, Requirement};

/// What the names of the nodes and domains that do not exist begin with.
pub(super) const NEW: &str = "scale-up.";
/// Of the domains that a template's nodes could join, so many of the roomiest are tried.
const DOMAINS_TRIED: usize = 64;

/// A template with a place in the topology.
#[derive(Clone)]
pub(super) struct Site<'a> {
    name: &'a Name,
    template: &'a NodeTemplate,
    pub(super) blank: Node,
    /// The values of the widest levels, down to the one that the gang requires.
    path: Vec<Name>,
    /// How many nodes it can take.
    pub(super) room: u32,
    /// Tells its nodes and its new domains from all others.
    serial: usize,
}

/// What a gang's sites are chosen by.
pub(super) struct Survey<'a> {
    pub(super) cluster: &'a Cluster,
    /// How many levels down the gang has to be in one domain.
    pub(super) depth: usize,
    /// The resource that it is most short of.
    pub(super) resource: Option<&'a Name>,
    /// A node that it runs on already.
    pub(super) anchor: Option<NodeId>,
}

impl<'a> Survey<'a> {
    /// Those in domains that exist come first. Each takes the next serial number. The error says why there are none.
    pub(super) fn sites<'t>(
        &self,
        (name, template): (&'t Name, &'t NodeTemplate),
        serial: &mut usize,
    ) -> Result<Vec<Site<'t>>, &'static str> {
        let (cluster, (sizes, max_nodes)) = (self.cluster, template.limits());
        let own = self.with_labels(template.labels().iter());
        let real = || own.iter().filter(|node| !cluster.node(*node).name().starts_with(NEW));
        let models = real().map(|node| cluster.node(node)).filter(|_| !template.labels().is_empty());
        // The largest and plainest is least likely to show a passing trouble.
        let model = models.min_by_key(|node| {
            (Reverse(size(node)), node.taints().len(), node.labels().iter().len(), node.name())
        });
        let blank = template.blank(model, cluster.levels());
        if blank.resources().iter().next().is_none() {
            return Err("no node has its labels, and it states no resources");
        }
        let left = max_nodes.map_or(u32::MAX, |most| most.saturating_sub(own.len() as u32));
        if left == 0 {
            return Err("it has its `max_nodes`");
        }
        let levels = &cluster.levels()[..self.depth];
        let is_known = |level: &Name| template.labels().contains_key(level) || sizes.contains_key(level);
        if !levels.last().is_none_or(is_known) {
            return Err("the level that the gang requires is in neither its `labels` nor its `domain_nodes`");
        }
        let can_have =
            |(level, value): (&Name, &Name)| template.labels().get(level).is_none_or(|own| own == value);
        let mut paths: Vec<Vec<Name>> = match self.anchor {
            Some(anchor) => self.path_of(anchor).into_iter().collect(),
            None => self.roomiest(real()),
        };
        let is_tied_to_one =
            !paths.is_empty() && levels.last().is_some_and(|level| template.labels().contains_key(level));
        if self.anchor.is_none() && !is_tied_to_one {
            let new = Name::from(format!("{NEW}{serial}"));
            paths.push(
                levels.iter().map(|level| template.labels().get(level).unwrap_or(&new).clone()).collect(),
            );
        }
        let mut sites: Vec<Site<'t>> = Vec::new();
        for path in paths.into_iter().filter(|path| levels.iter().zip(path).all(can_have)) {
            let room = self.room_in(&path, template).min(left);
            if room > 0 && sites.len() <= DOMAINS_TRIED && sites.iter().all(|site| site.path != path) {
                sites.push(Site { name, template, blank: blank.clone(), path, room, serial: *serial });
                *serial += 1;
            }
        }
        *serial += 1;
        if sites.is_empty() { Err("its domains are full") } else { Ok(sites) }
    }

    /// The domains of these nodes, by how much is free in them.
    fn roomiest(&self, nodes: impl Iterator<Item = NodeId>) -> Vec<Vec<Name>> {
        let column = self.cluster.column(self.resource.map_or("", Name::as_str));
        let mut free: BTreeMap<Vec<Name>, i128> = BTreeMap::new();
        for (node, path) in
            nodes.filter(|_| self.depth > 0).filter_map(|node| Some((node, self.path_of(node)?)))
        {
            *free.entry(path).or_default() += i128::from(column.free(node).thousandths());
        }
        let mut paths: Vec<_> = free.into_iter().collect();
        paths.sort_by_key(|(_, free)| Reverse(*free));
        paths.into_iter().map(|(path, _)| path).collect()
    }

    fn path_of(&self, node: NodeId) -> Option<Vec<Name>> {
        let labels = self.cluster.node(node).labels();
        self.cluster.levels()[..self.depth].iter().map(|level| labels.get(level).cloned()).collect()
    }

    /// How many nodes the domains have room for that all new nodes would be in.
    fn room_in(&self, path: &[Name], template: &NodeTemplate) -> u32 {
        let levels = self.cluster.levels().iter().enumerate();
        let fixed =
            levels.filter_map(|(at, level)| Some((level, path.get(at).or(template.labels().get(level))?)));
        let fixed: Vec<(&Name, &Name)> = fixed.collect();
        let left = |depth: usize| {
            let size = template.limits().0.get(fixed[depth].0)?;
            Some(size.saturating_sub(self.with_labels(fixed[..=depth].iter().copied()).len() as u32))
        };
        (0..fixed.len()).filter_map(left).min().unwrap_or(u32::MAX)
    }

    fn with_labels<'l>(&self, labels: impl Iterator<Item = (&'l Name, &'l Name)>) -> NodeSet {
        let all = self.cluster.nodes().clone();
        labels
            .fold(all, |left, (key, value)| self.cluster.matching(&Requirement::one_of(key, [value]), &left))
    }
}

impl Site<'_> {
    pub(super) fn node_name(&self, number: u32) -> Name {
        format!("{NEW}{}.{number}", self.serial).into()
    }

    /// Below its path, nodes fill one new domain after another.
    pub(super) fn node(&self, number: u32, levels: &[Name]) -> Node {
        let mut node = self.template.named(&self.blank, &self.node_name(number));
        for (at, level) in
            levels.iter().enumerate().filter(|(_, level)| !self.template.labels().contains_key(*level))
        {
            let next = |size: &u32| format!("{NEW}{}.{}", self.serial, number / size).into();
            let value = self.path.get(at).cloned().or_else(|| self.template.limits().0.get(level).map(next));
            node = value.into_iter().fold(node, |node, value| node.label(level, value));
        }
        node
    }

    /// So many of its nodes, as the answer has them.
    pub(super) fn answer(&self, count: u32, levels: &[Name]) -> NewNodes {
        let mut nodes = NewNodes::default();
        (nodes.template, nodes.count, nodes.labels) =
            (self.name.clone(), count, self.template.labels().clone());
        nodes.new_domain = self.path.iter().any(|value| value.starts_with(NEW));
        if !nodes.new_domain && !self.path.is_empty() {
            nodes.domain = Some(self.path.join("/").into());
            nodes.labels.extend(levels.iter().cloned().zip(self.path.iter().cloned()));
        }
        nodes
    }
}

/// What nodes are compared by.
pub(super) fn size(node: &Node) -> [Quantity; 3] {
    let resources = node.resources();
    [
        resources.devices().map_or(Quantity::ZERO, |(_, count)| count),
        resources.get("cpu"),
        resources.get("memory"),
    ]
}
