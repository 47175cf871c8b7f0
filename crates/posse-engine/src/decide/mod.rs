//! Decides what to do for one gang.

pub(crate) mod timeline;
pub(crate) mod victims;

use foldhash::HashMap;
use posse_model::NodeId;

use crate::quota::Payer;
use crate::search::Request;
use crate::state::gang::GangRecord;

/// The gang that a decision is for.
#[derive(Clone, Copy)]
pub(crate) struct Seeker<'a> {
    pub(crate) gang: &'a GangRecord,
    pub(crate) payer: &'a Payer,
    pub(crate) request: Request<'a>,
    /// For a node that a filter calls "not now", how many choices of victims have not changed its mind.
    pub(crate) tries: Option<&'a HashMap<NodeId, u32>>,
}
