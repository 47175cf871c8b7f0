//! Plays a scenario's `set-queue` events ahead of time, so that a bad one is refused before anything runs.

use std::collections::BTreeSet;

use posse::plugin::Registry;
use posse::{Config, Invalid, Name, Posse, Queue};
use posse_model::config::Settings;

use super::event_entry::EventEntry;
use super::{Batch, Happening, Job};

/// Each such event's place in the file, with the queue as it leaves it.
pub(super) fn queue_events(
    entries: &[EventEntry],
    config: &Config,
    jobs: &[Batch<Job>],
    registry: &Registry,
) -> Result<Vec<(usize, Happening)>, Invalid> {
    let mut entries: Vec<_> = entries
        .iter()
        .enumerate()
        .filter_map(|(at, entry)| Some((at, entry, entry.queue.as_ref()?)))
        .collect();
    entries.sort_by_key(|(_, entry, _)| entry.at);
    let with_gangs: BTreeSet<&Name> = jobs.iter().map(|batch| batch.template.gang.info().queue()).collect();
    let (mut config, mut events) = (config.clone(), Vec::new());
    // The changes of one instant are one batch, so only the tree that they leave has to be sound.
    for instant in entries.chunk_by(|a, b| a.1.at == b.1.at) {
        for (at, entry, name) in instant {
            let queues = &Settings::of(&config).queues;
            let unknown = || Invalid::unknown("queue", name, queues.iter().map(|(name, _)| name));
            let known = queues.get(name).ok_or_else(|| unknown().under("queue").under_item("events", *at))?;
            let mut queue = (**known).clone();
            entry.replace_keys(&mut queue);
            events.push((*at, Happening::SetQueue((*name).clone(), Box::new(Queue::from(queue.clone())))));
            config = config.queue(*name, queue.into());
        }
        let queues = &Settings::of(&config).queues;
        let parents = instant.iter().filter_map(|(_, _, name)| queues.get(name)?.parent.as_ref());
        let checked = match Posse::builder().config(config.clone()).registry(registry.clone()).check() {
            Err(posse::Error::Config(invalid)) => Err(invalid),
            _ => parents
                .filter(|parent| with_gangs.contains(parent))
                .try_for_each(|parent| queues.check_leaf(parent)),
        };
        checked.map_err(|invalid| {
            let is_named = |name: &str| invalid.field().starts_with(&format!("queues.{name}."));
            let blamed =
                instant.iter().max_by_key(|(at, _, name)| (is_named(name), *at)).map_or(0, |(at, ..)| *at);
            Invalid::new(invalid).under_item("events", blamed)
        })?;
    }
    Ok(events)
}
