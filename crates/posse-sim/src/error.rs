use posse::{FileError, Invalid};

/// Why a simulation could not run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A scenario, configuration or trace is bad.
    #[error(transparent)]
    File(#[from] FileError),
    /// An argument is bad.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The runtime failed.
    #[error(transparent)]
    Runtime(posse::Error),
}

impl From<posse::Error> for Error {
    fn from(error: posse::Error) -> Self {
        match error {
            posse::Error::File(error) => Self::File(error),
            posse::Error::Config(invalid) => Self::Invalid(invalid),
            posse::Error::Invalid { .. } | posse::Error::Conflict(_) | posse::Error::UnknownGang(_) => {
                Self::Invalid(Invalid::new(error))
            }
            other => Self::Runtime(other),
        }
    }
}
