//! Refuses nodes that are cordoned, overused, kept for another scheduler or out of a volume's reach.
//!
//! These are no taints or selectors, since a topology spread would then leave such nodes out of its count.

use posse::plugin::{Ask, Context, Filter, Plugin, PluginResult, Verdict, Verdicts};
use posse::{Cause, Needs, Requirement, Taint};

use super::listed;
use crate::storage::SharedStorage;

/// The label of a cordoned node.
pub(crate) const UNSCHEDULABLE: &str = "posse.dev/unschedulable";
/// Followed by a resource, the label of a node whose pods ask for more of that than it has.
pub(crate) const OVERUSED: &str = "posse.dev/overused/";
/// The label of a node that is kept for another scheduler's pod, with that pod's priority.
pub(crate) const NOMINATED: &str = "posse.dev/nominated";
/// The task annotation that lists its volumes which not every node reaches.
pub(crate) const BOUND_VOLUMES: &str = "volumes";

pub(super) fn plugin(storage: SharedStorage) -> Plugin {
    Plugin::new().filter(NodeRules(storage)).key(|task, key| {
        let needs = task.needs();
        key.add((task.gang().priority(), needs.tolerations(), needs.annotations().get(BOUND_VOLUMES)));
        for (resource, _) in needs.requests().iter() {
            key.add(resource);
        }
    })
}

pub(crate) fn tolerates_cordon(needs: &Needs) -> bool {
    !needs.tolerations().is_empty()
        && Taint::try_from("node.kubernetes.io/unschedulable:NoSchedule")
            .is_ok_and(|taint| needs.tolerations().iter().any(|toleration| toleration.tolerates(&taint)))
}

struct NodeRules(SharedStorage);

impl Filter for NodeRules {
    fn filter(&mut self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult {
        let (cluster, needs) = (cx.cluster(), ask.task().needs());
        let labelled = |key: &str| cluster.matching(&Requirement::exists(key), ask.nodes());
        if !tolerates_cordon(needs) {
            verdicts.set_all(&labelled(UNSCHEDULABLE), Verdict::Never(Cause::new("cordoned")));
        }
        let outranking = Requirement::above(NOMINATED, i64::from(ask.task().gang().priority()) - 1);
        let cause = Cause::new("kept for another scheduler's pod");
        verdicts.set_all(&cluster.matching(&outranking, ask.nodes()), Verdict::Never(cause));
        for (resource, _) in needs.requests().iter() {
            let cause = Cause::new("with more than they have of").detail(resource);
            verdicts.set_all(&labelled(&format!("{OVERUSED}{resource}")), Verdict::Never(cause));
        }
        for volume in listed(ask.task(), BOUND_VOLUMES) {
            let reach = self.0.lock().reach(volume);
            let is_out =
                |node: &_| !reach.iter().all(|selector| selector.matches(cluster.node(*node).labels()));
            let cause = Cause::new("out of reach of the volume").detail(volume);
            verdicts.set_all(&ask.nodes().iter().filter(is_out).collect(), Verdict::Never(cause));
        }
        Ok(())
    }
}
