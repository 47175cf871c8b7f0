//! The runtime's state as JSON. The doc comments here are the descriptions in the OpenAPI document.

mod comparison;
mod explanation;
mod forecast;
mod gang;
mod node;
mod queue;
mod scale_up;
mod window;

use std::collections::BTreeMap;

use posse::{Name, PlacedTask, Seconds, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use comparison::Comparison;
pub use explanation::Explanation;
pub use forecast::{Forecast, Outlook};
pub use gang::{Gang, GangPage, GangRow};
pub use node::Node;
pub use posse_engine::api::EventForm as Event;
pub use posse_model::forms::PlacedTaskForm as Task;
pub use queue::{NamedQueue, Queue};
pub use scale_up::write_scale_up;
pub use window::Window;

/// Kubernetes quantities by resource.
pub type Amounts = BTreeMap<Name, String>;

/// Part of a list.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}List")]
pub struct Page<T> {
    /// This part.
    pub items: Vec<T>,
    /// How many items match, on all pages.
    pub total: usize,
    /// The `after` of the next page, unless this is the last.
    pub next: Option<String>,
}

/// An error, as RFC 9457 has it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// The HTTP status.
    pub status: u16,
    /// Its name.
    pub title: String,
    /// The place and the cause.
    pub detail: String,
    /// The field or parameter at fault, such as `roles[0].requests.gpu`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

/// An instant as seconds: since the Unix epoch, or since a manual clock started.
pub fn seconds(time: Time) -> Seconds {
    Seconds(time - Time::ZERO)
}

/// How many of these tasks each gang has.
pub fn count_by_gang(tasks: &[PlacedTask]) -> BTreeMap<Name, usize> {
    let mut counts = BTreeMap::new();
    tasks.iter().for_each(|task| *counts.entry(task.gang().name().clone()).or_default() += 1);
    counts
}

/// The word that JSON has for a state or a cause.
pub fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}
