//! The work of gangs that lost all their tasks, and so had to start over.

use std::collections::{BTreeMap, HashMap, HashSet};

use posse::{Event, EventKind, Name, PlacedTask, ReleaseCause, Time};
pub(super) use posse_wire::usage::shown_hours;

use super::LostRun;

/// By resource, thousandths times seconds.
pub(crate) type Work = BTreeMap<Name, f64>;

pub(super) fn hours(work: f64) -> f64 {
    work / (1000.0 * 3600.0)
}

/// What some runs lost together, as `32 cpu-hours, 8 gpu-hours`.
pub(super) fn shown_work(runs: &[LostRun]) -> String {
    let mut sums: BTreeMap<&Name, f64> = BTreeMap::new();
    for (resource, hours) in runs.iter().flat_map(|run| &run.hours) {
        *sums.entry(resource).or_default() += hours;
    }
    let parts: Vec<_> =
        sums.iter().map(|(resource, sum)| format!("{} {resource}-hours", shown_hours(*sum))).collect();
    if parts.is_empty() { "no resources".to_owned() } else { parts.join(", ") }
}

/// The tasks that an event takes from a gang which goes on.
pub(crate) fn taken(event: &EventKind) -> Option<(&Name, &[PlacedTask])> {
    match event {
        // The release of evicted tasks repeats their eviction.
        EventKind::Released {
            cause:
                ReleaseCause::Finished | ReleaseCause::Cancelled | ReleaseCause::Evicted | ReleaseCause::Stopped,
            ..
        } => None,
        EventKind::Stopping { cause: ReleaseCause::Cancelled, .. } => None,
        EventKind::Evicted { gang, tasks, .. }
        | EventKind::Stopping { gang, tasks, .. }
        | EventKind::Released { gang, tasks, .. } => Some((gang, tasks)),
        _ => None,
    }
}

/// What a gang has done since it last had no tasks.
struct Progress {
    started: Time,
    counted_until: Time,
    tasks: usize,
    /// Thousandths by resource.
    held: BTreeMap<Name, i128>,
    work: Work,
}

impl Progress {
    fn new(now: Time) -> Self {
        Self { started: now, counted_until: now, tasks: 0, held: BTreeMap::new(), work: Work::new() }
    }

    fn change(&mut self, now: Time, tasks: &[PlacedTask], sign: isize) {
        let seconds = (now - std::mem::replace(&mut self.counted_until, now)).as_secs_f64();
        for (resource, held) in &self.held {
            *self.work.entry(resource.clone()).or_default() += *held as f64 * seconds;
        }
        for (resource, amount) in tasks.iter().flat_map(|task| task.uses().iter()) {
            *self.held.entry(resource.clone()).or_default() +=
                i128::from(amount.thousandths()) * sign as i128;
        }
        self.tasks = self.tasks.strict_add_signed(tasks.len() as isize * sign);
    }
}

/// Tells of each lost run in order, and returns the work of them all.
pub(super) fn find(events: &[Event], mut found: impl FnMut(&Name, LostRun)) -> Work {
    // Most gangs never lose a task, and following them would cost a large run much memory.
    let harmed: HashSet<&Name> = events.iter().filter_map(|event| Some(taken(&event.kind)?.0)).collect();
    let (mut runs, mut lost) = (HashMap::<&Name, Progress>::new(), Work::new());
    for event in events {
        if let EventKind::Placed { gang, tasks, .. } = &event.kind
            && harmed.contains(gang)
        {
            runs.entry(gang).or_insert_with(|| Progress::new(event.time)).change(event.time, tasks, 1);
        } else if let Some((gang, tasks)) = taken(&event.kind)
            && let Some(run) = runs.get_mut(gang)
        {
            run.change(event.time, tasks, -1);
            if run.tasks == 0 {
                run.work
                    .iter()
                    .for_each(|(resource, work)| *lost.entry(resource.clone()).or_default() += work);
                let hours =
                    run.work.iter().map(|(resource, work)| (resource.clone(), hours(*work))).collect();
                found(gang, LostRun { started: run.started, ended: event.time, hours });
                runs.remove(gang);
            }
        }
    }
    lost
}
