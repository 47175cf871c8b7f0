//! The waiting gangs, and whose turn it is.

pub(crate) mod admission;
pub(crate) mod lanes;
pub(crate) mod turns;
