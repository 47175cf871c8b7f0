//! An event as files spell it. The doc comments here are the schema's descriptions.

use std::collections::BTreeMap;

use posse::{Invalid, Limit, Name, QueueState, Seconds};
use posse_model::config::{PluginEntry, QueueSettings, Quota};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EventEntry {
    pub(super) at: Seconds,
    pub(super) action: Action,
    /// For `remove-node`, `cordon`, `uncordon`, `label` and `taint`.
    pub(super) node: Option<Name>,
    /// For `label`: merged into the node's.
    pub(super) labels: Option<BTreeMap<Name, Name>>,
    /// For `taint`: they replace the node's.
    pub(super) taints: Option<Vec<String>>,
    /// For `cancel`, `checkpoint` and `resize`.
    pub(super) gang: Option<Name>,
    /// For `resize`.
    pub(super) role: Option<Name>,
    /// For `resize`.
    pub(super) replicas: Option<u32>,
    /// For `resize`. Default: `replicas`.
    pub(super) min: Option<u32>,
    /// For `set-budget`: the value of the annotation `disruption-budget` that its tasks have.
    pub(super) budget: Option<Name>,
    /// For `set-budget`: how many more of them may be evicted.
    pub(super) evictions: Option<u32>,
    /// For `set-queue`. Each of the keys of a queue that is given replaces the one that it has.
    pub(super) queue: Option<Name>,
    parent: Option<Name>,
    weight: Option<u32>,
    priority: Option<i32>,
    guarantee: Option<Quota>,
    lend: Option<bool>,
    deserved: Option<Quota>,
    capability: Option<Quota>,
    reclaimable: Option<bool>,
    max_running: Option<u32>,
    users: Option<BTreeMap<Name, Limit>>,
    groups: Option<BTreeMap<Name, Limit>>,
    state: Option<QueueState>,
    order: Option<Vec<PluginEntry>>,
    task_order: Option<Vec<PluginEntry>>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Action {
    RemoveNode,
    Cordon,
    Uncordon,
    Label,
    Taint,
    Cancel,
    Checkpoint,
    Resize,
    SetQueue,
    SetBudget,
}

/// Lists the keys of a queue once, for both things that are done with each.
macro_rules! queue_keys {
    ($($key:ident)+) => {
        const QUEUE_KEYS: &[&str] = &["queue", $(stringify!($key)),+];

        impl EventEntry {
            fn given_queue_keys(&self) -> impl Iterator<Item = (&'static str, bool)> {
                [("queue", self.queue.is_some()), $((stringify!($key), self.$key.is_some())),+].into_iter()
            }

            pub(super) fn replace_keys(&self, queue: &mut QueueSettings) {
                $(self.$key.clone().into_iter().for_each(|value| queue.$key = value.into());)+
            }
        }
    };
}
queue_keys!(parent weight priority guarantee lend deserved capability reclaimable max_running users groups state order task_order);

impl EventEntry {
    /// Refuses a key that belongs to another action.
    pub(super) fn check_keys(&self) -> Result<(), Invalid> {
        let keys: &[&str] = match self.action {
            Action::RemoveNode | Action::Cordon | Action::Uncordon => &["node"],
            Action::Label => &["node", "labels"],
            Action::Taint => &["node", "taints"],
            Action::Cancel | Action::Checkpoint => &["gang"],
            Action::SetBudget => &["budget", "evictions"],
            Action::Resize => &["gang", "role", "replicas", "min"],
            Action::SetQueue => QUEUE_KEYS,
        };
        let given = [
            ("node", self.node.is_some()),
            ("labels", self.labels.is_some()),
            ("taints", self.taints.is_some()),
            ("gang", self.gang.is_some()),
            ("role", self.role.is_some()),
            ("replicas", self.replicas.is_some()),
            ("min", self.min.is_some()),
            ("budget", self.budget.is_some()),
            ("evictions", self.evictions.is_some()),
        ];
        match given
            .into_iter()
            .chain(self.given_queue_keys())
            .find(|(key, is_given)| *is_given && !keys.contains(key))
        {
            Some((key, _)) => {
                Err(Invalid::new(format!("this action takes only `{}`", keys.join("`, `"))).under(key))
            }
            None => Ok(()),
        }
    }
}
