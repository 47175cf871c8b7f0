//! Keeps deciders from changing the record behind their trial.

use std::ops::Deref;

/// A part of the record that anyone may read, and that only the trial's own methods can change.
///
/// It is a field and no getter, so that a search can read the nodes while it changes the shapes.
pub(crate) struct Guarded<'a, T>(pub(super) &'a mut T);

impl<T> Deref for Guarded<'_, T> {
    type Target = T;
    #[inline]
    fn deref(&self) -> &T {
        self.0
    }
}
