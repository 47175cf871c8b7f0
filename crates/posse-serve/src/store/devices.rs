//! A task's devices, as the column `devices` holds them: a JSON list of indices, followed by any grants.

use posse::{Grant, PlacedTask, Running};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Entry {
    Index(u16),
    Named(Grant),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredDevices(Vec<Entry>);

impl StoredDevices {
    pub(super) fn text_of(task: &PlacedTask) -> String {
        let indices = task.devices().iter().copied().map(Entry::Index);
        let entries = indices.chain(task.grants().iter().cloned().map(Entry::Named));
        serde_json::json!(Self(entries.collect())).to_string()
    }

    pub(crate) fn split(self) -> (Vec<u16>, Vec<Grant>) {
        let (mut indices, mut grants) = (Vec::new(), Vec::new());
        for entry in self.0 {
            match entry {
                Entry::Index(index) => indices.push(index),
                Entry::Named(grant) => grants.push(grant),
            }
        }
        (indices, grants)
    }

    pub(super) fn add_to(self, running: Running) -> Running {
        let (indices, grants) = self.split();
        let running = running.devices(indices);
        if grants.is_empty() { running } else { running.grants(grants) }
    }
}
