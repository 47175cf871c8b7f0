//! What was run: the size of the input, and the configuration.

use posse::{Config, Seconds};
use posse_wire::views::seconds;
use serde_json::{Value, json};

use crate::{Report, Scenario};

/// These settings are written as numbers of seconds, which would be shown without their unit.
const TIMES: [&str; 8] = [
    "admission_hold",
    "max_hold",
    "min_runtime",
    "patience",
    "release_timeout",
    "repair_timeout",
    "reserve_after",
    "retry_backoff",
];

pub(super) fn of(scenario: &Scenario, report: &Report) -> Value {
    let counted = scenario.config.resources();
    let counted: Vec<_> = counted.map(|(name, count)| (name, count.thousandths() as f64 / 1000.0)).collect();
    json!({
        "gangs": scenario.jobs.iter().map(|batch| batch.len()).sum::<usize>(),
        "events": scenario.events.len(),
        "until": scenario.until.map(seconds),
        "levels": report.levels,
        "clusterResources": counted,
        "settings": settings(&scenario.config),
    })
}

/// The settings that can change a simulation, as pairs of a dotted key and a value.
pub(super) fn settings(config: &Config) -> Vec<(String, String)> {
    let mut all = json!(config);
    if let Some(keys) = all.as_object_mut() {
        keys.retain(|key, _| !["serve", "kubernetes", "threads"].contains(&key.as_str()));
    }
    for key in TIMES {
        if let Ok(time) = serde_json::from_value::<Seconds>(all[key].clone()) {
            all[key] = time.to_string().into();
        }
    }
    // A queue's keys that nobody has set would bury the few that matter.
    let plain_queue = json!(Config::default())["queues"]["default"].take();
    for queue in all["queues"].as_object_mut().into_iter().flat_map(|queues| queues.values_mut()) {
        if let Some(keys) = queue.as_object_mut() {
            keys.retain(|key, value| plain_queue.get(key) != Some(value));
        }
    }
    let mut pairs = Vec::new();
    flatten("", &all, &mut pairs);
    pairs
}

fn flatten(path: &str, value: &Value, pairs: &mut Vec<(String, String)>) {
    match value {
        Value::Null => {}
        Value::Object(keys) => {
            for (key, inner) in keys {
                let dot = if path.is_empty() { "" } else { "." };
                flatten(&format!("{path}{dot}{key}"), inner, pairs);
            }
        }
        Value::Array(items) if items.iter().all(Value::is_object) && !items.is_empty() => {
            for (at, item) in items.iter().enumerate() {
                flatten(&format!("{path}[{at}]"), item, pairs);
            }
        }
        _ => pairs.push((path.to_owned(), shown(value))),
    }
}

fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => without_secrets(text),
        Value::Array(items) => format!("[{}]", items.iter().map(shown).collect::<Vec<_>>().join(", ")),
        Value::Object(keys) => {
            let pairs: Vec<_> = keys.iter().map(|(key, inner)| format!("{key} = {}", shown(inner))).collect();
            format!("{{ {} }}", pairs.join(", "))
        }
        other => other.to_string(),
    }
}

/// Reports are passed around, and a plugin's URL can hold a password or a token. So only its server is shown.
fn without_secrets(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.to_owned() };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let server = authority.rsplit('@').next().unwrap_or_default();
    format!("{scheme}://{server}/…")
}
