use posse_model::cluster::{Devices, PlacedTask, PlacementId, Seat};
use posse_model::forms::is_default;
use posse_model::{Grant, Name, Seconds, Time};
use serde::{Deserialize, Serialize};

/// Where a task that posse did not just place is running.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "RunningForm", into = "RunningForm")]
#[must_use]
pub struct Running {
    pub(crate) node: Name,
    pub(crate) devices: Devices,
    pub(crate) grants: Option<Vec<Grant>>,
    pub(crate) since: Option<Time>,
    pub(crate) stops_by: Option<Time>,
    pub(crate) is_stopped: bool,
    pub(crate) placement: Option<PlacementId>,
}

/// With the task's node, devices and placement id.
impl From<&PlacedTask> for Running {
    fn from(task: &PlacedTask) -> Self {
        let grants = Seat::of(task).grants.is_some().then(|| task.grants().to_vec());
        Self {
            grants,
            ..Self::on(task.node()).devices(task.devices().iter().copied()).placement(task.placement())
        }
    }
}

impl Running {
    /// On this node, from now.
    pub fn on(node: impl Into<Name>) -> Self {
        Self {
            node: node.into(),
            devices: Devices::new(),
            grants: None,
            since: None,
            stops_by: None,
            is_stopped: false,
            placement: None,
        }
    }

    /// Names its devices. Otherwise posse picks them.
    pub fn devices(self, devices: impl IntoIterator<Item = u16>) -> Self {
        Self { devices: devices.into_iter().collect(), ..self }
    }

    /// Says which named devices it holds. Otherwise posse picks them.
    pub fn grants(self, grants: impl IntoIterator<Item = Grant>) -> Self {
        Self { grants: Some(grants.into_iter().collect()), ..self }
    }

    /// Says when it started.
    pub fn since(self, since: Time) -> Self {
        Self { since: Some(since), ..self }
    }

    /// Says that it is stopping. Until `time`, a gang that its room would let start evicts nobody.
    ///
    /// A gang's task then counts as evicted, and drains until the host releases it.
    pub fn stops_by(self, time: Time) -> Self {
        Self { stops_by: Some(time), ..self }
    }

    /// Says that a gang's task drains after [`Change::stop`](super::Change::stop) or its kin. Its grace starts over.
    ///
    /// The gang may have ended, and a replica's role may have shrunk past it.
    pub fn stopped(self) -> Self {
        Self { is_stopped: true, ..self }
    }

    /// Keeps the placement id that it had before a restart.
    pub fn placement(self, placement: PlacementId) -> Self {
        Self { placement: Some(placement), ..self }
    }

    pub(crate) fn describes(&self, task: &PlacedTask) -> bool {
        let holds = |grant: &Grant| (grant.device.clone(), grant.capacities.clone(), grant.admin_access);
        *task.node() == self.node
            && (self.devices.is_empty() || *task.devices() == *self.devices)
            && self
                .grants
                .as_ref()
                .is_none_or(|grants| grants.iter().map(holds).eq(task.grants().iter().map(holds)))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RunningForm {
    node: Name,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    devices: Vec<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grants: Option<Vec<Grant>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    since: Option<Seconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stops_by: Option<Seconds>,
    #[serde(default, skip_serializing_if = "is_default")]
    stopped: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    placement: Option<PlacementId>,
}

impl From<Running> for RunningForm {
    fn from(Running { node, devices, grants, since, stops_by, is_stopped, placement }: Running) -> Self {
        let (since, stops_by) = (since.map(Seconds::from), stops_by.map(Seconds::from));
        Self { node, devices: devices.into_vec(), grants, since, stops_by, stopped: is_stopped, placement }
    }
}

impl From<RunningForm> for Running {
    fn from(RunningForm { node, devices, grants, since, stops_by, stopped, placement }: RunningForm) -> Self {
        let (since, stops_by) = (since.map(Time::from), stops_by.map(Time::from));
        Self { node, devices: devices.into(), grants, since, stops_by, is_stopped: stopped, placement }
    }
}
