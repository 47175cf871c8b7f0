//! Tells which pods are equal but for name and index, so that an extender is asked about one for all.

use serde_json::Value;

use crate::translate::digest;

/// The annotation of a task that has its pod's likeness.
pub(crate) const LIKENESS: &str = "posse.dev/likeness";

/// Each pod gets a volume of this name, with a random ending, for its service account's token.
const TOKEN_VOLUME: &str = "kube-api-access-";
/// Kubeflow states a TensorFlow pod's index inside this variable.
const TF_CONFIG: &str = "TF_CONFIG";
/// Controllers state a pod's index in labels, annotations and variables whose keys end so.
const INDEX_KEYS: [&str; 4] = ["index", "rank", "exec-id", "executor_id"];

/// A digest of a pod's labels, annotations and spec, without what only numbers or names it.
pub(crate) fn likeness(json: &str) -> u64 {
    let mut pod: Value = serde_json::from_str(json).unwrap_or_default();
    let name = pod["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    let parts = ["/metadata/labels", "/metadata/annotations", "/spec"].map(|path| {
        let mut part = pod.pointer_mut(path).map(Value::take).unwrap_or_default();
        blank_identity("", &mut part, &name);
        part.to_string()
    });
    digest(parts)
}

fn blank_identity(key: &str, value: &mut Value, pod: &str) {
    match value {
        Value::String(text) if is_identity(key, text, pod) => text.clear(),
        Value::Array(items) => items.iter_mut().for_each(|item| blank_identity("", item, pod)),
        Value::Object(fields) => {
            // A variable has its key in the field `name`.
            let variable = fields.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
            for (key, field) in fields {
                blank_identity(if key == "value" { &variable } else { key }, field, pod);
            }
        }
        _ => {}
    }
}

fn is_identity(key: &str, text: &str, pod: &str) -> bool {
    let is_index = || {
        let key = key.to_ascii_lowercase();
        INDEX_KEYS.iter().any(|ending| key.ends_with(ending))
    };
    text == pod
        || key == "hostname"
        || key == TF_CONFIG
        || text.starts_with(TOKEN_VOLUME)
        || (text.parse::<u64>().is_ok() && is_index())
}
