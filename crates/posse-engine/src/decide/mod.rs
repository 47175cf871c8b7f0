//! Deciders: functions from a trial and a gang to the content of a [`Plan`](crate::state::Plan), or else to what
//! blocks the gang.
//!
//! They only read and try. A turn commits what they return, and an explanation shows it.

mod blocked;
pub(crate) mod idle;
mod rules;
pub(crate) mod takers;
pub(crate) mod timeline;
pub(crate) mod victims;

use foldhash::HashMap;
use posse_model::NodeId;
use posse_model::cluster::{PlacedTask, PlacementId};
use posse_plugin::Verdicts;

pub(crate) use blocked::{Blocked, Help};
pub(crate) use rules::{EvictionRules, Rules};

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

/// Where a gang stands to the one that has the reservation.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Precedence {
    /// The reservation does not count.
    Ignored,
    /// Its turn comes earlier.
    Ahead,
    Behind,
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
    pub(crate) reservation: Precedence,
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
