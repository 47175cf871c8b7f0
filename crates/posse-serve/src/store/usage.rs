//! Usage. It is written in the transaction of the events that it comes from, so the two always agree.

use std::ops::RangeInclusive;

use posse::{Event, Posse, Time};
use posse_engine::api::{Meter, Spell};

use super::{Store, from_json, millis, to_json};

/// Other requests get their turn after so many spells have been read or removed.
const SPELLS_AT_ONCE: u32 = 10_000;

/// The spells of one moment.
pub(crate) struct SpellRange {
    pub(crate) now: Time,
    pub(crate) kept_from: Time,
    pub(crate) open: Meter,
    /// The ids of the stored ones that may reach into the period.
    pub(crate) ids: RangeInclusive<i64>,
}

impl Store {
    pub(super) fn meter_event(&mut self, event: &Event) -> rusqlite::Result<()> {
        let mut ended = Vec::new();
        self.changed.extend(self.meter.follow(event, |spell| ended.push(spell)).cloned());
        let insert = "INSERT INTO spells (ended, spell) VALUES (?, ?)";
        ended.iter().try_for_each(|spell| self.run(insert, (millis(spell.to), to_json(spell)?)))
    }

    pub(super) fn write_reading(&mut self, gang: &str) -> rusqlite::Result<()> {
        match self.meter.reading(gang).map(to_json).transpose()? {
            Some(reading) => self.run("REPLACE INTO readings VALUES (?, ?)", (gang, reading)),
            None => self.run("DELETE FROM readings WHERE gang = ?", [gang]),
        }
    }

    /// A live gang that has no reading is from format 1, and is counted from now on.
    pub(super) fn load_readings(&mut self, posse: &Posse) -> rusqlite::Result<()> {
        self.meter = Meter::default();
        self.rows("SELECT reading FROM readings", [], |row| from_json(row, 0))?
            .into_iter()
            .for_each(|reading| self.meter.restore(reading));
        for gang in posse.gangs().unwrap_or_default().iter().filter(|gang| !gang.state.has_ended()) {
            if self.meter.reading(gang.info.name()).is_none()
                && let Ok(status) = posse.status(gang.info.name())
            {
                self.meter.adopt(&status, Time::now());
                self.changed.insert(status.name);
            }
        }
        Ok(())
    }

    pub(crate) fn spell_range(&self, from: Time) -> rusqlite::Result<SpellRange> {
        let query = "SELECT (SELECT usage_from FROM service), coalesce(min(id), 1), coalesce(max(id), 0) \
                     FROM spells INDEXED BY spells_by_end WHERE ended >= ?";
        self.connection.query_row(query, [millis(from)], |row| {
            let kept_from = Time::from_millis(row.get::<_, i64>(0)?.unsigned_abs());
            Ok(SpellRange {
                now: Time::now(),
                kept_from,
                open: self.meter.clone(),
                ids: row.get(1)?..=row.get(2)?,
            })
        })
    }

    /// The first spells in a range, each with its id.
    pub(crate) fn spells(&self, ids: RangeInclusive<i64>) -> rusqlite::Result<Vec<(i64, Spell)>> {
        let query = "SELECT id, spell FROM spells WHERE id BETWEEN ? AND ? ORDER BY id LIMIT ?";
        self.rows(query, (ids.start(), ids.end(), SPELLS_AT_ONCE), |row| {
            Ok((row.get(0)?, from_json(row, 1)?))
        })
    }

    /// Removes some of the spells that ended before a time.
    pub(crate) fn drop_spells_before(&mut self, time: Time) -> rusqlite::Result<()> {
        let oldest = "SELECT id FROM spells WHERE ended < ?1 LIMIT ?2";
        if self.rows(oldest, (millis(time), 1), |_| Ok(()))?.is_empty() {
            return Ok(());
        }
        self.run("UPDATE service SET usage_from = max(usage_from, ?)", [millis(time)])?;
        self.run(&format!("DELETE FROM spells WHERE id IN ({oldest})"), (millis(time), SPELLS_AT_ONCE))
    }
}
