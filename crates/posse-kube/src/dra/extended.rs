//! Containers' requests for extended resources, such as `nvidia.com/gpu`, that a DeviceClass meets.
//!
//! They stay plain amounts, so that a node with a device plugin will do too. Where a pod is given named devices for
//! them, a claim is made for it.

use std::collections::BTreeSet;

use posse::{Grant, Name};
use serde_json::{Value, json};

use super::Catalog;
use super::requests::DeviceWishes;
use super::selectors::class_key;
use crate::objects::devices::RequestOption;
use crate::objects::{ContainerAsk, Pod, key};

/// Followed by the name of a class, a resource that every class offers.
const OF_CLASS: &str = "deviceclass.resource.kubernetes.io/";
const MAX_POD_NAME_BYTES: usize = 200;

/// The claim that a pod needs for its extended resources on one node.
pub(crate) struct ExtendedPlan {
    /// Its requests, and the pod's `requestMappings`.
    requests: Vec<Value>,
    mappings: Vec<Value>,
    /// Under the names of its requests.
    pub(crate) grants: Vec<Grant>,
}

/// The key of the claim for a pod's extended resources, whether or not it exists.
pub(crate) fn claim_key(pod: &Pod) -> Name {
    let (meta, stated) = (&pod.metadata, pod.extended_claim.as_ref().map(|claim| claim.key.clone()));
    stated.unwrap_or_else(|| {
        let name = meta.name.get(..MAX_POD_NAME_BYTES).unwrap_or(&meta.name).trim_end_matches(['.', '-']);
        key(
            &meta.namespace,
            &format!("{name}-extended-resources-{:x}", crate::translate::digest(&meta.uid) as u32),
        )
    })
}

impl Catalog {
    /// The class that meets a resource. Of several, the newest does.
    pub(crate) fn class_for(&self, resource: &str) -> Option<&Name> {
        if let Some(class) = resource.strip_prefix(OF_CLASS) {
            return self.classes.get_key_value(class).map(|(name, _)| name);
        }
        let offering = self
            .classes
            .iter()
            .rev()
            .filter(|(_, of)| of.spec.extended_resource_name.as_deref() == Some(resource));
        offering.max_by_key(|(_, class)| class.metadata.created).map(|(name, _)| name)
    }
}

impl DeviceWishes {
    /// Adds a request for each extended resource whose class has devices that count as another resource.
    pub(crate) fn add_extended(&mut self, pod: &Pod, catalog: &Catalog) {
        for (resource, amount) in pod.requests.iter().filter(|(resource, _)| resource.contains('/')) {
            let Some(class) = catalog.class_for(resource) else { continue };
            let kinds = catalog.kinds_for(&[class_key(class)]);
            let is_plain = |kind: &&super::pool::DeviceKind| {
                kind.is_extended && kind.resource == *resource && kind.least.thousandths() == 1000
            };
            if !kinds.iter().all(is_plain) {
                let count = (amount.thousandths() / 1000).try_into().ok();
                self.requests.push(catalog.request(resource, &RequestOption::of_class(class, count)));
                self.replaced.push(resource.clone());
            }
        }
    }
}

impl ExtendedPlan {
    /// `None` if none of these grants is for an extended resource.
    pub(crate) fn of(pod: &Pod, grants: &[Grant], catalog: &Catalog) -> Option<Self> {
        let mut plan = Self { requests: Vec::new(), mappings: Vec::new(), grants: Vec::new() };
        for resource in pod.extended.iter().map(|ask| &ask.resource).collect::<BTreeSet<_>>() {
            let own = grants.iter().filter(|grant| grant.request == *resource && Catalog::is_of_slice(grant));
            let own: Vec<&Grant> = own.collect();
            if let Some(class) = catalog.class_for(resource).filter(|_| !own.is_empty()) {
                plan.add(pod.extended.iter().filter(|ask| ask.resource == *resource).collect(), class, &own);
            }
        }
        (!plan.grants.is_empty()).then_some(plan)
    }

    /// Each lasting container gets a request of its own. An init container borrows those of the others.
    fn add(&mut self, asks: Vec<&ContainerAsk>, class: &Name, mut grants: &[&Grant]) {
        let mut made: Vec<(String, usize)> = Vec::new();
        for ask in &asks {
            let count = match ask.is_init {
                true => ask.count.saturating_sub(made.iter().map(|(_, count)| count).sum()),
                false => ask.count,
            };
            let (own, rest) = grants.split_at(count.min(grants.len()));
            grants = rest;
            if !own.is_empty() {
                let name = format!("request-{}", self.requests.len());
                let exactly =
                    json!({ "deviceClassName": class, "allocationMode": "ExactCount", "count": own.len() });
                self.requests.push(json!({ "name": name, "exactly": exactly }));
                self.grants.extend(own.iter().map(|grant| super::allocation::renamed(grant, &name)));
                made.push((name, own.len()));
            }
            let enough_alone = made.iter().rev().find(|(_, count)| *count >= ask.count);
            for (request, _) in enough_alone.map_or(&made[..], std::slice::from_ref) {
                self.mappings.push(json!({ "containerName": ask.container, "resourceName": ask.resource, "requestName": request }));
            }
        }
    }

    /// The claim to create.
    pub(crate) fn claim(&self, pod: &Pod, name: &str) -> Value {
        let meta = &pod.metadata;
        let owner = json!({ "apiVersion": "v1", "kind": "Pod", "name": meta.name, "uid": meta.uid, "controller": true });
        json!({
            "metadata": {
                "name": name,
                "ownerReferences": [owner],
                "annotations": { "resource.kubernetes.io/extended-resource-claim": "true" },
            },
            "spec": { "devices": { "requests": self.requests } },
        })
    }

    /// What the pod's status has to say of it.
    pub(crate) fn status(&self, name: &str) -> Value {
        json!({ "resourceClaimName": name, "requestMappings": self.mappings })
    }
}
