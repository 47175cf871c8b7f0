//! The Lease of Volcano's scheduler, which shows that it runs beside posse.

use std::time::Duration;

use posse::{Name, Time};
use serde::Deserialize;

use super::{Object, nullable, time};

/// The name of that scheduler, and of its Lease.
pub(crate) const VOLCANO: &str = "volcano";

/// Its holder goes by another clock, and may be restarting.
const LEEWAY: Duration = Duration::from_mins(1);

pub(crate) type Lease = Object<LeaseSpec>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LeaseSpec {
    #[serde(deserialize_with = "nullable")]
    holder_identity: Name,
    lease_duration_seconds: u32,
    #[serde(deserialize_with = "time")]
    renew_time: Option<Time>,
}

impl LeaseSpec {
    pub(crate) fn is_held(&self, now: Time) -> bool {
        let lasts = Duration::from_secs(self.lease_duration_seconds.into()) + LEEWAY;
        !self.holder_identity.is_empty() && self.renew_time.is_none_or(|renewed| now < renewed + lasts)
    }
}
