//! Gives each pod of a gang its role and its subgroup, and each role its minimum.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use posse::{Name, Subgroup};

use super::blueprint::{Blueprint, Part};
use super::gang::Member;
use super::topology::Topology;
use crate::objects::GroupSpec;
use crate::workloads::{self, keys};

/// The role of a pod that names none.
const PLAIN_ROLE: &str = "pod";
/// Pods that are unlike the rest of their role get one of their own, with these endings.
const HEAD: &str = "/head";
const ESSENTIAL: &str = "/essential";
const ANYWHERE: &str = "/anywhere";

pub(super) struct Parts {
    /// For each pod.
    pub(super) parts: Vec<Part>,
    /// By role.
    pub(super) minimums: BTreeMap<Name, u32>,
    pub(super) anywhere: BTreeSet<Name>,
}

/// The pods that have left one role for the same new one.
#[derive(Default)]
struct SplitRole {
    old: Name,
    is_essential: bool,
    placed: u32,
    waiting: u32,
    stand_ins: u32,
}

impl SplitRole {
    fn count(&mut self, member: &Member<'_>) {
        match member {
            Member { is_task: false, .. } => {}
            Member { is_stand_in: true, .. } => self.stand_ins += 1,
            Member { pod, .. } if pod.node.is_none() => self.waiting += 1,
            _ => self.placed += 1,
        }
    }
}

impl Parts {
    pub(super) fn of(pods: &[Member<'_>], spec: &GroupSpec, topology: &Topology) -> Result<Self, String> {
        let mut roles = spec.min_task_member.clone();
        // As in Volcano.
        if roles.values().copied().map(u64::from).sum::<u64>() > spec.min_member.into() {
            roles.clear();
        }
        let role = |member: &Member<'_>| {
            workloads::role(&member.pod.metadata).cloned().unwrap_or_else(|| PLAIN_ROLE.into())
        };
        let mut parts: Vec<Part> =
            pods.iter().map(|member| Part { role: role(member), subgroup: None }).collect();
        for (index, policy) in spec.sub_group_policy.iter().enumerate() {
            let asked = policy.network_topology.as_ref().map(|asked| topology.resolve(asked)).transpose();
            let asked =
                asked.map_err(|cause| format!("spec.subGroupPolicy[{index}].networkTopology: {cause}"))?;
            let mut subgroups: HashMap<Vec<&str>, Vec<usize>> = HashMap::default();
            for (at, Member { pod, .. }) in pods.iter().enumerate().filter(|(_, member)| member.is_task) {
                let labels = &pod.metadata.labels;
                let values = policy.match_label_keys.iter().map(|key| labels.get(key).map(Name::as_str));
                if let Some(values) = values.collect::<Option<_>>()
                    && parts[at].subgroup.is_none()
                    && policy.label_selector.matches(labels)
                {
                    subgroups.entry(values).or_default().push(at);
                }
            }
            // The least number of subgroups is a role's minimum: their pods' own if that has one, or else a new one.
            // Pods of several roles that have minimums are held to those alone.
            let own: BTreeSet<&Name> = subgroups.values().flatten().map(|at| &parts[*at].role).collect();
            let role = match own.iter().find(|role| roles.contains_key(**role)) {
                Some(role) => (own.len() == 1).then(|| (*role).clone()),
                None => Some(policy.name.clone()),
            };
            let role = role.filter(|_| policy.min_sub_groups > 0);
            let (size, level) = (policy.sub_group_size.max(1), asked.and_then(|levels| levels.required));
            for (values, members) in subgroups {
                let rule = level.iter().fold(Subgroup::of(size.max(members.len() as u32)), Subgroup::within);
                let name = Name::from(format!("{}/{}", policy.name, values.join("/")));
                for at in members {
                    parts[at].subgroup = Some(Box::new((name.clone(), rule.clone())));
                    if let Some(role) = &role {
                        parts[at].role = role.clone();
                    }
                }
            }
            if let Some(min) = role.map(|role| roles.entry(role).or_default()) {
                *min = policy.min_sub_groups.saturating_mul(size).max(*min);
            }
        }
        roles.retain(|_, min| *min > 0);
        Ok(Self { parts, minimums: roles, anywhere: BTreeSet::new() })
    }

    /// Moves the essential pods, and those that may run anywhere, to roles of their own.
    pub(super) fn split_roles(&mut self, pods: &[Member<'_>], before: Option<&Blueprint>) {
        let mut split: BTreeMap<Name, SplitRole> = BTreeMap::new();
        for (member @ Member { pod, .. }, part) in pods.iter().zip(&mut self.parts) {
            let is_anywhere = keys::has_flag(&pod.metadata, keys::ANYWHERE);
            let rank = match keys::has_flag(&pod.metadata, keys::ESSENTIAL) || member.bears_shared_claim {
                _ if workloads::is_head(&pod.metadata) => HEAD,
                true => ESSENTIAL,
                false => "",
            };
            if is_anywhere || !rank.is_empty() {
                let role =
                    Name::from(format!("{}{}{rank}", part.role, if is_anywhere { ANYWHERE } else { "" }));
                self.anywhere.extend(is_anywhere.then(|| role.clone()));
                let old = std::mem::replace(&mut part.role, role.clone());
                split
                    .entry(role)
                    .or_insert(SplitRole { old, is_essential: !rank.is_empty(), ..SplitRole::default() })
                    .count(member);
            }
        }
        for (role, SplitRole { old, is_essential, placed, waiting, stand_ins }) in split {
            // A waiting pod is the replacement of a lost one, and not one more.
            let tasks = placed + waiting.max(stand_ins);
            let stayed = pods
                .iter()
                .zip(&self.parts)
                .filter(|(member, part)| member.is_task && part.role == old)
                .count();
            let stated = self.minimums.get(&old).copied().unwrap_or(0);
            let min = if is_essential { tasks } else { tasks.min(stated.saturating_sub(stayed as u32)) };
            self.minimums.extend([(old, stated.saturating_sub(min)), (role, min)]);
        }
        // A gang that has had a head needs one, even while it has none.
        let heads = before
            .into_iter()
            .flat_map(|before| before.minimum.roles.keys())
            .filter(|role| role.ends_with(HEAD));
        for role in heads {
            let min = self.minimums.entry(role.clone()).or_default();
            *min = 1.max(*min);
        }
        self.minimums.retain(|_, min| *min > 0);
    }
}
