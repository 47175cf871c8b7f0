//! Gives each claim that waits for its first consumer a volume, so that two tasks never count on the same one.

use posse::plugin::{Context, Ledger, NodeId, Plugin, Verdict};
use posse::{Cause, Node, PlacedTask, TaskInfo};

use super::listed;
use crate::storage::SharedStorage;

/// The task annotation that lists such claims.
pub(crate) const OPEN_CLAIMS: &str = "open-claims";

pub(super) fn plugin(storage: SharedStorage) -> Plugin {
    storage.lock().forget_picks();
    Plugin::new().ledger(Claims(storage)).only(has_claims).key(|task, key| {
        key.add(task.needs().annotations().get(OPEN_CLAIMS));
    })
}

fn has_claims(task: &TaskInfo) -> bool {
    listed(task, OPEN_CLAIMS).next().is_some()
}

struct Claims(SharedStorage);

impl Ledger for Claims {
    fn add(&mut self, task: &PlacedTask, node: &Node) {
        if has_claims(task) {
            let mut storage = self.0.lock();
            let picks = storage.pick_all(listed(task, OPEN_CLAIMS), node.name(), node.labels());
            picks.into_iter().flatten().for_each(|(claim, pick)| storage.hold(claim, pick));
        }
    }

    fn remove(&mut self, task: &PlacedTask, _: &Node) {
        listed(task, OPEN_CLAIMS).for_each(|claim| self.0.lock().let_go(claim));
    }

    fn check(&self, cx: &Context<'_>, task: &TaskInfo, node: NodeId) -> Verdict {
        let node = cx.cluster().node(node);
        match self.0.lock().pick_all(listed(task, OPEN_CLAIMS), node.name(), node.labels()) {
            Some(_) => Verdict::Fits,
            None => Verdict::Never(Cause::new("with no volume for its claim")),
        }
    }
}
