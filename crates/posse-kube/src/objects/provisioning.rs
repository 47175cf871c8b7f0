//! Cluster autoscaler's ProvisioningRequest.

use posse::Name;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Condition, Object, nullable};

/// The annotations of a request that posse has made: its gang, and the scheduler's name.
pub(crate) const FOR_GANG: &str = "scheduling.posse.dev/gang";
pub(crate) const MADE_BY: &str = "scheduling.posse.dev/scheduler";

pub(crate) type ProvisioningRequest = Object<ProvisioningSpec, ProvisioningStatus>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ProvisioningSpec {
    pub(crate) pod_sets: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct ProvisioningStatus {
    #[serde(deserialize_with = "nullable")]
    conditions: Vec<Condition>,
}

impl ProvisioningRequest {
    /// The gang that one of these schedulers has made it for.
    pub(crate) fn gang(&self, schedulers: &[Name]) -> Option<&Name> {
        let annotations = &self.metadata.annotations;
        annotations
            .get(FOR_GANG)
            .filter(|_| annotations.get(MADE_BY).is_some_and(|name| schedulers.contains(name)))
    }

    /// The condition that says how far it has come, if any does.
    pub(crate) fn stage(&self) -> Option<&Condition> {
        let find =
            |kind: &str| self.status.conditions.iter().find(|of| of.r#type == kind && of.status == "True");
        ["Failed", "CapacityRevoked", "BookingExpired", "Provisioned"].into_iter().find_map(find)
    }
}
