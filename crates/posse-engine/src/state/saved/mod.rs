//! The record as a document. What can be worked out from the rest is left out. Times are milliseconds.
//!
//! Later releases have to read what earlier ones wrote, so a key here is never renamed or given another meaning.

mod read;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use posse_model::cluster::{Layout, PlacedTask, PlacementId, Seat};
use posse_model::config::{Config, QueueEdits};
use posse_model::forms::{GangForm, is_default};
use posse_model::spec::GangSpec;
use posse_model::{Gang, Grant, Name, Task, Time, Window};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::reservations::Reserving;
use super::{Hold, Life, Validity};
use crate::api::{Evicted, Progress};

/// All that is true of the cluster at one moment. A gang is referred to by its `number`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedRecord {
    time: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    is_paused: bool,
    next_event: u64,
    next_placement: u64,
    /// As it was loaded.
    config: Config,
    queue_edits: QueueEdits,
    #[serde(default, skip_serializing_if = "is_default")]
    hosts_queues: BTreeSet<Name>,
    layout: Layout,
    #[serde(default, skip_serializing_if = "is_default")]
    budgets: BTreeMap<Name, u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    foreign: Vec<SavedForeign>,
    /// In the order of submission.
    gangs: Vec<SavedGang>,
    /// The gangs that are remembered, in the order in which they ended. `None` for one that has been forgotten.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ended: Vec<Option<u64>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    claims: Vec<SavedClaim>,
    /// The takers whose wait may be over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    takers: Vec<u64>,
    #[serde(default)]
    chains: SavedChains,
    #[serde(default)]
    reserving: Reserving,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    maintenance: Vec<Window>,
    /// The most that any node has ever had of each resource, in thousandths. It decides who tries for a reservation.
    #[serde(default)]
    largest: BTreeMap<Name, i64>,
}

impl SavedRecord {
    /// The time of the save.
    pub fn time(&self) -> Time {
        self.time
    }

    /// The configuration as it was loaded, before any change to its queues.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// A configuration with the changes to queues that the record had.
    pub fn with_queue_edits(&self, config: Config) -> Config {
        self.queue_edits.apply_to(config)
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedGang {
    number: u64,
    spec: SharedSpec,
    /// The spec as it was submitted, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    submitted: Option<SharedSpec>,
    /// For each role of named tasks that has them, the indices that removed tasks have left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    vacant: Vec<(u16, Vec<u32>)>,
    arrived: Time,
    life: Life,
    /// Each with its start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    running: Vec<(SavedTask, Time)>,
    /// Each as its role, its index and its placement.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    finished: Vec<(u16, u32, PlacementId)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_placed: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    allocations: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    checkpoint: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    safe_until: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    holds_in_vain: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    moved: Vec<u64>,

    #[serde(skip_serializing_if = "Option::is_none")]
    evicted: Option<Box<Evicted>>,
    #[serde(default, skip_serializing_if = "is_default")]
    progress: Progress,
}

/// A spec that is shared with the record, so that a save copies none.
#[derive(Clone)]
struct SharedSpec(Arc<GangSpec>);

impl Serialize for SharedSpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        GangForm::of_spec(&self.0).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SharedSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Gang::deserialize(deserializer).map(|gang| Self(Arc::new(gang.into())))
    }
}

/// A task that is shared with the record, or one that has been read.
#[derive(Clone, Deserialize)]
#[serde(from = "SavedSeat")]
enum SavedTask {
    Shared(PlacedTask),
    /// It has left its gang, whose spec may no longer have it.
    Former(PlacedTask),
    Read(Box<SavedSeat>),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedSeat {
    #[serde(default, skip_serializing_if = "is_default")]
    role: u16,
    index: u32,
    node: Name,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    devices: Vec<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grants: Option<Vec<Grant>>,
    placement: PlacementId,
    #[serde(skip_serializing_if = "Option::is_none")]
    named: Option<Task>,
}

impl SavedTask {
    fn place(&self) -> SavedSeat {
        let (task, named) = match self {
            Self::Shared(task) => (task, None),
            Self::Former(task) => (task, task.named()),
            Self::Read(place) => return (**place).clone(),
        };
        let Seat { key, node_name, devices, grants, placement, .. } = Seat::of(task);
        let (node, devices) = (node_name.clone(), devices.to_vec());
        let grants = grants.is_some().then(|| task.grants().to_vec());
        SavedSeat { role: key.role, index: key.index, node, devices, grants, placement: *placement, named }
    }
}

impl From<SavedSeat> for SavedTask {
    fn from(place: SavedSeat) -> Self {
        Self::Read(Box::new(place))
    }
}

impl Serialize for SavedTask {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.place().serialize(serializer)
    }
}

/// Its task is a named one, with its needs.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedForeign {
    task: SavedTask,
    #[serde(skip_serializing_if = "Option::is_none")]
    stops_by: Option<Time>,
}

/// A time limit follows from its gang, and a promise that still waits for plugins is made again.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedClaim {
    gang: u64,
    terms: SavedTerms,
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Time>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tasks: Vec<SavedTask>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
enum SavedTerms {
    Booking,
    Takeover {
        placement: PlacementId,
    },
    Promise {
        drains_by: Option<Time>,
        is_unsettled: bool,
    },
    /// With the taker, and whether that still waits for these tasks.
    Drain {
        is_stopped: bool,
        overdue: Time,
        taker: Option<(u64, bool)>,
    },
    Repair {
        is_extended: bool,
    },
    BackOff,
    /// Its tasks are on no node.
    Reservation(SavedReservation),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedReservation {
    start: SavedStart,
    #[serde(skip_serializing_if = "Option::is_none")]
    spare: Option<Vec<Name>>,
    validity: Validity,
    is_first: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum SavedStart {
    At(Time),
    After(Vec<u64>, Hold),
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedChains {
    /// Each victim with its taker.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    evictions: Vec<(u64, u64)>,
    /// Each taker, with its latest placement when it evicted, and how often it has evicted since that one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    takeovers: Vec<(u64, u64, u32)>,
}
