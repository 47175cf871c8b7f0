//! What a task asks of the tasks around it, and which nodes it would rather have.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{Invalid, Name, Needs, Requirement, limits};

/// A port of a node, which one task has to itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Port {
    number: u16,
    protocol: Name,
    address: Option<IpAddr>,
}

impl Port {
    /// A TCP port on every address of the node.
    pub fn new(number: u16) -> Self {
        Self { number, protocol: "TCP".into(), address: None }
    }

    /// Sets the protocol, such as `"UDP"`.
    pub fn protocol(self, protocol: &str) -> Self {
        Self { protocol: protocol.to_ascii_uppercase().into(), ..self }
    }

    /// Takes the port on one address only. `0.0.0.0` stands for all.
    pub fn address(self, address: IpAddr) -> Self {
        Self { address: Some(address).filter(|address| *address != IpAddr::from([0; 4])), ..self }
    }

    /// The number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// Whether two tasks on one node could not have both.
    #[doc(hidden)]
    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.number, &self.protocol) == (other.number, &other.protocol)
            && self.address.zip(other.address).is_none_or(|(own, other)| own == other)
    }
}

/// Keeps the tasks that have a tag evenly spread over the values of a node label, as Kubernetes does.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct Spread(SpreadRule);

impl Spread {
    /// With the task, its node's value of `label` may have at most one more such task than the value with the fewest.
    pub fn new(tag: impl Into<Name>, label: impl Into<Name>) -> Self {
        let peers = Peers::new(tag, label);
        Self(SpreadRule { peers, max_skew: 1, min_domains: 1, honours_selector: true, honours_taints: false })
    }

    /// Allows so many more, in place of one.
    pub fn max_skew(self, max_skew: u32) -> Self {
        Self(SpreadRule { max_skew, ..self.0 })
    }

    /// While the label has fewer values than this, the fewest counts as 0.
    pub fn min_domains(self, min_domains: u32) -> Self {
        Self(SpreadRule { min_domains, ..self.0 })
    }

    /// Says whether only the nodes that meet the task's selector and affinity count; by default they do.
    pub fn honour_selector(self, honours_selector: bool) -> Self {
        Self(SpreadRule { honours_selector, ..self.0 })
    }

    /// Says whether only the nodes whose taints the task tolerates count; by default all do.
    pub fn honour_taints(self, honours_taints: bool) -> Self {
        Self(SpreadRule { honours_taints, ..self.0 })
    }
}

/// The inside of a [`Spread`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SpreadRule {
    /// Who is counted, and by what.
    pub peers: Peers,
    /// How far above the fewest a value may be.
    pub max_skew: u32,
    /// With fewer values, the fewest is 0.
    pub min_domains: u32,
    /// Whether only nodes that meet the task's selector and affinity count.
    pub honours_selector: bool,
    /// Whether only nodes whose taints the task tolerates count.
    pub honours_taints: bool,
}

impl From<Spread> for SpreadRule {
    fn from(spread: Spread) -> Self {
        spread.0
    }
}

/// The tasks that have a tag, on the nodes that agree with a given one on a label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peers {
    /// The tag.
    pub tag: Name,
    /// The label's key.
    pub label: Name,
}

impl Peers {
    pub(crate) fn new(tag: impl Into<Name>, label: impl Into<Name>) -> Self {
        Self { tag: tag.into(), label: label.into() }
    }
}

/// The part of [`Needs`] that few tasks have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Relations {
    /// Sorted.
    pub tags: Vec<Name>,
    /// Ports of the node.
    pub ports: Vec<Port>,
    /// Some of each have to be there.
    pub near: Vec<Peers>,
    /// None of any may be.
    pub apart: Vec<Peers>,
    /// All have to hold.
    pub spreads: Vec<SpreadRule>,
    /// Each with its weight.
    pub preferred_nodes: Vec<(i32, Vec<Requirement>)>,
    /// Each with its weight.
    pub preferred_peers: Vec<(i32, Peers)>,
}

impl Relations {
    /// `None` if the task has none.
    #[inline]
    pub fn of(needs: &Needs) -> Option<&Self> {
        needs.relations.as_deref()
    }

    /// Whether the task has a tag.
    pub fn has_tag(&self, tag: &Name) -> bool {
        self.tags.binary_search(tag).is_ok()
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let terms = self.preferred_nodes.iter().map(|(_, term)| term.len().max(1)).sum();
        [
            ("tag", self.tags.len()),
            ("port", self.ports.len()),
            ("near", self.near.len()),
            ("apart_from", self.apart.len()),
            ("spread", self.spreads.len()),
            ("prefer_nodes", terms),
            ("prefer_near", self.preferred_peers.len()),
        ]
        .into_iter()
        .try_for_each(|(key, count)| limits::at_most(limits::ENTRIES, count, key))?;
        if self.spreads.iter().any(|spread| spread.max_skew == 0) {
            return Err(Invalid::new("a skew is at least 1").under("max_skew").under("spread"));
        }
        Ok(())
    }
}
