//! A RayCluster. It is a gang by a PodGroup or by its keys.

use super::{Size, sum};
use crate::objects::Owner;

/// The head, and the workers that an autoscaler would not take away.
pub(super) fn size(cluster: &Owner) -> Size {
    let groups = cluster.spec.worker_group_specs.iter().filter(|group| !group.suspend);
    let workers = groups.map(|group| {
        let replicas =
            if cluster.spec.enable_in_tree_autoscaling { group.min_replicas } else { group.replicas };
        replicas.unwrap_or(0).saturating_mul(group.num_of_hosts.unwrap_or(1))
    });
    Size { pods: sum(workers.chain([1])), field: "the replicas of spec.workerGroupSpecs" }
}
