//! Pure functions from Kubernetes objects to posse's nodes, queues, gangs and needs.

pub(crate) mod blueprint;
pub(crate) mod gang;
pub(crate) mod needs;
pub(crate) mod node;
mod parts;
pub(crate) mod queues;
pub(crate) mod tags;
pub(crate) mod topology;

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::objects::Reference;

/// An object that cannot be used as it is, and why.
pub(crate) type Complaint = (Reference, String);

/// Stands for a value that is too large to keep for each pod.
pub(crate) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
