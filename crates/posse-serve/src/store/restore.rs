//! Tells a paused runtime all that is stored.

use std::collections::BTreeMap;

use posse::{Change, Evicted, Name, PlacementId, Posse, Running, Time};
use posse_wire::entries::{GangEntry, NodeEntry};
use rusqlite::Row;
use serde::de::DeserializeOwned;

use super::{Store, failed};
use crate::Error;

type Read<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

impl Store {
    pub(crate) async fn restore(&mut self, posse: &Posse) -> Result<(), Error> {
        self.forgotten.clear();
        let changes = self
            .changes()
            .map_err(|error| failed(&self.folder, format!("cannot read the record: {error}")))?;
        posse.apply(changes).await.map_err(|error| match error {
            posse::Error::Invalid { .. } => failed(
                &self.folder,
                format!("the stored gang {error}. Keep its queue and its topology levels in the configuration until it has ended"),
            ),
            other => other.into(),
        })
    }

    fn changes(&self) -> Read<Vec<Change>> {
        let mut changes = Vec::new();
        self.each("SELECT * FROM nodes ORDER BY rowid", [], |row| {
            changes.push(Change::upsert_node(body::<NodeEntry>(row)?.build().renamed(text(row, "name")?)));
            Ok(())
        })?;
        self.each("SELECT * FROM gangs ORDER BY sequence", [], |row| self.add_gang(row, &mut changes))?;
        Ok(changes)
    }

    fn add_gang(&self, row: &Row<'_>, changes: &mut Vec<Change>) -> Read<()> {
        let (name, entry) = (text(row, "name")?, body::<GangEntry>(row)?);
        let gang = entry.build()?.renamed(&name).arrived(time(row, "arrived")?.unwrap_or_default());
        let (ended, grace) = (word(row, "ended")?, gang.info().grace());
        changes.push(match ended {
            Some(state) => Change::adopt_ended(gang, state),
            None => Change::submit(gang),
        });
        let evicted_at = time(row, "evicted_at")?;
        if let (Some(time), Some(cause)) = (evicted_at, word(row, "evicted_cause")?) {
            let taker = row.get::<_, Option<String>>("evicted_for")?.map(Name::from);
            changes.push(Change::adopt_eviction(&name, Evicted::new(cause, taker, time)));
        }
        if ended.is_none() {
            changes.extend(time(row, "checkpoint")?.map(|time| Change::adopt_checkpoint(&name, time)));
            self.add_tasks(&name, evicted_at.unwrap_or_default() + grace, changes)?;
            changes.extend(row.get::<_, bool>("is_damaged")?.then(|| Change::expect_repair(&name)));
        }
        Ok(())
    }

    fn add_tasks(&self, gang: &Name, stops_by: Time, changes: &mut Vec<Change>) -> Read<()> {
        let (mut draining, mut others, mut reach) = (Vec::new(), Vec::new(), BTreeMap::<Name, u32>::new());
        self.each("SELECT * FROM tasks WHERE gang = ? ORDER BY placement", [gang.as_str()], |row| {
            let (role, replica) = (text(row, "role")?, row.get::<_, u32>("replica")?);
            let (task, devices) =
                (format!("{role}-{replica}"), serde_json::from_str::<Vec<u16>>(&text(row, "devices")?)?);
            let running = Running::on(text(row, "node")?)
                .devices(devices)
                .since(time(row, "since")?.unwrap_or_default());
            let placement = PlacementId(row.get::<_, i64>("placement")?.try_into()?);
            let running = running.placement(placement);
            match text(row, "state")?.as_str() {
                "draining" => draining.push(Change::adopt(gang, task, running.stops_by(stops_by))),
                "finished" => others.push(Change::adopt_finished_in(gang, placement, task)),
                _ => others.push(Change::adopt(gang, task, running)),
            }
            reach.entry(role).and_modify(|most| *most = replica.max(*most)).or_insert(replica);
            Ok(())
        })?;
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

fn body<T: DeserializeOwned>(row: &Row<'_>) -> Read<T> {
    Ok(posse_input::decode(&serde_json::from_str(row.get_ref("body")?.as_str()?)?)?)
}
