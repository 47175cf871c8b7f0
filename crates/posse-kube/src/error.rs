use posse::{FileError, Invalid};

/// Why the scheduler could not start or go on, or a dump could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A configuration or a dump is bad.
    #[error(transparent)]
    File(#[from] FileError),
    /// An argument or the kubeconfig is bad.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The address for the health checks cannot be used.
    #[error("cannot serve the health checks: {0}")]
    Listen(std::io::Error),
    /// The runtime failed.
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

/// An error with its causes, each said once.
pub(crate) fn chain(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string);
    causes.fold(
        error.to_string(),
        |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") },
    )
}
