use std::path::PathBuf;

/// Why the service cannot start or has stopped, or why a backup or a restore failed. What is stored stays as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another process has the folder.
    #[error("{}: another process uses this data folder; stop it first", .0.display())]
    InUse(PathBuf),
    /// A later version of posse wrote the folder.
    #[error("{}: its format {found} is newer than {known}, the last that this posse reads; upgrade posse", path.display())]
    #[non_exhaustive]
    NewerFormat {
        /// The folder.
        path: PathBuf,
        /// The format that it has.
        found: u32,
        /// The format that this version writes.
        known: u32,
    },
    /// The folder cannot be read or written, or what it holds does not fit the configuration.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Store {
        /// The folder.
        path: PathBuf,
        /// What happened.
        cause: String,
    },
    /// The configuration is bad, or the runtime has stopped.
    #[error(transparent)]
    Runtime(#[from] posse::Error),
}
