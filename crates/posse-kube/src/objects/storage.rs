//! Volumes, claims and storage classes.

use posse::{Name, Quantity};
use serde::Deserialize;

use super::requests::Amount;
use super::{Amounts, LabelSelector, NodeSelector, Object, Unread, nullable};

pub(crate) type Claim = Object<ClaimSpec>;
pub(crate) type Volume = Object<VolumeSpec>;
pub(crate) type CsiNode = Object<CsiNodeSpec>;
pub(crate) type CsiDriver = Object<CsiDriverSpec>;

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
    csi: Option<CsiSource>,
    aws_elastic_block_store: Option<Unread>,
    gce_persistent_disk: Option<Unread>,
    azure_disk: Option<Unread>,
}

/// The provisioners whose volumes CSI drivers attach in their place, each with its driver.
const MIGRATED: [(&str, &str); 3] = [
    ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
];

impl VolumeSpec {
    /// The CSI driver that attaches it.
    pub(crate) fn driver(&self) -> Option<&str> {
        let sources = [&self.aws_elastic_block_store, &self.gce_persistent_disk, &self.azure_disk];
        let migrated = || sources.iter().position(|source| source.is_some()).map(|at| MIGRATED[at].1);
        self.csi.as_ref().map(|csi| csi.driver.as_str()).or_else(migrated)
    }
}

impl StorageClass {
    /// The CSI driver that will attach its volumes.
    pub(crate) fn driver(&self) -> &str {
        MIGRATED
            .iter()
            .find(|(old, _)| self.provisioner == *old)
            .map_or(&self.provisioner, |(_, driver)| driver)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CsiSource {
    driver: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CsiNodeSpec {
    #[serde(deserialize_with = "nullable")]
    drivers: Vec<NodeDriver>,
}

impl CsiNodeSpec {
    /// How many volumes each driver can attach to the node, where there is a limit.
    pub(crate) fn limits(&self) -> impl Iterator<Item = (&Name, u32)> {
        self.drivers.iter().filter_map(|driver| Some((&driver.name, driver.allocatable.count?)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeDriver {
    name: Name,
    allocatable: Attachable,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Attachable {
    count: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CsiDriverSpec {
    /// Whether it says how much room it has for new volumes.
    pub(crate) storage_capacity: bool,
}

/// The room that one class has for new volumes on some nodes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StorageCapacity {
    pub(crate) storage_class_name: Name,
    /// Without one, no node reaches it.
    pub(crate) node_topology: Option<LabelSelector>,
    capacity: Option<Amount>,
    maximum_volume_size: Option<Amount>,
}

impl StorageCapacity {
    pub(crate) fn largest_volume(&self) -> Quantity {
        self.maximum_volume_size.as_ref().or(self.capacity.as_ref()).map_or(Quantity::ZERO, |amount| amount.0)
    }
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
