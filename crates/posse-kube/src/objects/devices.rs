//! The objects of Dynamic Resource Allocation.

use std::collections::BTreeMap;

use posse::{Name, Quantity, Time};
use serde::Deserialize;
use serde_json::Value;

use super::requests::Amount;
use super::{Condition, NodeSelector, Object, Taint, Toleration, nullable, time};

pub(crate) type DeviceClass = Object<ClassSpec>;
pub(crate) type ResourceSlice = Object<SliceSpec>;
pub(crate) type DeviceTaintRule = Object<TaintRuleSpec>;
/// A ResourceClaim. Elsewhere in this crate a claim is a volume's.
pub(crate) type DeviceClaim = Object<DeviceClaimSpec, DeviceClaimStatus>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClassSpec {
    #[serde(deserialize_with = "nullable")]
    pub(crate) selectors: Vec<CelSelector>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) config: Vec<DriverConfig>,
    pub(crate) extended_resource_name: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct CelSelector {
    pub(crate) cel: Cel,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Cel {
    pub(crate) expression: Name,
}

/// What a driver is told when it prepares a device.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct DriverConfig {
    #[serde(deserialize_with = "nullable")]
    pub(crate) requests: Vec<Name>,
    pub(crate) opaque: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SliceSpec {
    pub(crate) driver: Name,
    pub(crate) pool: PoolHeader,
    pub(crate) node_name: Option<Name>,
    pub(crate) node_selector: Option<WrittenSelector>,
    pub(crate) all_nodes: Option<bool>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) shared_counters: Vec<CounterSet>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) devices: Vec<SliceDevice>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PoolHeader {
    pub(crate) name: Name,
    pub(crate) generation: i64,
    pub(crate) resource_slice_count: usize,
}

/// A node selector, also as it was written, since an allocation repeats it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct WrittenSelector {
    pub(crate) selector: NodeSelector,
    pub(crate) written: Value,
}

impl TryFrom<Value> for WrittenSelector {
    type Error = serde_json::Error;

    fn try_from(written: Value) -> Result<Self, Self::Error> {
        Ok(Self { selector: NodeSelector::deserialize(&written)?, written })
    }
}

/// A pool's budgets, or what a device draws on them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct CounterSet {
    #[serde(alias = "counterSet")]
    pub(crate) name: Name,
    #[serde(deserialize_with = "nullable")]
    pub(crate) counters: BTreeMap<Name, Capacity>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SliceDevice {
    pub(crate) name: Name,
    #[serde(deserialize_with = "nullable")]
    pub(crate) attributes: BTreeMap<Name, Attribute>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) capacity: BTreeMap<Name, Capacity>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) consumes_counters: Vec<CounterSet>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) taints: Vec<Taint>,
    pub(crate) node_name: Option<Name>,
    pub(crate) node_selector: Option<WrittenSelector>,
    pub(crate) all_nodes: Option<bool>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) allow_multiple_allocations: bool,
    #[serde(deserialize_with = "nullable")]
    pub(crate) binds_to_node: bool,
    #[serde(deserialize_with = "nullable")]
    pub(crate) binding_conditions: Vec<Name>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) binding_failure_conditions: Vec<Name>,
}

/// It has one of these, unless it is of a type that posse does not know.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Attribute {
    pub(crate) int: Option<i64>,
    pub(crate) bool: Option<bool>,
    pub(crate) string: Option<Name>,
    pub(crate) version: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Capacity {
    value: Amount,
    request_policy: Option<Box<RequestPolicy>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestPolicy {
    default: Option<Amount>,
    #[serde(deserialize_with = "nullable")]
    valid_values: Vec<Amount>,
    #[serde(deserialize_with = "nullable")]
    valid_range: ValidRange,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ValidRange {
    min: Amount,
    max: Option<Amount>,
    step: Amount,
}

impl Capacity {
    pub(crate) fn size(&self) -> Quantity {
        self.value.0
    }

    /// A request that does not name the capacity gets the policy's default, or else all.
    pub(crate) fn portions(&self) -> posse::Portions {
        let RequestPolicy { default, valid_values, valid_range } =
            self.request_policy.as_deref().cloned().unwrap_or_default();
        posse::Portions {
            default: Some(default.map_or(self.size(), |default| default.0)),
            sizes: valid_values.into_iter().map(|size| size.0).collect(),
            min: valid_range.min.0,
            max: valid_range.max.map(|max| max.0),
            step: valid_range.step.0,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TaintRuleSpec {
    /// Without one it taints no device.
    pub(crate) device_selector: Option<TaintTarget>,
    pub(crate) taint: Taint,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TaintTarget {
    pub(crate) driver: Option<Name>,
    pub(crate) pool: Option<Name>,
    pub(crate) device: Option<Name>,
    pub(crate) device_class_name: Option<Name>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) selectors: Vec<CelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct DeviceClaimSpec {
    pub(crate) devices: ClaimedDevices,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimedDevices {
    #[serde(deserialize_with = "nullable")]
    pub(crate) requests: Vec<ClaimRequest>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) constraints: Vec<Constraint>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) config: Vec<DriverConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClaimRequest {
    pub(crate) name: Name,
    exactly: Option<RequestOption>,
    #[serde(deserialize_with = "nullable")]
    first_available: Vec<RequestOption>,
}

impl ClaimRequest {
    /// The ways to meet it, best first, under the names that they have in an allocation.
    pub(crate) fn options(&self) -> impl Iterator<Item = (Name, &RequestOption)> {
        let alternatives =
            self.first_available.iter().map(|of| (format!("{}/{}", self.name, of.name).into(), of));
        self.exactly.iter().map(|exactly| (self.name.clone(), exactly)).chain(alternatives)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RequestOption {
    name: Name,
    pub(crate) device_class_name: Name,
    #[serde(deserialize_with = "nullable")]
    pub(crate) selectors: Vec<CelSelector>,
    pub(crate) allocation_mode: Name,
    pub(crate) count: Option<u32>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) admin_access: bool,
    #[serde(deserialize_with = "nullable")]
    pub(crate) tolerations: Vec<Toleration>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) capacity: CapacityRequests,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct CapacityRequests {
    pub(crate) requests: super::Amounts,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Constraint {
    #[serde(deserialize_with = "nullable")]
    pub(crate) requests: Vec<Name>,
    pub(crate) match_attribute: Option<Name>,
    pub(crate) distinct_attribute: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DeviceClaimStatus {
    pub(crate) allocation: Option<Box<Allocation>>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) reserved_for: Vec<Consumer>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) devices: Vec<DeviceStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Consumer {
    pub(crate) uid: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Allocation {
    pub(crate) devices: AllocatedDevices,
    pub(crate) node_selector: Option<NodeSelector>,
    #[serde(rename = "allocationTimestamp", deserialize_with = "time")]
    pub(crate) made: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct AllocatedDevices {
    #[serde(deserialize_with = "nullable")]
    pub(crate) results: Vec<AllocatedDevice>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AllocatedDevice {
    pub(crate) request: Name,
    pub(crate) driver: Name,
    pub(crate) pool: Name,
    pub(crate) device: Name,
    #[serde(rename = "shareID")]
    pub(crate) share: Option<Name>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) admin_access: bool,
    pub(crate) consumed_capacity: super::Amounts,
    #[serde(deserialize_with = "nullable")]
    pub(crate) binding_conditions: Vec<Name>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) binding_failure_conditions: Vec<Name>,
}

/// What a driver reports of an allocated device.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct DeviceStatus {
    pub(crate) driver: Name,
    pub(crate) pool: Name,
    pub(crate) device: Name,
    #[serde(rename = "shareID")]
    pub(crate) share: Option<Name>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) conditions: Vec<Condition>,
}

impl RequestOption {
    pub(crate) fn of_class(class: &Name, count: Option<u32>) -> Self {
        Self { device_class_name: class.clone(), count, ..Self::default() }
    }
}
