//! Turns events into what each gang has used, lost and waited.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use posse_model::cluster::{PlacedTask, PlacementId};
use posse_model::forms::is_default;
use posse_model::{GangInfo, Name, Time};
use serde::{Deserialize, Serialize};

use super::{Event, EventKind, GangStatus, ReleaseCause};

pub(super) const SECONDS_PER_HOUR: f64 = 3600.0;

/// Amounts by resource.
pub(super) type Figures = BTreeMap<Name, f64>;

/// A stretch of time in which a gang waited or used the same amounts. Or else an instant at which it lost work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spell {
    /// The gang.
    pub gang: Name,
    /// Its queue.
    pub queue: Name,
    /// Its user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
    /// When it began.
    pub from: Time,
    /// When it ended.
    pub to: Time,
    /// Whether the gang waited.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_wait: bool,
    /// What its running tasks asked for, in thousandths.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uses: Figures,
    /// The resource-hours that it lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost: Figures,
}

/// Where one gang stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reading {
    /// The spell that is under way. It has no end yet.
    spell: Spell,
    running: u32,
    /// The tasks that drain, each as its placement and its name.
    draining: BTreeSet<(PlacementId, Name)>,
    /// Whether it is held, comes after another gang, or has ended. It then does not wait.
    is_out_of_line: bool,
    has_ended: bool,
    /// The resource-hours since its start or checkpoint, up to the spell that is under way.
    unsaved: Figures,
}

impl Reading {
    fn describe(&mut self, info: &GangInfo) {
        let spell = &mut self.spell;
        (spell.gang, spell.queue, spell.user) =
            (info.name().clone(), info.queue().clone(), info.user().cloned());
        self.is_out_of_line = info.is_held() || !info.after().is_empty();
    }

    fn until(&self, time: Time) -> Option<Spell> {
        let is_idle = self.running == 0;
        let is_counted = time > self.spell.from && !(is_idle && self.is_out_of_line);
        is_counted.then(|| Spell { to: time, is_wait: is_idle, ..self.spell.clone() })
    }

    fn close(&mut self, time: Time) -> Option<Spell> {
        let (closed, hours) = (self.until(time), (time - self.spell.from).as_secs_f64() / SECONDS_PER_HOUR);
        for (resource, thousandths) in &self.spell.uses {
            *self.unsaved.entry(resource.clone()).or_default() += thousandths / 1000.0 * hours;
        }
        self.spell.from = self.spell.from.max(time);
        closed
    }

    fn add(&mut self, tasks: &[PlacedTask], sign: i32) {
        self.running = self.running.saturating_add_signed(sign * tasks.len() as i32);
        for (resource, amount) in tasks.iter().flat_map(|task| task.uses().iter()) {
            *self.spell.uses.entry(resource.clone()).or_default() +=
                f64::from(sign) * amount.thousandths() as f64;
        }
        self.spell.uses.retain(|_, amount| *amount > 0.0 && self.running > 0);
    }

    /// Takes off tasks whose work is not wasted, with their part of what is unsaved.
    fn take_off_with_work(&mut self, tasks: &[PlacedTask]) {
        let before = self.spell.uses.clone();
        self.add(tasks, -1);
        for (resource, all) in before {
            let left = self.spell.uses.get(&resource).map_or(0.0, |left| left / all);
            self.unsaved.entry(resource).and_modify(|hours| *hours *= left);
        }
    }

    /// What is unsaved of a gang that no longer runs is lost.
    fn take_loss(&mut self) -> Option<Spell> {
        let mut lost = if self.running == 0 { std::mem::take(&mut self.unsaved) } else { return None };
        lost.retain(|_, hours| *hours > 0.0);
        (!lost.is_empty()).then(|| Spell { to: self.spell.from, lost, ..self.spell.clone() })
    }

    /// Returns what is lost because of an event. A gang may still save its work while its tasks drain.
    fn follow(&mut self, event: &EventKind) -> Option<Spell> {
        use ReleaseCause::{Cancelled, Evicted, Finished, Resized, Stopped, Swapped};
        let tasks = event.tasks();
        match event {
            EventKind::Edited { info, .. } => self.describe(info),
            EventKind::Checkpointed { .. } => self.unsaved.clear(),
            EventKind::Placed { .. } => {
                let loss = self.take_loss();
                self.add(tasks, 1);
                return loss;
            }
            EventKind::Released { cause: Evicted | Stopped, .. } => {
                tasks.iter().for_each(|task| _ = self.draining.remove(&key(task)));
            }
            EventKind::Released { cause: Finished | Cancelled | Resized | Swapped, .. } => {
                self.take_off_with_work(tasks)
            }
            EventKind::Released { .. } => self.add(tasks, -1),
            // Evicted tasks of a gang that ends are announced as stopping too. They have left already.
            EventKind::Stopping { .. } if tasks.iter().all(|task| self.draining.contains(&key(task))) => {}
            EventKind::Stopping { cause: Cancelled | Resized, .. } => {
                self.draining.extend(tasks.iter().map(key));
                self.take_off_with_work(tasks);
            }
            EventKind::Stopping { .. } | EventKind::Evicted { .. } => {
                self.draining.extend(tasks.iter().map(key));
                self.add(tasks, -1);
            }
            EventKind::Ended { .. } => (self.has_ended, self.is_out_of_line) = (true, true),
            EventKind::Forgotten { .. } => self.draining.clear(),
            _ => {}
        }
        if self.draining.is_empty() { self.take_loss() } else { None }
    }
}

fn key(task: &PlacedTask) -> (PlacementId, Name) {
    (task.placement(), task.name())
}

/// Follows the events of a runtime, and cuts each gang's life into spells. Its clones share their readings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Meter(HashMap<Name, Arc<Reading>>);

impl Meter {
    /// Passes on the spells that an event ends. Returns the gang whose reading it has changed, if any.
    pub fn follow<'a>(&mut self, event: &'a Event, mut keep: impl FnMut(Spell)) -> Option<&'a Name> {
        let gang = match &event.kind {
            EventKind::Submitted { gang, info } => {
                self.start(info, event.time);
                return Some(gang);
            }
            EventKind::Edited { gang, .. }
            | EventKind::Checkpointed { gang }
            | EventKind::Placed { gang, .. }
            | EventKind::Evicted { gang, .. }
            | EventKind::Stopping { gang, .. }
            | EventKind::Released { gang, .. }
            | EventKind::Ended { gang, .. }
            | EventKind::Forgotten { gang } => gang,
            _ => return None,
        };
        let reading = Arc::make_mut(self.0.get_mut(gang)?);
        reading.close(event.time).into_iter().chain(reading.follow(&event.kind)).for_each(&mut keep);
        if reading.has_ended && reading.draining.is_empty() {
            self.0.remove(gang);
        }
        Some(gang)
    }

    /// Starts to count a live gang whose earlier events it has not seen.
    pub fn adopt(&mut self, status: &GangStatus, since: Time) {
        let reading = self.start(&status.info, since);
        reading.add(&status.tasks, 1);
        reading.draining.extend(status.draining.iter().map(key));
    }

    /// The spells that are under way, as if they ended at this time.
    pub fn open_spells(&self, now: Time) -> impl Iterator<Item = Spell> {
        self.0.values().filter_map(move |reading| reading.until(now))
    }

    /// A gang's reading, to be stored. `None` once nothing more will be counted for it.
    pub fn reading(&self, gang: &str) -> Option<&Reading> {
        self.0.get(gang).map(Arc::as_ref)
    }

    /// Puts a stored reading back.
    pub fn restore(&mut self, reading: Reading) {
        self.0.insert(reading.spell.gang.clone(), Arc::new(reading));
    }

    fn start(&mut self, info: &GangInfo, time: Time) -> &mut Reading {
        let mut reading = Reading { spell: Spell { from: time, ..Spell::default() }, ..Reading::default() };
        reading.describe(info);
        Arc::make_mut(self.0.entry(info.name().clone()).insert_entry(Arc::new(reading)).into_mut())
    }
}
