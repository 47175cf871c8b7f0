//! Writes the runtime's events. Any prefix of them is a state that the runtime has had.

use std::collections::HashMap;
use std::sync::Arc;

use posse::plugin::Cluster;
use posse::{Event, EventKind, Name, PlacedTask, Posse, ReleaseCause};
use posse_wire::views::word;

use super::{Store, millis, to_json};

const THE_TASK: &str = "WHERE gang = ? AND role = ? AND replica = ? AND placement = ?";

/// The nodes and the gangs that the events of a request name.
#[derive(Default)]
pub(crate) struct Bodies {
    /// As the request left it.
    pub(crate) cluster: Option<Cluster>,
    pub(crate) gangs: HashMap<Name, Arc<str>>,
}

/// A role that was resized. That has no event.
pub(crate) struct Size {
    pub(crate) gang: Name,
    pub(crate) role: Name,
    pub(crate) replicas: u32,
    pub(crate) min: u32,
    pub(crate) needs_repair: bool,
}

impl Store {
    pub(crate) fn record(&mut self, event: &Event, bodies: &Bodies) -> rusqlite::Result<()> {
        let time = millis(event.time);
        self.meter_event(event)?;
        match &event.kind {
            EventKind::NodeUpdated { node, .. } => {
                let found =
                    bodies.cluster.as_ref().and_then(|cluster| Some(cluster.node(cluster.find(node)?)));
                let upsert = "INSERT INTO nodes VALUES (?, ?) ON CONFLICT DO UPDATE SET body = excluded.body";
                // If it is not found, a later change of the request has removed it.
                found.map_or(Ok(()), |found| self.run(upsert, (node.as_str(), to_json(found)?)))
            }
            EventKind::NodeRemoved { node, .. } => {
                self.run("DELETE FROM nodes WHERE name = ?", [node.as_str()])
            }
            EventKind::Submitted { gang, info, .. } => {
                self.sequence += 1;
                self.run(
                    "INSERT INTO gangs (name, sequence, body, arrived, info) VALUES (?, ?, ?, ?, ?)",
                    (gang.as_str(), self.sequence, bodies.gangs.get(gang), time, to_json(info)?),
                )
            }
            EventKind::Edited { gang, info, .. } => {
                self.run("UPDATE gangs SET info = ? WHERE name = ?", (to_json(info)?, gang.as_str()))
            }
            EventKind::Checkpointed { gang, .. } => {
                self.run("UPDATE gangs SET checkpoint = ? WHERE name = ?", (time, gang.as_str()))
            }
            EventKind::Placed { gang, tasks, .. } => {
                self.set_damaged(gang, false)?;
                tasks.iter().try_for_each(|task| {
                    let ((gang, role, replica, placement), devices) =
                        (key(task), super::devices::StoredDevices::text_of(task));
                    let insert = "INSERT INTO tasks VALUES (?, ?, ?, ?, 'running', ?, ?, ?, 0)";
                    self.run(insert, (gang, role, replica, placement, task.node().as_str(), devices, time))
                })
            }
            EventKind::Evicted { gang, cause, taker, tasks, .. } => {
                let update =
                    "UPDATE gangs SET evicted_at = ?, evicted_cause = ?, evicted_for = ? WHERE name = ?";
                self.run(update, (time, word(cause), taker.as_deref(), gang.as_str()))?;
                self.for_tasks("UPDATE tasks SET state = 'draining'", tasks)
            }
            EventKind::Stopping { tasks, .. } => {
                self.for_tasks("UPDATE tasks SET state = 'draining', is_stopped = 1", tasks)
            }
            EventKind::Released { gang, cause: ReleaseCause::Stopped, tasks, .. } => {
                self.for_tasks("DELETE FROM tasks", tasks)?;
                self.release_deleted(gang, tasks)
            }
            EventKind::Released { cause: ReleaseCause::Finished, tasks, .. } => {
                self.for_tasks("UPDATE tasks SET state = 'finished'", tasks)
            }
            EventKind::Released { gang, cause, tasks, .. } => {
                if matches!(cause, ReleaseCause::NodeLost | ReleaseCause::Failed) {
                    self.set_damaged(gang, true)?;
                }
                self.for_tasks("DELETE FROM tasks", tasks)
            }
            EventKind::Ended { gang, state, .. } => {
                self.sequence += 1;
                self.run("DELETE FROM tasks WHERE gang = ? AND state != 'draining'", [gang.as_str()])?;
                self.run(
                    "UPDATE gangs SET ended = ?, sequence = ? WHERE name = ?",
                    (word(state), self.sequence, gang.as_str()),
                )
            }
            EventKind::Forgotten { gang, .. } => self.forget(gang),
            _ => Ok(()),
        }
    }

    /// An event of a restore is what is stored already, unless it forgets a gang.
    pub(crate) fn note_restored(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Forgotten { gang, .. } => _ = self.forgotten.insert(gang.clone()),
            // The gang that was forgotten under this name was a deleted one.
            EventKind::Submitted { gang, .. } => _ = self.forgotten.remove(gang),
            _ => {}
        }
    }

    pub(crate) fn put_size(
        &mut self,
        Size { gang, role, replicas, min, needs_repair }: &Size,
    ) -> rusqlite::Result<()> {
        self.set_damaged(gang, *needs_repair)?;
        let (gang, role) = (gang.as_str(), role.as_str());
        self.run(
            "DELETE FROM tasks WHERE gang = ? AND role = ? AND replica >= ? AND state = 'finished'",
            (gang, role, replicas),
        )?;
        self.run(
            "REPLACE INTO sizes SELECT name, ?, ?, ? FROM gangs WHERE name = ? AND ended IS NULL",
            (role, replicas, min, gang),
        )
    }

    /// Writes what is written once for a commit, however many events a gang has had.
    pub(crate) fn write_changed_gangs(&mut self, posse: &Posse) -> rusqlite::Result<()> {
        for gang in std::mem::take(&mut self.changed) {
            self.write_reading(&gang)?;
            if let Some(status) =
                posse.status(&gang).ok().filter(|status| *status.progress() != Default::default())
            {
                self.run(
                    "UPDATE gangs SET progress = ? WHERE name = ?",
                    (to_json(status.progress())?, gang.as_str()),
                )?;
            }
        }
        Ok(())
    }

    pub(super) fn forget(&mut self, gang: &str) -> rusqlite::Result<()> {
        let keep = "INSERT INTO deleted_gangs (name, body) SELECT name, body FROM gangs \
                    WHERE name = ?1 AND EXISTS (SELECT 1 FROM tasks WHERE gang = ?1)";
        self.run(keep, [gang])?;
        let keep_tasks = "INSERT INTO deleted_tasks SELECT ?, role, replica, placement, node, devices FROM tasks WHERE gang = ?";
        self.run(keep_tasks, (self.connection.last_insert_rowid(), gang))?;
        self.run("DELETE FROM gangs WHERE name = ?", [gang])
    }

    fn release_deleted(&mut self, gang: &str, tasks: &[PlacedTask]) -> rusqlite::Result<()> {
        let delete = "DELETE FROM deleted_tasks WHERE gang IN (SELECT id FROM deleted_gangs WHERE name = ?) \
                      AND role = ? AND replica = ? AND placement = ?";
        tasks.iter().try_for_each(|task| self.run(delete, key(task)))?;
        self.run("DELETE FROM deleted_gangs WHERE name = ? AND NOT EXISTS (SELECT 1 FROM deleted_tasks WHERE gang = id)", [gang])
    }

    fn set_damaged(&mut self, gang: &str, is_damaged: bool) -> rusqlite::Result<()> {
        self.run("UPDATE gangs SET is_damaged = ?1 WHERE name = ?2 AND is_damaged != ?1", (is_damaged, gang))
    }

    fn for_tasks(&mut self, action: &str, tasks: &[PlacedTask]) -> rusqlite::Result<()> {
        let statement = format!("{action} {THE_TASK}");
        tasks.iter().try_for_each(|task| self.run(&statement, key(task)))
    }
}

fn key(task: &PlacedTask) -> (&str, &str, u32, i64) {
    (task.gang().name(), task.role(), task.index(), task.placement().0 as i64)
}
