//! `PreFilterPredicates` as a pre-filter, and `Predicates` and `PreemptionPredicates` as a confirm.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::{FutureExt, StreamExt, stream};
use posse::plugin::{
    Candidates, Confirm, Context, Depends, Plugin, PluginResult, PreFilter, Proposal, Verdict, Verdicts,
};
use posse::{Cause, Name, PlacedTask, TaskInfo};

use crate::{Fit, Predicates, ResourceManager, si};

/// The task annotation with the key of the ask that the pre-filter is asked about.
pub(crate) const ASKED_ABOUT: &str = "ask";
/// The annotation of a task that stands for no ask, so that the resource manager is not asked about it.
pub(crate) const TRIAL: &str = "trial";
/// The same as a plugin's, for the calls that no plugin makes.
pub(crate) const DEADLINE: Duration = Duration::from_secs(10);
const CHECKS_AT_ONCE: usize = 32;

pub(super) fn plugin(manager: Option<Arc<dyn ResourceManager>>) -> Plugin {
    let Some(manager) = manager.filter(|manager| manager.predicates().is_some()) else {
        return Plugin::new();
    };
    let callbacks = Callbacks(manager);
    let plugin = Plugin::new().pre_filter(callbacks.clone()).confirm(callbacks).depends_on(Depends::Outside);
    plugin.only(|task| task.needs().annotations().get(TRIAL).is_none()).key(|task, key| {
        key.add(task.needs().annotations().get(ASKED_ABOUT));
    })
}

#[derive(Clone)]
struct Callbacks(Arc<dyn ResourceManager>);

impl Callbacks {
    fn predicates(&self) -> PluginResult<&dyn Predicates> {
        Ok(self.0.predicates().ok_or("the resource manager no longer has predicates")?)
    }

    async fn refusal(&self, task: &PlacedTask, victims: Option<&Vec<String>>) -> PluginResult<Option<Cause>> {
        let (allocation_key, node_id) = (task.name().to_string(), task.node().to_string());
        let Some(victims) = victims else {
            let fit =
                self.predicates()?.predicates(si::PredicatesArgs { allocation_key, node_id, allocate: true });
            return Ok(match fit.await? {
                Fit::Allowed => None,
                Fit::Refused(reason) => Some(Cause::new("refused by Predicates:").detail(&reason)),
            });
        };
        let (preempt_allocation_keys, start_index) = (victims.clone(), victims.len() as i32 - 1);
        let args =
            si::PreemptionPredicatesArgs { allocation_key, node_id, preempt_allocation_keys, start_index };
        let answer = self.predicates()?.preemption_predicates(args).await?;
        let is_allowed = answer.success && (0..=start_index).contains(&answer.index);
        Ok((!is_allowed).then(|| Cause::new("refused by PreemptionPredicates")))
    }
}

impl PreFilter for Callbacks {
    async fn candidates(&self, cx: &Context<'_>, task: &TaskInfo) -> PluginResult<Candidates> {
        let key = task.needs().annotations().get(ASKED_ABOUT).cloned().unwrap_or_else(|| task.name());
        let args = si::PreFilterPredicatesArgs {
            allocation_key: key.to_string(),
            allocate: !cx.is_for_reservation(),
        };
        let answer = self.predicates()?.pre_filter_predicates(args).await?;
        Ok(match (answer.success, answer.feasible_nodes) {
            (false, _) => Candidates::None(Cause::new("failed PreFilterPredicates")),
            (true, nodes) if nodes.is_empty() => Candidates::All,
            (true, nodes) => {
                Candidates::These(nodes.keys().filter_map(|node| cx.cluster().find(node)).collect())
            }
        })
    }
}

impl Confirm for Callbacks {
    async fn confirm(&self, cx: &Context<'_>, proposal: &Proposal, verdicts: &mut Verdicts) -> PluginResult {
        let mut victims: HashMap<&Name, Vec<String>> = HashMap::default();
        for victim in proposal.victims() {
            victims.entry(victim.node()).or_default().push(victim.name().to_string());
        }
        let check = |task| {
            let node = PlacedTask::node(task);
            self.refusal(task, victims.get(node)).map(move |refusal| (node, refusal))
        };
        let mut answers = stream::iter(proposal.tasks()).map(check).buffered(CHECKS_AT_ONCE);
        while let Some((node, refusal)) = answers.next().await {
            if let Some((node, cause)) = cx.cluster().find(node).zip(refusal?) {
                verdicts.set(node, Verdict::NotNow(cause));
            }
        }
        Ok(())
    }
}
