//! Nodes and gangs as scenarios and requests spell them. The doc comments here are the schemas' descriptions.

use std::collections::BTreeMap;

use posse::{Gang, Invalid, Name, Needs, Node, Quantity, Requirement, Role, Seconds, Subgroup};
use posse_model::config::AnyOf;
use schemars::JsonSchema;
use serde::Deserialize;

/// The names that an entry stands for: `count` numbered ones or, without a count, its own.
pub fn names(base: &Name, count: Option<u32>) -> impl Iterator<Item = Name> {
    (0..count.unwrap_or(1))
        .map(move |index| if count.is_some() { format!("{base}-{index}").into() } else { base.clone() })
}

/// A machine that runs tasks.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeEntry {
    /// Unique among the nodes.
    pub name: Name,
    /// Makes so many nodes, called `name-0`, `name-1` and so on.
    pub count: Option<u32>,
    /// When it joins.
    #[serde(default)]
    pub at: Seconds,
    #[serde(default)]
    resources: BTreeMap<Name, Quantity>,
    #[serde(default)]
    labels: BTreeMap<Name, Name>,
    /// Each is `key[=value]:effect`.
    #[serde(default)]
    taints: Vec<String>,
    /// A cordoned node takes no tasks.
    #[serde(default)]
    cordoned: bool,
}

impl NodeEntry {
    /// The node, not yet checked.
    pub fn build(&self) -> Node {
        let node = Node::new(&self.name).cordoned(self.cordoned);
        let node = self.resources.iter().fold(node, |node, (name, amount)| node.resource(name, *amount));
        let node = self.labels.iter().fold(node, |node, (key, value)| node.label(key, value));
        self.taints.iter().fold(node, |node, taint| node.taint(taint.as_str()))
    }
}

/// Tasks that start together or not at all.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GangEntry {
    /// Unique among the gangs.
    pub name: Name,
    /// Makes so many gangs, called `name-0`, `name-1` and so on.
    pub count: Option<u32>,
    /// Default: `default`.
    queue: Option<Name>,
    /// For a queue's limits, and for `fairshare`.
    user: Option<Name>,
    /// The user's group, for a queue's limits.
    group: Option<Name>,
    /// Higher goes first.
    #[serde(default)]
    priority: i32,
    /// Whether it may be evicted. Default: true.
    preemptible: Option<bool>,
    /// Whether it may evict others. Default: true.
    evicts: Option<bool>,
    /// How long its tasks take to stop. They hold their room meanwhile. Default: 0 in a scenario, and 30 s on a server.
    pub grace: Option<Seconds>,
    /// When it arrives.
    #[serde(default)]
    pub at: Seconds,
    /// How long it runs, from its start. Default: for ever.
    pub duration: Option<Seconds>,
    /// What the scheduler is told of its duration.
    estimate: Option<Seconds>,
    #[serde(default)]
    topology: TopologyEntry,
    /// The least number of tasks in all. Each role's `min` holds too.
    #[serde(default)]
    min_tasks: u32,
    /// Data for plugins.
    #[serde(default)]
    annotations: BTreeMap<Name, Name>,
    /// At least one.
    pub roles: Vec<RoleEntry>,
}

impl GangEntry {
    /// The gang, not yet checked against a configuration.
    pub fn build(&self) -> Result<Gang, Invalid> {
        if self.duration.is_some_and(|duration| duration.0.is_zero()) {
            return Err(Invalid::new("a duration is above 0; leave it out to run for ever").under("duration"));
        }
        if self.roles.is_empty() {
            return Err(Invalid::new("a gang has at least one role").under("roles"));
        }
        let mut gang = Gang::new(&self.name).priority(self.priority).min_tasks(self.min_tasks);
        gang = gang.grace(self.grace.unwrap_or_default().0);
        gang = self.evicts.into_iter().fold(gang, Gang::evicts);
        gang = self.queue.iter().fold(gang, Gang::queue);
        gang = self.user.iter().fold(gang, Gang::user);
        gang = self.group.iter().fold(gang, Gang::group);
        gang = self.preemptible.into_iter().fold(gang, Gang::preemptible);
        gang = self.estimate.into_iter().fold(gang, |gang, estimate| gang.estimate(estimate.0));
        gang = self.topology.required.iter().fold(gang, Gang::within);
        gang = self.topology.preferred.iter().fold(gang, Gang::prefer);
        gang = self.annotations.iter().fold(gang, |gang, (key, value)| gang.annotate(key, value));
        let add = |gang: Gang, (at, role): (usize, &RoleEntry)| {
            Ok(gang.role(role.build().map_err(|invalid| invalid.under_item("roles", at))?))
        };
        self.roles.iter().enumerate().try_fold(gang, add)
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TopologyEntry {
    /// The gang stays in one domain of this level.
    required: Option<Name>,
    /// The gang uses as few domains of this level as it can.
    preferred: Option<Name>,
}

/// Equal tasks of a gang.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RoleEntry {
    /// Unique in the gang.
    pub name: Name,
    /// Default: 1.
    pub replicas: Option<u32>,
    /// How many replicas the gang needs to start. Default: all.
    pub min: Option<u32>,
    /// What each replica asks for. Less than 1 `gpu` is a share of one device.
    #[serde(default)]
    requests: BTreeMap<Name, Quantity>,
    /// Labels that a node must have. A list of values means any of them.
    #[serde(default)]
    selector: BTreeMap<Name, AnyOf>,
    /// A node must meet every expression of at least one of these lists.
    #[serde(default)]
    affinity: Vec<Vec<Expression>>,
    /// Each is `key[=value][:effect]`.
    #[serde(default)]
    tolerations: Vec<String>,
    subgroup: Option<SubgroupEntry>,
    /// Frees the role from the gang's topology, as for a launcher.
    #[serde(default)]
    anywhere: bool,
    /// With `conformance`, its tasks are not evicted for another gang.
    #[serde(default)]
    protected: bool,
    /// Where only some tasks of the gang fit, those of higher priority are placed first.
    #[serde(default)]
    priority: i32,
    /// Data for plugins.
    #[serde(default)]
    annotations: BTreeMap<Name, Name>,
}

impl RoleEntry {
    fn build(&self) -> Result<Role, Invalid> {
        let mut needs =
            self.requests.iter().fold(Needs::new(), |needs, (name, amount)| needs.request(name, *amount));
        needs = self
            .selector
            .iter()
            .fold(needs, |needs, (key, values)| needs.require(Requirement::one_of(key, &values.0)));
        needs = self.tolerations.iter().fold(needs, |needs, toleration| needs.tolerate(toleration.as_str()));
        needs = self.annotations.iter().fold(needs, |needs, (key, value)| needs.annotate(key, value));
        for (at, term) in self.affinity.iter().enumerate() {
            let term = term.iter().map(Expression::build).collect::<Result<Vec<_>, _>>();
            needs = needs.affinity(term.map_err(|invalid| invalid.under_item("affinity", at))?);
        }
        let role = Role::new(&self.name)
            .replicas(self.replicas.unwrap_or(1))
            .needs(needs)
            .anywhere(self.anywhere)
            .protected(self.protected)
            .priority(self.priority);
        let subgroup = self
            .subgroup
            .iter()
            .map(|entry| entry.required.iter().fold(Subgroup::of(entry.size), Subgroup::within));
        Ok(subgroup.fold(self.min.into_iter().fold(role, Role::min), Role::subgroups))
    }
}

/// Splits the replicas into subgroups that are placed whole.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SubgroupEntry {
    /// `replicas` and `min` are multiples of this.
    size: u32,
    /// Each subgroup stays in one domain of this level.
    required: Option<Name>,
}

/// A condition on a node's label, as in Kubernetes.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Expression {
    key: Name,
    operator: Operator,
    #[serde(default)]
    values: Vec<Name>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Expression {
    fn build(&self) -> Result<Requirement, Invalid> {
        let Self { key, operator, values } = self;
        let bound = if let [value] = &values[..] { value.parse().ok() } else { None };
        let wanted = match (operator, values.is_empty(), bound) {
            (Operator::In, false, _) => return Ok(Requirement::one_of(key, values)),
            (Operator::NotIn, false, _) => return Ok(Requirement::none_of(key, values)),
            (Operator::Exists, true, _) => return Ok(Requirement::exists(key)),
            (Operator::DoesNotExist, true, _) => return Ok(Requirement::absent(key)),
            (Operator::Gt, _, Some(bound)) => return Ok(Requirement::above(key, bound)),
            (Operator::Lt, _, Some(bound)) => return Ok(Requirement::below(key, bound)),
            (Operator::In | Operator::NotIn, ..) => "at least one value",
            (Operator::Exists | Operator::DoesNotExist, ..) => "no values",
            (Operator::Gt | Operator::Lt, ..) => "one whole number",
        };
        Err(Invalid::new(format!("the operator {operator:?} on `{key}` takes {wanted}")))
    }
}
