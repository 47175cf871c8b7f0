//! The requests that change objects, and what may come of one.

use http::Method;
use posse::{Name, Time};
use serde_json::{Value, json};

use crate::objects::{Claim, Kind, Reference, Volume, timestamp};
use crate::storage::{Pick, SELECTED_NODE};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const MAX_NOTE_BYTES: usize = 1024;

pub(crate) struct Write {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) media_type: &'static str,
    pub(crate) body: Value,
    pub(crate) purpose: Purpose,
}

#[derive(Clone, Debug)]
pub(crate) enum Purpose {
    Bind(Reference),
    Evict(Reference),
    /// The claim's key.
    Claim(Name, Pick),
    Status(Reference),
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
    pub(crate) fn bind(pod: Reference, node: &str) -> Self {
        let body = json!({
            "metadata": { "name": pod.name, "uid": pod.uid },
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

    /// With a `version`, it is written only if nothing else has been since.
    pub(crate) fn status(object: Reference, version: Option<&Name>, status: Value) -> Self {
        let mut body = json!({ "metadata": { "uid": object.uid }, "status": status });
        if let Some(version) = version {
            body["metadata"]["resourceVersion"] = json!(version);
        }
        // Volcano's PodGroup has no status subresource, and a pod's conditions are merged by type.
        let path = object.path(if object.kind == Kind::PodGroup { "" } else { "/status" });
        let media_type =
            if object.kind == Kind::Pod { "application/strategic-merge-patch+json" } else { MERGE_PATCH };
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
        Self { method: Method::POST, path, media_type: JSON, body, purpose }
    }

    fn patch(path: String, body: Value, purpose: Purpose) -> Self {
        Self { method: Method::PATCH, path, media_type: MERGE_PATCH, body, purpose }
    }
}

fn object_reference(object: &Reference) -> Value {
    let (Reference { namespace, name, uid, .. }, resource) = (object, object.kind.resource());
    json!({ "apiVersion": resource.api_version, "kind": resource.kind, "namespace": namespace, "name": name, "uid": uid })
}
