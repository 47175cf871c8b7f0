use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};

use posse_input::printable;

use crate::PluginResult;

const MAX_MESSAGE_BYTES: usize = 200;

/// Runs plugin code, and turns an error or a panic into a short message.
#[inline]
pub fn shield<T>(call: impl FnOnce() -> PluginResult<T>) -> Result<T, String> {
    let call = || call().map_err(|error| printable(&format!("failed: {error}"), MAX_MESSAGE_BYTES));
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(describe_panic(panic)))
}

pub(crate) fn describe_panic(panic: Box<dyn Any + Send>) -> String {
    let text =
        panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    let Some(text) = text else {
        // Dropping an unknown payload could panic again.
        std::mem::forget(panic);
        return "panicked".to_owned();
    };
    printable(&format!("panicked: {text}"), MAX_MESSAGE_BYTES)
}

/// Holds a plugin's object, whose `Drop` may panic too.
pub struct Shielded<T>(Option<T>);

impl<T> Shielded<T> {
    pub(crate) fn new(object: T) -> Self {
        Self(Some(object))
    }
}

impl<T: Default> Default for Shielded<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Deref for Shielded<T> {
    type Target = T;
    #[inline]
    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is taken only when dropped")
    }
}

impl<T> DerefMut for Shielded<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("it is taken only when dropped")
    }
}

impl<T> Drop for Shielded<T> {
    fn drop(&mut self) {
        let _ = shield(|| {
            self.0 = None;
            Ok(())
        });
    }
}
