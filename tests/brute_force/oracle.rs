//! The rules, checked by trying every assignment.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::world::{Crew, Job, Machine};

/// The node of each task that has one, by role and index.
pub type Assignment = BTreeMap<(usize, u32), usize>;

/// The tasks of an assignment, and the preferred domains that they use. Greater is better.
pub type Merit = (usize, Reverse<usize>);

#[derive(Clone, Debug, Default)]
pub struct Free {
    pub cpu: i64,
    pub devices: Vec<i64>,
}

impl Free {
    pub fn of(machine: &Machine) -> Self {
        Self { cpu: machine.cpu.into(), devices: vec![1000; machine.gpus as usize] }
    }

    pub fn after(&self, role: &Crew, devices: &[usize]) -> Self {
        let mut left = Self { cpu: self.cpu - i64::from(role.cpu), devices: self.devices.clone() };
        devices.iter().for_each(|device| left.devices[*device] -= i64::from(role.gpu_thousandths.min(1000)));
        left
    }

    pub fn is_overdrawn(&self) -> bool {
        self.cpu < 0 || self.devices.iter().any(|free| *free < 0)
    }

    fn ways_to_hold(&self, role: &Crew) -> Vec<Self> {
        let count = role.gpu_thousandths.div_ceil(1000) as usize;
        let whole: Vec<usize> =
            (0..self.devices.len()).filter(|device| self.devices[*device] == 1000).take(count).collect();
        let choices: Vec<Vec<usize>> = match role.gpu_thousandths % 1000 {
            0 => vec![whole],
            _ => (0..self.devices.len())
                .filter(|at| !self.devices[..*at].contains(&self.devices[*at]))
                .map(|at| vec![at])
                .collect(),
        };
        choices
            .iter()
            .filter(|devices| devices.len() == count)
            .map(|devices| self.after(role, devices))
            .filter(|left| !left.is_overdrawn())
            .collect()
    }
}

struct Trial<'a> {
    free: Vec<Free>,
    running: &'a Assignment,
    tasks: Assignment,
    best: Option<Merit>,
}

pub struct Oracle<'a> {
    pub machines: &'a [Option<Machine>],
    pub job: &'a Job,
}

impl Oracle<'_> {
    pub fn has_minimum(&self, tasks: &Assignment) -> bool {
        let count = |role: usize| tasks.keys().filter(|(of, _)| *of == role).count() as u32;
        tasks.len() as u32 >= self.job.min_tasks.max(1)
            && self.job.roles.iter().enumerate().all(|(at, role)| count(at) >= role.min)
    }

    /// Rules 2 and 3, for the tasks that were added to `before`.
    pub fn allows(&self, before: &Assignment, tasks: &Assignment) -> bool {
        let is_whole = |(role, index): &(usize, u32)| {
            let Some(subgroup) = self.job.subgroup(*role, *index) else { return true };
            let members: Vec<usize> = tasks
                .iter()
                .filter(|((role, index), _)| self.job.subgroup(*role, *index) == Some(subgroup))
                .map(|(_, node)| *node)
                .collect();
            members.len() == 2 && self.share_a_domain(members.into_iter(), subgroup.1)
        };
        self.has_minimum(tasks)
            && self.share_a_domain(self.bound(tasks), self.job.required)
            && tasks.keys().filter(|task| !before.contains_key(task)).all(is_whole)
    }

    pub fn merit(&self, tasks: &Assignment) -> Merit {
        (
            tasks.len(),
            Reverse(
                self.bound(tasks)
                    .map(|node| self.domain(node, self.job.preferred))
                    .collect::<BTreeSet<_>>()
                    .len(),
            ),
        )
    }

    /// The best that can be made by adding at least one task to `running`.
    pub fn best(&self, free: &[Free], running: &Assignment) -> Option<Merit> {
        let all = self
            .job
            .roles
            .iter()
            .enumerate()
            .flat_map(|(at, role)| (0..role.replicas).map(move |index| (at, index)));
        let pending: Vec<_> = all.filter(|task| !running.contains_key(task)).collect();
        let mut trial = Trial { free: free.to_vec(), running, tasks: running.clone(), best: None };
        self.search(&pending, 0, &mut trial);
        trial.best
    }

    fn search(&self, pending: &[(usize, u32)], lowest: usize, trial: &mut Trial<'_>) {
        // Adding tasks never makes the preferred domains fewer, so this is the best that the branch can reach.
        let (placed, spread) = self.merit(&trial.tasks);
        if Some((placed + pending.len(), spread)) <= trial.best {
            return;
        }
        let Some((task, rest)) = pending.split_first() else {
            if placed > trial.running.len() && self.allows(trial.running, &trial.tasks) {
                trial.best = Some((placed, spread));
            }
            return;
        };
        // Replicas outside subgroups are alike, so only ascending nodes are tried, with "none" last.
        let is_plain = |(role, index): &(usize, u32)| self.job.subgroup(*role, *index).is_none();
        let next_is_alike =
            rest.first().is_some_and(|next| next.0 == task.0 && is_plain(next) && is_plain(task));
        let from = |node: usize| if next_is_alike { node } else { 0 };
        let (crew, nodes) = (&self.job.roles[task.0], self.machines.len());
        for node in (lowest..nodes)
            .filter(|node| self.machines[*node].as_ref().is_some_and(|machine| machine.accepts(crew)))
        {
            trial.tasks.insert(*task, node);
            if self.share_a_domain(self.bound(&trial.tasks), self.job.required) {
                for left in trial.free[node].ways_to_hold(crew) {
                    let before = std::mem::replace(&mut trial.free[node], left);
                    self.search(rest, from(node), trial);
                    trial.free[node] = before;
                }
            }
            trial.tasks.remove(task);
        }
        if trial.tasks.keys().chain(rest).filter(|(role, _)| *role == task.0).count() as u32 >= crew.min {
            self.search(rest, from(nodes), trial);
        }
    }

    fn bound<'t>(&'t self, tasks: &'t Assignment) -> impl Iterator<Item = usize> + 't {
        tasks.iter().filter(|((role, _), _)| !self.job.roles[*role].is_anywhere).map(|(_, node)| *node)
    }

    fn domain(&self, node: usize, depth: usize) -> Option<&[u8]> {
        self.machines[node].as_ref().unwrap().path.get(..depth)
    }

    fn share_a_domain(&self, nodes: impl Iterator<Item = usize>, depth: usize) -> bool {
        let mut domains = nodes.map(|node| self.domain(node, depth));
        domains.next().is_none_or(|first| first.is_some() && domains.all(|domain| domain == first))
    }
}
