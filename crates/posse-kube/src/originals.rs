//! Nodes and waiting pods as the API server sent them. They are kept only for an extender.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use posse::{Config, Name, TaskInfo};
use posse_extender::Objects;
use serde_json::value::RawValue;

use crate::objects::Kind;

#[derive(Default)]
pub(crate) struct Originals(Mutex<HashMap<(Kind, Name), Original>>);

struct Original {
    json: Arc<RawValue>,
    /// A pod's task, once an extender has been interested in it.
    task: Option<TaskInfo>,
}

pub(crate) fn are_needed(config: &Config) -> bool {
    posse_extender::NAMES.iter().any(|name| config.has_plugin(name))
}

impl Originals {
    /// `None` removes it.
    pub(crate) fn set(&self, kind: Kind, key: &Name, json: Option<&str>) {
        let (mut objects, key) = (self.lock(), (kind, key.clone()));
        let task = objects.remove(&key).and_then(|old| old.task);
        let json = json.and_then(|json| RawValue::from_string(json.to_owned()).ok());
        objects.extend(json.map(|json| (key, Original { json: json.into(), task })));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<(Kind, Name), Original>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Objects for Originals {
    fn note(&self, task: &TaskInfo) {
        self.lock().entry((Kind::Pod, task.name())).and_modify(|pod| pod.task = Some(task.clone()));
    }

    fn pod(&self, task: &TaskInfo) -> Option<Arc<RawValue>> {
        let is_alike = |other: &TaskInfo| {
            (other.gang().name(), other.role(), other.needs())
                == (task.gang().name(), task.role(), task.needs())
        };
        let objects = self.lock();
        let alike = || objects.values().find(|pod| pod.task.as_ref().is_some_and(is_alike));
        objects.get(&(Kind::Pod, task.name())).or_else(alike).map(|pod| pod.json.clone())
    }

    fn node(&self, name: &str) -> Option<Arc<RawValue>> {
        self.lock().get(&(Kind::Node, name.into())).map(|node| node.json.clone())
    }
}
