//! Volumes, claims and storage classes.

use posse::Name;
use serde::Deserialize;

use super::{Amounts, LabelSelector, NodeSelector, Object, nullable};

pub(crate) type Claim = Object<ClaimSpec>;
pub(crate) type Volume = Object<VolumeSpec>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClaimSpec {
    pub(crate) volume_name: Name,
    pub(crate) storage_class_name: Name,
    pub(crate) access_modes: Vec<Name>,
    pub(crate) volume_mode: Name,
    pub(crate) selector: LabelSelector,
    pub(crate) resources: ClaimResources,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimResources {
    pub(crate) requests: Amounts,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VolumeSpec {
    pub(crate) storage_class_name: Name,
    pub(crate) capacity: Amounts,
    pub(crate) access_modes: Vec<Name>,
    pub(crate) volume_mode: Name,
    pub(crate) claim_ref: Option<ClaimRef>,
    pub(crate) node_affinity: VolumeAffinity,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimRef {
    pub(crate) namespace: Name,
    pub(crate) name: Name,
    pub(crate) uid: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct VolumeAffinity {
    pub(crate) required: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StorageClass {
    pub(crate) provisioner: Name,
    pub(crate) volume_binding_mode: Name,
    pub(crate) allowed_topologies: Vec<TopologyTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TopologyTerm {
    pub(crate) match_label_expressions: Vec<TopologyLabel>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct TopologyLabel {
    pub(crate) key: Name,
    #[serde(deserialize_with = "nullable")]
    pub(crate) values: Vec<Name>,
}
