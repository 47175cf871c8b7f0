//! The model as files, requests and serde spell it. The doc comments on the keys are the schemas' descriptions.
//!
//! A *form* says all that its value does, so a value that is written and read again is equal.

mod device;
mod gang;
mod needs;
mod node;
mod placed;
mod role;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

pub(crate) use device::DeviceForm;
pub use gang::{GangForm, Retries};
pub use node::NodeForm;
pub use placed::PlacedTaskForm;
pub use role::RoleForm;

use crate::{Gang, Invalid, Name, Needs, Node, Requirement, Role, Task};
use needs::{Expression, NeedsForm};
use role::TaskForm;

/// The names that a form stands for: `count` numbered ones or, without a count, its own.
pub fn names(base: &Name, count: Option<u32>) -> impl Iterator<Item = Name> {
    (0..count.unwrap_or(1))
        .map(move |index| if count.is_some() { format!("{base}-{index}").into() } else { base.clone() })
}

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// For `serde(with)`: an instant as seconds since the clock's zero.
pub mod in_seconds {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::{Seconds, Time};

    /// It also takes an instant that may be missing.
    pub fn serialize<S: Serializer>(
        time: &(impl Into<Option<Time>> + Copy),
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        (*time).into().map(Seconds::from).serialize(serializer)
    }

    /// Reads one that is there.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
        Seconds::deserialize(deserializer).map(Time::from)
    }
}

/// Refuses the first of these keys that is set.
fn refuse_keys<const N: usize>(cause: &str, keys: [(&str, bool); N]) -> Result<(), Invalid> {
    keys.iter().find(|(_, is_set)| *is_set).map_or(Ok(()), |(key, _)| Err(Invalid::new(cause).under(key)))
}

const ONLY_IN_SCENARIOS: &str = "only a simulation has this key; leave it out";
const ONLY_IN_LISTS: &str = "only a scenario or a batch takes a count";
const ONLY_IN_LIBRARY: &str = "only a program that embeds posse has this key; leave it out";

/// Has a type written and read as its form. One whose builder was given a bad value is not written.
macro_rules! through_form {
    ($($type:ty: $form:ty),+) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$form>::of(self).map_err(ser::Error::custom)?.serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <$form>::deserialize(deserializer)?.build_one().map_err(de::Error::custom)
            }
        }
    )+};
}

through_form!(Node: NodeForm, Gang: GangForm, Role: RoleForm, Task: TaskForm, Needs: NeedsForm, Requirement: Expression);
