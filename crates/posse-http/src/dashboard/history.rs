//! What has happened to each gang that the runtime remembers.

use std::sync::Arc;

use foldhash::HashMap;
use posse::{Event, EventKind, Evicted, EvictionCause, GangState, GangStatus, Name, Origin, ReleaseCause};
use posse::{GangInfo, Seconds, Snapshot, Time};
use posse_wire::text::count;
use posse_wire::views::seconds;
use serde::Serialize;

/// A gang keeps its first step and the latest.
const MAX_STEPS: usize = 64;
/// Equal steps that follow each other within this time are told as one.
const SAME_STEP: std::time::Duration = std::time::Duration::from_secs(60);

#[derive(Clone, PartialEq)]
enum Happening {
    Started {
        is_first: bool,
    },
    Grew,
    Evicted(EvictionCause, Option<Name>),
    LostNode(Name),
    /// Tasks left for any other cause.
    Left(ReleaseCause),
    Checkpointed,
    /// In words.
    Edited(Box<str>),
    Ended(GangState),
    /// What a status says, of a time whose events were not seen. With the gang that took its room, if one did.
    Known(Box<(String, Option<Name>)>),
}

#[derive(Clone)]
struct Step {
    time: Time,
    happening: Happening,
    /// How many tasks it concerned, and how many ran afterwards.
    tasks: u32,
    running: u32,
}

#[derive(Clone)]
struct History {
    /// Its facts now, against which an edit is told.
    info: Arc<GangInfo>,
    steps: Vec<Step>,
    running: u32,
    has_started: bool,
    /// Whether some steps were not seen, or have been dropped.
    has_gaps: bool,
}

#[derive(Default)]
pub(super) struct Histories(HashMap<Name, History>);

/// A gang's history in words.
#[derive(Default, Serialize)]
pub(super) struct Story {
    steps: Vec<ToldStep>,
    has_gaps: bool,
}

#[derive(Serialize)]
struct ToldStep {
    t: Seconds,
    text: String,
    /// The gang that took its room.
    taker: Option<Name>,
    is_setback: bool,
}

impl Histories {
    /// Takes what the statuses say, in place of the events up to the snapshot.
    pub(super) fn start_from(&mut self, snapshot: &Snapshot) {
        self.0 = snapshot.gangs.iter().map(|gang| (gang.name.clone(), History::known_from(gang))).collect();
    }

    pub(super) fn follow(&mut self, Event { time, kind, .. }: &Event) {
        let tasks = kind.tasks().len() as u32;
        let (gang, happening) = match kind {
            EventKind::Submitted { gang, info, .. } => {
                return drop(self.0.insert(gang.clone(), History::new(info)));
            }
            EventKind::Edited { gang, info, .. } => {
                return self.0.get_mut(gang).into_iter().for_each(|history| history.edit(*time, info));
            }
            EventKind::Forgotten { gang, .. } => return drop(self.0.remove(gang)),
            // These left their gang when they were told to stop, or another task has taken their place.
            EventKind::Released {
                cause: ReleaseCause::Evicted | ReleaseCause::Stopped | ReleaseCause::Swapped,
                ..
            }
            | EventKind::Placed { origin: Origin::Swapped, .. } => return,
            EventKind::Placed { gang, .. } => (gang, Happening::Grew),
            EventKind::Evicted { gang, cause, taker, .. } => {
                (gang, Happening::Evicted(*cause, taker.clone()))
            }
            EventKind::Released { gang, cause: ReleaseCause::NodeLost, tasks, .. } => {
                (gang, Happening::LostNode(tasks.first().map(|task| task.node().clone()).unwrap_or_default()))
            }
            EventKind::Released { gang, cause, .. } | EventKind::Stopping { gang, cause, .. } => {
                (gang, Happening::Left(*cause))
            }
            EventKind::Checkpointed { gang, .. } => (gang, Happening::Checkpointed),
            EventKind::Ended { gang, state, .. } => (gang, Happening::Ended(*state)),
            _ => return,
        };
        if let Some(history) = self.0.get_mut(gang) {
            history.add(*time, happening, tasks);
        }
    }

    pub(super) fn tell(&self, gang: &Name) -> Story {
        let story = |history: &History| Story {
            steps: history.steps.iter().map(Step::tell).collect(),
            has_gaps: history.has_gaps,
        };
        self.0.get(gang).map(story).unwrap_or_default()
    }
}

impl History {
    fn new(info: &Arc<GangInfo>) -> Self {
        Self { info: info.clone(), steps: Vec::new(), running: 0, has_started: false, has_gaps: false }
    }

    fn edit(&mut self, time: Time, info: &Arc<GangInfo>) {
        let before = std::mem::replace(&mut self.info, info.clone());
        let hold = if info.is_held() {
            "Put on hold, which keeps it from its next start"
        } else {
            "Released from its hold"
        };
        let edits = [
            (before.queue() != info.queue(), format!("Moved to queue {}", info.queue())),
            (before.priority() != info.priority(), format!("Given priority {}", info.priority())),
            (before.is_held() != info.is_held(), hold.to_owned()),
        ];
        for (_, text) in edits.into_iter().filter(|(has_changed, _)| *has_changed) {
            self.add(time, Happening::Edited(text.into()), 0);
        }
    }

    fn known_from(gang: &GangStatus) -> Self {
        let known = |time, text, taker| Step {
            time,
            happening: Happening::Known(Box::new((text, taker))),
            tasks: 0,
            running: 0,
        };
        let evicted =
            gang.evicted.iter().map(|of| known(of.time, format!("Evicted: {of}"), of.taker.clone()));
        let failed = gang.failure.iter().map(|of| known(of.time, format!("Set back: {of}"), None));
        let running = gang.tasks.len() as u32;
        // How many tasks it started with is not known.
        let step = |time, happening| Step { time, happening, tasks: 0, running };
        let mut steps: Vec<Step> = evicted.chain(failed).collect();
        steps.extend(gang.started.map(|time| step(time, Happening::Started { is_first: true })));
        steps.extend(gang.ended.map(|time| step(time, Happening::Ended(gang.state))));
        steps.sort_by_key(|step| step.time);
        Self {
            has_started: !steps.is_empty(),
            has_gaps: !steps.is_empty(),
            steps,
            running,
            info: gang.info.clone(),
        }
    }

    fn add(&mut self, time: Time, mut happening: Happening, tasks: u32) {
        if happening == Happening::Grew {
            if self.running == 0 {
                happening = Happening::Started { is_first: !std::mem::replace(&mut self.has_started, true) };
            }
            self.running += tasks;
        } else {
            self.running = self.running.saturating_sub(tasks);
        }
        // The end of the gang says this.
        if self.running == 0
            && matches!(happening, Happening::Left(ReleaseCause::Finished | ReleaseCause::Cancelled))
        {
            return;
        }
        if let Some(last) = self.steps.last_mut().filter(|last| last.happening == happening) {
            if happening == Happening::Checkpointed {
                return last.time = time;
            }
            if time - last.time <= SAME_STEP {
                return (last.tasks, last.running) = (last.tasks + tasks, self.running);
            }
        }
        if self.steps.len() == MAX_STEPS {
            self.steps.remove(1);
            self.has_gaps = true;
        }
        // Most gangs have one or two steps, and a runtime may have a million gangs.
        self.steps.reserve_exact(1);
        self.steps.push(Step { time, happening, tasks, running: self.running });
    }
}

impl Step {
    fn tell(&self) -> ToldStep {
        let (taker, is_setback) = match &self.happening {
            Happening::Evicted(_, taker) => (taker.clone(), true),
            Happening::Known(known) => (known.1.clone(), true),
            Happening::LostNode(_)
            | Happening::Left(ReleaseCause::Failed | ReleaseCause::TimeLimit)
            | Happening::Ended(GangState::Failed) => (None, true),
            _ => (None, false),
        };
        ToldStep { t: seconds(self.time), text: self.text(), taker, is_setback }
    }

    fn text(&self) -> String {
        let (tasks, before) = (count(self.tasks as usize, "task"), self.tasks + self.running);
        let part =
            if self.running == 0 { tasks.clone() } else { format!("{} of {before} tasks", self.tasks) };
        match &self.happening {
            Happening::Started { .. } if self.tasks == 0 => "Started".to_owned(),
            Happening::Started { is_first: true } => format!("Started with {tasks}"),
            Happening::Started { is_first: false } => format!("Started again with {tasks}"),
            Happening::Grew => format!("Got {tasks} more, and ran {}", self.running),
            Happening::Evicted(cause, taker) => {
                let extent = if self.running == 0 { "whole".to_owned() } else { format!("in part, {part}") };
                format!("Evicted {extent}: {}", Evicted::new(*cause, taker.clone(), self.time))
            }
            Happening::LostNode(node) => format!("Lost {part} with node {node}"),
            Happening::Left(ReleaseCause::Finished) => format!("{part} finished"),
            Happening::Left(ReleaseCause::Failed) => format!("{part} failed"),
            Happening::Left(ReleaseCause::TimeLimit) => "Stopped at its time limit".to_owned(),
            Happening::Left(ReleaseCause::Resized) => format!("Shrank by {part}"),
            Happening::Left(_) => format!("Gave back {part}"),
            Happening::Checkpointed => "Saved its work".to_owned(),
            Happening::Edited(text) => text.to_string(),
            Happening::Ended(state) => format!("Ended as {state}"),
            Happening::Known(known) => known.0.clone(),
        }
    }
}
