use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use posse_model::forms::{in_seconds, is_default};
use posse_model::{Name, Seconds, Time};
use serde::{Deserialize, Serialize};

use super::reason::short;

/// Something that went wrong with a gang. It displays as its cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// When.
    #[serde(with = "in_seconds")]
    pub time: Time,
    /// What.
    #[serde(flatten)]
    pub cause: FailureCause,
}

/// What a [`Failure`] was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FailureCause {
    /// The host said that a task failed. Of tasks that fail together, this is the first.
    #[non_exhaustive]
    Task {
        /// The task.
        task: Name,
        /// Its node.
        node: Name,
        /// The host's words, such as "exit code 1".
        #[serde(skip_serializing_if = "Option::is_none")]
        message: Option<Name>,
    },
    /// The gang ran for its time limit.
    #[non_exhaustive]
    TimeLimit {
        /// That limit.
        limit: Seconds,
    },
    /// A gang that it comes after failed or was cancelled.
    #[non_exhaustive]
    After {
        /// That gang.
        gang: Name,
    },
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            FailureCause::Task { task, node, message } => {
                write!(f, "{} failed on {}", short(task), short(node))?;
                message.iter().try_for_each(|message| write!(f, ": {message}"))
            }
            FailureCause::TimeLimit { limit } => write!(f, "it reached its time limit of {limit}"),
            FailureCause::After { gang } => write!(f, "it comes after {}, which did not finish", short(gang)),
        }
    }
}

/// A gang's failures so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Failures {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) latest: Option<Failure>,
    pub(crate) retries: u32,
    pub(crate) quick_in_a_row: u32,
    /// Tasks of earlier placements than this were running at the latest failure.
    pub(crate) next_placement: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) retry_at: Option<Time>,
    /// Where tasks have failed since the gang last ran steadily, and where the first of each failure did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) nodes: BTreeSet<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) first_nodes: BTreeSet<Name>,
}

/// How far a gang has come, apart from its tasks: when its run started, its failures, and when and where it ended.
///
/// A host that adopts its gangs after a restart stores this with serde, and later releases read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) started: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) failures: Option<Arc<Failures>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ended: Option<Time>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) nodes: Vec<Name>,
}
