//! Tells domains that are alike, so that a costly search runs on only one of them.

use posse_model::cluster::DomainId;

use super::{Scope, Search};
use crate::search::demand::Anchor;

const OPEN: i64 = -1;
const CLOSE: i64 = -2;

impl Search<'_> {
    /// Scopes with equal likenesses hold the same layouts. `None` where more than room tells them apart.
    pub(super) fn likeness(&self, scope: Scope) -> Option<Vec<i64>> {
        // A subgroup that may run anywhere can straddle the edge of the scope, so the neighbours matter too.
        let is_free = self
            .demand
            .kinds
            .iter()
            .all(|kind| kind.anchor == Anchor::Free && !(kind.is_anywhere && kind.depth > 0));
        let mut likeness = Vec::new();
        self.describe(
            scope.filter(|_| is_free && !self.can_be_refused && !self.seeks_named_devices)?,
            &mut likeness,
        );
        Some(likeness)
    }

    fn describe(&self, domain: DomainId, likeness: &mut Vec<i64>) {
        let (store, domain) = (&self.trial.nodes.store, self.topology().domain(domain));
        let shapes = || (0..self.demand.parts.len()).map(|part| self.shape(part));
        for node in domain.members.iter().filter(|node| shapes().any(|shape| shape.view().slots(**node) > 0))
        {
            for shape in shapes() {
                likeness.push(shape.view().slots(*node).into());
                likeness.extend(shape.footprint.amounts().map(|(resource, _)| store.free(*node, resource)));
            }
            likeness.push(store.free_devices(*node).len() as i64);
            likeness.extend(store.free_devices(*node).map(i64::from));
        }
        for child in &domain.children {
            likeness.push(OPEN);
            self.describe(*child, likeness);
            likeness.push(CLOSE);
        }
    }
}
