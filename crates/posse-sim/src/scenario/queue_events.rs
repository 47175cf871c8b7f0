//! Plays a scenario's `set-queue` events ahead of time, so that a bad one is refused before anything runs.

use std::collections::BTreeSet;

use posse::plugin::Registry;
use posse::{Config, Invalid, Name, Posse, Seconds};
use posse_model::config::Settings;
use posse_wire::ChangeForm;

use super::{Batch, Job};

pub(super) fn check_queue_events(
    events: &[(Seconds, ChangeForm)],
    config: &Config,
    jobs: &[Batch<Job>],
    registry: &Registry,
) -> Result<(), Invalid> {
    let mut entries = Vec::new();
    for (at, (time, change)) in events.iter().enumerate() {
        if let ChangeForm::SetQueue(keys) = change {
            entries.push((at, (*time, keys), &keys.queue));
        }
    }
    entries.sort_by_key(|(_, (time, _), _)| *time);
    let with_gangs: BTreeSet<&Name> = jobs.iter().map(|batch| batch.template.gang.info().queue()).collect();
    let mut config = config.clone();
    // The changes of one instant are one batch, so only the tree that they leave has to be sound.
    for instant in entries.chunk_by(|a, b| a.1.0 == b.1.0) {
        for (at, (_, keys), name) in instant {
            let queues = &Settings::of(&config).queues;
            let unknown = || Invalid::unknown("queue", name, queues.iter().map(|(name, _)| name));
            let known = queues.get(name).ok_or_else(|| unknown().under("queue").under_item("events", *at))?;
            let queue = keys.apply_to((**known).clone().into());
            config = config.queue(*name, queue);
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
    Ok(())
}
