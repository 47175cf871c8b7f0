//! Chooses devices for tasks on one node, by a bounded search that backtracks.
//!
//! A greedy choice is not enough: a wide request may take the only device that a narrow one accepts.

use std::cmp::Reverse;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::ways::{Candidate, Way, Ways};
use super::{DeviceRule, DeviceSet, Grant, NamedRoom};
use crate::{Quantity, limits};

/// Devices that may be looked at, to place tasks one by one.
const STEPS: u32 = 2_000_000;
/// Devices that may be looked at after that, to make room for more tasks by choosing otherwise for the first.
const STEPS_FOR_MORE: u32 = 20_000;
/// That second search recurses for each device, so it is left out past so many.
const DEVICES_REARRANGED: usize = 128;
/// No node is counted as holding more tasks that take devices.
const MOST_TASKS: u32 = 4096;
const CHOICES_PER_ALTERNATIVE: usize = 4;
const MOST_CHOICES: usize = 12;

/// The use of a node's devices and counters while choices are tried.
#[derive(Clone)]
pub(super) struct Board<'a> {
    set: &'a DeviceSet,
    used: SmallVec<[i64; 8]>,
    counters_left: Vec<i64>,
}

impl<'a> Board<'a> {
    pub(super) fn of(room: &'a NamedRoom) -> Self {
        let set = &*room.set;
        let mut counters_left: Vec<i64> = set.counters.values().map(|size| size.thousandths()).collect();
        let held = set.facts.iter().zip(&room.used).filter(|(_, holders)| **holders > 0);
        for (counter, drawn) in held.flat_map(|(facts, _)| &facts.draws) {
            counters_left[*counter] = counters_left[*counter].saturating_sub(*drawn);
        }
        Self { set, used: room.used.clone(), counters_left }
    }

    pub(super) fn is_overdrawn(&self) -> bool {
        let is_overdrawn = |device: usize| match self.set.spec(device).is_shared {
            true => self.portions_left(device).any(|left| left < 0),
            false => self.used[device] > 1,
        };
        self.counters_left.iter().any(|left| *left < 0) || (0..self.set.devices.len()).any(is_overdrawn)
    }

    #[inline]
    pub(super) fn is_free(&self, candidate: &Candidate<'_>) -> bool {
        candidate.is_admin || (self.has_room(candidate) && self.lacking_counter(candidate.device).is_none())
    }

    /// Whether the device itself could take it, whatever the counters say.
    #[inline]
    pub(super) fn has_room(&self, candidate: &Candidate<'_>) -> bool {
        match self.set.facts[candidate.device].portions.is_empty() {
            true => self.used[candidate.device] <= 0,
            false => {
                self.portions_left(candidate.device).zip(&candidate.takes).all(|(left, taken)| *taken <= left)
            }
        }
    }

    /// A device that is held has drawn on its counters already.
    #[inline]
    pub(super) fn lacking_counter(&self, device: usize) -> Option<usize> {
        let mut draws = self.set.facts[device].draws.iter();
        let lacking = draws.find(|(counter, drawn)| *drawn > self.counters_left[*counter]);
        lacking.map(|(counter, _)| *counter).filter(|_| self.used[device] <= 0)
    }

    fn portions_left(&self, device: usize) -> impl Iterator<Item = i64> {
        let spec = self.set.spec(device);
        let sizes = [&spec.amount].into_iter().chain(spec.capacities.values());
        let used = &self.used[self.set.facts[device].portions.clone()];
        sizes.zip(used).map(|(size, used)| size.thousandths().saturating_sub(*used))
    }

    pub(super) fn hold(&mut self, candidate: &Candidate<'_>, sign: i64) {
        if candidate.is_admin {
            return;
        }
        let (device, facts) = (candidate.device, &self.set.facts[candidate.device]);
        let was_held = self.used[device] > 0;
        self.used[device] += sign;
        if was_held != (self.used[device] > 0) {
            facts.draws.iter().for_each(|(counter, drawn)| self.counters_left[*counter] -= sign * drawn);
        }
        for (used, taken) in self.used[facts.portions.clone()].iter_mut().zip(&candidate.takes) {
            *used += sign * taken;
        }
    }

    /// What taking a device spoils: the largest idle device that it blocks, all those together, and what it leaves
    /// of a shared one. Less is better.
    fn harm(&mut self, candidate: &Candidate<'_>) -> (i64, i64, i64) {
        let set = self.set;
        let is_idle =
            |board: &Self, device: usize| board.used[device] <= 0 && board.lacking_counter(device).is_none();
        let group = &set.groups[set.facts[candidate.device].group];
        let idle: SmallVec<[usize; 32]> =
            group.iter().copied().filter(|device| is_idle(self, *device)).collect();
        self.hold(candidate, 1);
        let blocked = idle.iter().filter(|device| !is_idle(self, **device));
        let amounts = blocked.map(|device| set.spec(*device).amount.thousandths());
        let (largest, sum) =
            amounts.fold((0, 0), |(largest, sum), amount| (amount.max(largest), sum + amount));
        let left = self.portions_left(candidate.device).next().unwrap_or(0);
        self.hold(candidate, -1);
        (largest, sum, left)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// The first alternatives that will do, on the devices that spoil least.
    Best,
    /// The alternatives that take least, on the first devices that will do. That is for counting.
    Thrifty,
}

/// How well a node's named devices suit a task.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceFit {
    /// How many of its alternatives come before those that it would get.
    pub alternatives_passed: usize,
    /// The thousandths that it would be charged beyond what it asks for.
    pub surplus: i64,
}

#[derive(Clone, Copy)]
struct Taken<'a> {
    task: u32,
    way: &'a Way<'a>,
    candidate: &'a Candidate<'a>,
}

pub(super) struct Solver<'a> {
    ways: &'a Ways<'a>,
    style: Style,
    /// For each request, the ways that have enough free devices, in the order in which they are tried.
    open: Vec<SmallVec<[&'a Way<'a>; 2]>>,
    board: Board<'a>,
    taken: Vec<Taken<'a>>,
    /// How many tasks have all their devices.
    tasks: u32,
    /// The search ends when so many have.
    goal: u32,
    steps: u32,
    /// While choices are collected: those so far, and how many will do.
    collected: Option<(Vec<Vec<Grant>>, usize)>,
}

impl<'a> Solver<'a> {
    pub(super) fn new(room: &'a NamedRoom, ways: &'a Ways<'a>, style: Style) -> Self {
        let board = Board::of(room);
        let open_ways = |request: &'a Vec<Way<'a>>| {
            let is_open = |way: &&Way<'_>| {
                way.count <= limits::NAMED_DEVICES_PER_TASK
                    && free_count(&board, way) >= way.count
                    && has_enough_values(way, ways.rules)
            };
            let mut open: SmallVec<[&Way<'_>; 2]> = request.iter().filter(is_open).collect();
            if style == Style::Thrifty {
                open.sort_by_key(|way| (way.count as i64 * way.candidates[0].takes[0], way.count));
            }
            open
        };
        let open = ways.requests.iter().map(open_ways).collect();
        Self { ways, style, open, board, taken: Vec::new(), tasks: 0, goal: 0, steps: STEPS, collected: None }
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.steps == 0
    }

    /// How many tasks fit, up to `most`.
    pub(super) fn count(&mut self, most: u32) -> u32 {
        let takes_nothing = self.open.iter().all(|ways| ways.iter().any(|way| way.request.is_admin));
        if takes_nothing { self.one_by_one(1) * most } else { self.most(most.min(MOST_TASKS)) }
    }

    /// Places up to so many tasks, and never goes back on one. Returns how many.
    pub(super) fn one_by_one(&mut self, tasks: u32) -> u32 {
        while self.tasks < tasks {
            self.goal = self.tasks + 1;
            if !self.next_task() {
                break;
            }
        }
        self.tasks
    }

    /// Places as many tasks as it can, up to `tasks`. Returns how many.
    pub(super) fn most(&mut self, tasks: u32) -> u32 {
        let (start, bound) = (self.board.clone(), tasks.min(self.upper_bound()));
        self.one_by_one(bound);
        self.steps = STEPS_FOR_MORE;
        while (1..bound).contains(&self.tasks) && self.taken.len() <= DEVICES_REARRANGED {
            let (taken, tasks) = (std::mem::take(&mut self.taken), self.tasks);
            (self.board, self.tasks, self.goal) = (start.clone(), 0, tasks + 1);
            if !self.next_task() {
                (self.taken, self.tasks) = (taken, tasks);
                break;
            }
        }
        self.tasks
    }

    /// A few choices for one task, for each mix of alternatives.
    pub(super) fn choices(mut self) -> Vec<Vec<Grant>> {
        let (start, mut choices) = (self.board.clone(), Vec::new());
        let mut mix = self.first_mix();
        while let Some(ranks) = mix.filter(|_| choices.len() < MOST_CHOICES && !self.has_given_up()) {
            (self.board, self.taken, self.tasks, self.goal) = (start.clone(), Vec::new(), 0, 1);
            self.collected = Some((Vec::new(), CHOICES_PER_ALTERNATIVE));
            self.try_mix(&ranks);
            choices.extend(self.collected.take().into_iter().flat_map(|(found, _)| found));
            mix = self.next_mix(ranks);
        }
        choices
    }

    /// The grants of each task that has been placed, in the order of its requests.
    pub(super) fn grants(&self) -> Vec<Vec<Grant>> {
        let mut tasks = vec![Vec::new(); self.tasks as usize];
        for way in self.ways.requests.iter().flatten() {
            for taken in self.taken.iter().filter(|taken| std::ptr::eq(taken.way, way)) {
                tasks[taken.task as usize].push(self.grant(taken));
            }
        }
        tasks
    }

    /// How well the first task has been served.
    pub(super) fn fit(&self) -> DeviceFit {
        let ranks = self.taken.chunk_by(|a, b| std::ptr::eq(a.way, b.way)).map(|alike| alike[0].way.rank);
        let charged: i64 = self.taken.iter().map(|taken| taken.candidate.charge()).sum();
        DeviceFit { alternatives_passed: ranks.sum(), surplus: charged - self.ways.least }
    }

    fn grant(&self, Taken { way, candidate, .. }: &Taken<'_>) -> Grant {
        let spec = self.board.set.spec(candidate.device);
        let consumed = candidate.takes[1..].iter().map(|taken| Quantity::at_least_zero(*taken));
        Grant {
            device: spec.name.clone(),
            request: way.name.clone(),
            resource: spec.resource.clone(),
            amount: Quantity::at_least_zero(candidate.charge()),
            capacities: spec.capacities.keys().cloned().zip(consumed).collect(),
            admin_access: candidate.is_admin,
            networked: spec.is_networked,
        }
    }

    /// No more tasks fit, by the number of free devices for each request and for all together.
    fn upper_bound(&self) -> u32 {
        let is_exclusive = |way: &&Way<'_>| {
            let is_shared = |candidate: &Candidate<'_>| self.board.set.spec(candidate.device).is_shared;
            !way.request.is_admin && !way.candidates.iter().any(is_shared)
        };
        let (mut bound, mut per_task, mut is_sought) =
            (usize::MAX, 0, vec![false; self.board.set.devices.len()]);
        for ways in self.open.iter().filter(|ways| ways.iter().all(is_exclusive)) {
            bound = bound.min(ways.iter().map(|way| free_count(&self.board, way) / way.count).sum());
            per_task += ways.iter().map(|way| way.count).min().unwrap_or(0);
            let free = ways.iter().flat_map(|way| &way.candidates).filter(|of| self.board.is_free(of));
            free.for_each(|candidate| is_sought[candidate.device] = true);
        }
        let together = is_sought.iter().filter(|is_sought| **is_sought).count().checked_div(per_task);
        bound.min(together.unwrap_or(usize::MAX)).try_into().unwrap_or(u32::MAX)
    }

    /// True once the goal is reached. Otherwise it leaves all as it was.
    fn next_task(&mut self) -> bool {
        let mut mix = self.first_mix();
        while let Some(ranks) = mix.filter(|_| !self.has_given_up()) {
            if self.try_mix(&ranks) {
                return true;
            }
            mix = self.next_mix(ranks);
        }
        false
    }

    /// A *mix* has the position of one open way for each request.
    fn first_mix(&self) -> Option<SmallVec<[usize; 4]>> {
        self.open.iter().all(|ways| !ways.is_empty()).then(|| smallvec::smallvec![0; self.open.len()])
    }

    /// An earlier request keeps its better alternative for longer.
    fn next_mix(&mut self, mut mix: SmallVec<[usize; 4]>) -> Option<SmallVec<[usize; 4]>> {
        self.steps = self.steps.saturating_sub(1);
        let at = (0..mix.len()).rev().find(|at| mix[*at] + 1 < self.open[*at].len())?;
        mix[at] += 1;
        mix[at + 1..].fill(0);
        Some(mix)
    }

    /// Large devices and those with little choice come first, so that a dead end shows early.
    fn try_mix(&mut self, mix: &[usize]) -> bool {
        let mut ways: SmallVec<[&'a Way<'a>; 4]> =
            self.open.iter().zip(mix).map(|(ways, at)| ways[*at]).collect();
        ways.sort_by_key(|way| (Reverse(way.candidates[0].takes[0]), way.candidates.len() - way.count));
        ways.iter().map(|way| way.count).sum::<usize>() <= limits::NAMED_DEVICES_PER_TASK && self.begin(&ways)
    }

    fn begin(&mut self, ways: &[&'a Way<'a>]) -> bool {
        let Some(way) = ways.first() else { return self.finish_task() };
        let mut is_out: SmallVec<[bool; 32]> = smallvec::smallvec![false; way.candidates.len()];
        self.fill(ways, way.count, &mut is_out)
    }

    fn finish_task(&mut self) -> bool {
        self.tasks += 1;
        let mut is_done = self.tasks == self.goal || self.next_task();
        if let Some((mut found, enough)) = self.collected.take() {
            found.extend(self.grants());
            is_done = found.len() >= enough;
            self.collected = Some((found, enough));
        }
        self.tasks -= u32::from(!is_done);
        is_done
    }

    /// Takes `left` more devices for the first of these ways, and then goes on. Those that are out have been tried.
    fn fill(&mut self, ways: &[&'a Way<'a>], left: usize, is_out: &mut [bool]) -> bool {
        if left == 0 {
            return self.begin(&ways[1..]);
        }
        let way = ways[0];
        let mut tried: SmallVec<[usize; 8]> = SmallVec::new();
        while !self.has_given_up()
            && let Some(at) = self.next_candidate(way, left, is_out)
        {
            let candidate = &way.candidates[at];
            is_out[at] = true;
            tried.push(at);
            self.board.hold(candidate, 1);
            self.taken.push(Taken { task: self.tasks, way, candidate });
            if self.fill(ways, left - 1, is_out) {
                return true;
            }
            self.taken.pop();
            self.board.hold(candidate, -1);
            // Its like would fail in the same way.
            for (other, at) in way.candidates.iter().zip(0..) {
                if other.likeness == candidate.likeness && !std::mem::replace(&mut is_out[at], true) {
                    tried.push(at);
                }
            }
        }
        tried.into_iter().for_each(|at| is_out[at] = false);
        false
    }

    /// `None` if fewer than `left` can still be had.
    fn next_candidate(&mut self, way: &Way<'_>, left: usize, is_out: &[bool]) -> Option<usize> {
        self.spend(way.candidates.len());
        let affordable = self.ways.most - self.of_task().map(|taken| taken.candidate.charge()).sum::<i64>();
        let usable = (0..way.candidates.len()).filter(|at| {
            let candidate = &way.candidates[*at];
            !is_out[*at]
                && candidate.charge() <= affordable
                && self.board.is_free(candidate)
                && self.keeps_rules(way, candidate)
        });
        let enough = if self.style == Style::Thrifty { left } else { usize::MAX };
        let usable: SmallVec<[usize; 16]> = usable.take(enough).collect();
        let first = *usable.first().filter(|_| usable.len() >= left)?;
        if self.style == Style::Thrifty {
            return Some(first);
        }
        let set = self.board.set;
        let size =
            |at: usize| (set.spec(way.candidates[at].device).is_last_resort, way.candidates[at].takes[0]);
        let smallest = usable.into_iter().take_while(|at| size(*at) == size(first));
        let mut weighed: SmallVec<[u64; 16]> = SmallVec::new();
        let mut best = None;
        for at in smallest {
            let candidate = &way.candidates[at];
            if !weighed.contains(&candidate.likeness) && (best.is_none() || !self.has_given_up()) {
                weighed.push(candidate.likeness);
                self.spend(set.groups[set.facts[candidate.device].group].len());
                let harm = (self.board.harm(candidate), at);
                best = Some(best.map_or(harm, |best| harm.min(best)));
            }
        }
        best.map(|(_, at)| at)
    }

    fn spend(&mut self, devices: usize) {
        self.steps = self.steps.saturating_sub(devices as u32);
    }

    /// The devices so far of the task that is being placed.
    fn of_task(&self) -> impl Iterator<Item = &Taken<'a>> {
        self.taken.iter().rev().take_while(|taken| taken.task == self.tasks)
    }

    fn keeps_rules(&self, way: &Way<'_>, candidate: &Candidate<'_>) -> bool {
        way.rules.iter().zip(&candidate.values).all(|(rule, value)| {
            let mut values = self.of_task().filter_map(|taken| {
                Some(taken.candidate.values[taken.way.rules.iter().position(|own| own == rule)?])
            });
            values.all(|other| (other == *value) == self.ways.rules[*rule].wants_same())
        })
    }
}

/// Whether its devices have as many different values as each of its `distinct` rules needs.
fn has_enough_values(way: &Way<'_>, rules: &[DeviceRule]) -> bool {
    let mut distinct = way.rules.iter().enumerate().filter(|(_, rule)| !rules[**rule].wants_same());
    distinct.all(|(at, _)| {
        let values: HashSet<_> = way.candidates.iter().map(|candidate| candidate.values[at]).collect();
        values.len() >= way.count
    })
}

pub(super) fn free_count(board: &Board<'_>, way: &Way<'_>) -> usize {
    way.candidates.iter().filter(|candidate| board.is_free(candidate)).count()
}
