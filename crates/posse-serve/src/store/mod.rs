//! The database: one SQLite file, with a write-ahead log that is synced at each commit.

mod record;
mod restore;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use posse::Name;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params};

pub(crate) use record::{Bodies, Note};

use crate::Error;

const FILE: &str = "posse.db";
const FORMAT: u32 = 1;
/// "POSS".
const APPLICATION: u32 = 0x504f_5353;
const PROBE_BYTES: u32 = 1 << 20;
/// A process that has just been killed may hold the file for a moment.
const WAIT_FOR_LOCK: Duration = Duration::from_millis(500);

pub(crate) struct Store {
    folder: PathBuf,
    connection: Connection,
    sequence: i64,
    /// Ended gangs that a lower `remember_ended` has no room for. They go with the next write.
    forgotten: Vec<Name>,
}

impl Store {
    /// With no folder, it is in memory.
    pub(crate) fn open(folder: Option<PathBuf>) -> Result<Self, Error> {
        let connection = match &folder {
            Some(folder) => {
                std::fs::create_dir_all(folder)
                    .map_err(|error| failed(folder, format!("cannot make the data folder: {error}")))?;
                // An absolute path is never read as a URI.
                Connection::open(
                    std::path::absolute(folder).map_err(|error| failed(folder, error))?.join(FILE),
                )
            }
            None => Connection::open_in_memory(),
        };
        let folder = folder.unwrap_or_else(|| "memory".into());
        let unreadable = |error: rusqlite::Error| match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Error::InUse(folder.clone()),
            _ => failed(&folder, format!("cannot open {FILE}: {error}")),
        };
        let connection = connection.map_err(unreadable)?;
        connection
            .busy_timeout(WAIT_FOR_LOCK)
            .and_then(|()| connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE"))
            .map_err(unreadable)?;
        let header = "SELECT application_id, user_version, schema_version FROM pragma_application_id, pragma_user_version, pragma_schema_version";
        let header: (u32, u32, u32) =
            connection.query_row(header, [], |row| row.try_into()).map_err(unreadable)?;
        let schema = match header {
            (APPLICATION, FORMAT, _) => String::new(),
            (APPLICATION, found, _) if found > FORMAT => {
                return Err(Error::NewerFormat { path: folder, found, known: FORMAT });
            }
            (0, 0, 0) => format!(
                "{} PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT};",
                include_str!("schema.sql")
            ),
            _ => return Err(failed(&folder, format!("{FILE} is not posse's database"))),
        };
        let setup = format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON; BEGIN EXCLUSIVE; {schema} COMMIT"
        );
        connection.execute_batch(&setup).map_err(unreadable)?;
        connection.set_prepared_statement_cache_capacity(32);
        let sequence = connection
            .query_row("SELECT coalesce(max(sequence), 0) FROM gangs", [], |row| row.get(0))
            .map_err(unreadable)?;
        Ok(Self { folder, connection, sequence, forgotten: Vec::new() })
    }

    pub(crate) fn commit(&mut self) -> rusqlite::Result<()> {
        if !self.connection.is_autocommit() {
            self.connection.execute_batch("COMMIT")?;
        }
        Ok(())
    }

    pub(crate) fn roll_back(&mut self) {
        // SQLite has done so itself after most errors.
        let _ = self.connection.execute_batch("ROLLBACK");
    }

    /// Fails while the disk has little room. Emptying the log first may make some.
    pub(crate) fn probe(&mut self) -> rusqlite::Result<()> {
        self.connection.execute_batch(&format!(
            "PRAGMA wal_checkpoint(RESTART); DELETE FROM probe; INSERT INTO probe VALUES (randomblob({PROBE_BYTES})); DELETE FROM probe"
        ))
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

    /// Writes, in the transaction that the next commit ends.
    fn run(&mut self, statement: &str, params: impl Params) -> rusqlite::Result<()> {
        if self.connection.is_autocommit() {
            self.connection.execute_batch("BEGIN")?;
            std::mem::take(&mut self.forgotten).iter().try_for_each(|gang| self.forget(gang))?;
        }
        self.connection.prepare_cached(statement)?.execute(params).map(drop)
    }
}

fn failed(folder: &Path, cause: impl Display) -> Error {
    Error::Store { path: folder.to_owned(), cause: cause.to_string() }
}
