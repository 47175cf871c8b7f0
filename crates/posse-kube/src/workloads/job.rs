//! A batch Job. It is a gang only by its keys, and then each wave of its pods is.

use super::Size;
use crate::objects::{Owner, OwnerSpec};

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

/// Whether its `podFailurePolicy` would end it for a pod that is stopped, even in a suspension.
pub(super) fn fails_when_stopped(job: &OwnerSpec) -> bool {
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
    first.is_some_and(|rule| rule.action.starts_with("Fail"))
}
