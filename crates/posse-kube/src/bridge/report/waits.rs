//! Why gangs wait, in the words that their pods and PodGroups show.

use foldhash::HashMap;
use posse::{Explanation, Name, Outcome, Reason, Time};

use super::View;
use crate::bridge::Tracked;
use crate::bridge::gangs::Group;
use crate::bridge::progress::Progress;
use crate::objects::Node;
use crate::translate::digest;
use crate::workloads::{Lineage, upkeep};

/// Autoscalers add nodes for the pods that have this reason, and for no others.
pub(super) const UNSCHEDULABLE: &str = "Unschedulable";
pub(super) const WAITING: &str = "Waiting";
/// It comes between a reason and each of its details.
pub(super) const BEFORE_DETAIL: &str = ". ";

/// Why pods have no node.
#[derive(Clone)]
pub(crate) struct Wait {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
    /// Whether posse has been asked, so that it can say more.
    pub(super) has_details: bool,
    pub(super) has_promise: bool,
    /// Whether posse has the gang, and its minimum waits.
    pub(super) is_for_minimum: bool,
    /// The ProvisioningRequest that its pods' nodes come by, and the class of that.
    pub(super) provisioning: Option<(Name, Name)>,
}

impl Wait {
    /// `of_gang` is why its gang waits.
    pub(crate) fn of_pod(pod: &Tracked, of_gang: Option<&Self>) -> Option<Self> {
        pod.obstacle().map(Self::for_now).or(of_gang.cloned()).filter(|_| pod.is_unseated())
    }

    fn of(reason: &Reason) -> Self {
        let has_promise = matches!(reason, Reason::AwaitingRoom { .. } | Reason::AwaitingVictims { .. });
        Self {
            reason: if reason.would_more_nodes_help() { UNSCHEDULABLE } else { WAITING },
            message: reason.to_string(),
            has_details: !has_promise
                && !matches!(reason, Reason::TooFewTasks { .. } | Reason::Draining { .. }),
            has_promise,
            is_for_minimum: !has_promise,
            provisioning: None,
        }
    }

    /// To posse, a node that is drained or not ready has a taint like any other, which it takes to be there for good.
    fn without_never(self) -> Self {
        Self {
            message: self.message.replacen(
                "would never fit these nodes",
                "would not fit the nodes that are in service",
                1,
            ),
            ..self
        }
    }

    fn for_now(message: &str) -> Self {
        Self {
            reason: WAITING,
            message: message.to_owned(),
            has_details: false,
            has_promise: false,
            is_for_minimum: false,
            provisioning: None,
        }
    }
}

/// A message without its figures and its details. Two that agree in this say the same.
pub(super) fn gist(message: &str) -> u64 {
    let reason = message.split(BEFORE_DETAIL).next().unwrap_or_default();
    digest(reason.chars().filter(|c| !c.is_ascii_digit()).collect::<String>())
}

/// What follows a reason: the gang's place in line, and why it evicts nobody.
pub(super) fn details(explanation: &Explanation) -> String {
    let details = [
        explanation.place_in_line.map(|place| format!("Place in line: {place}")),
        explanation.no_eviction.as_ref().map(|why| format!("It evicts nobody: {why}")),
    ];
    details.into_iter().flatten().flat_map(|detail| [BEFORE_DETAIL.to_owned(), detail]).collect()
}

/// Why each of these gangs waits. Of those whose extra pods wait, only `explained` are looked at.
pub(in crate::bridge) async fn waits(
    view: &View<'_>,
    gangs: &[Name],
    explained: usize,
    now: Time,
) -> posse::Result<HashMap<Name, Wait>> {
    let has_unseated = |name: &Name| view.pods.of_gang(name).any(|(_, pod)| pod.is_unseated());
    let is_short = |name: &Name, group: &Group| {
        matches!(group.progress, Progress::Lost(_)) || view.pods.of_gang(name).next().is_none()
    };
    let groups = gangs.iter().filter_map(|name| Some((name, view.gangs.all.get(name)?)));
    let groups: Vec<(&Name, &Group)> =
        groups.filter(|(name, group)| has_unseated(name) || is_short(name, group)).collect();
    let reasons = if groups.is_empty() { Vec::new() } else { view.posse.reasons().await? };
    let mut reasons: HashMap<Name, Reason> = reasons.into_iter().collect();
    let elastic = groups
        .iter()
        .filter(|(name, group)| group.told.is_some() && !reasons.contains_key(*name) && has_unseated(name));
    let mut elastic: Vec<&Name> = elastic.map(|(name, _)| *name).collect();
    // Each report takes others, so that all get their turn.
    elastic.sort_by_cached_key(|name| digest((name, now)));
    elastic.truncate(explained);
    for name in elastic.iter().copied() {
        if let Outcome::Waits(reason) = view.posse.explain_without_forecast(name).await?.outcome {
            reasons.insert(name.clone(), reason);
        }
    }
    let is_out = |node: &Node| {
        node.spec.unschedulable || node.status.ready.as_ref().is_some_and(|ready| ready != "True")
    };
    let has_nodes_out = !groups.is_empty() && view.world.nodes.values().any(is_out);
    let wait = |(name, group): (&Name, &Group)| {
        let wait = match (&group.trouble, reasons.get(name)) {
            (Some(trouble), _) => Wait::for_now(trouble),
            (_, Some(Reason::TooFewTasks { .. }) | None)
                if let Some(cause) = lack_of_pods(view, name, group) =>
            {
                Wait::for_now(&cause)
            }
            (_, Some(Reason::Queued | Reason::AwaitingPlugin { .. }) | None) => return None,
            (_, Some(reason)) if has_nodes_out => Wait::of(reason).without_never(),
            (_, Some(reason)) => Wait::of(reason),
        };
        Some((name.clone(), Wait { is_for_minimum: wait.is_for_minimum && !elastic.contains(&name), ..wait }))
    };
    Ok(groups.into_iter().filter_map(wait).collect())
}

/// Why posse has too few of a gang's pods, where more is known than their number.
fn lack_of_pods(view: &View<'_>, name: &Name, group: &Group) -> Option<String> {
    let pods = || view.pods.of_gang(name);
    let stuck = || {
        pods().find_map(|(key, pod)| {
            let is_terminating = pod.object.metadata.deleted_by.is_some() && !pod.object.has_ended();
            let node = pod.node().filter(|node| is_terminating && view.world.is_silent(node))?;
            let owner = upkeep::awaits_termination(&Lineage::of(&pod.object.metadata, view.world))?;
            Some(format!("pod {key} cannot finish terminating, since node {node} has stopped reporting, and its {owner} makes no replacement until it has gone"))
        })
    };
    let held = || {
        pods()
            .filter(|(_, pod)| pod.is_unseated())
            .find_map(|(key, pod)| Some(format!("pod {key} waits: {}", pod.obstacle()?)))
    };
    let kept = || {
        pods().find_map(|(_, pod)| {
            Some(format!(
                "the room of the lost pod {} is kept for its replacement",
                pod.stands_in_for.as_ref()?
            ))
        })
    };
    group.told.as_ref()?.deadlock.clone().or_else(stuck).or_else(held).or_else(kept)
}
