//! A JobSet is a gang. If its jobs start one after another, each replicated job is one.

use super::keys::{self, Keys};
use super::{Lineage, Size, Statement, job, sum};
use crate::objects::{Kind, Meta, Owner, Pod, ReplicatedJob};

pub(super) const NAME: &str = "jobset.sigs.k8s.io/jobset-name";
pub(super) const ROLE: &str = "jobset.sigs.k8s.io/replicatedjob-name";
const FIELD: &str = "the replicas or the parallelism of spec.replicatedJobs";

pub(super) fn statement(pod: &Pod, lineage: &Lineage<'_>) -> Option<Statement> {
    let set = lineage.find(Kind::JobSet)?;
    let all = &set.spec.replicated_jobs;
    let is_in_order = set.spec.startup_policy["startupPolicyOrder"] == "InOrder"
        || all.iter().any(|job| !job.depends_on.is_empty());
    // A minimum that a user states for the whole set stands, even if that makes it wait for later jobs.
    let above = lineage.owners.iter().skip_while(|(kind, _)| *kind != Kind::JobSet);
    let is_stated = Keys::of_owners(above.copied()).find(keys::MINIMUM).is_some();
    let stage = pod.metadata.labels.get(ROLE).filter(|_| is_in_order && !is_stated);
    let jobs = || all.iter().filter(|job| stage.is_none_or(|stage| *stage == job.name));
    // With an exclusive topology, a webhook refuses a Job's other pods until its first is bound.
    let first_pods = |job: &ReplicatedJob| {
        let has = |key: &str| {
            [&set.metadata, &job.template.metadata]
                .iter()
                .any(|meta: &&Meta| meta.annotations.get(key).is_some())
        };
        let are_late = has("alpha.jobset.sigs.k8s.io/exclusive-topology")
            && !has("alpha.jobset.sigs.k8s.io/node-selector");
        if are_late { pods(job).min(job.replicas.unwrap_or(1)) } else { pods(job) }
    };
    let (minimum, first) = (sum(jobs().map(pods)), sum(jobs().map(first_pods)));
    let own_name =
        lineage.top().is_some_and(|(kind, _)| kind == Kind::TrainJob).then_some(lineage.owners.last()?.1);
    Some(Statement {
        gang: lineage.gang_of_owner(&pod.metadata, own_name.unwrap_or(set), stage.map(|stage| &**stage)),
        minimum,
        first_minimum: (first < minimum).then_some(first),
        size: Some(Size { pods: minimum, field: FIELD }),
        ..Statement::default()
    })
}

pub(super) fn size(set: &Owner) -> Size {
    Size { pods: sum(set.spec.replicated_jobs.iter().map(pods)), field: FIELD }
}

fn pods(job: &ReplicatedJob) -> u32 {
    job::size(&job.template.spec).pods.saturating_mul(job.replicas.unwrap_or(1))
}
