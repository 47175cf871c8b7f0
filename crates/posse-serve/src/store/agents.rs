//! What agents ask about: the tasks on a node, and its lease.

use std::time::Duration;

use posse::{Name, Node, PlacementId};
use rusqlite::Row;

use super::{Store, from_json, to_json};

/// A task that runs or drains.
pub(crate) struct StoredTask {
    pub(crate) gang: Name,
    pub(crate) role: Name,
    pub(crate) index: u32,
    pub(crate) placement: PlacementId,
    pub(crate) devices: super::devices::StoredDevices,
    pub(crate) is_draining: bool,
}

impl StoredTask {
    pub(crate) fn name(&self) -> Name {
        format!("{}-{}", self.role, self.index).into()
    }

    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            gang: row.get::<_, String>(0)?.into(),
            role: row.get::<_, String>(1)?.into(),
            index: row.get(2)?,
            placement: PlacementId(row.get::<_, i64>(3)? as u64),
            devices: from_json(row, 4)?,
            is_draining: row.get(5)?,
        })
    }
}

pub(crate) struct StoredLease {
    pub(crate) node: Name,
    pub(crate) length: Duration,
    pub(crate) lost: Option<Node>,
}

const DELETED_TASKS: &str = "SELECT name, role, replica, placement, devices, 1, body ->> 'user' FROM deleted_gangs JOIN deleted_tasks ON gang = id";

impl Store {
    /// With those of deleted gangs.
    pub(crate) fn tasks_on(&self, node: &str) -> rusqlite::Result<Vec<StoredTask>> {
        let query = format!(
            "SELECT gang, role, replica, placement, devices, state = 'draining', NULL FROM tasks \
             WHERE node = ?1 AND state != 'finished' UNION ALL {DELETED_TASKS} WHERE node = ?1"
        );
        self.rows(&query, [node], StoredTask::read)
    }

    /// The tasks that still drain of the deleted gangs which had this name, each with its gang's user.
    pub(crate) fn deleted_tasks(&self, gang: &str) -> rusqlite::Result<Vec<(StoredTask, Option<String>)>> {
        self.rows(&format!("{DELETED_TASKS} WHERE name = ?"), [gang], |row| {
            let user = row.get_ref(6)?;
            let number = user.as_i64().ok().map(|number| number.to_string());
            Ok((StoredTask::read(row)?, user.as_str().ok().map(str::to_owned).or(number)))
        })
    }

    pub(crate) fn leases(&self) -> rusqlite::Result<Vec<StoredLease>> {
        self.rows("SELECT node, length, lost FROM leases", [], |row| {
            let length = Duration::from_millis(row.get::<_, i64>(1)?.unsigned_abs());
            Ok(StoredLease { node: row.get::<_, String>(0)?.into(), length, lost: from_json(row, 2)? })
        })
    }

    pub(crate) fn put_lease(
        &mut self,
        StoredLease { node, length, lost }: &StoredLease,
    ) -> rusqlite::Result<()> {
        let lost = lost.as_ref().map(to_json).transpose()?;
        self.run("REPLACE INTO leases VALUES (?, ?, ?)", (node.as_str(), length.as_millis() as i64, lost))
    }

    pub(crate) fn remove_lease(&mut self, node: &str) -> rusqlite::Result<()> {
        self.run("DELETE FROM leases WHERE node = ?", [node])
    }
}
