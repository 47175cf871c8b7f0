//! Ties the write-ahead log to its file.
//!
//! SQLite applies any log to any file beside it, so an old `posse.db` with a newer log reads as a mix of the two.
//! posse therefore writes the log into the file itself, and draws a new random mark each time. The first commit of
//! the next log says which mark it starts from, and a file with another mark is not that log's.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::FORMAT;

/// The row of the table `seal`. A file from before format 2 counts as all zeros.
#[derive(Default)]
pub(super) struct Seal {
    base: i64,
    mark: i64,
    /// In a file by itself: whether posse was running, so that later commits may be in a log.
    pub(super) has_log: bool,
}

impl Seal {
    pub(super) fn read(connection: &Connection) -> rusqlite::Result<Self> {
        if !connection.table_exists(None, "seal")? {
            return Ok(Self::default());
        }
        connection.query_row("SELECT base, mark, has_log FROM seal", [], |row| {
            Ok(Self { base: row.get(0)?, mark: row.get(1)?, has_log: row.get(2)? })
        })
    }

    /// The seal of a file without its log. The path is absolute.
    pub(super) fn of_file_alone(file: &Path) -> rusqlite::Result<Self> {
        let uri = url::Url::from_file_path(file).map_err(|()| rusqlite::Error::InvalidPath(file.into()))?;
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection = Connection::open_with_flags(format!("{uri}?immutable=1"), flags)?;
        // A crash may have left the file shorter than its header says, and only this has SQLite read it then.
        connection.execute_batch("PRAGMA writable_schema = ON")?;
        Self::read(&connection)
    }

    /// Whether this seal, which was read through the log, is that of a log for this file.
    pub(super) fn fits(&self, file_alone: &Self) -> bool {
        [self.base, self.mark].contains(&file_alone.mark)
    }
}

/// Says that the file is about to be left without the commits that follow.
pub(super) fn expect_log(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch("UPDATE seal SET has_log = 1")
}

/// Writes the log into the file, and starts the next. It does nothing while a backup reads the log.
///
/// After an error it has to succeed before anything else is written.
pub(super) fn write_log_into_file(connection: &Connection) -> rusqlite::Result<()> {
    let (is_busy, in_log, written): (bool, i64, i64) =
        connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |row| row.try_into())?;
    if is_busy || written < in_log {
        return Ok(());
    }
    // Stating the format puts the file's header in the log too, so that the log is never read as an older one.
    connection.execute_batch(&format!(
        "BEGIN; UPDATE seal SET base = mark, mark = random(), has_log = 0; PRAGMA user_version = {FORMAT}; COMMIT"
    ))
}
