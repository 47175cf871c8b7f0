use posse_model::{Name, Window};
use serde::Serialize;

/// A maintenance window that has not ended, and what it concerns now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WindowStatus {
    /// The window.
    pub window: Window,
    /// How many nodes it is for.
    pub nodes: usize,
    /// The gangs that run on those, and that no estimate ends before it begins. They are sorted by name.
    pub gangs: Vec<Name>,
}
