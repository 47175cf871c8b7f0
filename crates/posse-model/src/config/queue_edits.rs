//! Queues that were made, changed or removed while posse ran, and how they meet a configuration that may have changed too.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Config, Limit, PluginEntry, Queue, QueueState, Quota};
use crate::{Name, Seconds};

/// The queues that differ from the configuration as it was loaded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct QueueEdits(BTreeMap<Name, QueueEdit>);

/// `None` stands for no such queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct QueueEdit {
    loaded: Option<Queue>,
    now: Option<Queue>,
}

impl QueueEdits {
    /// How the queues of `now` differ from those of `loaded`.
    pub fn between(loaded: &Config, now: &Config) -> Self {
        let (before, after) = (&loaded.0.queues, &now.0.queues);
        let names = before.iter().chain(after.iter()).map(|(name, _)| name);
        let edit = |name: &Name| QueueEdit { loaded: loaded.find_queue(name), now: now.find_queue(name) };
        Self(
            names
                .filter(|name| before.get(name) != after.get(name))
                .map(|name| (name.clone(), edit(name)))
                .collect(),
        )
    }

    /// Makes the edits again. A queue whose configuration has changed since is left as that has it.
    pub fn apply_to(&self, mut config: Config) -> Config {
        for (name, QueueEdit { loaded, now }) in &self.0 {
            if config.find_queue(name) == *loaded {
                config = match now {
                    Some(queue) => config.queue(name, queue.clone()),
                    None => config.without_queue(name),
                };
            }
        }
        config
    }
}

/// Lists the keys of a queue once, for the type and for what is done with each.
macro_rules! queue_keys {
    ($($key:ident: $type:ty),+) => {
        /// Each key of a queue that is given replaces the one that it has.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(deny_unknown_fields)]
        pub struct QueueKeys {
            /// The queue.
            pub queue: Name,
            $(#[serde(skip_serializing_if = "Option::is_none")] $key: Option<$type>),+
        }

        impl QueueKeys {
            /// The queue with these keys replaced.
            pub fn apply_to(&self, Queue(mut queue): Queue) -> Queue {
                $(self.$key.clone().into_iter().for_each(|value| queue.$key = value.into());)+
                Queue(queue)
            }
        }
    };
}

queue_keys!(
    parent: Name, weight: u32, priority: i32, guarantee: Quota, lend: bool, deserved: Quota, capability: Quota,
    reclaimable: bool, max_running: u32, max_priority: i32, default_time_limit: Seconds, max_time_limit: Seconds,
    users: BTreeMap<Name, Limit>, groups: BTreeMap<Name, Limit>, state: QueueState,
    order: Vec<PluginEntry>, task_order: Vec<PluginEntry>
);
