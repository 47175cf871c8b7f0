//! Why a command failed.

use std::fmt::Display;

pub(crate) struct Error {
    pub(crate) message: String,
    pub(crate) is_bad_input: bool,
}

impl Error {
    pub(crate) fn bad_input(cause: impl Display) -> Self {
        Self { message: cause.to_string(), is_bad_input: true }
    }

    pub(crate) fn failure(cause: impl Display) -> Self {
        Self { message: cause.to_string(), is_bad_input: false }
    }
}

/// Lets `?` take a crate's errors. Those that match the pattern are bad input.
macro_rules! from {
    ($($type:ty => $bad_input:pat,)*) => {$(
        impl From<$type> for Error {
            fn from(error: $type) -> Self {
                Self { is_bad_input: matches!(error, $bad_input), message: error.to_string() }
            }
        }
    )*};
}

from! {
    posse::FileError => _,
    posse_http::Error => posse_http::Error::NeedsToken(_) | posse_http::Error::BadToken,
    posse_kube::Error => posse_kube::Error::File(_) | posse_kube::Error::Invalid(_),
    posse_serve::Error => posse_serve::Error::Runtime(posse::Error::File(_) | posse::Error::Config(_)),
    posse_sim::Error => posse_sim::Error::File(_) | posse_sim::Error::Invalid(_),
    posse_yunikorn::Error => posse_yunikorn::Error::File(_) | posse_yunikorn::Error::Invalid(_),
}
