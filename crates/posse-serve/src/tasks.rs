//! Works out which tasks a client means when it says that they have finished, failed or stopped.

use std::collections::{BTreeSet, HashSet};

use axum::http::StatusCode;
use posse::{Change, GangStatus, Invalid, Name, PlacedTask, PlacementId, Posse};
use posse_input::printable;

use crate::store::Store;

pub(crate) type Refusal = (StatusCode, Invalid);

pub(crate) fn unreadable(error: rusqlite::Error) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, Invalid::new(error))
}

/// It reads the gangs as they were before the request.
pub(crate) struct TaskNews<'a> {
    posse: &'a Posse,
    store: &'a Store,
    /// The gangs whose running tasks an earlier change of the request may have stopped.
    stopped: HashSet<Name>,
}

impl<'a> TaskNews<'a> {
    pub(crate) fn new(posse: &'a Posse, store: &'a Store) -> Self {
        Self { posse, store, stopped: HashSet::new() }
    }

    pub(crate) fn note_stop(&mut self, gang: &Name) {
        self.stopped.insert(gang.clone());
    }

    pub(crate) fn status(&self, gang: &Name) -> Result<GangStatus, Refusal> {
        self.posse.status(gang).map_err(|error| (StatusCode::NOT_FOUND, Invalid::new(error)))
    }

    /// It also means the tasks of deleted gangs that had this name.
    pub(crate) fn release(
        &self,
        gang: &Name,
        task: Option<&Name>,
        quoted: Option<u64>,
    ) -> Result<Vec<Change>, Refusal> {
        let deleted = self.store.deleted_tasks(gang).map_err(unreadable)?;
        let mut draining: Vec<_> =
            deleted.into_iter().map(|(task, _)| (task.name(), task.placement)).collect();
        match self.status(gang) {
            Ok(status) => {
                // Releasing a whole placement leaves what still runs alone, and releasing one task would not.
                let may_drain = task.is_none() && self.stopped.contains(gang);
                let tasks = status.draining.iter().chain(status.tasks.iter().filter(|_| may_drain));
                draining.extend(tasks.map(|task| (task.name(), task.placement())));
            }
            Err(unknown) if draining.is_empty() => return Err(unknown),
            Err(_) => {}
        }
        let is_meant = |(name, placement): &(Name, PlacementId)| {
            quoted.is_none_or(|quoted| placement.0 == quoted) && task.is_none_or(|task| name == task)
        };
        let placements: BTreeSet<PlacementId> =
            draining.into_iter().filter(is_meant).map(|(_, placement)| placement).collect();
        let release = |placement| match task {
            Some(task) => Change::release_task(gang, placement, task),
            None => Change::release_evicted(gang, placement),
        };
        Ok(placements.into_iter().map(release).collect())
    }

    /// The placement that news is about. With none quoted, news of what does not run is refused, unless the gang has ended.
    pub(crate) fn current(
        &self,
        gang: &Name,
        task: Option<&Name>,
        quoted: Option<u64>,
    ) -> Result<Option<PlacementId>, Refusal> {
        let gang = self.status(gang)?;
        let mut on_nodes = gang.tasks.iter().chain(&gang.draining);
        let found = quoted.map(PlacementId).or_else(|| {
            on_nodes.find(|of| task.is_none_or(|name| of.name() == *name)).map(PlacedTask::placement)
        });
        let refusal = match task {
            _ if found.is_some() || gang.state.has_ended() => return Ok(found),
            Some(task) => Invalid::new(format!("no task `{}` of the gang is on a node", printable(task, 80)))
                .under("task"),
            None => Invalid::new("the gang has no task on a node; cancel it instead"),
        };
        Err((StatusCode::CONFLICT, refusal))
    }
}
