use posse_model::cluster::{Cluster, PlacedTask};
use posse_model::{Name, NodeId, NodeSet, Time};

/// Who holds each node at one moment, and who is to get it. It is for the dashboard, and not an API.
#[derive(Clone, Debug)]
pub struct Occupancy {
    /// The time on the runtime's clock.
    pub time: Time,
    /// The nodes and their tasks.
    pub cluster: Cluster,
    /// Those of the tasks that have left their gangs, and still hold their room.
    pub draining: Vec<PlacedTask>,
    /// Those of the tasks that have been promised their room, and do not run yet.
    pub promised: Vec<PlacedTask>,
    /// The nodes that are in a maintenance window now.
    pub in_maintenance: NodeSet,
    /// The nodes whose tasks, with those that are promised, ask for more than they have.
    pub overfull: NodeSet,
    /// The reservations.
    pub reservations: Vec<ReservedRoom>,
}

/// The room that a gang has reserved.
#[derive(Clone, Debug)]
pub struct ReservedRoom {
    /// The gang.
    pub gang: Name,
    /// `None` if the room is held with no start in sight.
    pub start: Option<Time>,
    /// Where it is to go.
    pub nodes: Vec<NodeId>,
}
