use std::collections::BTreeMap;

use posse_model::{Name, Quantity};
use serde::{Deserialize, Serialize};

/// The fewest nodes that would start the waiting gangs, by the configuration's node templates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ScaleUp {
    /// The gangs that new nodes would start, in the order of their turns. Each counts on the nodes of those before it.
    pub gangs: Vec<GangNodes>,
    /// The gangs that lack room, and that no template's nodes would start.
    pub hopeless: Vec<Hopeless>,
    /// The waiting gangs past the first 1,000, which were not looked at.
    pub unexamined: Vec<Name>,
}

/// The new nodes for one gang's minimum.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct GangNodes {
    /// The gang.
    pub gang: Name,
    /// Empty if it fits in what the gangs before it leave of their new nodes.
    pub nodes: Vec<NewNodes>,
}

/// A gang that no template's nodes would start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Hopeless {
    /// The gang.
    pub gang: Name,
    /// What stands in the way, for each of the first templates.
    pub why: String,
}

/// So many nodes of one template.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct NewNodes {
    /// The template.
    pub template: Name,
    /// How many.
    pub count: u32,
    /// If the gang requires a level: the domain that they have to join, unless it is to be a new one.
    pub domain: Option<Name>,
    /// Whether they have to make up one new domain of that level.
    pub new_domain: bool,
    /// The labels that they need: the template's, and those of the domain.
    pub labels: BTreeMap<Name, Name>,
    /// The most that the gang would use on one of them, of each resource that does not come from named devices.
    pub load: BTreeMap<Name, Quantity>,
}
