//! Answers hosts' questions. Reasons change with every placement, so they are worked out on request.

use std::sync::Arc;

use posse_model::cluster::{PlacedTask, Seat};
use posse_model::spec::GangSpec;
use posse_model::{Invalid, Name, NodeSet};

use super::Saved;
use super::confirms::Confirms;
use crate::api::{Explanation, LimitKind, NoEviction, Outcome, QueueStatus, Reason};
use crate::decide::passing;
use crate::explain::{Fit, Inquiry};
use crate::ids::GangId;
use crate::index::{Freshness, Index, ShapeId};
use crate::line::Line;
use crate::plugins::Plugins;
use crate::state::{GangRecord, Published, Record, Reservation};
use crate::trial::Trial;

/// A host's question.
#[derive(Debug)]
pub enum Query {
    /// Why this gang waits.
    Explain(Name),
    /// Whether this gang would fit, and where.
    DryRun(Arc<GangSpec>),
    /// The reason of every gang that is below its minimum, or of those among these.
    Reasons(Option<Vec<Name>>),
    /// The gangs that wait for their minimum, in the order of their turns.
    Line,
    /// Whether this gang fits in idle room, behind the reservations of only these gangs.
    Fit(Name, Vec<Name>),
    /// Every queue's status.
    Queues,
    /// What this queue order has learnt.
    Save(Name),
    /// What each queue order has learnt.
    SaveAll,
    /// Gives this queue order its history back.
    Restore(Name, String),
    /// A copy of everything.
    SaveEverything,
}

/// The answer to a [`Query`].
#[derive(Debug)]
pub enum Answer {
    /// For an explanation or a dry run; `None` if there is no such gang.
    Explained(Option<Explanation>),
    /// The gangs in the order of submission.
    Reasons(Vec<(Name, Reason)>),
    /// First come those of the queues with the highest priority.
    Line(Vec<Arc<GangSpec>>),
    /// What a turn would find.
    Fit(Fit),
    /// Each queue is followed by those below it.
    Queues(Vec<QueueStatus>),
    /// The history, which is empty after a restore, or why there is none.
    History(Result<String, Invalid>),
    /// Each plugin that keeps a history, by name, with that history.
    Histories(Vec<(Name, String)>),
    /// A copy of everything.
    Saved(Box<Saved>),
}

/// A query that may have to wait for verdicts.
struct Pending {
    number: u64,
    query: Query,
    /// The tick at which it came.
    since: u64,
    shapes: Vec<ShapeId>,
}

#[derive(Default)]
pub(super) struct Queries(Vec<Pending>);

impl Queries {
    /// The shapes that waiting queries have asked about, which must not be swept.
    pub(super) fn shapes(&self) -> impl Iterator<Item = ShapeId> {
        self.0.iter().flat_map(|pending| &pending.shapes).copied()
    }

    pub(super) fn add(&mut self, queries: Vec<(u64, Query)>, since: u64) {
        self.0.extend(queries.into_iter().map(|(number, query)| Pending {
            number,
            query,
            since,
            shapes: Vec::new(),
        }));
    }

    /// Answers those that do not have to wait for verdicts.
    pub(super) fn answer(
        &mut self,
        record: &mut Record,
        index: &mut Index,
        line: &Line,
        confirms: &Confirms,
    ) -> Vec<(u64, Answer)> {
        let mut answers = Vec::new();
        self.0.retain_mut(|pending| {
            let answer = pending.answer(record, index, line, confirms);
            let must_wait = answer.is_none();
            answers.extend(answer.map(|answer| (pending.number, answer)));
            must_wait
        });
        answers
    }
}

impl Pending {
    fn answer(
        &mut self,
        record: &mut Record,
        index: &mut Index,
        line: &Line,
        confirms: &Confirms,
    ) -> Option<Answer> {
        let mut inquire = |is_in_full, ask: &dyn Fn(&mut Explainer<'_>) -> Answer| {
            let is_paused = record.is_paused || !line.rules.allocates;
            let freshness = Freshness { since: self.since, now: line.lanes.tick };
            let inquiry = Inquiry::new(Trial::new(record, index), line.rules, freshness, is_in_full);
            let mut explainer = Explainer { inquiry, line, confirms, is_paused };
            let answer = ask(&mut explainer);
            self.shapes = std::mem::take(&mut explainer.inquiry.shapes);
            (!explainer.inquiry.must_wait).then_some(answer)
        };
        match &self.query {
            Query::Explain(gang) => {
                inquire(true, &|explainer| Answer::Explained(explainer.explain_named(gang)))
            }
            Query::DryRun(spec) => {
                inquire(true, &|explainer| Answer::Explained(Some(explainer.dry_run(spec))))
            }
            Query::Reasons(among) => {
                inquire(false, &|explainer| Answer::Reasons(explainer.reasons(among.as_deref())))
            }
            Query::Fit(gang, earlier) => {
                inquire(false, &|explainer| Answer::Fit(explainer.fit(gang, earlier)))
            }
            Query::Line => Some(Answer::Line(line.in_order(record))),
            Query::Queues => Some(Answer::Queues(record.setup.queue_statuses(&mut record.accounts))),
            // The allocator takes these out first.
            Query::SaveEverything => None,
            Query::SaveAll => Some(Answer::Histories(index.plugins.save_all(record.cluster()))),
            Query::Save(plugin) => {
                Some(Answer::History(check_plugin(&index.plugins, plugin).and_then(|()| {
                    let saved = index.plugins.save(plugin, record.cluster());
                    saved.ok_or_else(|| Invalid::new("it keeps no history, or is out of service"))
                })))
            }
            Query::Restore(plugin, saved) => {
                Some(Answer::History(check_plugin(&index.plugins, plugin).and_then(|()| {
                    index
                        .plugins
                        .load(plugin, record.cluster(), saved)
                        .map(|()| String::new())
                        .map_err(Invalid::new)
                })))
            }
        }
    }
}

fn check_plugin(plugins: &Plugins, plugin: &str) -> Result<(), Invalid> {
    let names = || plugins.ids().map(|plugin| plugins.name(plugin));
    plugins.find(plugin).map(drop).ok_or_else(|| Invalid::unknown("plugin", plugin, names()))
}

/// Joins what the line and the confirms know of a gang to what an inquiry finds.
struct Explainer<'a> {
    inquiry: Inquiry<'a>,
    line: &'a Line,
    confirms: &'a Confirms,
    is_paused: bool,
}

impl Explainer<'_> {
    fn explain_named(&mut self, name: &str) -> Option<Explanation> {
        let gangs = self.inquiry.trial.gangs;
        let gang = &gangs[gangs.find(name)?];
        Some(Explanation { place_in_line: self.line.position(gangs, gang), ..self.explain(gang) })
    }

    fn fit(&mut self, name: &str, earlier: &[Name]) -> Fit {
        let (gangs, claims) = (self.inquiry.trial.gangs, self.inquiry.trial.claims);
        let waits = |gang: &&GangRecord| {
            gang.is_below_minimum() && gang.standby().is_none() && claims.promised_wait(gang.id).is_none()
        };
        let Some(gang) = gangs.find(name).map(|id| &gangs[id]).filter(waits) else { return Fit::Barred };
        match self.line.known_reason(&self.inquiry.trial, gang) {
            _ if self.inquiry.is_capped(gang) => Fit::Barred,
            Some(Reason::QueueLimit(_)) if gang.lacks_tasks() => Fit::NoAdmission,
            Some(Reason::QueueLimit(_)) | None => {
                let owners = claims.reservations().map(|(owner, _)| owner);
                let is_later =
                    |owner: &GangId| gangs.get(*owner).is_some_and(|owner| !earlier.contains(owner.name()));
                self.inquiry.fit(self.line.examinee(gang), &owners.filter(is_later).collect::<Vec<_>>())
            }
            Some(_) => Fit::Barred,
        }
    }

    fn dry_run(&mut self, spec: &Arc<GangSpec>) -> Explanation {
        let gang = GangRecord::new(GangId::default(), spec.clone(), 0, self.inquiry.trial.now);
        let explanation = self.inquiry.examine(self.line.examinee(&gang));
        self.with_cap(&gang, explanation)
    }

    fn reasons(&mut self, among: Option<&[Name]>) -> Vec<(Name, Reason)> {
        let all = self.inquiry.trial.gangs;
        let mut gangs: Vec<&GangRecord> = match among {
            Some(names) => names.iter().filter_map(|name| all.get(all.find(name)?)).collect(),
            None => all.live().collect(),
        };
        gangs.retain(|gang| gang.is_below_minimum());
        gangs.sort_unstable_by_key(|gang| gang.sequence);
        let reason = |gang: &GangRecord| match self.explain(gang).outcome {
            Outcome::Waits(reason) => Some((gang.name().clone(), reason)),
            _ => None,
        };
        gangs.into_iter().filter_map(reason).collect()
    }

    fn explain(&mut self, gang: &GangRecord) -> Explanation {
        let explanation = self.find_outcome(gang);
        self.with_cap(gang, explanation)
    }

    /// Notes if a gang that lacks room, or a part of the cluster's total, is at a limit of its own too.
    fn with_cap(&mut self, gang: &GangRecord, mut explanation: Explanation) -> Explanation {
        match &mut explanation.outcome {
            Outcome::Waits(Reason::NoRoom(shortfall)) => shortfall.is_capped = self.inquiry.is_capped(gang),
            Outcome::Waits(Reason::QueueLimit(excess))
                if matches!(excess.limit, LimitKind::Total | LimitKind::Guarantees) =>
            {
                excess.is_capped = excess.count.is_none() && self.inquiry.is_capped(gang);
            }
            _ => {}
        }
        explanation
    }

    fn find_outcome(&mut self, gang: &GangRecord) -> Explanation {
        let (trial, claims) = (&self.inquiry.trial, self.inquiry.trial.claims);
        if let Some(reason) = gang.standby_reason() {
            return Explanation::waits(reason);
        }
        if !gang.is_waiting() && !gang.is_below_minimum() {
            return Explanation::of(Outcome::Settled(Published::of(gang, claims).state()));
        }
        if let Some(plugin) = self.confirms.awaited(claims, gang.id) {
            return Explanation::waits(trial.plugins.reason(plugin, None));
        }
        if let Some(wait) = claims.promised_wait(gang.id) {
            let is_listed = self.inquiry.is_in_full || wait.victims == 0;
            let victims = if is_listed { claims.awaited_by(gang.id, wait) } else { Vec::new() };
            let reason = match wait.victims {
                0 => Reason::AwaitingRoom { tasks: victims.len() as u32, until: wait.until },
                tasks => Reason::AwaitingVictims { tasks, until: wait.until },
            };
            let no_eviction = (wait.victims == 0).then_some(NoEviction::Draining);
            return Explanation { victims, no_eviction, ..Explanation::waits(reason) };
        }
        if let Some(reason) = self.line.known_reason(trial, gang) {
            let will_pass = matches!(reason, Reason::Draining { .. } | Reason::Held { .. });
            return Explanation::waits(
                will_pass.then(|| self.inquiry.never(gang)).flatten().unwrap_or(reason),
            );
        }
        let mut explanation = self.inquiry.examine(self.line.examinee(gang));
        if let Outcome::Fits(tasks) | Outcome::Evicts(tasks) = &explanation.outcome {
            explanation.outcome = Outcome::Waits(self.why_not_placed(gang, tasks));
        }
        explanation
    }

    /// For a gang that a turn would place, were there no reservation.
    fn why_not_placed(&self, gang: &GangRecord, tasks: &[PlacedTask]) -> Reason {
        if self.is_paused {
            return Reason::Paused;
        }
        let hindrances = passing::hindrances(&self.inquiry.trial, gang);
        let nodes: NodeSet = tasks.iter().map(|task| Seat::of(task).node).collect();
        let is_in_the_way = |of: &Reservation| of.all_nodes().meets(&nodes);
        let hindrance = hindrances.iter().find(|(_, of)| is_in_the_way(of)).or(hindrances.first());
        hindrance.filter(|_| !passing::passes_all(gang)).map_or(Reason::Queued, |(owner, reservation)| {
            Reason::Reserved { gang: owner.name().clone(), start: reservation.time() }
        })
    }
}
