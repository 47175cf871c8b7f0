//! Kueue's pod group, whose pods each state its name and its size.

use posse_input::printable;

use super::{Size, Statement, name};
use crate::objects::{Meta, Pod};

const TOTAL_COUNT: &str = "kueue.x-k8s.io/pod-group-total-count";

pub(super) fn statement(pod: &Pod) -> Option<Statement> {
    let meta = &pod.metadata;
    let group = meta.marking("kueue.x-k8s.io/pod-group-name").filter(|group| !group.is_empty())?;
    let stated = meta.annotations.get(TOTAL_COUNT).map_or("", |count| count);
    let count = stated.parse().ok().filter(|count| *count > 0);
    let flaw = || format!("annotation {TOTAL_COUNT}: `{}` is not a number of pods", printable(stated, 80));
    Some(Statement {
        gang: name("kueue", &meta.namespace, &printable(group, 253), &[]),
        minimum: count.unwrap_or(1),
        size: count.map(|pods| Size { pods, field: TOTAL_COUNT }),
        flaw: count.is_none().then(flaw),
        ..Statement::default()
    })
}

/// Whether Kueue sets and clears an owner's `suspend`.
pub(super) fn manages(owner: &Meta) -> bool {
    owner.marking("kueue.x-k8s.io/queue-name").is_some()
}
