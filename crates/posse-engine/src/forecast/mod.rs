//! Plays the host's part for a copy of the record: each gang ends on its estimate, and each victim on its grace.

mod inputs;
mod subjects;

use std::time::Duration;

use foldhash::HashSet;
use posse_model::{Name, Time};

use crate::api::{Change, Event, EventKind, ExpectedEviction, ExpectedStart, Forecast, Reason, Warning};
use crate::state::{GangRecord, Record, Refusal};

/// Holds begin and end for ever on a cluster where nothing else happens. So once no gang is left to end, a forecast
/// follows the clock until every rule has had its time, and for at least so many timers.
const LEAST_QUIET_TIMERS: u32 = 32;
/// A plugin may set timers without end. After so many instants in which no gang starts or ends, they are passed over.
const MOST_QUIET_INSTANTS: u32 = 4096;

/// After so many instants in which none of its gangs starts, a forecast asks once whether any can.
const INSTANTS_BEFORE_ASKING: u32 = 64;

/// What a forecast is asked.
#[derive(Clone, Default)]
pub struct Premises {
    /// Applied first. They must have passed `prepare_changes`.
    pub changes: Vec<Change>,
    /// The present, if that is later than the record's time.
    pub now: Time,
    /// An instant at which the host is about to move the clock.
    pub next_instant: Option<Time>,
    /// The forecast ends once this gang has started, or this time has passed.
    pub goal: Option<(Name, Time)>,
}

/// A forecast that is being made.
pub struct Foresight {
    forecast: Forecast,
    next_instant: Option<Time>,
    goal: Option<(Name, Time)>,
    /// The gangs of the forecast that are not held, and have neither started nor ended.
    waiting: HashSet<Name>,
    /// The gangs that run and will never end.
    open_ended: HashSet<Name>,
    /// When a gang last started or ended, and how many instants there have been since.
    last_news: Time,
    quiet_instants: u32,
    /// The instants since one of its gangs started. `None` once it has asked which never fit.
    instants_without_start: Option<u32>,
}

impl Foresight {
    /// Applies the premises to a copy that has had no round yet.
    pub fn begin(record: &mut Record, premises: Premises) -> Result<Self, Refusal> {
        let Premises { mut changes, now, next_instant, goal } = premises;
        subjects::check(record, &changes)?;
        let first_new = record.gangs.next_sequence();
        changes.extend(record.is_paused.then(Change::resume));
        if !changes.is_empty() {
            record.apply(changes)?;
        }
        let time = now.max(record.now);
        let mut gangs: Vec<&GangRecord> =
            record.gangs.live().filter(|gang| gang.is_below_minimum()).collect();
        gangs.sort_unstable_by_key(|gang| gang.sequence);
        let expected = |gang: &&GangRecord| ExpectedStart {
            gang: gang.name().clone(),
            queue: gang.spec.info.queue().clone(),
            is_new: gang.sequence >= first_new,
            tasks: gang.spec.tasks(),
            start: None,
            ahead_without_estimates: 0,
        };

        let open_ended = record.gangs.with_tasks().filter(|gang| is_open_ended(gang, time));
        let mut without_estimates: Vec<Name> = open_ended.map(|gang| gang.name().clone()).collect();
        without_estimates.sort_unstable();
        let warning =
            |(queue, warning): (_, Warning)| format!("queue {}: {warning}", record.accounts[queue].name);
        Ok(Self {
            open_ended: without_estimates.iter().cloned().collect(),
            forecast: Forecast {
                time,
                gangs: gangs.iter().map(expected).collect(),
                evictions: Vec::new(),
                without_estimates,
                maintenance: record.maintenance(),
                warnings: record.accounts.warnings().into_iter().map(warning).collect(),
                left_out: Vec::new(),
                positions: gangs.iter().map(|gang| gang.name().clone()).zip(0..).collect(),
            },
            next_instant,
            goal,
            waiting: gangs
                .iter()
                .filter(|gang| gang.is_running() || !gang.spec.info.is_held())
                .map(|gang| gang.name().clone())
                .collect(),

            last_news: time,
            quiet_instants: 0,
            instants_without_start: Some(0),
        })
    }

    /// Takes all that the record has to tell.
    pub fn follow(&mut self, record: &mut Record) {
        record.drop_statuses();
        for Event { time, kind, .. } in record.take_events() {
            let time = time.max(self.forecast.time);
            match kind {
                EventKind::Placed { gang, .. } => self.note_start(record, gang, time),
                EventKind::Ended { gang, .. } => {
                    self.open_ended.remove(&gang);
                    self.settle(&gang, None);
                    (self.last_news, self.quiet_instants) = (time, 0);
                }
                EventKind::Evicted { gang, cause, taker, tasks, .. } => {
                    if record.gangs.find(&gang).is_none_or(|id| !record.gangs[id].is_running()) {
                        self.open_ended.remove(&gang);
                    }
                    let queue = tasks.first().map(|task| task.gang().queue().clone()).unwrap_or_default();
                    self.forecast.evictions.push(ExpectedEviction {
                        time,
                        gang,
                        queue,
                        tasks: tasks.len(),
                        cause,
                        taker,
                    });
                }
                _ => {}
            }
        }
    }

    /// The gangs whose reasons it needs now, if any. One that never fits would keep it going until every other has ended.
    pub fn doubtful_gangs(&mut self) -> Option<Vec<Name>> {
        self.instants_without_start.take_if(|instants| *instants >= INSTANTS_BEFORE_ASKING)?;
        Some(self.waiting.iter().cloned().collect())
    }

    /// Stops waiting for the gangs that would not fit even an empty cluster.
    pub fn follow_reasons(&mut self, reasons: &[(Name, Reason)]) {
        let never_fits = |reason: &Reason| match reason {
            Reason::NoRoom(shortfall) => shortfall.is_never,
            other => matches!(other, Reason::NoDomain { .. }),
        };
        reasons.iter().filter(|(_, reason)| never_fits(reason)).for_each(|(gang, _)| self.settle(gang, None));
    }

    /// Once nothing is left to decide: moves the record on to its next instant. False if the forecast is complete.
    pub fn advance(&mut self, record: &mut Record, timer: Option<Time>) -> bool {
        if self.waiting.is_empty() || self.goal.as_ref().is_some_and(|(gang, _)| !self.waiting.contains(gang))
        {
            return false;
        }
        let now = record.now.max(self.forecast.time);
        let input =
            inputs::next_time(record, now, self.forecast.time).into_iter().chain(self.next_instant).min();
        let timer = timer.filter(|timer| self.heeds(record, *timer, input.is_some()));
        let next = input.into_iter().chain(timer).min();
        let Some(next) = next.filter(|next| self.goal.as_ref().is_none_or(|(_, by)| next <= by)) else {
            return false;
        };
        let (changes, has_releases) = inputs::at(record, now, next.max(now), self.forecast.time);
        // What starts on a release may be evicted a moment later.
        self.next_instant.take_if(|time| *time <= next);
        self.next_instant = has_releases.then(|| next + Duration::from_millis(1)).or(self.next_instant);
        let is_maintenance = record.nodes.maintenance.next_change() == Some(next);
        if is_maintenance {
            (self.last_news, self.quiet_instants) = (next, 0);
        }
        self.quiet_instants += 1;
        self.instants_without_start.iter_mut().for_each(|instants| *instants += 1);
        record.advance(next);
        let applied = record.apply(changes);
        debug_assert!(applied.is_ok(), "the changes are about the record's own gangs");
        // Gangs that evict each other for ever must not keep it going.
        applied.is_ok() && self.quiet_instants < 2 * MOST_QUIET_INSTANTS
    }

    /// The forecast, in which the gangs that still wait never start.
    pub fn finish(mut self) -> Forecast {
        self.waiting.clone().iter().for_each(|gang| self.settle(gang, None));
        self.forecast
    }

    fn heeds(&self, record: &Record, timer: Time, has_inputs: bool) -> bool {
        let settings = record.setup.settings();
        let longest_rule = (settings.reserve_after.0 + settings.max_hold.0).max(settings.min_runtime.0);
        let may_matter =
            has_inputs || self.quiet_instants < LEAST_QUIET_TIMERS || timer <= self.last_news + longest_rule;
        may_matter && self.quiet_instants < MOST_QUIET_INSTANTS
    }

    fn note_start(&mut self, record: &Record, gang: Name, time: Time) {
        if self.waiting.contains(&gang) {
            self.settle(&gang, Some(time));
            self.instants_without_start = self.instants_without_start.map(|_| 0);
            (self.last_news, self.quiet_instants) = (time, 0);
        }
        if record.gangs.find(&gang).is_some_and(|id| is_open_ended(&record.gangs[id], time)) {
            self.open_ended.insert(gang);
        }
    }

    fn settle(&mut self, gang: &Name, start: Option<Time>) {
        if self.waiting.remove(gang) {
            let expected = &mut self.forecast.gangs[self.forecast.positions[gang]];
            let ahead = self.open_ended.len() - usize::from(self.open_ended.contains(gang));
            (expected.start, expected.ahead_without_estimates) = (start, ahead);
        }
    }
}

fn is_open_ended(gang: &GangRecord, now: Time) -> bool {
    gang.expected_end(now).max(gang.stops_at()).is_none_or(|end| end <= now)
}
