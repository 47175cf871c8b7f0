//! Tells a paused runtime all that is stored.

use std::collections::BTreeMap;

use posse::{Change, Evicted, Gang, GangState, Name, PlacementId, Posse, Running, Time};
use posse_model::config::Settings;
use posse_model::forms::NodeForm;
use posse_model::spec::GangSpec;
use rusqlite::Row;
use serde::de::DeserializeOwned;

use super::{Store, failed, from_json};
use crate::Error;
use crate::requests::stored_gang;

type Read<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

impl Store {
    pub(crate) async fn load(&mut self, posse: &Posse) -> Result<(), Error> {
        self.forgotten.clear();
        self.changed.clear();
        // No time passes for a drain while the service is down, or a restart would cost its taker more victims.
        let release_timeout = Settings::of(&posse.config().await?).release_timeout.0;
        let changes = self
            .changes(Time::now() + release_timeout)
            .map_err(|error| failed(&self.folder, format!("cannot read the record: {error}")))?;
        posse.apply(changes).await.map_err(|error| match error {
            posse::Error::Invalid { .. } => failed(
                &self.folder,
                format!("the stored gang {error}. Keep its queue and its topology levels in the configuration until it has ended"),
            ),
            other => other.into(),
        })?;
        self.load_readings(posse)
            .map_err(|error| failed(&self.folder, format!("cannot read the usage: {error}")))
    }

    /// An evicted task is overdue one grace after `overdue_from`.
    fn changes(&self, overdue_from: Time) -> Read<Vec<Change>> {
        let mut changes = Vec::new();
        self.each("SELECT * FROM nodes ORDER BY rowid", [], |row| {
            let entry: NodeForm = posse_input::decode(&body(row)?)?;
            changes.push(Change::upsert_node(entry.build().renamed(text(row, "name")?)));
            Ok(())
        })?;
        self.each("SELECT maintenance FROM service", [], |row| {
            changes.extend(from_json::<Vec<posse::Window>>(row, 0)?.into_iter().map(Change::maintain));
            Ok(())
        })?;
        // These come first, since their names may be in use again.
        self.each("SELECT * FROM deleted_gangs", [], |row| self.add_deleted_gang(row, &mut changes))?;
        self.each("SELECT * FROM gangs ORDER BY sequence", [], |row| {
            self.add_gang(row, overdue_from, &mut changes)
        })?;
        Ok(changes)
    }

    fn add_deleted_gang(&self, row: &Row<'_>, changes: &mut Vec<Change>) -> Read<()> {
        let name = text(row, "name")?;
        changes.push(Change::adopt_ended(gang(row)?, GangState::Cancelled));
        self.each("SELECT * FROM deleted_tasks WHERE gang = ?", [row.get::<_, i64>("id")?], |row| {
            let (task, running) = task(row)?;
            changes.push(Change::adopt(&name, task, running.stopped()));
            Ok(())
        })?;
        changes.push(Change::stop_and_forget(name));
        Ok(())
    }

    fn add_gang(&self, row: &Row<'_>, overdue_from: Time, changes: &mut Vec<Change>) -> Read<()> {
        let (name, mut spec) = (text(row, "name")?, GangSpec::from(gang(row)?));
        if let Some(now) = from_json::<Option<Gang>>(row, "info")? {
            spec.info = GangSpec::from(now).info;
        }
        let gang = Gang::from(spec).arrived(time(row, "arrived")?.unwrap_or_default());
        let (ended, grace) = (word(row, "ended")?, gang.info().grace());
        changes.push(match ended {
            Some(state) => Change::adopt_ended(gang, state),
            None => Change::adopt_gang(gang),
        });
        let evicted_at = time(row, "evicted_at")?;
        if let (Some(time), Some(cause)) = (evicted_at, word(row, "evicted_cause")?) {
            let taker = row.get::<_, Option<String>>("evicted_for")?.map(Name::from);
            changes.push(Change::adopt_eviction(&name, Evicted::new(cause, taker, time)));
        }
        if ended.is_none() {
            changes.extend(time(row, "checkpoint")?.map(|time| Change::adopt_checkpoint(&name, time)));
            self.add_tasks(&name, overdue_from + grace, changes)?;
            changes.extend(row.get::<_, bool>("is_damaged")?.then(|| Change::expect_repair(&name)));
        }
        changes.extend(
            from_json::<Option<_>>(row, "progress")?.map(|progress| Change::adopt_progress(&name, progress)),
        );
        self.each("SELECT * FROM tasks WHERE gang = ? AND is_stopped", [name.as_str()], |row| {
            let (task, running) = task(row)?;
            changes.push(Change::adopt(&name, task, running.stopped()));
            Ok(())
        })
    }

    fn add_tasks(&self, gang: &Name, stops_by: Time, changes: &mut Vec<Change>) -> Read<()> {
        let (mut draining, mut others, mut reach) = (Vec::new(), Vec::new(), BTreeMap::<Name, u32>::new());
        self.each(
            "SELECT * FROM tasks WHERE gang = ? AND NOT is_stopped ORDER BY placement",
            [gang.as_str()],
            |row| {
                let (role, replica) = (text(row, "role")?, row.get::<_, u32>("replica")?);
                let (task, running) = task(row)?;
                let running = running.since(time(row, "since")?.unwrap_or_default());
                match text(row, "state")?.as_str() {
                    "draining" => draining.push(Change::adopt(gang, task, running.stops_by(stops_by))),
                    "finished" => others.push(Change::adopt_finished_in(gang, placement(row)?, task)),
                    _ => others.push(Change::adopt(gang, task, running)),
                }
                reach.entry(role).and_modify(|most| *most = replica.max(*most)).or_insert(replica);
                Ok(())
            },
        )?;
        let mut sizes = Vec::new();
        self.each("SELECT * FROM sizes WHERE gang = ?", [gang.as_str()], |row| {
            let (role, replicas, min) = (text(row, "role")?, row.get::<_, u32>("replicas")?, row.get("min")?);
            // A task may still drain after its role has shrunk past it.
            changes.push(Change::resize(
                gang,
                &role,
                reach.get(&role).map_or(replicas, |last| replicas.max(last + 1)),
                min,
            ));
            sizes.push(Change::resize(gang, role, replicas, min));
            Ok(())
        })?;
        changes.extend(draining.into_iter().chain(others).chain(sizes));
        Ok(())
    }

    fn each(
        &self,
        query: &str,
        params: impl rusqlite::Params,
        mut visit: impl FnMut(&Row<'_>) -> Read<()>,
    ) -> Read<()> {
        let mut statement = self.connection.prepare_cached(query)?;
        let mut rows = statement.query(params)?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }
}

fn text(row: &Row<'_>, column: &str) -> Read<Name> {
    Ok(row.get_ref(column)?.as_str()?.into())
}

fn time(row: &Row<'_>, column: &str) -> Read<Option<Time>> {
    Ok(row.get::<_, Option<i64>>(column)?.map(u64::try_from).transpose()?.map(Time::from_millis))
}

fn word<T: DeserializeOwned>(row: &Row<'_>, column: &str) -> Read<Option<T>> {
    Ok(serde_json::from_value(row.get::<_, Option<String>>(column)?.into())?)
}

fn body(row: &Row<'_>) -> Read<serde_json::Value> {
    Ok(serde_json::from_str(row.get_ref("body")?.as_str()?)?)
}

fn gang(row: &Row<'_>) -> Read<Gang> {
    Ok(stored_gang(&body(row)?, &text(row, "name")?)?)
}

fn placement(row: &Row<'_>) -> Read<PlacementId> {
    Ok(PlacementId(row.get::<_, i64>("placement")?.try_into()?))
}

/// A task's name, and where it is.
fn task(row: &Row<'_>) -> Read<(String, Running)> {
    let name = format!("{}-{}", text(row, "role")?, row.get::<_, u32>("replica")?);
    let devices: super::devices::StoredDevices = serde_json::from_str(&text(row, "devices")?)?;
    Ok((name, devices.add_to(Running::on(text(row, "node")?)).placement(placement(row)?)))
}
