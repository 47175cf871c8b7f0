use posse_engine::Refusal;
use posse_input::{FileError, printable};
use posse_model::{Invalid, Name};

/// The result of a call to the runtime.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A batch that is refused changes nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration file is bad.
    #[error(transparent)]
    File(#[from] FileError),
    /// The configuration is bad, or names a plugin that is not registered.
    #[error("bad configuration: {0}")]
    Config(Invalid),
    /// A plugin could not be created, at the start or for a reload.
    #[error("plugin {plugin} {failure}")]
    #[non_exhaustive]
    Plugin {
        /// The plugin.
        plugin: Name,
        /// What happened.
        failure: String,
    },
    /// The text given to [`Builder::restore`](crate::Builder::restore) is damaged, or does not fit the configuration.
    #[error("cannot restore: {0}")]
    Restore(Invalid),
    /// A thread could not be started.
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
    /// A change is bad. Sending it again will not help.
    #[error("`{}`: {invalid}", printable(name, 80))]
    #[non_exhaustive]
    Invalid {
        /// The change's position in its batch.
        position: usize,
        /// The node, gang, task, queue or plugin that it is about.
        name: Name,
        /// The field and the cause.
        invalid: Invalid,
    },
    /// A gang of this name is live or remembered, and is not equal to the one submitted.
    #[error("the name `{0}` is taken by another gang; forget that one first")]
    Conflict(Name),
    /// No gang of this name is live or remembered.
    #[error("there is no gang `{}`", printable(.0, 80))]
    UnknownGang(Name),
    /// The reader fell too far behind. Subscribe again, and go on from the new snapshot.
    #[error("the event reader fell behind; subscribe again")]
    Lagged,
    /// The runtime was shut down, or one of its core actors died.
    #[error("the runtime has stopped")]
    Stopped,
    /// The runtime did not stop in time, most likely because a scorer, ledger or order blocks.
    #[error("the runtime did not stop in time; its thread is abandoned")]
    Stuck,
}

impl Error {
    /// A refusal of what was said of one node or gang.
    #[doc(hidden)]
    pub fn invalid(name: Name, invalid: Invalid) -> Self {
        Self::Invalid { position: 0, name, invalid }
    }
}

pub(crate) fn refused(refusal: Refusal) -> Error {
    match refusal {
        Refusal::Invalid(position, name, invalid) => Error::Invalid { position, name, invalid },
        Refusal::Conflict(gang) => Error::Conflict(gang),
        Refusal::UnknownGang(gang) => Error::UnknownGang(gang),
    }
}
