//! Why gangs waited. No event tells that, so the runtime is asked while they wait.
//!
//! Each question costs a search of the cluster. A small run asks about every gang at every instant. A large one
//! asks about a gang less often the longer it has waited, and takes each answer to hold until the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use posse::{LimitKind, Name, Posse, Reason, Seconds, Time};
use serde::Serialize;
use serde_json::{Value, json};

use super::table::table;
use crate::report::{Recorder, WaitChange};

/// Until so many questions have been asked, none is skipped.
const EXACT_QUESTIONS: usize = 5000;
/// Each gang that arrives, and each instant, allows so many more. That ties their cost to the size of the run.
const QUESTIONS_PER_GANG: usize = 4;
const QUESTIONS_PER_INSTANT: usize = 2;
/// The least time between two questions about one gang, once some are skipped.
const LEAST_GAP: Duration = Duration::from_mins(5);

/// The obstacles that tell of nodes which take no new tasks, whatever room they have.
const OUT_OF_SERVICE: [&str; 4] =
    ["not ready", "cordoned", "in maintenance", "due for maintenance before it would end"];

/// Reasons, grouped by what a planner would do about them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    NoRoom,
    Scattered,
    OutOfService,
    Never,
    Quota,
    Guaranteed,
    Reserved,
    Order,
    Draining,
    BackingOff,
    Other,
    NotAsked,
}

impl Kind {
    fn of(reason: &Reason) -> Self {
        match reason {
            Reason::NoRoom(shortfall) if shortfall.is_never => Self::Never,
            Reason::NoRoom(shortfall)
                if shortfall.nearest.is_some() && u64::from(shortfall.fitting_nodes) >= shortfall.needed =>
            {
                Self::Scattered
            }
            Reason::NoRoom(shortfall) => match shortfall.obstacles.first() {
                Some(commonest) if OUT_OF_SERVICE.contains(&commonest.cause.code()) => Self::OutOfService,
                _ => Self::NoRoom,
            },
            Reason::NoDomain { .. } => Self::Never,
            Reason::QueueLimit(excess) => match excess.limit {
                LimitKind::Total if excess.count.is_some_and(|count| count < excess.needed) => Self::Never,
                LimitKind::Total => Self::NoRoom,
                LimitKind::Guarantees => Self::Guaranteed,
                _ => Self::Quota,
            },
            Reason::Reserved { .. } => Self::Reserved,
            Reason::Held { .. } => Self::Order,
            Reason::AwaitingVictims { .. } | Reason::AwaitingRoom { .. } | Reason::Draining { .. } => {
                Self::Draining
            }
            Reason::BackingOff { .. } => Self::BackingOff,
            _ => Self::Other,
        }
    }
}

/// A gang that waits now.
struct Waiter {
    began: Time,
    /// The latest answer, and when it was given.
    reason: Option<Reason>,
    asked: Time,
    /// When the next question is due.
    due: Time,
}

/// The time that one gang spent on one kind of reason.
#[derive(Default)]
struct Spent {
    total: Duration,
    /// The answer that held longest, and for how long.
    example: Option<Reason>,
    example_held: Duration,
}

#[derive(Serialize)]
struct ReasonRow {
    gang: usize,
    kind: Kind,
    seconds: Seconds,
    /// The example's place in the list of texts.
    text: Option<usize>,
}

/// Gangs are given by their places in the order of arrival.
#[derive(Default)]
pub(super) struct Reasons {
    waiters: HashMap<usize, Waiter>,
    agenda: BTreeSet<(Time, usize)>,
    spent: BTreeMap<(usize, Kind), Spent>,
    changes_seen: usize,
    instants: usize,
    questions: usize,
    has_skipped: bool,
}

impl Reasons {
    pub(super) fn after_instant(
        &mut self,
        now: Time,
        next: Option<Time>,
        recorder: &Recorder,
        posse: &Posse,
    ) -> posse::Result<()> {
        self.instants += 1;
        for change in &recorder.wait_changes[self.changes_seen..] {
            self.follow(change);
        }
        self.changes_seen = recorder.wait_changes.len();

        let due = self.take_due(next, recorder.gangs.len());
        self.has_skipped |= due.len() < self.waiters.len();
        if due.is_empty() {
            return Ok(());
        }
        let names = due.iter().map(|gang| recorder.gangs[*gang].name.clone());
        let mut answers: HashMap<Name, Reason> = posse.reasons_of(names).wait()?.into_iter().collect();
        self.questions += due.len();
        for gang in due {
            let Some(began) = self.settle(gang, now) else { continue };
            let is_exact = self.questions < EXACT_QUESTIONS;
            let gap = if is_exact { Duration::ZERO } else { LEAST_GAP.max((now - began) / 2) };
            let reason = answers.remove(&recorder.gangs[gang].name);
            self.schedule(gang, Waiter { began, reason, asked: now, due: now + gap });
        }
        Ok(())
    }

    fn follow(&mut self, change: &WaitChange) {
        let WaitChange { time, gang, is_waiting } = *change;
        self.settle(gang, time);
        if is_waiting {
            self.schedule(gang, Waiter { began: time, reason: None, asked: time, due: time });
        }
    }

    fn schedule(&mut self, gang: usize, waiter: Waiter) {
        self.agenda.insert((waiter.due, gang));
        self.waiters.insert(gang, waiter);
    }

    /// The gangs whose questions fall due before the next instant, as far as the allowance goes.
    fn take_due(&mut self, next: Option<Time>, arrived: usize) -> Vec<usize> {
        let allowed = EXACT_QUESTIONS + QUESTIONS_PER_GANG * arrived + QUESTIONS_PER_INSTANT * self.instants;
        let due = self.agenda.iter().take_while(|(due, _)| next.is_none_or(|next| *due < next));
        due.take(allowed.saturating_sub(self.questions)).map(|(_, gang)| *gang).collect()
    }

    /// Books the time since a gang's latest answer, and forgets the gang. Returns when its wait began.
    fn settle(&mut self, gang: usize, now: Time) -> Option<Time> {
        let waiter = self.waiters.remove(&gang)?;
        self.agenda.remove(&(waiter.due, gang));
        if now > waiter.asked {
            let held = now - waiter.asked;
            let kind = waiter.reason.as_ref().map_or(Kind::NotAsked, Kind::of);
            let spent = self.spent.entry((gang, kind)).or_default();
            spent.total += held;
            if held > spent.example_held {
                spent.example = waiter.reason;
                spent.example_held = held;
            }
        }
        Some(waiter.began)
    }

    /// For each gang, its time on each kind of reason. These add up to its wait.
    pub(super) fn finish(mut self, end: Time) -> Value {
        let waiting: Vec<usize> = self.waiters.keys().copied().collect();
        for gang in waiting {
            self.settle(gang, end);
        }
        // Many gangs wait for the same reason, so each text is kept once.
        let mut texts: Vec<String> = Vec::new();
        let mut places: HashMap<String, usize> = HashMap::new();
        let mut place_of = |reason: Reason| {
            *places.entry(reason.to_string()).or_insert_with_key(|text| {
                texts.push(text.clone());
                texts.len() - 1
            })
        };
        let rows = table(self.spent.into_iter().map(|((gang, kind), spent)| ReasonRow {
            gang,
            kind,
            seconds: Seconds(spent.total),
            text: spent.example.map(&mut place_of),
        }));
        json!({ "spent": rows, "texts": texts, "isSampled": self.has_skipped })
    }
}
