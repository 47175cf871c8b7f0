//! Shows the room that takers have been promised, as `nominatedNodeName` on their pods. A new leader reads it there.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use posse::{Name, Posse};

use super::agenda::Agenda;
use super::pods::Pods;
use super::taints::Taints;
use crate::writes::Write;

#[derive(Default)]
pub(super) struct Promises {
    takers: BTreeMap<Name, Taker>,
    /// Whether anything has happened that could have changed a promise.
    pub(super) has_news: bool,
    /// How many nominations have no answer yet.
    under_way: usize,
    pub(super) taints: Taints,
}

#[derive(Default)]
struct Taker {
    /// Whether pods are evicted for it. Otherwise its room may be another scheduler's to clear.
    has_victims: bool,
    nodes: BTreeSet<Name>,
    /// What has been written on each pod, by its UID. The watch may not show that yet.
    written: HashMap<Name, Option<Name>>,
}

impl Promises {
    /// Follows a gang until it has no promise left, and no seat that is not bound.
    pub(super) fn follow(&mut self, gang: Name, has_victims: bool) {
        self.takers.entry(gang).or_default().has_victims |= has_victims;
        self.has_news = true;
    }

    /// Whether evictions have to wait, since their takers' room does not show yet.
    pub(super) fn is_writing(&self) -> bool {
        self.under_way > 0 || self.taints.is_adding()
    }

    pub(super) fn settle_nomination(&mut self) {
        self.under_way -= 1;
    }

    pub(super) fn advance(&mut self, pods: &Pods, posse: &Posse, agenda: &mut Agenda) {
        if !std::mem::take(&mut self.has_news) || self.takers.is_empty() {
            return;
        }
        let writes = agenda.outbox.urgent.len();
        self.takers.retain(|gang, taker| taker.advance(gang, pods, posse, agenda));
        self.under_way += agenda.outbox.urgent.len() - writes;
        let nodes =
            self.takers.values().flat_map(|taker| taker.nodes.iter().map(|node| (node, taker.has_victims)));
        self.taints.want(nodes, agenda);
    }
}

impl Taker {
    /// False once there is nothing left to show.
    fn advance(&mut self, gang: &Name, pods: &Pods, posse: &Posse, agenda: &mut Agenda) -> bool {
        let status = posse.status(gang).ok();
        // Its tasks may have been placed since the last event that the bridge has heard.
        let has_promise = status.as_ref().is_some_and(|status| !status.promised.is_empty());
        let tasks = status.iter().flat_map(|status| status.promised.iter().chain(&status.tasks));
        let nodes: HashMap<Name, &Name> = tasks.map(|task| (task.name(), task.node())).collect();
        self.nodes.clear();
        for (key, pod) in
            pods.of_gang(gang).filter(|(_, pod)| pod.is_ours && pod.is_live() && pod.object.node.is_none())
        {
            let (node, uid) = (nodes.get(key).copied(), &pod.object.metadata.uid);
            self.nodes.extend(node.cloned());
            let shown = self.written.get(uid).unwrap_or(&pod.object.nominated).as_ref();
            if shown != node && (has_promise || node.is_none()) && pod.node().is_none() {
                agenda.outbox.urgent.push_back(Write::nominate(pod.reference(), node));
                self.written.insert(uid.clone(), node.cloned());
            }
        }
        !self.nodes.is_empty()
    }
}
