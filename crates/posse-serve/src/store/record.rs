//! Writes the runtime's events. Any prefix of them is a state that the runtime has had.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use posse::{Event, EventKind, Name, Node, PlacedTask, ReleaseCause, Time};
use posse_wire::views::word;
use serde_json::json;

use super::Store;

const THE_TASK: &str = "WHERE gang = ? AND role = ? AND replica = ? AND placement = ?";

/// What a request said of the nodes and gangs that its events name.
#[derive(Default)]
pub(crate) struct Bodies {
    pub(crate) nodes: HashMap<Name, Node>,
    /// Each with its arrival.
    pub(crate) gangs: HashMap<Name, (Arc<str>, Time)>,
}

/// A change that has no event.
pub(crate) enum Note {
    Checkpoint { gang: Name, time: Time },
    Size { gang: Name, role: Name, replicas: u32, min: u32, needs_repair: bool },
}

impl Note {
    pub(crate) fn gang(&self) -> &Name {
        let (Self::Checkpoint { gang, .. } | Self::Size { gang, .. }) = self;
        gang
    }
}

fn millis(time: Time) -> i64 {
    time.as_millis() as i64
}

impl Store {
    pub(crate) fn record(&mut self, event: &Event, bodies: &Bodies) -> rusqlite::Result<()> {
        let time = millis(event.time);
        match &event.kind {
            EventKind::NodeUpdated { node, .. } => {
                let upsert = "INSERT INTO nodes VALUES (?, ?) ON CONFLICT DO UPDATE SET body = excluded.body";
                self.run(upsert, (node.as_str(), bodies.nodes.get(node).map(node_body)))
            }
            EventKind::NodeRemoved { node, .. } => {
                self.run("DELETE FROM nodes WHERE name = ?", [node.as_str()])
            }
            EventKind::Submitted { gang, .. } => {
                let (body, arrived) =
                    bodies.gangs.get(gang).map(|(body, arrived)| (body, millis(*arrived))).unzip();
                self.sequence += 1;
                self.run(
                    "INSERT INTO gangs (name, sequence, body, arrived) VALUES (?, ?, ?, ?)",
                    (gang.as_str(), self.sequence, body, arrived),
                )
            }
            EventKind::Placed { gang, tasks, .. } => {
                self.set_damaged(gang, false)?;
                tasks.iter().try_for_each(|task| {
                    let ((gang, role, replica, placement), devices) =
                        (key(task), format!("{:?}", task.devices()));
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

    pub(crate) fn note(&mut self, note: &Note) -> rusqlite::Result<()> {
        match note {
            Note::Checkpoint { gang, time } => {
                self.run("UPDATE gangs SET checkpoint = ? WHERE name = ?", (millis(*time), gang.as_str()))
            }
            Note::Size { gang, role, replicas, min, needs_repair } => {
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
        }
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

/// A node as an entry of a scenario.
fn node_body(node: &Node) -> String {
    let resources: BTreeMap<_, _> = node.resources().iter().collect();
    let labels: BTreeMap<_, _> = node.labels().iter().collect();
    let taints: Vec<String> = node.taints().iter().map(ToString::to_string).collect();
    let (name, cordoned) = (node.name(), node.is_cordoned());
    json!({"name": name, "resources": resources, "labels": labels, "taints": taints, "cordoned": cordoned})
        .to_string()
}
