//! The status of a Queue.

use std::collections::BTreeMap;

use foldhash::HashMap;
use posse::{Name, QueueResource, QueueStatus, Total};
use serde_json::json;

use super::View;
use crate::bridge::outbox::Update;
use crate::objects::{Kind, Queue, Reference};
use crate::translate::{digest, queues};
use crate::writes::Write;

/// Thousandths, by resource.
type Sums<'a> = BTreeMap<&'a Name, u128>;

#[derive(Default)]
pub(super) struct QueueReporter {
    /// The digest of the columns that each queue was last given. Volcano's own CRD drops them, so they may not be read back.
    written: HashMap<Name, u64>,
}

impl QueueReporter {
    pub(super) fn updates(
        &mut self,
        view: &View<'_>,
        statuses: &[QueueStatus],
    ) -> Vec<(Reference, Option<Update>)> {
        let (usage, backlog) =
            (sums(statuses, |figures| figures.usage), sums(statuses, |figures| figures.backlog));
        self.written.retain(|name, _| view.world.queues.contains_key(name));
        let none = Sums::new();
        let update = |(name, queue): (&Name, &Queue)| {
            let (used, waiting) =
                (usage.get(name.as_str()).unwrap_or(&none), backlog.get(name.as_str()).unwrap_or(&none));
            // Beside Volcano, a queue is ours only once it has had our pods.
            let has_pods = !used.is_empty() || !waiting.is_empty();
            let is_ours = !view.gangs.is_shared || has_pods || self.written.contains_key(name);
            let object = Reference::to(Kind::Queue, &queue.metadata);
            let update = is_ours.then(|| self.update(&object, queue, used, waiting)).flatten();
            (object, update)
        };
        view.world.queues.iter().map(update).collect()
    }

    fn update(
        &mut self,
        object: &Reference,
        queue: &Queue,
        used: &Sums<'_>,
        waiting: &Sums<'_>,
    ) -> Option<Update> {
        let shown = &queue.status;
        let allocated: BTreeMap<Name, Name> = used
            .iter()
            .map(|(name, sum)| ((*name).clone(), Total::from_thousandths(*sum).to_string().into()))
            .collect();
        let columns = (column(used), column(waiting));
        let before = self.written.insert(object.name.clone(), digest(&columns));
        let has_columns = match shown.usage.is_empty() {
            true => before == Some(digest(&columns)),
            false => {
                (shown.usage.as_str(), shown.backlog.as_str()) == (columns.0.as_str(), columns.1.as_str())
            }
        };
        (allocated != shown.allocated || !has_columns).then(|| {
            let patch: BTreeMap<_, _> =
                shown.allocated.keys().chain(allocated.keys()).map(|key| (key, allocated.get(key))).collect();
            let write = Write::status(
                object.clone(),
                None,
                json!({ "allocated": patch, "usage": columns.0, "backlog": columns.1 }),
            );
            let is_minor = !shown.usage.is_empty() && allocated.len() == shown.allocated.len();
            Update {
                object: object.clone(),
                write,
                digest: digest((&allocated, &columns)),
                is_minor,
                note: None,
            }
        })
    }
}

/// By queue, with Volcano's root.
fn sums(statuses: &[QueueStatus], figure: fn(&QueueResource) -> Total) -> HashMap<&str, Sums<'_>> {
    let mut sums: HashMap<&str, Sums<'_>> = HashMap::default();
    for queue in statuses {
        let root = (queue.parent.is_none() && queue.name != queues::ROOT).then_some(queues::ROOT);
        let amounts =
            queue.resources.iter().map(|(resource, figures)| (resource, figure(figures).thousandths()));
        for (resource, amount) in amounts.filter(|(_, amount)| *amount > 0) {
            for name in root.into_iter().chain([queue.name.as_str()]) {
                *sums.entry(name).or_default().entry(resource).or_default() += amount;
            }
        }
    }
    sums
}

/// As in `nvidia.com/gpu=16,cpu=128`. Where there are GPUs, they come first.
fn column(sums: &Sums<'_>) -> String {
    let shown = ["nvidia.com/gpu", "amd.com/gpu", "cpu"].into_iter().filter_map(|name| {
        let (_, sum) = sums.iter().find(|(own, _)| ***own == name)?;
        Some(format!("{name}={}", Total::from_thousandths(*sum)))
    });
    Some(shown.collect::<Vec<_>>().join(","))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "none".to_owned())
}
