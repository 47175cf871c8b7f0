//! The data folder: its lock, who may read it, and whether the record in it is sound.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::seal::Seal;
use super::{APPLICATION, FORMAT, failed};
use crate::Error;

pub(super) const FILE: &str = "posse.db";
const LOCK: &str = "posse.lock";
/// SQLite's write-ahead log and its index have the file's name with these endings.
pub(super) const LOG: &str = "-wal";
pub(super) const LOG_INDEX: &str = "-shm";
/// A process that has just been killed may hold its locks for a moment.
pub(super) const WAIT_FOR_LOCK: Duration = Duration::from_millis(500);
const REMEDY: &str = "use a sound backup, with `posse restore`";

/// Makes the folder if need be, and keeps other processes out of it for as long as the result lives.
pub(super) fn lock(folder: &Path) -> Result<File, Error> {
    if folder.is_file() {
        return Err(failed(folder, format!("it is a file; give the folder that holds {FILE}")));
    }
    make_folder(folder).map_err(|error| failed(folder, format!("cannot make the data folder: {error}")))?;
    let cannot_lock = |error| failed(folder, format!("cannot lock {LOCK}: {error}"));
    let (lock, began) = (open_private(&folder.join(LOCK)).map_err(cannot_lock)?, Instant::now());
    give_to_owner_of(folder, &lock).map_err(cannot_lock)?;
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(error)) => return Err(cannot_lock(error)),
            Err(TryLockError::WouldBlock) if began.elapsed() > WAIT_FOR_LOCK => {
                return Err(Error::InUse(folder.to_owned()));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(WAIT_FOR_LOCK / 50),
        }
    }
}

/// Keeps what root makes in a folder from locking the folder's owner out.
pub(super) fn give_to_owner_of(folder: &Path, file: &File) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let (folder, is_roots) = (folder.metadata()?, file.metadata()?.uid() == 0);
        if is_roots && folder.uid() != 0 {
            fchown(file, Some(folder.uid()), Some(folder.gid()))?;
        }
    }
    Ok(())
}

fn make_folder(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Makes the file if need be, for its owner only.
fn open_private(file: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.append(true).create(true).open(file)
}

/// Makes the database's file if need be, and lets only its owner read it. A new log inherits that.
pub(super) fn keep_private(file: &Path) -> io::Result<()> {
    if !file.exists() {
        open_private(file)?;
    }
    #[cfg(unix)]
    for file in ["", LOG, LOG_INDEX].map(|ending| beside(file, ending)).iter().filter(|file| file.exists()) {
        let mode = std::os::unix::fs::PermissionsExt::from_mode(0o600);
        // A mounted volume may belong to another user, and is still of use.
        if let Err(error) = std::fs::set_permissions(file, mode) {
            tracing::warn!("cannot keep others from reading {}: {error}", file.display());
        }
    }
    Ok(())
}

pub(super) fn beside(file: &Path, ending: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

/// 0 if the file is not there.
pub(super) fn size(file: &Path) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}

/// What to do with a file that was copied without its log while posse ran.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MissingLog {
    Refuse,
    Accept,
}

/// A database that passed every check, open for reading.
pub(super) struct Sound {
    pub(super) connection: Connection,
    pub(super) format: u32,
}

/// Checks a database, and changes neither it nor its log. `None` if there is none yet. The path is absolute.
pub(super) fn inspect(file: &Path, missing_log: MissingLog) -> Result<Option<Sound>, Error> {
    let folder = file.parent().unwrap_or(file);
    let damaged = |cause: &dyn std::fmt::Display| failed(file, format!("it is damaged ({cause}); {REMEDY}"));
    let unreadable = |error: rusqlite::Error| match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Error::InUse(folder.to_owned()),
        Some(ErrorCode::DatabaseCorrupt) => damaged(&error),
        Some(ErrorCode::CannotOpen) => failed(file, "cannot open it; is it another user's?"),
        _ => failed(file, format!("cannot read it: {error}")),
    };
    let mismatch = || {
        let cause = "it does not match the log beside it, as when an older copy has been put back by hand";
        failed(file, format!("{cause}; {REMEDY}"))
    };
    match (size(file), size(&beside(file, LOG))) {
        (0, 0) => return Ok(None),
        // SQLite would delete that log.
        (0, _) => return Err(failed(file, format!("it is missing, and its log is not; {REMEDY}"))),
        (_, 0)
            if missing_log == MissingLog::Refuse
                && Seal::of_file_alone(file).map_err(unreadable)?.has_log =>
        {
            let cause = "its log is missing, and with it the latest changes: it was copied while posse ran";
            return Err(failed(
                file,
                format!("{cause}; to use it all the same, give it to `posse restore --without-log`"),
            ));
        }
        _ => {}
    }
    let connection =
        Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(unreadable)?;
    // A running service writes nothing newer into the file while this transaction reads.
    connection
        .busy_timeout(WAIT_FOR_LOCK)
        .and_then(|()| connection.execute_batch("BEGIN"))
        .map_err(unreadable)?;
    let header = "SELECT application_id, user_version, schema_version \
                  FROM pragma_application_id, pragma_user_version, pragma_schema_version";
    let header: (u32, u32, u32) =
        connection.query_row(header, [], |row| row.try_into()).map_err(unreadable)?;
    let format = match header {
        (0, 0, 0) => return Ok(None),
        (APPLICATION, format @ 1..=FORMAT, _) => format,
        (APPLICATION, found @ 1.., _) => {
            return Err(Error::NewerFormat { path: folder.to_owned(), found, known: FORMAT });
        }
        _ => return Err(failed(file, "it is not posse's database")),
    };
    if !Seal::read(&connection).map_err(unreadable)?.fits(&Seal::of_file_alone(file).map_err(unreadable)?) {
        return Err(mismatch());
    }
    if let Some(fault) = first_fault(&connection).map_err(unreadable)? {
        return Err(damaged(&fault));
    }
    connection.execute_batch("COMMIT").map_err(unreadable)?;
    Ok(Some(Sound { connection, format }))
}

fn first_fault(connection: &Connection) -> rusqlite::Result<Option<String>> {
    let integrity: String = connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if integrity != "ok" {
        return Ok(integrity.lines().last().map(str::to_owned));
    }
    let has_orphans = connection.prepare("PRAGMA foreign_key_check")?.exists([])?;
    Ok(has_orphans.then(|| "it has tasks or sizes of a gang that is not there".to_owned()))
}
