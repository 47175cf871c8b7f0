use posse::{FileError, Invalid};

/// Why a call to the scheduler failed. What is wrong with one node, application or ask is a rejection instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A `queues.yaml` or the configuration is bad.
    #[error(transparent)]
    File(#[from] FileError),
    /// An argument is bad, or new queues have no place for what runs.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The request's `rmID` has not registered.
    #[error("the resource manager `{}` is not registered", posse_input::printable(.0, 80))]
    NotRegistered(String),
    /// This other resource manager has, and a scheduler serves one.
    #[error("this scheduler serves the resource manager `{}`", posse_input::printable(.0, 80))]
    Taken(String),
    /// The server could not listen, or has failed.
    #[error("cannot serve: {0}")]
    Serve(Box<dyn std::error::Error + Send + Sync>),
    /// A runtime failed. Registering again starts new ones.
    #[error(transparent)]
    Runtime(posse::Error),
}

impl From<posse::Error> for Error {
    fn from(error: posse::Error) -> Self {
        match error {
            posse::Error::File(error) => Self::File(error),
            posse::Error::Config(invalid) => Self::Invalid(invalid),
            other => Self::Runtime(other),
        }
    }
}
