//! Plays the host's part for one scenario, instant by instant.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use posse::{
    Change, EventKind, Events, Forecast, Gang, GangInfo, GangState, Name, Node, PlacedTask, PlacementId,
    Posse, ReleaseCause, Serviced, Time,
};

use crate::report::{Meter, Recorder};
use crate::scenario::{Batch, Happening};
use crate::{Error, Report, Scenario};

/// Items by the time at which they are due; those of one instant stay in file order.
struct Agenda<T>(VecDeque<(Time, T)>);

impl<T> Agenda<T> {
    fn new(items: impl Iterator<Item = (Time, T)>) -> Self {
        let mut items: Vec<_> = items.collect();
        items.sort_by_key(|(time, _)| *time);
        Self(items.into())
    }

    fn next_time(&self) -> Option<Time> {
        self.0.front().map(|(time, _)| *time)
    }

    fn pop_due(&mut self, now: Time) -> Option<T> {
        self.0.pop_front_if(|(time, _)| *time <= now).map(|(_, item)| item)
    }
}

/// A gang that has arrived and not ended.
#[derive(Default)]
struct Live {
    duration: Option<Duration>,
    running_tasks: usize,
    /// The placement with which it last started.
    run: Option<PlacementId>,
    /// Whether it is held, or comes after a gang that has not finished. It then does not wait.
    is_out_of_line: bool,
    /// Whether it has a time limit or retries.
    has_timers: bool,
}

impl Live {
    fn describe(&mut self, info: &GangInfo) {
        self.is_out_of_line = info.is_held() || !info.after().is_empty();
        self.has_timers = info.time_limit().is_some() || info.retries().is_some();
    }
}

pub(crate) struct Run<'a> {
    scenario: &'a Scenario,
    posse: &'a Posse,
    events: Events,
    now: Time,
    next_timer: Option<Time>,
    joins: Agenda<&'a Batch<Node>>,
    arrivals: Agenda<usize>,
    happenings: Agenda<&'a Happening>,
    finishes: BinaryHeap<Reverse<(Time, PlacementId, Name)>>,
    /// Evicted tasks, by the time at which they will have stopped.
    drains: BTreeMap<Time, Vec<PlacedTask>>,
    /// What is placed on a release can be evicted a moment later, by a gang that came during the wait.
    second_look: Option<Time>,
    /// Gangs that have lost tasks, and may be running out of time for a repair.
    damaged: BTreeSet<Name>,
    live: HashMap<Name, Live>,
    /// Gangs whose tasks or minimum have changed in this instant.
    changed_gangs: Vec<Name>,
    /// When gangs reach their time limits or end their back-offs. Some may no longer hold.
    timers: BTreeSet<(Time, Name)>,
    /// When maintenance windows begin and end.
    window_times: BTreeSet<Time>,
    removed_nodes: HashSet<Name>,
    /// Edits of gangs that have yet to arrive.
    early_changes: HashMap<Name, Vec<Change>>,
    recorder: Recorder,
    meter: Meter,
    scheduling: Duration,
}

impl<'a> Run<'a> {
    pub(crate) fn new(scenario: &'a Scenario, posse: &'a Posse) -> Result<Self, Error> {
        Ok(Self {
            scenario,
            posse,
            events: posse.subscribe().wait()?.1,
            now: Time::ZERO,
            next_timer: None,
            joins: Agenda::new(scenario.nodes.iter().map(|batch| (batch.at, batch))),
            arrivals: Agenda::new(scenario.jobs.iter().map(|batch| batch.at).zip(0..)),
            happenings: Agenda::new(scenario.events.iter().map(|(at, happening)| (*at, happening))),
            finishes: BinaryHeap::new(),
            drains: BTreeMap::new(),
            second_look: None,
            damaged: BTreeSet::new(),
            live: HashMap::new(),
            changed_gangs: Vec::new(),
            timers: BTreeSet::new(),
            window_times: BTreeSet::new(),
            removed_nodes: HashSet::new(),
            early_changes: HashMap::new(),
            recorder: Recorder::default(),
            meter: Meter::new(&scenario.config),
            scheduling: Duration::ZERO,
        })
    }

    pub(crate) fn arrived(&self) -> usize {
        self.recorder.gangs.len()
    }

    pub(crate) fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    pub(crate) fn next_instant(&mut self) -> Option<Time> {
        let input = self.next_input().into_iter().chain(self.second_look).min();
        // The runtime's other timers do not keep a scenario going.
        let timer = self.next_timer.filter(|_| input.is_some() || self.scenario.until.is_some());
        input
            .into_iter()
            .chain(timer)
            .min()
            .filter(|time| self.scenario.until.is_none_or(|until| *time <= until))
    }

    fn next_input(&mut self) -> Option<Time> {
        while self.finishes.peek().is_some_and(|Reverse((_, run, gang))| !self.is_current(gang, *run)) {
            self.finishes.pop();
        }
        let finish = self.finishes.peek().map(|Reverse((time, ..))| *time);
        // Tasks that have gone with their node or their gang are no reason for an instant, which a forecast would not have.
        let has_gone = |task: &PlacedTask| {
            self.posse
                .status(task.gang().name())
                .is_ok_and(|status| !status.draining.iter().any(|other| other.is(task)))
        };
        while self.drains.first_key_value().is_some_and(|(_, tasks)| tasks.iter().all(has_gone)) {
            self.drains.pop_first();
        }
        let repair_by = |gang: &Name| self.posse.status(gang).ok()?.repair_by;
        self.damaged.retain(|gang| repair_by(gang).is_some());
        let (repair, drain) =
            (self.damaged.iter().filter_map(repair_by).min(), self.drains.keys().next().copied());
        let holds = |(time, gang): &(Time, Name)| {
            self.posse
                .status(gang)
                .is_ok_and(|status| [status.stops_at, status.retry_at].contains(&Some(*time)))
        };
        while self.timers.first().is_some_and(|timer| !holds(timer)) {
            self.timers.pop_first();
        }
        [
            self.timers.first().map(|(time, _)| *time),
            self.window_times.first().copied(),
            finish,
            repair,
            drain,
            self.joins.next_time(),
            self.arrivals.next_time(),
            self.happenings.next_time(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub(crate) fn instant(&mut self, now: Time, last_change: Option<Change>) -> Result<(), Error> {
        self.now = now;
        // An instant with no input and no event does not lengthen the run.
        if self.next_input() == Some(now) {
            self.meter.advance(now);
        }
        self.second_look.take_if(|time| *time <= now);
        if self.drains.contains_key(&now) {
            self.second_look = Some(now + Duration::from_millis(1));
        }
        let mut changes = vec![Change::advance_clock(now)];
        while self.finishes.peek().is_some_and(|Reverse((time, ..))| *time <= now)
            && let Some(Reverse((_, run, gang))) = self.finishes.pop()
        {
            if self.is_current(&gang, run) {
                self.live.remove(&gang);
                // The tasks that it started with may have been replaced since.
                let placement = self.posse.status(&gang)?.tasks.first().map_or(run, PlacedTask::placement);
                changes.push(Change::finish(gang, placement));
            }
        }
        let mut drained: Vec<PlacedTask> =
            self.drains.extract_if(..=now, |_, _| true).flat_map(|(_, tasks)| tasks).collect();
        // A forecast releases them in this order too.
        drained.sort_by(|a, b| a.gang().name().cmp(b.gang().name()));
        changes.extend(
            drained
                .iter()
                .map(|task| Change::release_task(task.gang().name(), task.placement(), task.name())),
        );
        while let Some(batch) = self.joins.pop_due(now) {
            self.meter.add_capacity(batch.template.resources(), batch.len() as i128);
            changes.extend(
                batch
                    .names(batch.template.name())
                    .map(|name| Change::upsert_node(batch.template.clone().renamed(name))),
            );
        }
        while let Some(batch) = self.arrivals.pop_due(now) {
            self.arrive(batch, &mut changes);
        }
        while let Some(happening) = self.happenings.pop_due(now) {
            changes.extend(self.happen(happening));
        }
        changes.extend(last_change);
        self.window_times.extract_if(..=now, |_| true).for_each(drop);

        let started = Instant::now();
        self.posse.apply(changes).wait()?;
        self.next_timer = self.posse.idle().wait()?;
        self.scheduling += started.elapsed();
        while let Some(event) = self.events.try_recv()? {
            // Evicted tasks of a gang that ends are announced again, as stopping.
            if let EventKind::Stopping { tasks, .. } = &event.kind
                && self.drains.values().flatten().any(|draining| draining.is(&tasks[0]))
            {
                continue;
            }
            self.meter.advance(now);
            self.follow(&event.kind);
            self.meter.follow(&event.kind);
            self.recorder.follow(event);
        }
        self.recorder.note_nodes(now, self.posse)?;
        self.note_waits()
    }

    /// No event says whether a gang has its minimum, so the runtime is asked.
    fn note_waits(&mut self) -> Result<(), Error> {
        self.changed_gangs.sort_unstable();
        self.changed_gangs.dedup();
        for gang in self.changed_gangs.drain(..) {
            let Some(live) = self.live.get(&gang) else { continue };
            let is_waiting = if live.running_tasks == 0 {
                !live.is_out_of_line
            } else {
                self.posse.status(&gang)?.is_waiting
            };
            if live.has_timers {
                let status = self.posse.status(&gang)?;
                self.timers.extend(
                    [status.stops_at, status.retry_at].into_iter().flatten().map(|time| (time, gang.clone())),
                );
            }
            self.recorder.set_waiting(&gang, self.now, is_waiting);
        }
        Ok(())
    }

    /// From the last instant, or from `now` if that is later.
    pub(crate) fn forecast(&self, now: Time) -> Result<Forecast, Error> {
        Ok(self.posse.forecast_from(now, self.second_look).wait()?)
    }

    pub(crate) fn finish(mut self) -> Result<Report, Error> {
        let end = self.scenario.until.unwrap_or(self.meter.now());
        self.meter.advance(end);
        self.recorder.into_report(self.scenario, self.posse, end, &self.meter, self.scheduling)
    }

    fn is_current(&self, gang: &str, run: PlacementId) -> bool {
        self.live.get(gang).is_some_and(|live| live.run == Some(run))
    }

    fn arrive(&mut self, batch: usize, changes: &mut Vec<Change>) {
        let batch = &self.scenario.jobs[batch];
        let job = &batch.template;
        self.meter.start();
        // The runtime does not know a gang that was cancelled before it came, or that ended very long ago.
        for earlier in job.gang.info().after().iter().filter(|name| self.posse.status(name).is_err()) {
            let ended = self.recorder.state_of(earlier).filter(|state| state.has_ended());
            changes.extend(ended.map(|state| Change::adopt_ended(Gang::new(earlier), state)));
        }
        // One that is recorded already was cancelled before it came.
        for name in batch
            .names(job.gang.info().name())
            .filter(|name| self.recorder.add(name, job.gang.info().queue(), self.now, GangState::Pending))
        {
            changes.push(Change::submit(job.gang.clone().renamed(&name)));
            changes.extend(self.early_changes.remove(&name).into_iter().flatten());
            self.live.insert(name, Live { duration: job.duration, ..Live::default() });
        }
    }

    fn happen(&mut self, happening: &Happening) -> Option<Change> {
        match happening {
            Happening::RemoveNode(name, batch) => {
                let batch = &self.scenario.nodes[*batch];
                let is_there = batch.at <= self.now && self.removed_nodes.insert(name.clone());
                is_there.then(|| {
                    self.meter.add_capacity(batch.template.resources(), -1);
                    Change::remove_node(name)
                })
            }
            Happening::Cancel(gang, batch, change) => {
                let queue = self.scenario.jobs[*batch].template.gang.info().queue();
                self.recorder.add(gang, queue, self.now, GangState::Cancelled);
                self.live.remove(gang).map(|_| change.clone())
            }
            Happening::Edit(gang, change) if self.live.contains_key(gang) => {
                self.changed_gangs.push(gang.clone());
                Some(change.clone())
            }
            Happening::Edit(gang, change) => {
                self.early_changes.entry(gang.clone()).or_default().push(change.clone());
                None
            }
            Happening::Maintain(window, batch) => {
                let has_left =
                    matches!(&window.nodes, Serviced::Node(node) if self.removed_nodes.contains(node));
                let is_there =
                    !has_left && batch.is_none_or(|batch| self.scenario.nodes[batch].at <= self.now);
                is_there.then(|| {
                    self.window_times.extend([window.from, window.until]);
                    Change::maintain(window.clone())
                })
            }
            Happening::Other(change) => Some(change.clone()),
        }
    }

    /// A gang's duration runs from its start, and starts over if it loses all its tasks.
    fn follow(&mut self, event: &EventKind) {
        match event {
            EventKind::Placed { gang, placement, tasks, .. } => {
                let Some(live) = self.live.get_mut(gang) else { return };
                self.changed_gangs.push(gang.clone());
                live.running_tasks += tasks.len();
                if live.run.is_none() {
                    live.run = Some(*placement);
                    self.finishes.extend(
                        live.duration
                            .map(|duration| Reverse((self.now + duration, *placement, gang.clone()))),
                    );
                }
            }
            EventKind::Submitted { gang, info, .. } | EventKind::Edited { gang, info, .. } => {
                let Some(live) = self.live.get_mut(gang) else { return };
                live.describe(info);
                if live.is_out_of_line || matches!(event, EventKind::Edited { .. }) {
                    self.changed_gangs.push(gang.clone());
                }
            }
            EventKind::Ended { gang, .. } => drop(self.live.remove(gang)),
            EventKind::Evicted { gang, tasks, .. } | EventKind::Stopping { gang, tasks, .. } => {
                self.lose(gang, tasks.len());
                if let Some(grace) =
                    tasks.first().map(|task| task.gang().grace()).filter(|grace| !grace.is_zero())
                {
                    self.drains.entry(self.now + grace).or_default().extend_from_slice(tasks);
                }
            }
            EventKind::Released { cause: ReleaseCause::Evicted | ReleaseCause::Stopped, .. } => {}
            EventKind::Released { gang, tasks, cause, .. } => {
                self.lose(gang, tasks.len());
                self.damaged.extend(
                    matches!(cause, ReleaseCause::NodeLost | ReleaseCause::Failed).then(|| gang.clone()),
                );
            }
            _ => {}
        }
    }

    fn lose(&mut self, gang: &Name, tasks: usize) {
        if let Some(live) = self.live.get_mut(gang) {
            self.changed_gangs.push(gang.clone());
            live.running_tasks -= tasks;
            live.run.take_if(|_| live.running_tasks == 0);
        }
    }
}
