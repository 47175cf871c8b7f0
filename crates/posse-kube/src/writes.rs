//! The requests that change objects, and what may come of one.

use http::Method;
use posse::{Name, Time};
use serde_json::{Value, json};

use crate::objects::{Claim, Kind, Node, OwnerKey, Reference, Volume, timestamp};
use crate::storage::{Pick, SELECTED_NODE};
use crate::translate::node::CLEARING;

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
/// It keeps an allocated ResourceClaim from being deleted.
const CLAIM_FINALIZER: &str = "resource.kubernetes.io/delete-protection";
/// The annotation that a bind gives a pod: its gang's minimum at that time.
pub(crate) const BOUND_WITH: &str = "scheduling.posse.dev/minimum";
/// The annotation of an owner that posse has suspended, and has to resume. Its value names the scheduler.
pub(crate) const SUSPENDED_BY: &str = "scheduling.posse.dev/suspended";
const MAX_NOTE_BYTES: usize = 1024;

pub(crate) struct Write {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) media_type: &'static str,
    pub(crate) body: Value,
    pub(crate) purpose: Purpose,
    /// It is sent once this one is done. Only the last that is sent gets an answer.
    pub(crate) then: Option<Box<Write>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Purpose {
    Bind(Reference),
    Evict(Reference),
    /// The claim's key.
    Claim(Name, Pick),
    /// The key of the ResourceClaim that it is for.
    Devices(Name),
    Nominate,
    /// The node's name.
    Taint(Name),
    /// One request of those that suspend this owner.
    Suspend(OwnerKey),
    Resume(OwnerKey),
    Status(Reference),
    /// Asks for nodes for the gang whose home this is.
    Provision(Reference),
    CleanUp,
    Event,
}

#[derive(Debug)]
pub(crate) enum Outcome {
    Done,
    /// The object is gone or has changed, as a watch will show.
    Outdated(String),
    Refused(String),
}

/// What an event will say.
pub(crate) struct Note {
    pub(crate) about: Reference,
    pub(crate) is_warning: bool,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
    pub(crate) time: Time,
}

impl Write {
    pub(crate) fn bind(pod: Reference, node: &str, minimum: u32) -> Self {
        let body = json!({
            "metadata": { "name": pod.name, "uid": pod.uid, "annotations": { BOUND_WITH: minimum.to_string() } },
            "target": { "kind": "Node", "name": node },
        });
        Self::post(pod.path("/binding"), body, Purpose::Bind(pod))
    }

    pub(crate) fn evict(pod: Reference) -> Self {
        let body = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": pod.name },
            "deleteOptions": { "preconditions": { "uid": pod.uid } },
        });
        Self::post(pod.path("/eviction"), body, Purpose::Evict(pod))
    }

    /// Asks whether a pod's disruption budget would allow its eviction.
    pub(crate) fn try_eviction(pod: Reference, purpose: Purpose) -> Self {
        let mut write = Self { purpose, ..Self::evict(pod) };
        write.body["deleteOptions"]["dryRun"] = json!(["All"]);
        write
    }

    /// Tells a `podFailurePolicy` that a pod's end is not its own fault.
    pub(crate) fn mark_disrupted(pod: Reference, message: &str, now: Time, purpose: Purpose) -> Self {
        let condition = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": message,
            "lastTransitionTime": timestamp(now),
        });
        Self { purpose, ..Self::status(pod, None, json!({ "conditions": [condition] })) }
    }

    /// Suspends an owner in a scheduler's name, or with `None` resumes it. It lands only on this `version`.
    pub(crate) fn suspend(
        owner: &Reference,
        version: &Name,
        scheduler: Option<&Name>,
        purpose: Purpose,
    ) -> Self {
        let metadata = json!({ "resourceVersion": version, "annotations": { SUSPENDED_BY: scheduler } });
        Self::patch(
            owner.path(""),
            json!({ "metadata": metadata, "spec": { "suspend": scheduler.is_some() } }),
            purpose,
        )
    }

    pub(crate) fn nominate(pod: Reference, node: Option<&Name>) -> Self {
        Self { purpose: Purpose::Nominate, ..Self::status(pod, None, json!({ "nominatedNodeName": node })) }
    }

    pub(crate) fn taint(node: &Node, scheduler: &Name) -> Self {
        let taint = json!({ "key": CLEARING, "value": scheduler, "effect": "NoSchedule" });
        let steps = match node.spec.taints.is_empty() {
            // Making the list would drop a taint that somebody else has just added.
            true => json!([
                { "op": "test", "path": "/spec/taints", "value": null },
                { "op": "add", "path": "/spec/taints", "value": [taint] },
            ]),
            false => json!([{ "op": "add", "path": "/spec/taints/-", "value": taint }]),
        };
        Self::edit_taints(node, steps)
    }

    /// Removes the taint that is at this place in a node's list, if it still is.
    pub(crate) fn untaint(node: &Node, at: usize) -> Self {
        let path = format!("/spec/taints/{at}");
        Self::edit_taints(
            node,
            json!([{ "op": "test", "path": format!("{path}/key"), "value": CLEARING }, { "op": "remove", "path": path }]),
        )
    }

    fn edit_taints(node: &Node, steps: Value) -> Self {
        let (path, purpose) =
            (Reference::to(Kind::Node, &node.metadata).path(""), Purpose::Taint(node.metadata.name.clone()));
        Self { media_type: "application/json-patch+json", ..Self::patch(path, steps, purpose) }
    }

    /// Has the claim's volume made for a node.
    pub(crate) fn select_node(claim: &Claim, node: &Name) -> Self {
        let (meta, target) = (&claim.metadata, Reference::to(Kind::Claim, &claim.metadata));
        let metadata =
            json!({ "resourceVersion": meta.resource_version.0, "annotations": { SELECTED_NODE: node } });
        let purpose = Purpose::Claim(target.key(), Pick::Provision(node.clone()));
        Self::patch(target.path(""), json!({ "metadata": metadata }), purpose)
    }

    /// Keeps a volume for a claim. The volume controller then binds the two.
    pub(crate) fn keep_volume(claim: &Claim, volume: &Volume) -> Self {
        let (of, meta) = (Reference::to(Kind::Claim, &claim.metadata), &volume.metadata);
        let body = json!({
            "metadata": {
                "resourceVersion": meta.resource_version.0,
                "annotations": { "pv.kubernetes.io/bound-by-controller": "yes" },
            },
            "spec": { "claimRef": object_reference(&of) },
        });
        let purpose = Purpose::Claim(of.key(), Pick::Volume(meta.name.clone()));
        Self::patch(Reference::to(Kind::Volume, meta).path(""), body, purpose)
    }

    /// Allocates a ResourceClaim and reserves it for pods in one write, so that it is never allocated and unreserved.
    ///
    /// The API server refuses to change an allocation, so this fails if somebody else has been first.
    pub(crate) fn allocate(claim: &Reference, allocation: Value, pods: &[Reference]) -> Self {
        let metadata = json!({ "uid": claim.uid, "finalizers": [CLAIM_FINALIZER] });
        let mut status = Self::reserve(claim, None, pods);
        status.body["status"]["allocation"] = allocation;
        let protect = Self::patch(claim.path(""), json!({ "metadata": metadata }), status.purpose.clone());
        Self { media_type: STRATEGIC_PATCH, ..protect }.then(status)
    }

    /// Adds pods to those that a ResourceClaim is reserved for.
    pub(crate) fn reserve(claim: &Reference, version: Option<&Name>, pods: &[Reference]) -> Self {
        let entries: Vec<Value> =
            pods.iter().map(|pod| json!({ "resource": "pods", "name": pod.name, "uid": pod.uid })).collect();
        let write = Self::status(claim.clone(), version, json!({ "reservedFor": entries }));
        Self { media_type: STRATEGIC_PATCH, purpose: Purpose::Devices(claim.key()), ..write }
    }

    /// Takes a ResourceClaim's devices back. It lands only on this `version`, so no new reservation is lost.
    pub(crate) fn deallocate(claim: &Reference, version: &Name) -> Self {
        let status = json!({ "allocation": null, "reservedFor": null, "devices": null });
        Self { purpose: Purpose::Devices(claim.key()), ..Self::status(claim.clone(), Some(version), status) }
    }

    pub(crate) fn create(object: &Reference, body: Value, purpose: Purpose) -> Self {
        Self::post(object.collection(), body, purpose)
    }

    pub(crate) fn delete(object: &Reference, purpose: Purpose) -> Self {
        let body = json!({ "preconditions": { "uid": object.uid } });
        Self { method: Method::DELETE, ..Self::post(object.path(""), body, purpose) }
    }

    /// Makes a PodTemplate, or replaces the one that an earlier try has left.
    pub(crate) fn put_template(namespace: &str, name: &str, body: Value, purpose: Purpose) -> Self {
        let path = format!("{}?fieldManager=posse&force=true", template_path(namespace, name));
        Self { media_type: "application/apply-patch+yaml", ..Self::patch(path, body, purpose) }
    }

    pub(crate) fn delete_template(namespace: &str, name: &str) -> Self {
        Self {
            method: Method::DELETE,
            ..Self::post(template_path(namespace, name), json!({}), Purpose::CleanUp)
        }
    }

    pub(crate) fn then(self, next: Self) -> Self {
        Self { then: Some(Box::new(next)), ..self }
    }

    /// With a `version`, it is written only if nothing else has been since.
    pub(crate) fn status(object: Reference, version: Option<&Name>, status: Value) -> Self {
        let mut body = json!({ "metadata": { "uid": object.uid }, "status": status });
        if let Some(version) = version {
            body["metadata"]["resourceVersion"] = json!(version);
        }
        // Volcano's PodGroup has no status subresource, and a pod's conditions are merged by type.
        let path = object.path(if object.kind == Kind::PodGroup { "" } else { "/status" });
        let media_type = if object.kind == Kind::Pod { STRATEGIC_PATCH } else { MERGE_PATCH };
        Self { media_type, ..Self::patch(path, body, Purpose::Status(object)) }
    }

    pub(crate) fn event(note: &Note, scheduler: &str) -> Self {
        let namespace = if note.about.kind.has_namespaces() { &note.about.namespace } else { "default" };
        let body = json!({
            "metadata": { "name": format!("{}.{}", note.reason.to_lowercase(), uuid::Uuid::new_v4().simple()) },
            "involvedObject": object_reference(&note.about),
            "type": if note.is_warning { "Warning" } else { "Normal" },
            "reason": note.reason,
            "message": posse_input::printable(&note.message, MAX_NOTE_BYTES),
            "source": { "component": scheduler },
            "reportingComponent": scheduler,
            "firstTimestamp": timestamp(note.time),
            "lastTimestamp": timestamp(note.time),
            "count": 1,
        });
        Self::post(format!("/api/v1/namespaces/{namespace}/events"), body, Purpose::Event)
    }

    fn post(path: String, body: Value, purpose: Purpose) -> Self {
        Self { method: Method::POST, path, media_type: JSON, body, purpose, then: None }
    }

    fn patch(path: String, body: Value, purpose: Purpose) -> Self {
        Self { method: Method::PATCH, path, media_type: MERGE_PATCH, body, purpose, then: None }
    }
}

fn template_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/podtemplates/{name}")
}

pub(crate) fn object_reference(object: &Reference) -> Value {
    let (Reference { namespace, name, uid, .. }, resource) = (object, object.kind.resource(object.version));
    json!({ "apiVersion": resource.api_version, "kind": resource.kind, "namespace": namespace, "name": name, "uid": uid })
}
