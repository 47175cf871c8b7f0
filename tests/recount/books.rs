//! The rules of queues worked out from scratch, in the slow and plain way.

use super::world::{Amounts, Job, Machine, Part, RESOURCES, Team};

/// A task that runs: its job, its part and its node.
pub type Seat = (usize, usize, usize);

#[derive(Clone, Default)]
pub struct Books {
    pub teams: Vec<Option<Team>>,
    pub machines: Vec<Option<Machine>>,
    /// The cpu that foreign tasks use, by node.
    pub foreign: Vec<u32>,
    /// `None` once it has ended.
    pub jobs: Vec<Option<Job>>,
    pub seats: Vec<Seat>,
    /// Nodes that have lost a device which a task still uses.
    pub stranded: Vec<usize>,
    /// Each as its job and part.
    pub finished: Vec<(usize, usize)>,
}

fn quota(quota: Option<(usize, u32)>, resource: usize) -> Option<i128> {
    quota.filter(|(of, _)| *of == resource).map(|(_, amount)| i128::from(amount) * 1000)
}

/// What so many cpu and gpu count as on nodes of these models.
fn amounts(cpu: i128, gpu: i128, has_model: impl Fn(usize) -> bool) -> Amounts {
    std::array::from_fn(|at| if at < 2 || has_model(at / 2 - 1) { [cpu, gpu][at % 2] * 1000 } else { 0 })
}

impl Books {
    pub fn team(&self, queue: usize) -> &Team {
        self.teams[queue].as_ref().unwrap()
    }

    pub fn job(&self, job: usize) -> &Job {
        self.jobs[job].as_ref().unwrap()
    }

    pub fn live(&self) -> impl Iterator<Item = (usize, &Job)> {
        self.jobs.iter().enumerate().filter_map(|(at, job)| Some((at, job.as_ref()?)))
    }

    pub fn path(&self, queue: usize) -> Vec<usize> {
        std::iter::successors(Some(queue), |queue| self.team(*queue).parent).collect()
    }

    /// `None` is the root.
    pub fn children(&self, parent: Option<usize>) -> Vec<usize> {
        (0..self.teams.len())
            .filter(|at| self.teams[*at].as_ref().is_some_and(|team| team.parent == parent))
            .collect()
    }

    pub fn is_in(&self, job: &Job, queue: Option<usize>) -> bool {
        queue.is_none_or(|queue| self.path(job.queue).contains(&queue))
    }

    pub fn runs(&self, job: usize) -> bool {
        self.seats.iter().any(|seat| seat.0 == job)
    }

    pub fn present(&self, job: usize, part: usize) -> u32 {
        let seats = self.seats.iter().map(|seat| (seat.0, seat.1));
        seats.chain(self.finished.iter().copied()).filter(|task| *task == (job, part)).count() as u32
    }

    pub fn cost(&self, (job, part, node): Seat) -> Amounts {
        let Part { cpu, gpu, .. } = self.job(job).parts[part];
        amounts(cpu.into(), gpu.into(), |model| self.machines[node].as_ref().unwrap().model == model)
    }

    pub fn usage(&self, resource: usize, counts: impl Fn(&Job) -> bool) -> i128 {
        self.seats.iter().filter(|seat| counts(self.job(seat.0))).map(|seat| self.cost(*seat)[resource]).sum()
    }

    pub fn want(&self, queue: usize, resource: usize) -> i128 {
        let jobs = self.live().filter(|(_, job)| job.queue == queue);
        let parts =
            jobs.flat_map(|(job, spec)| spec.parts.iter().enumerate().map(move |(at, part)| (job, at, part)));
        let want = |(job, at, part): (usize, usize, &Part)| {
            let tasks = i128::from(part.replicas)
                - self.finished.iter().filter(|task| **task == (job, at)).count() as i128;
            amounts(part.cpu.into(), part.gpu.into(), |model| part.model.is_none_or(|own| own == model))
                [resource]
                * tasks
        };
        parts.map(want).sum()
    }

    /// The cpu and gpu that a node has left. They are negative if it is overfull.
    pub fn free(&self, node: usize) -> [i128; 2] {
        let machine = self.machines[node].as_ref().unwrap();
        let used = |at: usize| {
            self.seats
                .iter()
                .filter(|seat| seat.2 == node)
                .map(|seat| self.cost(*seat)[at] / 1000)
                .sum::<i128>()
        };
        [
            i128::from(machine.cpu) - i128::from(self.foreign[node]) - used(0),
            i128::from(machine.gpu) - used(1),
        ]
    }

    pub fn total(&self, resource: usize) -> i128 {
        let open = self.machines.iter().enumerate().filter_map(|(at, machine)| Some((at, machine.as_ref()?)));
        let idle = open.filter(|(_, machine)| !machine.is_cordoned).map(|(at, machine)| {
            let [cpu, gpu] = self.free(at).map(|free| free.max(0));
            amounts(cpu, gpu, |model| machine.model == model)[resource]
        });
        idle.sum::<i128>() + self.usage(resource, |_| true)
    }

    fn guarantees(&self, queue: usize, resource: usize) -> (i128, i128) {
        let team = self.team(queue);
        let guarantee = quota(team.guarantee, resource).unwrap_or(0);
        (if team.lend { 0 } else { guarantee }, guarantee.max(quota(team.deserved, resource).unwrap_or(0)))
    }

    /// A leaf's want, or the ceilings of a parent's children.
    pub fn wanted(&self, queue: usize, resource: usize) -> i128 {
        let ceilings = self.children(Some(queue)).into_iter().map(|child| self.bounds(child, resource).1);
        self.want(queue, resource) + ceilings.sum::<i128>()
    }

    pub fn bounds(&self, queue: usize, resource: usize) -> (i128, i128) {
        let below: Vec<_> =
            self.children(Some(queue)).into_iter().map(|child| self.bounds(child, resource)).collect();
        let pinned = self.usage(resource, |job| job.queue == queue && !job.is_preemptible)
            + below.iter().map(|b| b.0).sum::<i128>();
        let want = self.wanted(queue, resource);
        let (held, entitled) = self.guarantees(queue, resource);
        let highest = quota(self.team(queue).capability, resource).filter(|_| !below.is_empty());
        let floor = pinned.max(held).max(entitled.min(want)).min(highest.unwrap_or(i128::MAX));
        (floor, want.min(quota(self.team(queue).capability, resource).unwrap_or(want)).max(floor))
    }

    /// Finds the water level by bisection, on a grid that every sum of weights here divides.
    pub fn deserved(&self, queue: Option<usize>, resource: usize) -> i128 {
        const GRID: i128 = 5_354_228_880;
        let Some(queue) = queue else { return self.total(resource) };
        let (parent, amount) = (self.team(queue).parent, self.deserved(self.team(queue).parent, resource));
        let row = |queue| (i128::from(self.team(queue).weight), self.bounds(queue, resource));
        let rows: Vec<_> = self.children(parent).into_iter().map(row).collect();
        let share = |level: i128, (weight, (floor, ceiling)): (i128, (i128, i128))| {
            (level * weight).clamp(floor * GRID, ceiling * GRID)
        };
        let sum = |level| rows.iter().map(|row| share(level, *row)).sum::<i128>();
        if sum(0) > amount * GRID {
            return amount * row(queue).1.0 * GRID / sum(0);
        }
        let level = (0..60).rev().fold(0, |level, bit| {
            if sum(level | 1 << bit) <= amount * GRID { level | 1 << bit } else { level }
        });
        share(level, row(queue)) / GRID
    }

    fn claim(&self, queue: Option<usize>, resource: usize, is_pinned: bool, extra: (usize, i128)) -> i128 {
        let below: i128 = self
            .children(queue)
            .into_iter()
            .map(|child| self.claim(Some(child), resource, is_pinned, extra))
            .sum();
        let Some(queue) = queue else { return below };
        let own = self.usage(resource, |job| job.queue == queue && !(is_pinned && job.is_preemptible));
        let (held, _) = self.guarantees(queue, resource);
        (below + own + if extra.0 == queue { extra.1 } else { 0 }).max(if is_pinned {
            quota(self.team(queue).guarantee, resource).unwrap_or(0)
        } else {
            held
        })
    }

    /// Whether the limits let a job use so much more of a resource.
    pub fn allows(&self, job: &Job, resource: usize, amount: i128) -> bool {
        let queues = self.path(job.queue).into_iter().map(Some).chain([None]);
        amount == 0
            || queues.into_iter().all(|queue| {
                let team = queue.map(|queue| self.team(queue));
                let limit = team.map_or(Some(self.total(resource)), |team| quota(team.capability, resource));
                let is_within = |limit: i128| {
                    let claims = |is_pinned| {
                        [0, amount].map(|extra| self.claim(queue, resource, is_pinned, (job.queue, extra)))
                    };
                    let holds = |[before, after]: [i128; 2]| after <= before.max(limit);
                    self.usage(resource, |other| self.is_in(other, queue)) + amount <= limit
                        && holds(claims(false))
                        && (job.is_preemptible || holds(claims(true)))
                };
                let user_limit = team
                    .and_then(|team| quota(team.user_capability, resource))
                    .filter(|_| job.user.is_some());
                let user_usage =
                    || self.usage(resource, |other| self.is_in(other, queue) && other.user == job.user);
                limit.is_none_or(is_within) && user_limit.is_none_or(|limit| user_usage() + amount <= limit)
            })
    }

    pub fn running_in(&self, queue: usize) -> u32 {
        self.live().filter(|(at, job)| self.runs(*at) && self.is_in(job, Some(queue))).count() as u32
    }

    pub fn may_start(&self, job: usize) -> bool {
        let is_open = |queue: usize| {
            !self.team(queue).is_closed
                && self.team(queue).max_running.is_none_or(|most| self.running_in(queue) < most)
        };
        self.runs(job) || self.path(self.job(job).queue).into_iter().all(is_open)
    }

    pub fn may_place(&self, job: usize, seats: &[Seat]) -> bool {
        let cost = |resource| seats.iter().map(|seat| self.cost(*seat)[resource]).sum();
        self.may_start(job)
            && (0..RESOURCES.len()).all(|resource| self.allows(self.job(job), resource, cost(resource)))
    }

    /// Whether a job would be below its minimum with these tasks too.
    pub fn lacks(&self, job: usize, seats: &[Seat]) -> bool {
        let spec = self.job(job);
        let counts = (0..spec.parts.len())
            .map(|at| self.present(job, at) + seats.iter().filter(|seat| seat.1 == at).count() as u32);
        let least = spec.min_tasks.min(spec.parts.iter().map(|part| part.replicas).sum()).max(1);
        counts.clone().sum::<u32>() < least || counts.zip(&spec.parts).any(|(count, part)| count < part.min)
    }

    /// Some tasks that the job could be given now, beside `seats`.
    pub fn could_place(&self, job: usize, seats: &mut Vec<Seat>) -> bool {
        if !seats.is_empty() && !self.lacks(job, seats) {
            return self.may_place(job, seats);
        }
        let parts = &self.job(job).parts;
        let choices =
            (0..parts.len()).flat_map(|part| (0..self.machines.len()).map(move |node| (job, part, node)));
        let last = seats.last().copied();
        choices.filter(|seat| Some(*seat) >= last).any(|seat| {
            seats.push(seat);
            let is_found = self.has_room_for_last(seats) && self.could_place(job, seats);
            seats.truncate(seats.len() - usize::from(!is_found));
            is_found
        })
    }

    fn has_room_for_last(&self, seats: &[Seat]) -> bool {
        let (job, at, node) = seats[seats.len() - 1];
        let (part, Some(machine)) = (&self.job(job).parts[at], &self.machines[node]) else { return false };
        let model = |seat: &Seat| self.machines[seat.2].as_ref().unwrap().model;
        let cost = |resource: usize| {
            seats
                .iter()
                .filter(|seat| seat.2 == node)
                .map(|seat| self.cost(*seat)[resource] / 1000)
                .sum::<i128>()
        };
        !machine.is_cordoned
            && !self.stranded.contains(&node)
            && part.model.is_none_or(|model| model == machine.model)
            && self.present(job, at) + seats.iter().filter(|seat| seat.1 == at).count() as u32
                <= part.replicas
            && self
                .seats
                .iter()
                .chain(seats)
                .filter(|seat| (seat.0, seat.1) == (job, at))
                .all(|seat| model(seat) == machine.model)
            && (0..2).all(|resource| cost(resource) <= self.free(node)[resource])
    }
}
