//! All that posse is told of a gang, and what the bridge needs to know of its workload.

use std::collections::{BTreeMap, BTreeSet};

use posse::{Gang, Name, Needs, Requirement, Role, Subgroup, Task, Time};

use super::digest;
use super::needs::Wishes;
use crate::objects::{QueueAffinity, Reference};
use crate::workloads::upkeep::Replacement;

const NODE_GROUP: &str = "volcano.sh/nodegroup-name";

/// How many pods a gang needs, in all and by role.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Minimum {
    pub(crate) pods: u32,
    pub(super) roles: BTreeMap<Name, u32>,
}

impl Minimum {
    pub(crate) fn is_met_by<'a>(&self, roles: impl Iterator<Item = &'a Name> + Clone) -> bool {
        roles.clone().count() >= self.pods as usize
            && self
                .roles
                .iter()
                .all(|(role, min)| roles.clone().filter(|own| *own == role).count() >= *min as usize)
    }
}

/// A pod's place in its gang.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    pub(crate) role: Name,
    pub(super) subgroup: Option<Box<(Name, Subgroup)>>,
}

impl Part {
    /// The level that its subgroup has to stay within.
    pub(crate) fn level(&self) -> Option<&Name> {
        self.subgroup.as_ref()?.1.level()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Blueprint {
    /// It has no roles.
    pub(crate) gang: Gang,
    pub(crate) minimum: Minimum,
    /// The roles that are free of the gang's topology.
    pub(super) anywhere: BTreeSet<Name>,
    pub(super) node_groups: Option<Box<QueueAffinity>>,
    /// Whether an eviction would end its workload, so that it is the last to be chosen.
    pub(super) is_fragile: bool,
    pub(crate) checkpoint: Option<Time>,
    /// Whether pods that have succeeded count toward the minimum. In a Job they lower it instead.
    pub(crate) counts_finished: bool,
    /// Whether it is a pod by itself.
    pub(crate) is_alone: bool,
    pub(crate) replacement: Replacement,
    pub(crate) survives_requeue: bool,
    /// Its PodGroup, or else its top owner. That gets its events.
    pub(crate) home: Option<Box<Reference>>,
    /// Why its owner can never make enough pods, if it cannot.
    pub(crate) deadlock: Option<String>,
}

impl Blueprint {
    pub(crate) fn task(&self, name: &Name, wishes: Wishes, part: &Part) -> Task {
        let needs = self.node_groups.iter().fold(wishes.needs, |needs, groups| in_node_groups(needs, groups));
        let task = Task::new(name)
            .needs(needs)
            .protected(wishes.is_protected)
            .priority(wishes.priority)
            .reluctance(self.is_fragile.into());
        part.subgroup.iter().fold(task, |task, subgroup| task.subgroup(&subgroup.0, subgroup.1.clone()))
    }

    /// Of all that [`Blueprint::task`] adds to a pod's wishes.
    pub(crate) fn task_digest(&self) -> u64 {
        digest((self.node_groups.as_ref().map(|groups| format!("{groups:?}")), self.is_fragile))
    }

    /// Whether posse would have to be told of a change from `other`.
    pub(crate) fn differs_from(&self, other: &Self) -> bool {
        (&self.gang, &self.minimum, &self.anywhere) != (&other.gang, &other.minimum, &other.anywhere)
    }

    /// Each task comes with its role. The roles of `before` are listed too, so that an amendment drops their minimums.
    pub(crate) fn with_tasks(
        &self,
        tasks: impl Iterator<Item = (Name, Task)>,
        before: Option<&Self>,
    ) -> Gang {
        let known =
            [self].into_iter().chain(before).flat_map(|of| of.minimum.roles.keys().chain(&of.anywhere));
        let mut roles: BTreeMap<Name, Vec<Task>> = known.map(|role| (role.clone(), Vec::new())).collect();
        tasks.for_each(|(role, task)| roles.entry(role).or_default().push(task));
        roles.into_iter().fold(self.gang.clone(), |gang, (role, tasks)| {
            let min = self.minimum.roles.get(&role).copied().unwrap_or(0);
            gang.role(Role::of_tasks(&role, tasks).min(min).anywhere(self.anywhere.contains(&role)))
        })
    }
}

fn in_node_groups(mut needs: Needs, groups: &QueueAffinity) -> Needs {
    let (wanted, unwanted) = (&groups.node_group_affinity, &groups.node_group_anti_affinity);
    if !wanted.required.is_empty() {
        needs = needs.require(Requirement::one_of(NODE_GROUP, &wanted.required));
    }
    needs
        .require(Requirement::none_of(NODE_GROUP, &unwanted.required))
        .prefer_nodes(50, [Requirement::one_of(NODE_GROUP, &wanted.preferred)])
        .prefer_nodes(-1, [Requirement::one_of(NODE_GROUP, &unwanted.preferred)])
}
