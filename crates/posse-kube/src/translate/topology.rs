//! The topology's levels: those of the configuration, or else one for each tier of the HyperNodes.

use std::collections::BTreeMap;

use foldhash::HashMap;
use posse::{Invalid, Labels, Name};
use regex::{Regex, RegexBuilder};

use super::Complaint;
use crate::objects::{HyperNode, HyperNodeMember, Kind, LabelSelector, Meta, NetworkTopology, Reference};

const MAX_TIERS: usize = 16;
const MAX_REGEX_BYTES: usize = 1 << 20;

struct Tier {
    /// The node label.
    level: Name,
    /// What HyperNodes call it.
    names: Vec<Name>,
}

enum Matcher {
    Name(Name),
    Pattern(Regex),
    Labels(LabelSelector),
}

impl Matcher {
    fn of(member: &HyperNodeMember) -> Result<Self, String> {
        let selector = &member.selector;
        match (&selector.exact_match, &selector.regex_match, &selector.label_match) {
            (Some(exact), None, None) => Ok(Self::Name(exact.name.clone())),
            (None, Some(regex), None) => {
                let built = RegexBuilder::new(&regex.pattern).size_limit(MAX_REGEX_BYTES).build();
                built.map(Self::Pattern).map_err(|error| format!("regexMatch.pattern: {error}"))
            }
            (None, None, Some(labels)) if member.r#type == "Node" => Ok(Self::Labels(labels.clone())),
            _ => Err("a selector has one of exactMatch, regexMatch and, for nodes, labelMatch".to_owned()),
        }
    }

    fn matches(&self, object: &Meta) -> bool {
        match self {
            Self::Name(name) => *name == object.name,
            Self::Pattern(pattern) => pattern.is_match(&object.name),
            Self::Labels(selector) => selector.matches(&object.labels),
        }
    }
}

/// The levels that a gang has to stay within, and would rather stay within.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Levels {
    pub(crate) required: Option<Name>,
    pub(crate) preferred: Option<Name>,
}

#[derive(Default)]
pub(crate) struct Topology {
    tiers: BTreeMap<u32, Tier>,
    /// For each HyperNode, lowest tier first, the labels of the nodes right under it.
    labels: Vec<Labels>,
    /// Which nodes are right under which of those.
    named: HashMap<Name, usize>,
    matched: Vec<(Matcher, usize)>,
}

impl Topology {
    /// The narrowest level is tier 1.
    pub(crate) fn of_labels(levels: &[Name]) -> Self {
        let tiers = levels.iter().rev().map(|level| Tier { level: level.clone(), names: Vec::new() });
        Self { tiers: (1..).zip(tiers).collect(), ..Self::default() }
    }

    /// A HyperNode that would make the tree inconsistent is left out.
    pub(crate) fn of_hyper_nodes<'a>(
        all: impl Iterator<Item = &'a HyperNode>,
        complaints: &mut Vec<Complaint>,
    ) -> Self {
        let mut all: Vec<&HyperNode> = all.collect();
        all.sort_by_key(|hyper| (hyper.spec.tier, hyper.metadata.created, &hyper.metadata.name));
        let (mut topology, mut accepted, mut parents) = (Self::default(), Vec::new(), HashMap::default());
        for hyper in &all {
            match topology.add(hyper, accepted.len(), &all, &mut parents) {
                Ok(()) => accepted.push(*hyper),
                Err(cause) => complaints.push((Reference::to(Kind::HyperNode, &hyper.metadata), cause)),
            }
        }
        // Where a node has no HyperNode of some tier, the highest one below that stands in.
        let labels = |hyper: &&'a HyperNode| {
            let path =
                || std::iter::successors(Some(*hyper), |below| parents.get(&below.metadata.name).copied());
            let label = |(number, tier): (&u32, &'_ Tier)| {
                Some((
                    tier.level.clone(),
                    &path().take_while(|above| above.spec.tier <= *number).last()?.metadata.name,
                ))
            };
            topology.tiers.iter().filter_map(label).collect()
        };
        topology.labels = accepted.iter().map(labels).collect();
        topology
    }

    fn add<'a>(
        &mut self,
        hyper: &'a HyperNode,
        at: usize,
        all: &[&'a HyperNode],
        parents: &mut HashMap<&'a Name, &'a HyperNode>,
    ) -> Result<(), String> {
        let (number, mut nodes, mut children) = (hyper.spec.tier, Vec::new(), Vec::new());
        if self.tiers.len() == MAX_TIERS && !self.tiers.contains_key(&number) {
            return Err(format!("spec.tier: there are at most {MAX_TIERS} tiers"));
        }
        for (index, member) in hyper.spec.members.iter().enumerate() {
            let locate = |cause: String| format!("spec.members[{index}]: {cause}");
            let matcher = Matcher::of(member).map_err(locate)?;
            if member.r#type == "Node" {
                nodes.push(matcher);
                continue;
            }
            for child in all.iter().filter(|child| matcher.matches(&child.metadata)) {
                let name = &child.metadata.name;
                match parents.get(name) {
                    Some(other) => {
                        return Err(locate(format!("{name} is a member of {}", other.metadata.name)));
                    }
                    None if child.spec.tier < number => children.push(name),
                    // A pattern such as `leaf.*` may well match the HyperNode that holds it.
                    None if matches!(matcher, Matcher::Pattern(_)) => {}
                    None => return Err(locate(format!("{name} is not of a lower tier"))),
                }
            }
        }
        parents.extend(children.into_iter().map(|child| (child, hyper)));
        for matcher in nodes {
            match matcher {
                Matcher::Name(node) => drop(self.named.entry(node).or_insert(at)),
                other => self.matched.push((other, at)),
            }
        }
        let level = || format!("posse.dev/tier-{number}").into();
        let tier = self.tiers.entry(number).or_insert_with(|| Tier { level: level(), names: Vec::new() });
        tier.names.extend(Some(hyper.spec.tier_name.clone()).filter(|name| !name.is_empty()));
        tier.names.dedup();
        Ok(())
    }

    /// Widest first.
    pub(crate) fn levels(&self) -> Vec<Name> {
        self.tiers.values().rev().map(|tier| tier.level.clone()).collect()
    }

    pub(super) fn labels_of(&self, node: &Meta) -> impl Iterator<Item = (&Name, &Name)> {
        let matched = self.matched.iter().find(|(matcher, _)| matcher.matches(node)).map(|(_, at)| at);
        matched
            .into_iter()
            .chain(self.named.get(&node.name))
            .min()
            .into_iter()
            .flat_map(|at| self.labels[*at].iter())
    }

    /// The level with this label key or tier name.
    pub(super) fn find(&self, name: &str) -> Result<Name, String> {
        let names = |tier: &'_ Tier| tier.names.iter().chain([&tier.level]).cloned().collect::<Vec<_>>();
        let found = self.tiers.values().find(|tier| names(tier).iter().any(|known| known == name));
        let unknown =
            || Invalid::unknown("topology level", name, self.tiers.values().flat_map(names)).to_string();
        found.map(|tier| tier.level.clone()).ok_or_else(unknown)
    }

    /// As in Volcano, the whole cluster is one tier above the highest. A hard limit that names no level is refused.
    pub(super) fn resolve(&self, asked: &NetworkTopology) -> Result<Levels, String> {
        let preferred = self.tiers.values().next().map(|tier| tier.level.clone());
        let required = match asked.highest_tier_allowed {
            _ if asked.mode.eq_ignore_ascii_case("soft") => None,
            _ if self.tiers.is_empty() => {
                return Err("it is hard, and there are no HyperNodes and no topology levels".to_owned());
            }
            Some(limit) if self.tiers.keys().all(|number| *number < limit) => None,
            Some(limit) => {
                let tier = self.tiers.range(..=limit).next_back();
                Some(tier.ok_or_else(|| format!("no tier is as low as {limit}"))?.1.level.clone())
            }
            None if asked.highest_tier_name.is_empty() => preferred.clone(),
            None => Some(self.find(&asked.highest_tier_name)?),
        };
        Ok(Levels { required, preferred })
    }
}
