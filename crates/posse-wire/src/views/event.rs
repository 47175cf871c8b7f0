use posse::{EventKind, Name, ReleaseCause, Seconds};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Task, seconds, word};

/// One entry of the runtime's log.
#[derive(Default, Serialize, JsonSchema)]
pub struct Event {
    /// When, in Unix seconds.
    t: Seconds,
    /// `submitted`, `admitted`, `hold-lapsed`, `placed`, `evicted`, `drained`, `released`, `ended`, `forgotten`,
    /// `node-updated`, `node-removed`, `foreign-added`, `foreign-removed` or `reconfigured`. More may come.
    r#type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    gang: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tasks: Vec<Task>,
    /// Why tasks were placed, evicted or released, or how a gang ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
    /// The gang that evicted tasks make room for.
    #[serde(skip_serializing_if = "Option::is_none")]
    r#for: Option<Name>,
    /// Whether released tasks have yet to be stopped, and keep their room until they are `drained`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    draining: bool,
}

impl Event {
    /// The JSON of an event.
    pub fn of(event: &posse::Event) -> Self {
        let bare = |r#type| Self { t: seconds(event.time), r#type, ..Self::default() };
        let about = |r#type, gang: &Name| Self { gang: Some(gang.clone()), ..bare(r#type) };
        let with =
            |r#type, gang, tasks, cause| Self { tasks: Task::all(tasks), cause, ..about(r#type, gang) };
        let foreign = |r#type, task| Self { tasks: Task::all(std::slice::from_ref(task)), ..bare(r#type) };
        match &event.kind {
            EventKind::NodeUpdated { node, .. } => Self { node: Some(node.clone()), ..bare("node-updated") },
            EventKind::NodeRemoved { node, .. } => Self { node: Some(node.clone()), ..bare("node-removed") },
            EventKind::Submitted { gang, .. } => about("submitted", gang),
            EventKind::Admitted { gang, .. } => about("admitted", gang),
            EventKind::HoldLapsed { gang, .. } => about("hold-lapsed", gang),
            EventKind::Forgotten { gang, .. } => about("forgotten", gang),
            EventKind::Ended { gang, state, .. } => with("ended", gang, &[], Some(word(state))),
            EventKind::Placed { gang, tasks, origin, .. } => with("placed", gang, tasks, Some(word(origin))),
            EventKind::Evicted { gang, tasks, cause, taker, .. } => {
                Self { r#for: taker.clone(), ..with("evicted", gang, tasks, Some(word(cause))) }
            }
            EventKind::Stopping { gang, tasks, cause, .. } => {
                Self { draining: true, ..with("released", gang, tasks, Some(word(cause))) }
            }
            EventKind::Released {
                gang, tasks, cause: ReleaseCause::Evicted | ReleaseCause::Stopped, ..
            } => with("drained", gang, tasks, None),
            EventKind::Released { gang, tasks, cause, .. } => {
                with("released", gang, tasks, Some(word(cause)))
            }
            EventKind::ForeignAdded { task, .. } => foreign("foreign-added", task),
            EventKind::ForeignRemoved { task, .. } => foreign("foreign-removed", task),
            EventKind::Reconfigured { .. } => bare("reconfigured"),
            _ => bare("other"),
        }
    }
}
