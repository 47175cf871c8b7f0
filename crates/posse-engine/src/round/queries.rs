//! Reasons, explanations and dry runs. They change with every placement, so they are worked out on request.

use std::sync::Arc;

use foldhash::HashMap;
use posse_model::cluster::PlacementId;
use posse_model::spec::GangSpec;
use posse_model::{Cause, Invalid, Name};
use posse_plugin::host::Purpose;

use super::takeover::Applicant;
use super::{Allocator, Place};
use crate::api::{Explanation, Outcome, QueueStatus, Reason};
use crate::ids::GangId;
use crate::index::{Readiness, ShapeId};
use crate::quota::{IdleRoom, Payer};
use crate::search::Request;
use crate::search::demand::{Demand, demand_of};
use crate::search::limits::LimitedSearch;
use crate::state::Record;
use crate::state::gang::GangRecord;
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
    /// Every queue's status.
    Queues,
    /// What this queue order has learnt.
    Save(Name),
    /// Gives this queue order its history back.
    Restore(Name, String),
}

/// The answer to a [`Query`].
#[derive(Debug)]
pub enum Answer {
    /// For an explanation or a dry run; `None` if there is no such gang.
    Explained(Option<Explanation>),
    /// The gangs in the order of submission.
    Reasons(Vec<(Name, Reason)>),
    /// Each queue is followed by those below it.
    Queues(Vec<QueueStatus>),
    /// The history, which is empty after a restore, or why there is none.
    History(Result<String, Invalid>),
}

/// A query that may have to wait for verdicts.
pub(super) struct Pending {
    number: u64,
    query: Query,
    since: u64,
    /// Kept from being swept while it waits.
    pub(super) shapes: Vec<ShapeId>,
}

/// One pass over a query.
struct Inquiry<'a> {
    since: u64,
    shapes: &'a mut Vec<ShapeId>,
    wants_table: bool,
    must_wait: bool,
    /// Gangs with equal demands, role names and limits have equal reasons.
    known: HashMap<(Demand, Vec<Name>, Option<Payer>), Outcome>,
}

enum Examined<'a> {
    Submitted(GangId),
    Imagined(&'a GangRecord),
}

impl Allocator {
    pub(super) fn answer(&mut self, record: &mut Record, new: Vec<(u64, Query)>) -> Vec<(u64, Answer)> {
        let mut pending = std::mem::take(&mut self.queries);
        pending.extend(new.into_iter().map(|(number, query)| Pending {
            number,
            query,
            since: self.tick,
            shapes: Vec::new(),
        }));
        let mut answers = Vec::new();
        pending.retain_mut(|Pending { number, query, since, shapes }| {
            shapes.clear();
            let wants_table = !matches!(query, Query::Reasons(_));
            let mut inquiry =
                Inquiry { since: *since, shapes, wants_table, must_wait: false, known: HashMap::default() };
            let answer = match query {
                Query::Explain(gang) => Answer::Explained(record.find(gang).map(|gang| Explanation {
                    place_in_line: self.place_in_line(record, gang),
                    ..self.explain(record, gang, &mut inquiry)
                })),
                Query::DryRun(spec) => {
                    let entry = GangRecord::new(GangId::default(), spec.clone(), 0, record.now);
                    Answer::Explained(Some(self.examine(record, Examined::Imagined(&entry), &mut inquiry)))
                }
                Query::Reasons(among) => {
                    Answer::Reasons(self.reasons(record, among.as_deref(), &mut inquiry))
                }
                Query::Queues => Answer::Queues(record.queue_statuses()),
                Query::Save(plugin) => Answer::History(self.check_plugin(plugin).and_then(|()| {
                    let saved = self.plugins.save(plugin, record.cluster());
                    saved.ok_or_else(|| Invalid::new("it keeps no history, or is out of service"))
                })),
                Query::Restore(plugin, saved) => Answer::History(self.check_plugin(plugin).and_then(|()| {
                    self.plugins
                        .load(plugin, record.cluster(), saved)
                        .map(|()| String::new())
                        .map_err(Invalid::new)
                })),
            };
            answers.extend((!inquiry.must_wait).then_some((*number, answer)));
            inquiry.must_wait
        });
        self.queries = pending;
        answers
    }

    fn check_plugin(&self, plugin: &str) -> Result<(), Invalid> {
        let names = || self.plugins.ids().map(|plugin| self.plugins.name(plugin));
        self.plugins.find(plugin).map(drop).ok_or_else(|| Invalid::unknown("plugin", plugin, names()))
    }

    fn reasons(
        &mut self,
        record: &mut Record,
        among: Option<&[Name]>,
        inquiry: &mut Inquiry<'_>,
    ) -> Vec<(Name, Reason)> {
        let waiting =
            |(id, entry): (GangId, &GangRecord)| entry.is_below_minimum().then_some((entry.sequence, id));
        let mut gangs: Vec<_> = match among {
            Some(names) => names
                .iter()
                .filter_map(|name| record.find(name))
                .filter_map(|id| waiting((id, &record.gangs[id])))
                .collect(),
            None => record.gangs.iter().filter_map(waiting).collect(),
        };
        gangs.sort_unstable();
        let reason = |(_, gang)| match self.explain(record, gang, inquiry).outcome {
            Outcome::Waits(reason) => Some((record.gangs[gang].spec.info.name().clone(), reason)),
            _ => None,
        };
        gangs.into_iter().filter_map(reason).collect()
    }

    fn explain(&mut self, record: &mut Record, gang: GangId, inquiry: &mut Inquiry<'_>) -> Explanation {
        let entry = &record.gangs[gang];
        if !entry.is_waiting() && !entry.is_below_minimum() {
            return Explanation::of(Outcome::Settled(entry.state()));
        }
        if let Some(plugin) =
            self.proposals.get(&gang).and_then(|proposal| proposal.awaited.iter().min().copied())
        {
            return Explanation::of(Outcome::Waits(self.plugins.reason(plugin, None)));
        }
        if let Some(wait) = entry.promised_wait() {
            let victims = if inquiry.wants_table { record.awaited_by(gang) } else { Vec::new() };
            return Explanation {
                victims,
                ..Explanation::of(Outcome::Waits(Reason::AwaitingVictims {
                    tasks: wait.tasks,
                    until: wait.until,
                }))
            };
        }
        let known = self.waiters.get(&gang).and_then(|waiter| match &waiter.place {
            Place::Held(reason) => Some((**reason).clone()),
            Place::InLine(lane, _)
                if let Some(barrier) = self.barrier_of(record, *lane)
                    && waiter.turn.as_ref().is_some_and(|turn| *turn > barrier.turn) =>
            {
                Some(Reason::Held {
                    plugin: barrier.plugin.clone(),
                    cause: Cause::new("a gang ahead of it has not started"),
                })
            }
            Place::InLine(lane, _) => {
                let (lane, accounts) = (&self.line.lanes[*lane], &record.accounts);
                let class = &self.line.classes[lane.class];
                let breach = class
                    .demand
                    .stated
                    .as_ref()
                    .and_then(|stated| accounts.refusal(&lane.key.payer, stated, IdleRoom::Counts));
                let refused = breach.map(|breach| {
                    accounts.reason(&breach, &lane.key.payer, entry.spec.info.stated_resources())
                });
                refused.or_else(|| class.failure.as_deref().cloned())
            }
            Place::Proposed | Place::Aside => None,
        });
        if let Some(reason) = known {
            return Explanation::of(Outcome::Waits(reason));
        }
        let mut explanation = self.examine(record, Examined::Submitted(gang), inquiry);
        if let Outcome::Fits(_) | Outcome::Evicts(_) = explanation.outcome {
            let hold = self.hindrance(&record.gangs[gang], Some(gang), record.now);
            let holder = hold.and_then(|hold| {
                Some((record.gangs.get(hold.gang)?.spec.info.name().clone(), hold.room.start))
            });
            explanation.outcome = Outcome::Waits(match holder {
                _ if !self.settings.allocates || record.is_paused => Reason::Paused,
                Some((gang, start)) => {
                    explanation.expected_start = start;
                    Reason::Reserved { gang, start }
                }
                None => Reason::Queued,
            });
        }
        explanation
    }

    /// Runs the search and leaves the nodes as it was.
    fn examine(&mut self, record: &mut Record, gang: Examined<'_>, inquiry: &mut Inquiry<'_>) -> Explanation {
        let (gang, imagined, entry) = match gang {
            Examined::Submitted(gang) => (Some(gang), None, &record.gangs[gang]),
            Examined::Imagined(entry) => (None, Some(entry), entry),
        };
        let nodes = &record.nodes;
        let (mut demand, picks) =
            match demand_of(entry, nodes, gang.and_then(|gang| self.task_ranks.get(&gang)), |task| {
                self.shapes.intern(task, Purpose::Allocation, &self.plugins, nodes)
            }) {
                Ok(found) => found,
                Err(reason) => return Explanation::of(Outcome::Waits(reason)),
            };
        demand.owner = gang.filter(|gang| self.refusals.contains_key(gang));
        let spec = entry.spec.clone();
        let charged = record.accounts.payer(&spec.info, !entry.is_running());
        let payer = charged.clone().filter(|payer| record.accounts.is_limited(payer) && !entry.is_booked);
        let key = (demand, spec.roles.iter().map(|role| role.name.clone()).collect(), payer);
        if let Some(outcome) = inquiry.known.get(&key) {
            return Explanation::of(outcome.clone());
        }
        let demand = &key.0;
        inquiry.shapes.extend(demand.parts.iter().map(|part| part.shape));
        let explanation = match self.prepare(record, demand, inquiry.since) {
            Readiness::Waiting(plugin) => {
                inquiry.must_wait |= self.plugins.is_worth_waiting_for(plugin, record.now);
                Explanation::of(Outcome::Waits(self.plugins.reason(plugin, None)))
            }
            Readiness::Failed(plugin, entry) => Explanation::of(Outcome::Waits(
                self.plugins
                    .reason(plugin, entry.and_then(|entry| self.shapes.cache[entry].failure(record.now))),
            )),
            // The answer will be thrown away, so the search is not worth its time.
            _ if inquiry.must_wait => Explanation::of(Outcome::Waits(Reason::Queued)),
            Readiness::Ready | Readiness::ReadyInPart => {
                let excluded = demand.owner.map_or(&[][..], |gang| &self.refusals[&gang].excluded);
                let request =
                    Request { spec: &spec, demand, picks: &picks, placement: PlacementId(0), excluded };
                let (mut explanation, broken) = LimitedSearch::new(
                    &mut Trial::new(record, &mut self.shapes, &mut self.plugins),
                    request,
                    key.2.as_ref(),
                )
                .explain(inquiry.wants_table);
                let waits = |explanation: &Explanation| matches!(explanation.outcome, Outcome::Waits(_));
                if let Some(payer) = charged
                    .as_ref()
                    .filter(|_| inquiry.wants_table && broken.is_none() && waits(&explanation))
                {
                    self.add_victims(
                        record,
                        &Applicant { gang, imagined, demand, picks: &picks, payer },
                        &mut explanation,
                    );
                    if waits(&explanation) && !demand.is_growth {
                        inquiry.must_wait |=
                            !self.add_start(record, gang, imagined, inquiry.since, &mut explanation);
                    }
                }
                broken.map_or(explanation, |plugin| {
                    Explanation::of(Outcome::Waits(self.plugins.reason(plugin, None)))
                })
            }
        };
        inquiry.known.insert(key, explanation.outcome.clone());
        explanation
    }
}
