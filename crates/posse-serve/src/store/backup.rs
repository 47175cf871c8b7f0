//! Copies the record to a file of its own, and back.

use std::fs::{self, File};
use std::path::{Path, PathBuf, absolute};

use rusqlite::Connection;
use tempfile::NamedTempFile;

use super::failed;
use super::files::{self, FILE, LOG, LOG_INDEX, MissingLog, Sound, beside};
use crate::Error;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// Copies the record in a data folder to a new file, as it was at one moment. The service may be running.
///
/// # Errors
/// If the folder has no sound record, or the file exists or cannot be written.
pub fn backup(data: impl AsRef<Path>, file: impl AsRef<Path>) -> Result<(), Error> {
    let (data, file) = (data.as_ref(), file.as_ref());
    if file.exists() {
        return Err(failed(file, "it exists, and a backup replaces nothing; give another name"));
    }
    let record = sound(&data.join(FILE), MissingLog::Refuse)?;
    let write = || -> Outcome<()> {
        let file = absolute(file)?;
        let folder = file.parent().unwrap_or(&file);
        copy_into(&record, folder)?.persist_noclobber(&file)?;
        sync(folder)
    };
    write().map_err(|error| failed(file, format!("cannot write the backup: {error}")))
}

/// Makes a backup the record of a data folder. Returns the folder to which it has moved the record before, if any.
///
/// # Errors
/// If the backup is not sound or lacks its log, a service uses the folder, or the folder cannot be written.
pub fn restore(data: impl AsRef<Path>, file: impl AsRef<Path>) -> Result<Option<PathBuf>, Error> {
    replace(data.as_ref(), sound(file.as_ref(), MissingLog::Refuse)?)
}

/// [`restore`], also for a `posse.db` that was copied without its log and so lacks the latest changes.
///
/// # Errors
/// The others of [`restore`].
pub fn restore_without_log(data: impl AsRef<Path>, file: impl AsRef<Path>) -> Result<Option<PathBuf>, Error> {
    replace(data.as_ref(), sound(file.as_ref(), MissingLog::Accept)?)
}

fn replace(data: &Path, backup: Sound) -> Result<Option<PathBuf>, Error> {
    let _lock = files::lock(data)?;
    let replace = move || -> Outcome<Option<PathBuf>> {
        let copy = copy_into(&backup, &absolute(data)?)?;
        drop(backup);
        files::give_to_owner_of(data, copy.as_file())?;
        let before = set_aside(data)?;
        copy.persist(data.join(FILE))?;
        sync(data).map(|()| before)
    };
    replace().map_err(|error| failed(data, format!("cannot restore the record: {error}")))
}

fn sound(file: &Path, missing_log: MissingLog) -> Result<Sound, Error> {
    let file = fs::canonicalize(file).map_err(|error| failed(file, format!("cannot read it: {error}")))?;
    if file.is_dir() {
        return Err(failed(&file, "it is a folder, and a backup is a file"));
    }
    files::inspect(&file, missing_log)?.ok_or_else(|| failed(&file, "it is empty"))
}

/// A copy that needs no log, that only its owner may read, and that is on the disk.
fn copy_into(record: &Sound, folder: &Path) -> Outcome<NamedTempFile> {
    let copy = NamedTempFile::with_prefix_in(".posse-", folder)?;
    record.connection.execute("VACUUM INTO ?", [copy.path().to_str().ok_or("its path is not UTF-8")?])?;
    if record.format > 1 {
        // No log of the original may be taken for the copy's.
        Connection::open(copy.path())?.execute_batch("UPDATE seal SET mark = random(), has_log = 0")?;
    }
    copy.as_file().sync_all()?;
    Ok(copy)
}

/// The file stays until the backup takes its place, so that a crash cannot leave the folder with no record.
fn set_aside(data: &Path) -> Outcome<Option<PathBuf>> {
    let (file, log) = (data.join(FILE), beside(&data.join(FILE), LOG));
    if !file.exists() && !log.exists() {
        return Ok(None);
    }
    let prefix = format!("replaced-{}-", posse::Time::now().as_millis() / 1000);
    let aside = tempfile::Builder::new().prefix(&prefix).tempdir_in(data)?.keep();
    if file.exists() {
        fs::copy(&file, aside.join(FILE))?;
        File::open(aside.join(FILE))?.sync_all()?;
    }
    for ending in [LOG, LOG_INDEX].into_iter().filter(|ending| beside(&file, ending).exists()) {
        fs::rename(beside(&file, ending), beside(&aside.join(FILE), ending))?;
    }
    files::keep_private(&aside.join(FILE))?;
    sync(&aside).and_then(|()| sync(data)).map(|()| Some(aside))
}

/// Makes a folder's new names last through a crash. Only Unix has a way to.
fn sync(folder: &Path) -> Outcome<()> {
    if cfg!(unix) {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}
