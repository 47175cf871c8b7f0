//! An event as serde and the servers spell it. The doc comments here are the descriptions in the OpenAPI document.

use posse_model::cluster::PlacedTask;
use posse_model::forms::PlacedTaskForm;
use posse_model::{GangInfo, Name, Seconds};
use serde::{Serialize, Serializer};

use super::{Event, EventKind, ReleaseCause};

/// One entry of the runtime's log.
#[derive(Default, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Event"))]
pub struct EventForm {
    /// It counts up from 0, and starts over with a server.
    number: u64,
    /// When, in Unix seconds.
    t: Seconds,
    /// `submitted`, `edited`, `checkpointed`, `admitted`, `hold-lapsed`, `placed`, `evicted`, `drained`, `released`, `ended`, `forgotten`,
    /// `node-updated`, `node-removed`, `foreign-added`, `foreign-removed` or `reconfigured`. More may come.
    r#type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    gang: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<Name>,
    /// For `submitted` and `edited`.
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tasks: Vec<PlacedTaskForm>,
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

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        EventForm::of(self).serialize(serializer)
    }
}

impl EventForm {
    /// Every `type`.
    pub const TYPES: [&str; 16] = [
        "submitted",
        "edited",
        "checkpointed",
        "admitted",
        "hold-lapsed",
        "placed",
        "evicted",
        "drained",
        "released",
        "ended",
        "forgotten",
        "node-updated",
        "node-removed",
        "foreign-added",
        "foreign-removed",
        "reconfigured",
    ];

    /// The form of an event, if it has one of these types or none are given.
    pub fn of_types(event: &Event, types: Option<&[String]>) -> Option<Self> {
        let form = Self::without_tasks(event);
        let is_wanted = types.is_none_or(|types| types.iter().any(|wanted| wanted == form.r#type));
        is_wanted.then(|| Self { tasks: PlacedTaskForm::all(event.kind.tasks()), ..form })
    }

    /// The form of an event.
    pub fn of(event: &Event) -> Self {
        Self { tasks: PlacedTaskForm::all(event.kind.tasks()), ..Self::without_tasks(event) }
    }

    /// The same without its tasks.
    pub fn without_tasks(event: &Event) -> Self {
        let bare = |r#type| Self { number: event.number, t: event.time.into(), r#type, ..Self::default() };
        let about = |r#type, gang: &Name| Self { gang: Some(gang.clone()), ..bare(r#type) };
        let described = |r#type, gang, info: &GangInfo| Self {
            queue: Some(info.queue().clone()),
            user: info.user().cloned(),
            ..about(r#type, gang)
        };
        let with = |r#type, gang, cause| Self { cause, ..about(r#type, gang) };
        match &event.kind {
            EventKind::NodeUpdated { node, .. } => Self { node: Some(node.clone()), ..bare("node-updated") },
            EventKind::NodeRemoved { node, .. } => Self { node: Some(node.clone()), ..bare("node-removed") },
            EventKind::Submitted { gang, info } => described("submitted", gang, info),
            EventKind::Edited { gang, info } => described("edited", gang, info),
            EventKind::Checkpointed { gang } => about("checkpointed", gang),
            EventKind::Admitted { gang, .. } => about("admitted", gang),
            EventKind::HoldLapsed { gang, .. } => about("hold-lapsed", gang),
            EventKind::Forgotten { gang, .. } => about("forgotten", gang),
            EventKind::Ended { gang, state, .. } => with("ended", gang, Some(word(state))),
            EventKind::Placed { gang, origin, .. } => with("placed", gang, Some(word(origin))),
            EventKind::Evicted { gang, cause, taker, .. } => {
                Self { r#for: taker.clone(), ..with("evicted", gang, Some(word(cause))) }
            }
            EventKind::Stopping { gang, cause, .. } => {
                Self { draining: true, ..with("released", gang, Some(word(cause))) }
            }
            EventKind::Released { gang, cause: ReleaseCause::Evicted | ReleaseCause::Stopped, .. } => {
                with("drained", gang, None)
            }
            EventKind::Released { gang, cause, .. } => with("released", gang, Some(word(cause))),
            EventKind::ForeignAdded { .. } => bare("foreign-added"),
            EventKind::ForeignRemoved { .. } => bare("foreign-removed"),
            EventKind::Reconfigured { .. } => bare("reconfigured"),
        }
    }

    /// The same with only its tasks on a node. `None` if it does not concern that node.
    pub fn on_node(event: &Event, node: &str) -> Option<Self> {
        let is_there = |task: &PlacedTask| task.node() == node;
        let is_concerned = match &event.kind {
            EventKind::NodeUpdated { node: own } | EventKind::NodeRemoved { node: own } => own == node,
            kind => kind.tasks().iter().any(is_there),
        };
        let tasks = event.kind.tasks().iter().filter(|task| is_there(task)).map(PlacedTaskForm::of);
        is_concerned.then(|| Self { tasks: tasks.collect(), ..Self::without_tasks(event) })
    }
}

/// The word that serde has for a state or a cause.
fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}
