//! Forecasts: a copy of the runtime, on a thread of its own, that is run forward by the estimates.
//!
//! 1. The [`Original`] runtime is saved, which gives a [`Moment`].
//! 2. A copy is started from that, with an [`Errand`]: the changes to try, and where to send the answer.
//! 3. The copy's [`Player`] takes the host's place. It ends each gang on its estimate, and notes who starts when.

mod copy;
mod player;
mod recent;
pub(crate) mod scale_up;
mod sites;
mod what_if;

pub(crate) use copy::{Moment, Original};
pub(crate) use player::{Errand, Player};
pub(crate) use recent::{Forecasts, Version};
pub use what_if::WhatIf;
