//! Why a decider has no plan, and what could change that.

use posse_model::Time;

use crate::api::NoEviction;
use crate::index::{Index, ShapeId};
use crate::plugins::{PluginId, PluginSet};
use crate::quota::{Breach, QueueId};
use crate::search::demand::Demand;
use crate::search::limits::Shortage;

/// An explanation puts it in words, and the line has the gang sleep until one of its [helps](Blocked::helps).
#[derive(Clone)]
pub(crate) enum Blocked {
    /// The nodes or the queue's limits do not hold it.
    Shortage(Box<Shortage>),
    /// What it stated breaks a limit, so it is not admitted.
    Limit(Box<Breach>),
    /// It fits, but would delay a gang that has a reservation.
    Reserved,
    /// It fits only with nodes whose maintenance begins before its estimate ends.
    Maintenance,
    /// It may not evict enough.
    NoVictims(Box<NoVictims>),
    /// A plugin has not answered yet.
    Unanswered(PluginId),
    /// A plugin that it cannot do without failed during the search.
    BrokenPlugin(PluginId),
}

/// What a search for victims that came to nothing has learnt.
#[derive(Clone, Default)]
pub(crate) struct NoVictims {
    /// The weightiest reason.
    pub(crate) obstacle: Option<NoEviction>,
    /// When time alone may first let it evict more, as when a victim that is too young stops being so.
    pub(crate) evictable_from: Option<Time>,
    /// When the tasks whose room it counts on instead will be overdue.
    pub(crate) drains_by: Option<Time>,
    /// Whether a victim has started in this very instant.
    pub(crate) has_met_new_task: bool,
    /// Whether victims would at least free enough quota for it to count as admitted.
    pub(crate) could_afford: bool,
    /// Whether it found victims, and their room is reserved for another gang.
    pub(crate) is_reserved: bool,
    /// Whether it had to keep off nodes that are due for maintenance.
    pub(crate) has_met_maintenance: bool,
}

/// Something that a sleeping gang waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Help {
    /// Nodes gain room for this shape.
    Room(ShapeId),
    /// The limits of this queue may leave more.
    Quota(QueueId),
    /// Its queue's barrier is no longer ahead of it. This never wakes all its sleepers at once.
    Barrier,
    /// A gang joins or leaves its leader's lane. This never wakes all its sleepers at once either.
    Leader,
    /// Any task or node comes, goes or changes.
    TaskChange,
    /// The plugin answers, or is due to be asked again.
    Answer(PluginId),
    /// The plugin drops its answers, so that it may give others.
    NewVerdicts(PluginId),
    /// A reservation moves or ends.
    Reservation,
    NextRound,
    /// Anything changes that a search for victims reads.
    Change,
    /// The clock moves.
    NextInstant,
    /// The allowance for searches is no longer overdrawn.
    Allowance,
}

impl NoVictims {
    pub(super) fn note(&mut self, obstacle: NoEviction) {
        self.obstacle.get_or_insert(obstacle);
    }

    pub(super) fn note_evictable_from(&mut self, time: Time) {
        self.evictable_from = self.evictable_from.into_iter().chain([time]).min();
    }
}

impl Blocked {
    pub(crate) fn no_room() -> Self {
        Self::Shortage(Box::new(Shortage::for_all()))
    }

    pub(crate) fn no_victims(obstacle: NoEviction) -> Self {
        Self::NoVictims(Box::new(NoVictims { obstacle: Some(obstacle), ..NoVictims::default() }))
    }

    /// Whether it blocks every gang with the same demand, whatever its queue.
    pub(crate) fn is_for_all(&self) -> bool {
        match self {
            Self::Shortage(shortage) => shortage.is_for_all,
            Self::Unanswered(_) | Self::BrokenPlugin(_) => true,
            Self::Limit(_) | Self::Reserved | Self::Maintenance | Self::NoVictims(_) => false,
        }
    }

    /// Whether an equal gang with a shorter estimate might not be blocked.
    pub(crate) fn depends_on_estimate(&self) -> bool {
        match self {
            Self::NoVictims(findings) => findings.is_reserved || findings.has_met_maintenance,
            other => matches!(other, Self::Reserved | Self::Maintenance),
        }
    }

    /// Whether more room, or more nodes that pass the filters, could help.
    pub(crate) fn concerns_room(&self) -> bool {
        match self {
            Self::Shortage(shortage) => shortage.is_for_all || shortage.concerns_room(),
            Self::Reserved | Self::Maintenance => true,
            Self::Limit(_) | Self::NoVictims(_) | Self::Unanswered(_) | Self::BrokenPlugin(_) => false,
        }
    }

    /// Whether nothing will announce the help, so that the gang has to try again now and then.
    pub(crate) fn needs_polling(&self, demand: &Demand, index: &Index) -> bool {
        let asks_outside = !(judges(demand, index) & index.plugins.kinds.outside).is_empty();
        matches!(self, Self::BrokenPlugin(_)) || (self.concerns_room() && asks_outside)
    }

    /// Any one of these makes it worth trying again. `has_unjudged_nodes` says that the search left some out.
    pub(crate) fn helps(&self, demand: &Demand, index: &Index, has_unjudged_nodes: bool) -> Vec<Help> {
        let mut helps = match self {
            Self::Shortage(shortage) if shortage.is_for_all => Vec::new(),
            Self::Shortage(shortage) => shortage.limiting.iter().copied().map(Help::Quota).collect(),
            Self::Limit(breach) => vec![Help::Quota(breach.queue)],
            Self::Reserved | Self::Maintenance => vec![Help::Reservation],
            Self::NoVictims(findings) if findings.is_reserved => vec![Help::Change, Help::Reservation],
            Self::NoVictims(_) => vec![Help::Change],
            Self::Unanswered(plugin) => vec![Help::Answer(*plugin)],
            // More room would only have it break the plugin again, for everyone.
            Self::BrokenPlugin(_) => demand.plugins(&index.shapes).map(Help::NewVerdicts).collect(),
        };
        if self.concerns_room() && has_unjudged_nodes {
            helps.push(Help::NextRound);
        } else if self.concerns_room() {
            let (judges, kinds) = (judges(demand, index), &index.plugins.kinds);
            helps.extend(demand.parts.iter().map(|part| Help::Room(part.shape)));
            helps.extend(judges.map(Help::NewVerdicts));
            let watchers = judges & (kinds.watch_tasks | kinds.ledgers | kinds.group_filters);
            if !watchers.is_empty() || seeks_networked_devices(demand, index) {
                helps.push(Help::TaskChange);
            }
        }
        helps
    }

    /// Whether only nodes that gain room can help, so that the room which it lacks can be counted down.
    pub(crate) fn only_gains_help(&self, demand: &Demand, index: &Index) -> bool {
        let kinds = &index.plugins.kinds;
        self.concerns_room()
            && (judges(demand, index) & (kinds.outside | kinds.watch_tasks)).is_empty()
            && !seeks_networked_devices(demand, index)
    }
}

/// The plugins that can keep a demand off a node.
fn judges(demand: &Demand, index: &Index) -> PluginSet {
    let kinds = &index.plugins.kinds;
    demand.plugins(&index.shapes) & (kinds.pre_filters | kinds.filters | kinds.ledgers | kinds.group_filters)
}

/// A task that leaves one node may free such a device for all others.
fn seeks_networked_devices(demand: &Demand, index: &Index) -> bool {
    demand.parts.iter().any(|part| index.shapes[part.shape].footprint.seeks_networked_devices())
}
