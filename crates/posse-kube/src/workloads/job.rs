//! A batch Job. It is a gang only by its keys, and then each wave of its pods is.

use super::Size;
use crate::objects::{Owner, OwnerSpec};

const DEFAULT_BACKOFF_LIMIT: u32 = 6;
/// What a container exits with when it is told to stop, and when it is then killed.
const STOP_CODES: [i32; 2] = [143, 137];

pub(crate) fn size(job: &OwnerSpec) -> Size {
    let parallelism = job.parallelism.unwrap_or(1);
    Size { pods: parallelism.min(job.completions.unwrap_or(parallelism)), field: "spec.parallelism" }
}

/// How many more pods have to succeed. The status may lag behind the `succeeded` pods that are there to be seen.
pub(crate) fn completions_left(job: &Owner, succeeded: u32) -> u32 {
    let completions = job.spec.completions.or(job.spec.parallelism).unwrap_or(1);
    completions.saturating_sub(job.status.completed.max(succeeded))
}

/// Whether its controller makes no replacement for a pod that still terminates.
pub(super) fn awaits_termination(job: &OwnerSpec) -> bool {
    job.pod_failure_policy.is_some() || job.pod_replacement_policy == "Failed"
}

/// Whether stopping its pods would end it, even in a suspension.
pub(super) fn ends_when_stopped(job: &Owner) -> bool {
    // Without `completions`, its controller makes no more pods once one has succeeded.
    let is_winding_down = job.spec.completions.is_none() && job.status.completed > 0;
    is_winding_down || action_on_eviction(&job.spec).is_some_and(|action| action.starts_with("Fail"))
}

/// Whether it goes on if so many of its pods are evicted while the rest run.
pub(crate) fn survives_evictions(job: &Owner, pods: u32) -> bool {
    let has_retries =
        job.status.failed.saturating_add(pods) <= job.spec.backoff_limit.unwrap_or(DEFAULT_BACKOFF_LIMIT);
    action_on_eviction(&job.spec) == Some("Ignore")
        || job.spec.backoff_limit_per_index.map_or(has_retries, |limit| limit > 0)
}

/// What its `podFailurePolicy` does about a pod that is evicted.
fn action_on_eviction(job: &OwnerSpec) -> Option<&str> {
    let mut rules = job.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
    let first = rules.find(|rule| {
        let has_code = |code| {
            rule.on_exit_codes
                .as_ref()
                .is_some_and(|codes| codes.values.contains(code) == (codes.operator == "In"))
        };
        rule.on_pod_conditions.iter().any(|condition| condition.r#type == "DisruptionTarget")
            || STOP_CODES.iter().any(has_code)
    });
    first.map(|rule| rule.action.as_str())
}
