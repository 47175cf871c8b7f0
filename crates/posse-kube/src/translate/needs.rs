//! What a pod asks of its node and of the pods around it.

use std::slice;

use posse::{Name, Needs, Spread};

use super::digest;
use super::node::CLUSTER;
use super::tags::{PodSelector, Tags};
use crate::dra::requests::PodDevices;
use crate::objects::{Pod, SpreadConstraint};
use crate::plugins::{ATTACHED, BOUND_VOLUMES, OPEN_CLAIMS};
use crate::storage::ClaimState;
use crate::world::World;

/// As much as the strongest preference, which is how kube-scheduler weighs the two.
const SOFT_SPREAD_WEIGHT: i32 = -100;

/// What a pod has to do with the pods of one selector, by the values of a node label.
pub(crate) enum Relation<'a> {
    Near,
    Apart,
    Prefers(i32),
    Spread(&'a SpreadConstraint),
}

/// Of another scheduler's pod, only what binds others counts.
pub(crate) fn relations(pod: &Pod, is_ours: bool) -> Vec<(Relation<'_>, PodSelector, &Name)> {
    let (mut relations, of_terms) = (Vec::new(), |terms| PodSelector::of_terms(terms, &pod.metadata));
    if let Some(affinity) = &pod.affinity {
        let (near, apart) = (&affinity.pod_affinity, &affinity.pod_anti_affinity);
        for term in &apart.required {
            relations.push((Relation::Apart, of_terms(slice::from_ref(term)), &term.topology_key));
        }
        // One pod has to match all the terms, so they share a selector.
        for term in near.required.iter().filter(|_| is_ours) {
            relations.push((Relation::Near, of_terms(&near.required), &term.topology_key));
        }
        for (sign, rules) in [(1, near), (-1, apart)].into_iter().filter(|_| is_ours) {
            for (weight, term) in rules.preferred.iter().map(|rule| (rule.weight, &rule.pod_affinity_term)) {
                let prefers = Relation::Prefers(weight.saturating_mul(sign));
                relations.push((prefers, of_terms(slice::from_ref(term)), &term.topology_key));
            }
        }
    }
    for spread in pod.spreads.iter().filter(|_| is_ours) {
        let is_soft = spread.when_unsatisfiable == "ScheduleAnyway";
        let relation = if is_soft { Relation::Prefers(SOFT_SPREAD_WEIGHT) } else { Relation::Spread(spread) };
        relations.push((relation, PodSelector::of_spread(spread, &pod.metadata), &spread.topology_key));
    }
    relations
}

pub(crate) struct Wishes {
    pub(crate) needs: Needs,
    /// Why no node may be chosen for it yet.
    pub(crate) hold: Option<String>,
    pub(crate) is_protected: bool,
    pub(crate) priority: i32,
}

impl Wishes {
    pub(crate) fn of(
        pod: &Pod,
        devices: Option<&PodDevices>,
        is_ours: bool,
        world: &World,
        tags: &Tags,
    ) -> Self {
        let is_replaced = |name: &Name| devices.is_some_and(|devices| devices.wishes.replaced.contains(name));
        let requests = pod
            .requests
            .iter()
            .filter(|(name, _)| !is_replaced(name))
            .fold(Needs::new(), |needs, (name, amount)| needs.request(name, amount));
        let priority =
            pod.metadata.annotations.get("volcano.sh/task-priority").and_then(|text| text.parse().ok());
        let mut wishes = Self {
            needs: requests.clone(),
            hold: None,
            is_protected: is_protected(pod),
            priority: priority.unwrap_or(pod.priority),
        };
        wishes.add_neighbours(pod, is_ours, world, tags);
        wishes.add_volumes(pod, is_ours, world);
        if is_ours {
            wishes.add_nodes(pod);
            wishes.add_budget(pod, world);
        }
        if let Some(devices) = devices {
            wishes.also(|needs| devices.wishes.add_to(needs));
            wishes.hold = devices.hold.clone().or(wishes.hold);
        }
        if let Some(key) = shared_gpu(pod) {
            wishes.hold = Some(format!("it asks for a part of a GPU by {key}, which posse does not provide"));
        }
        if pod.is_gated {
            wishes.hold = Some("it has scheduling gates".to_owned());
        }
        if let Err(invalid) = wishes.needs.check() {
            // If it is bound all the same, it still takes up room.
            wishes.needs = if requests.check().is_ok() { requests } else { Needs::new() };
            wishes.hold = Some(format!("posse cannot use its spec: {invalid}"));
        }
        wishes
    }

    pub(crate) fn digest(&self) -> u64 {
        digest((&self.needs, self.is_protected, self.priority))
    }

    fn also(&mut self, add: impl FnOnce(Needs) -> Needs) {
        self.needs = add(std::mem::take(&mut self.needs));
    }

    fn add_neighbours(&mut self, pod: &Pod, is_ours: bool, world: &World, tags: &Tags) {
        self.also(|needs| pod.ports.iter().cloned().fold(needs, Needs::port));
        self.also(|needs| tags.of(&pod.metadata, &world.namespaces).fold(needs, Needs::tag));
        for (relation, selector, label) in relations(pod, is_ours) {
            let tag = selector.tag();
            self.also(|needs| match relation {
                Relation::Near => needs.near(tag, label),
                Relation::Apart => needs.apart_from(tag, label),
                Relation::Prefers(weight) => needs.prefer_near(weight, tag, label),
                Relation::Spread(spread) => needs.spread(
                    Spread::new(tag, label)
                        .max_skew(spread.max_skew)
                        .min_domains(spread.min_domains.unwrap_or(1))
                        .honour_selector(spread.node_affinity_policy != "Ignore")
                        .honour_taints(spread.node_taints_policy == "Honor"),
                ),
            });
        }
    }

    fn add_nodes(&mut self, pod: &Pod) {
        self.also(|needs| {
            pod.node_selector.iter().fold(needs, |needs, (key, value)| needs.select(key, value))
        });
        for rules in pod.affinity.iter().map(|affinity| &affinity.node_affinity) {
            if let Some(required) = &rules.required {
                // With no term it matches no node, as an empty term does.
                let terms = required.terms.iter().map(|term| term.0.clone());
                let terms = terms.chain(required.terms.is_empty().then(Vec::new));
                self.also(|needs| terms.fold(needs, Needs::affinity));
            }
            for rule in &rules.preferred {
                self.also(|needs| needs.prefer_nodes(rule.weight, rule.preference.0.clone()));
            }
        }
        for toleration in &pod.tolerations {
            match toleration.spelt(if toleration.key.is_empty() { "*" } else { &toleration.key }) {
                Ok(text) => self.also(|needs| needs.tolerate(text.as_str())),
                Err(cause) => self.hold = Some(cause),
            }
        }
    }

    fn add_volumes(&mut self, pod: &Pod, is_ours: bool, world: &World) {
        let (mut bound, mut open, mut attached) = (Vec::new(), Vec::new(), Vec::new());
        for key in &pod.claims {
            let storage = world.storage.lock();
            let modes = storage.claims.get(key).map(|claim| &claim.spec.access_modes);
            if modes.into_iter().flatten().any(|mode| mode == "ReadWriteOncePod") {
                self.also(|needs| needs.tag(key).apart_from(key, CLUSTER));
            }
            attached.extend(storage.limited_driver(key).map(|driver| format!("{driver}={key}")));
            match storage.state(key) {
                Ok(ClaimState::Bound(volume)) if storage.reach(&volume).is_empty() => {}
                Ok(ClaimState::Bound(volume)) => bound.push(volume.to_string()),
                Ok(ClaimState::Open) => open.push(key.to_string()),
                Err(cause) => self.hold = Some(cause),
            }
        }
        for (annotation, names) in [(BOUND_VOLUMES, bound), (OPEN_CLAIMS, open), (ATTACHED, attached)] {
            if (is_ours || annotation == ATTACHED) && !names.is_empty() {
                self.also(|needs| needs.annotate(annotation, names.join(" ")));
            }
        }
    }

    fn add_budget(&mut self, pod: &Pod, world: &World) {
        let mut budgets = world.budgets_of(&pod.metadata);
        if let Some((key, _)) = budgets.next() {
            self.also(|needs| needs.annotate("disruption-budget", key));
        }
        // The API server evicts no pod that has two.
        self.is_protected |= budgets.next().is_some();
    }
}

/// The key by which a pod asks Volcano or KAI for a part of a GPU. Only that scheduler could tell its node which.
fn shared_gpu(pod: &Pod) -> Option<&str> {
    let is_shared = |name: &&str| name.starts_with("volcano.sh/vgpu-") || name.starts_with("volcano.sh/gpu-");
    let annotated =
        ["gpu-fraction", "gpu-memory"].into_iter().find(|key| pod.metadata.annotations.get(key).is_some());
    pod.requests.iter().map(|(name, _)| name.as_str()).find(is_shared).or(annotated)
}

/// Whether Volcano's `preemptable` leaves an object open to eviction. Anything but true shields it.
pub(super) fn is_preemptable(meta: &crate::objects::Meta) -> bool {
    let is_true = |text: &Name| ["1", "t", "true"].contains(&text.to_ascii_lowercase().as_str());
    meta.marking("volcano.sh/preemptable").is_none_or(is_true)
}

fn is_protected(pod: &Pod) -> bool {
    pod.metadata.namespace == "kube-system"
        || ["system-cluster-critical", "system-node-critical"].contains(&pod.priority_class.as_str())
        || !is_preemptable(&pod.metadata)
}
