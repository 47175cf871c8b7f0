//! The database: one SQLite file, with a write-ahead log that is synced at each commit.

mod agents;
mod backup;
mod devices;
mod files;
mod load;
mod record;
mod seal;
mod tokens;
mod usage;

pub(crate) use usage::SpellRange;

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};

use posse::Name;
use posse_engine::api::Meter;
use posse_model::config::QueueEdits;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OptionalExtension, Params, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use agents::{StoredLease, StoredTask};
pub use backup::{backup, restore, restore_without_log};
pub(crate) use record::{Bodies, Size};

use crate::Error;
use files::{FILE, LOG, MissingLog, WAIT_FOR_LOCK};

/// What makes each format out of the one before.
const FORMATS: [&str; 2] = [include_str!("format-1.sql"), include_str!("format-2.sql")];
const FORMAT: u32 = FORMATS.len() as u32;
/// "POSS".
const APPLICATION: u32 = 0x504f_5353;
const PROBE_BYTES: u32 = 1 << 20;
/// A longer log is written into the file.
const LOG_BYTES: u64 = 4 << 20;

pub(crate) struct Store {
    folder: PathBuf,
    connection: Connection,
    /// `None` in memory.
    log: Option<PathBuf>,
    sequence: i64,
    /// Ended gangs that a lower `remember_ended` has no room for. They go with the next write.
    forgotten: HashSet<Name>,
    meter: Meter,
    /// The gangs whose reading and progress have to be written before the next commit.
    changed: HashSet<Name>,
    _lock: Option<File>,
}

impl Store {
    /// With no folder, it is in memory. An older format stays as it is until [`Store::begin_service`].
    pub(crate) fn open(folder: Option<PathBuf>) -> Result<Self, Error> {
        let (mut lock, mut log, mut format) = (None, None, 0);
        let connection = match &folder {
            Some(folder) => {
                lock = Some(files::lock(folder)?);
                // An absolute path is never read as a URI.
                let file = std::path::absolute(folder).map_err(|error| failed(folder, error))?.join(FILE);
                format = files::inspect(&file, MissingLog::Refuse)?.map_or(0, |sound| sound.format);
                files::keep_private(&file).map_err(|error| failed(&file, error))?;
                log = Some(files::beside(&file, LOG));
                Connection::open(file)
            }
            None => Connection::open_in_memory(),
        };
        let folder = folder.unwrap_or_else(|| "memory".into());
        let cannot_open = |error| failed(&folder, format!("cannot open {FILE}: {error}"));
        let connection = connection.map_err(cannot_open)?;
        let sequence = set_up(&connection, format).map_err(cannot_open)?;
        Ok(Self {
            folder,
            connection,
            log,
            sequence,
            forgotten: HashSet::new(),
            meter: Meter::default(),
            changed: HashSet::new(),
            _lock: lock,
        })
    }

    /// Keeps the newest format, once all that is stored has been loaded.
    pub(crate) fn begin_service(&mut self, posse: &posse::Posse, edits: &QueueEdits) -> Result<(), Error> {
        let begun = self
            .write_changed_gangs(posse)
            .and_then(|()| self.put_queue_edits(edits))
            .and_then(|()| self.connection.execute_batch("COMMIT"))
            .and_then(|()| self.renew_log());
        begun.map_err(|error| failed(&self.folder, format!("cannot write {FILE}: {error}")))
    }

    /// Leaves the whole record in its file. If that fails, the log stays beside it.
    pub(crate) fn close(self) {
        let may_close = seal::write_log_into_file(&self.connection)
            .and_then(|()| self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false));
        if let Err(error) = may_close {
            tracing::warn!("cannot write the log into {FILE}: {error}");
        }
    }

    pub(crate) fn commit(&mut self) -> rusqlite::Result<()> {
        if !self.connection.is_autocommit() {
            self.connection.execute_batch("COMMIT")?;
            if self.log.as_deref().is_some_and(|log| files::size(log) > LOG_BYTES) {
                self.renew_log()?;
            }
        }
        Ok(())
    }

    fn renew_log(&mut self) -> rusqlite::Result<()> {
        seal::expect_log(&self.connection).and_then(|()| seal::write_log_into_file(&self.connection))
    }

    pub(crate) fn roll_back(&mut self) {
        // SQLite has done so itself after most errors.
        let _ = self.connection.execute_batch("ROLLBACK");
    }

    /// Fails while the disk has little room. Emptying the log first may make some.
    pub(crate) fn probe(&mut self) -> rusqlite::Result<()> {
        let write = format!(
            "DELETE FROM probe; INSERT INTO probe VALUES (randomblob({PROBE_BYTES})); DELETE FROM probe"
        );
        let probed = seal::write_log_into_file(&self.connection)
            .and_then(|()| self.connection.execute_batch(&write))
            .and_then(|()| self.renew_log());
        probed.inspect_err(|_| self.roll_back())
    }

    pub(crate) fn unreadable(&self, error: rusqlite::Error) -> Error {
        failed(&self.folder, format!("cannot read the record: {error}"))
    }

    pub(crate) fn queue_edits(&self) -> Result<QueueEdits, Error> {
        let edits = self.connection.query_row("SELECT queue_edits FROM service", [], |row| from_json(row, 0));
        edits.map_err(|error| failed(&self.folder, error))
    }

    pub(crate) fn put_queue_edits(&mut self, edits: &QueueEdits) -> rusqlite::Result<()> {
        self.run("UPDATE service SET queue_edits = ?", [to_json(edits)?])
    }

    pub(crate) fn put_maintenance(&mut self, windows: &[posse::Window]) -> rusqlite::Result<()> {
        self.run("UPDATE service SET maintenance = ?", [to_json(&windows)?])
    }

    /// The body with which a gang was submitted.
    pub(crate) fn body_of(&self, gang: &str) -> rusqlite::Result<Option<serde_json::Value>> {
        Ok(self.rows("SELECT body FROM gangs WHERE name = ?", [gang], |row| from_json(row, 0))?.pop())
    }

    pub(crate) fn history(&self, plugin: &str) -> Result<Option<String>, Error> {
        let found =
            self.connection
                .query_row("SELECT history FROM histories WHERE plugin = ?", [plugin], |row| row.get(0));
        found.optional().map_err(|error| failed(&self.folder, error))
    }

    pub(crate) fn put_history(&mut self, plugin: &str, history: &str) -> rusqlite::Result<()> {
        self.run("REPLACE INTO histories VALUES (?, ?)", (plugin, history))
    }

    fn rows<T>(
        &self,
        query: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Vec<T>> {
        self.connection.prepare_cached(query)?.query_map(params, read)?.collect()
    }

    /// Writes, in the transaction that the next commit ends.
    fn run(&mut self, statement: &str, params: impl Params) -> rusqlite::Result<()> {
        if self.connection.is_autocommit() {
            self.connection.execute_batch("BEGIN")?;
            std::mem::take(&mut self.forgotten).iter().try_for_each(|gang| self.forget(gang))?;
        }
        self.connection.prepare_cached(statement)?.execute(params).map(drop)
    }
}

/// Brings the database to the newest format, in a transaction that stays open. Returns the latest sequence number.
fn set_up(connection: &Connection, format: u32) -> rusqlite::Result<i64> {
    connection.busy_timeout(WAIT_FOR_LOCK)?;
    connection.set_prepared_statement_cache_capacity(64);
    // Only `seal` writes the log into the file.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.execute_batch(&format!(
        "PRAGMA wal_autocheckpoint = 0; PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = {LOG_BYTES};
         PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON;
         BEGIN IMMEDIATE; {} PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT}",
        FORMATS[format as usize..].concat()
    ))?;
    connection.query_row("SELECT coalesce(max(sequence), 0) FROM gangs", [], |row| row.get(0))
}

fn failed(folder: &Path, cause: impl Display) -> Error {
    Error::Store { path: folder.to_owned(), cause: cause.to_string() }
}

fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

/// A column that is null reads as JSON's null.
fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: impl rusqlite::RowIndex) -> rusqlite::Result<T> {
    let text = row.get::<_, Option<String>>(column)?;
    serde_json::from_str(text.as_deref().unwrap_or("null"))
        .map_err(|error| rusqlite::types::FromSqlError::Other(error.into()).into())
}

fn millis(time: posse::Time) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}
