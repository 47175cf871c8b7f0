//! A PyTorchJob, a TFJob or an MPIJob. It is a gang by a PodGroup or by its keys.

use super::{Size, sum};
use crate::objects::Owner;

pub(super) const ROLE: &str = "training.kubeflow.org/replica-type";

/// A launcher that is made only once the workers are ready is left out.
pub(super) fn size(job: &Owner) -> Size {
    let is_late =
        |role: &str| role == "Launcher" && job.spec.launcher_creation_policy == "WaitForWorkersReady";
    let roles = job.spec.replica_specs.iter().filter(|(role, _)| !is_late(role));
    Size { pods: sum(roles.map(|(_, role)| role.replicas.unwrap_or(1))), field: "the replicas of its roles" }
}
