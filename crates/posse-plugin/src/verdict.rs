use std::sync::Arc;

use posse_model::{Cause, NodeId, NodeSet};

/// Past this many causes in one answer, details are dropped, and then codes too.
const MAX_CAUSES: usize = 16;

/// What a plugin says of one node or domain.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The task may run there.
    Fits,
    /// It may not, because of what runs there now.
    NotNow(Cause),
    /// It may not, whatever runs there.
    Never(Cause),
}

impl Verdict {
    /// The cause, unless the task fits.
    pub fn cause(&self) -> Option<&Cause> {
        match self {
            Self::Fits => None,
            Self::NotNow(cause) | Self::Never(cause) => Some(cause),
        }
    }

    fn with_cause(&self, cause: Cause) -> Self {
        if matches!(self, Self::Never(_)) { Self::Never(cause) } else { Self::NotNow(cause) }
    }
}

/// What a pre-filter says of a task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Candidates {
    /// Any node may do.
    All,
    /// Only these may.
    These(NodeSet),
    /// No node will.
    None(Cause),
}

/// A plugin's verdicts on many nodes. A node that it does not mention fits, and a node's first refusal stands.
#[derive(Clone, Debug, Default)]
pub struct Verdicts {
    pub(crate) refused: NodeSet,
    pub(crate) refusals: Vec<(Verdict, NodeSet)>,
    /// By node. Those past the end are 0.
    pub(crate) scores: Option<Arc<Vec<i32>>>,
}

impl Verdicts {
    /// Gives the verdict on one node.
    pub fn set(&mut self, node: NodeId, verdict: Verdict) {
        if verdict != Verdict::Fits && !self.refused.contains(node) {
            self.refused.set(node, true);
            self.nodes_with(verdict).set(node, true);
        }
    }

    /// Gives the same verdict on many nodes.
    pub fn set_all(&mut self, nodes: &NodeSet, verdict: Verdict) {
        let new = nodes.without(&self.refused);
        if verdict != Verdict::Fits && !new.is_empty() {
            self.refused.union_with(&new);
            self.nodes_with(verdict).union_with(&new);
        }
    }

    /// Gives a node a score, for a plugin that [says it will](crate::Plugin::scores_in_filter). By default it is 0.
    pub fn set_score(&mut self, node: NodeId, score: i32) {
        if score != self.score(node) {
            let scores = Arc::make_mut(self.scores.get_or_insert_default());
            scores.resize(scores.len().max(node.index() + 1), 0);
            scores[node.index()] = score;
        }
    }

    /// The score that a node was given, or 0.
    pub fn score(&self, node: NodeId) -> i32 {
        self.scores.as_ref().and_then(|scores| scores.get(node.index())).copied().unwrap_or(0)
    }

    /// The nodes that were refused.
    pub fn refused(&self) -> &NodeSet {
        &self.refused
    }

    /// Each distinct refusal with its nodes.
    pub fn refusals(&self) -> impl Iterator<Item = (&Verdict, &NodeSet)> {
        self.refusals.iter().map(|(verdict, nodes)| (verdict, nodes))
    }

    fn nodes_with(&mut self, verdict: Verdict) -> &mut NodeSet {
        let find = |verdict: &Verdict| self.refusals.iter().position(|(known, _)| known == verdict);
        let verdict = match verdict.cause() {
            Some(cause) if self.refusals.len() >= MAX_CAUSES && find(&verdict).is_none() => {
                let plain = verdict.with_cause(Cause::new(cause.code()));
                let has_room = self.refusals.len() < 2 * MAX_CAUSES || find(&plain).is_some();
                if has_room { plain } else { verdict.with_cause(Cause::new("refused")) }
            }
            _ => verdict,
        };
        let at = find(&verdict).unwrap_or(self.refusals.len());
        if at == self.refusals.len() {
            self.refusals.push((verdict, NodeSet::new()));
        }
        &mut self.refusals[at].1
    }
}
