//! Keeps the volumes on each node within what its CSI drivers can attach.

use foldhash::HashMap;
use posse::plugin::{Context, Ledger, NodeId, Plugin, Verdict};
use posse::{Cause, Name, Node, PlacedTask, TaskInfo};

use super::listed;

/// The task annotation that lists its volumes as `DRIVER=CLAIM`, for the drivers that have limits.
pub(crate) const ATTACHED: &str = "attached";
/// Followed by a driver, the node label that has its limit.
pub(crate) const ATTACH_LIMIT: &str = "posse.dev/attach-limit/";

pub(super) fn plugin() -> Plugin {
    Plugin::new()
        .ledger(Attachments::default())
        .self_contained()
        .only(|task| volumes(task).next().is_some())
        .key(|task, key| {
            key.add(task.needs().annotations().get(ATTACHED));
        })
}

/// Each as its driver and its claim.
fn volumes(task: &TaskInfo) -> impl Iterator<Item = (&str, &str)> {
    listed(task, ATTACHED).filter_map(|volume| volume.split_once('='))
}

/// By node and driver, how many tasks use each claim.
#[derive(Clone, Default)]
struct Attachments(HashMap<(Name, Name), HashMap<Name, u32>>);

impl Ledger for Attachments {
    fn add(&mut self, task: &PlacedTask, node: &Node) {
        for (driver, claim) in volumes(task) {
            *self
                .0
                .entry((node.name().clone(), driver.into()))
                .or_default()
                .entry(claim.into())
                .or_default() += 1;
        }
    }

    fn remove(&mut self, task: &PlacedTask, node: &Node) {
        for (driver, claim) in volumes(task) {
            let place = (node.name().clone(), driver.into());
            let Some(claims) = self.0.get_mut(&place) else { continue };
            if let Some(users @ 2..) = claims.remove(claim) {
                claims.insert(claim.into(), users - 1);
            } else if claims.is_empty() {
                self.0.remove(&place);
            }
        }
    }

    fn check(&self, cx: &Context<'_>, task: &TaskInfo, node: NodeId) -> Verdict {
        let node = cx.cluster().node(node);
        let is_full = |driver: &&str| {
            let limit =
                node.labels().get(&format!("{ATTACH_LIMIT}{driver}")).and_then(|limit| limit.parse().ok());
            let attached = self.0.get(&(node.name().clone(), (*driver).into()));
            let is_new = |claim| attached.is_none_or(|attached| !attached.contains_key(claim));
            let new = volumes(task).filter(|(of, claim)| of == driver && is_new(*claim)).count();
            new > 0 && limit.is_some_and(|limit: usize| attached.map_or(0, HashMap::len) + new > limit)
        };
        match volumes(task).map(|(driver, _)| driver).find(is_full) {
            Some(driver) => Verdict::NotNow(Cause::new("at the attach limit of").detail(driver)),
            None => Verdict::Fits,
        }
    }
}
