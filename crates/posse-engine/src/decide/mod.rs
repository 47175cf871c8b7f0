//! Decides what to do for one gang.

pub(crate) mod victims;
