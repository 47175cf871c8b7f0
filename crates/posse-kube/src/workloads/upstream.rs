//! Kubernetes' own PodGroup or Workload, which a pod names in its spec. A `basic` policy is no gang.

use super::{Lineage, Statement, name};
use crate::objects::{Kind, Pod, WorkloadRef, key};
use crate::world::World;

pub(super) fn statement(pod: &Pod, lineage: &mut Lineage<'_>, world: &World) -> Option<Statement> {
    let Some(group) = &pod.scheduling_group else {
        return of_workload(pod, pod.workload.as_deref()?, lineage, world);
    };
    lineage.links.push((Kind::UpstreamGroup, key(&pod.metadata.namespace, group)));
    let statement = Statement::of_group(Kind::UpstreamGroup, pod, group, lineage);
    match world.groups.get(&statement.gang).map(|(_, group)| &group.spec.upstream) {
        Some(spec) if spec.has_parent => {
            let flaw = "its PodGroup is part of a CompositePodGroup, which posse does not support";
            Some(Statement { flaw: Some(flaw.to_owned()), ..statement })
        }
        Some(spec) if !spec.is_gang && spec.level.is_none() => None,
        _ => Some(statement),
    }
}

fn of_workload(
    pod: &Pod,
    place: &WorkloadRef,
    lineage: &mut Lineage<'_>,
    world: &World,
) -> Option<Statement> {
    let WorkloadRef { name: workload, pod_group, pod_group_replica_key: replica } = place;
    let link = key(&pod.metadata.namespace, workload);
    let mut groups = world.workloads.get(&link).into_iter().flat_map(|workload| &workload.spec.pod_groups);
    lineage.links.push((Kind::Workload, link));
    let (minimum, flaw) = match groups.find(|group| group.name == *pod_group) {
        Some(group) => (group.policy.gang.as_ref()?.min_count, None),
        None => (1, Some(format!("no Workload {workload} has a pod group {pod_group}"))),
    };
    let parts: Vec<&str> =
        [pod_group.as_str(), replica].into_iter().filter(|part| !part.is_empty()).collect();
    Some(Statement {
        gang: name("workload", &pod.metadata.namespace, workload, &parts),
        minimum,
        flaw,
        ..Statement::default()
    })
}
