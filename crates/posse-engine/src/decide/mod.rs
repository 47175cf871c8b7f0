//! Deciders: functions from a trial and a gang to the content of a [`Plan`](crate::state::Plan), or else to what
//! blocks the gang.
//!
//! They only read and try. A turn commits what they return, and an explanation shows it.

mod blocked;
pub(crate) mod idle;
pub(crate) mod passing;
mod rules;
pub(crate) mod takers;
pub(crate) mod timeline;
pub(crate) mod victims;

use foldhash::HashMap;
use posse_model::cluster::{PlacedTask, PlacementId};
use posse_model::{NodeId, NodeSet};
use posse_plugin::Verdicts;

pub(crate) use blocked::{Blocked, Help};
pub(crate) use rules::{EvictionRules, Rules};

use crate::api::change::NEVER;
use crate::ids::GangId;
use crate::plugins::{PluginId, PluginSet};
use crate::quota::Payer;
use crate::search::Request;
use crate::search::demand::{Demand, Picks};
use crate::state::{GangRecord, Passage, Placement};
use crate::trial::Trial;

/// What plugins have refused to one gang so far.
#[derive(Default)]
pub(crate) struct Refusals {
    /// The nodes that each confirm has refused.
    pub(crate) excluded: Vec<(PluginId, Verdicts)>,
    /// For a node that a filter calls "not now", how many choices of victims have not changed its mind.
    pub(crate) tries: HashMap<NodeId, u32>,
}

/// Where a gang stands to those that have reservations.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Precedence<'a> {
    /// No reservation counts.
    Ignored,
    /// Its turn comes before those of these gangs, and after those of the others.
    AheadOf(&'a [GangId]),
    /// It is being moved for this gang, and is behind all others.
    MovedFor(GangId),
}

/// The gang that a decision is for.
#[derive(Clone, Copy)]
pub(crate) struct Seeker<'a> {
    pub(crate) gang: &'a GangRecord,
    pub(crate) payer: &'a Payer,
    pub(crate) demand: &'a Demand,
    pub(crate) picks: &'a Picks,
    pub(crate) refusals: Option<&'a Refusals>,
    /// The id that its new tasks get.
    pub(crate) placement: PlacementId,
    pub(crate) precedence: Precedence<'a>,
}

impl<'a> Seeker<'a> {
    #[inline]
    pub(crate) fn request(&self) -> Request<'a> {
        let excluded = self.refusals.map_or(&[][..], |refusals| &refusals.excluded);
        Request {
            spec: &self.gang.spec,
            demand: self.demand,
            picks: self.picks,
            placement: self.placement,
            excluded,
        }
    }

    /// A placement of these tasks that evicts nobody.
    #[inline]
    fn placement_of(&self, trial: &Trial<'_>, tasks: Vec<PlacedTask>, passage: Passage) -> Placement {
        let confirms = confirms(trial, self.demand);
        Placement {
            gang: self.gang.id,
            tasks,
            evictions: Vec::new(),
            confirms,
            doubts: Vec::new(),
            passage,
            drains_by: None,
        }
    }
}

/// The confirms that have to agree to a placement.
#[inline]
pub(crate) fn confirms(trial: &Trial<'_>, demand: &Demand) -> PluginSet {
    demand.plugins(trial.shapes) & trial.plugins.kinds.confirms & !trial.plugins.not_up()
}

/// The nodes with a maintenance window that a gang's new tasks would run into. `None` if there are none.
#[inline]
pub(crate) fn due_for_maintenance(trial: &Trial<'_>, gang: &GangRecord) -> Option<DueNodes> {
    if trial.nodes.maintenance.is_empty() {
        return None;
    }
    let end = gang.expected_end(trial.now).filter(|end| *end > trial.now);
    let nodes = trial.nodes.maintenance.met_by(trial.now, end.unwrap_or(NEVER)).without(&trial.nodes.hidden);
    (!nodes.is_empty()).then_some(DueNodes { nodes, are_last_resort: end.is_none() })
}

pub(crate) struct DueNodes {
    pub(crate) nodes: NodeSet,
    /// A gang with no estimate takes them if it has no other room.
    are_last_resort: bool,
}
