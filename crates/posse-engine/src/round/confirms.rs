//! Promised placements that wait for plugins to agree.

use foldhash::HashMap;
use posse_model::cluster::Seat;
use posse_model::{NodeSet, TaskInfo};
use posse_plugin::Verdicts;
use posse_plugin::host::{self, Question};

use crate::decide::Refusals;
use crate::ids::{ClaimId, GangId};
use crate::line::Line;
use crate::plugins::{Call, PluginId, Plugins, Reply, Topic};
use crate::state::{ClaimKind, Claims, Doubt, Placement, Record};

/// The plugins' answers about one promise, as they come in.
pub(super) struct Poll {
    pub(super) gang: GangId,
    is_growth: bool,
    /// Once for each question.
    awaited: Vec<PluginId>,
    pub(super) is_refused: bool,
    pub(super) failure: Option<(PluginId, String)>,
}

/// A question about a placement that has yet to be promised.
pub(super) struct DraftQuestion {
    plugin: PluginId,
    topic: fn(ClaimId) -> Topic,
    question: Question,
}

/// By promise. A poll whose promise has been broken is dropped when the next answer to it comes.
#[derive(Default)]
pub(super) struct Confirms(HashMap<ClaimId, Poll>);

/// The questions for the confirms, and for the filters that doubt a placement.
pub(super) fn drafts(placement: &Placement) -> Vec<DraftQuestion> {
    let (tasks, victims) = (&placement.tasks, placement.victims());
    let confirm = |plugin| DraftQuestion {
        plugin,
        topic: Topic::Promise,
        question: Question::Confirm(tasks.clone(), victims.clone()),
    };
    let doubt = |Doubt { filter, task, nodes }: &Doubt| {
        let absent = victims.iter().chain(tasks).cloned().collect();
        let question = Question::FilterWithout(TaskInfo::clone(task), nodes.clone(), absent);
        DraftQuestion { plugin: *filter, topic: Topic::Doubt, question }
    };
    placement.confirms.map(confirm).chain(placement.doubts.iter().map(doubt)).collect()
}

impl Confirms {
    /// Puts the questions about the placement that a gang has just been promised.
    pub(super) fn ask(
        &mut self,
        record: &Record,
        plugins: &mut Plugins,
        gang: GangId,
        is_growth: bool,
        drafts: Vec<DraftQuestion>,
    ) {
        let Some(promise) = record.claims.find(gang, ClaimKind::Promise) else { return };
        let awaited = drafts.iter().map(|draft| draft.plugin).collect();
        for DraftQuestion { plugin, topic, question } in drafts {
            let serial = plugins.open_call(plugin, topic(promise));
            plugins.fill(plugin, serial, Call::Ask(question));
        }
        self.0.insert(promise, Poll { gang, is_growth, awaited, is_refused: false, failure: None });
    }

    /// The first plugin that a gang's promise still waits for.
    pub(super) fn awaited(&self, claims: &Claims, gang: GangId) -> Option<PluginId> {
        self.0.get(&claims.find(gang, ClaimKind::Promise)?)?.awaited.iter().min().copied()
    }

    /// Whether a minimum may have to be placed again soon, so that extra replicas should not take the room yet.
    pub(super) fn may_yet_refuse_a_minimum(&self, record: &Record, plugins: &Plugins) -> bool {
        let minimums =
            self.0.iter().filter(|(promise, poll)| !poll.is_growth && record.claims.contains(**promise));
        minimums
            .flat_map(|(_, poll)| &poll.awaited)
            .any(|plugin| plugins.is_worth_waiting_for(*plugin, record.now))
    }

    /// Takes in one answer, and returns the poll if that was its last.
    pub(super) fn settle(
        &mut self,
        record: &Record,
        line: &mut Line,
        plugins: &Plugins,
        (plugin, topic, reply): (PluginId, Topic, Reply),
    ) -> Option<Poll> {
        let (Topic::Promise(promise) | Topic::Doubt(promise)) = topic else { return None };
        let mut poll = self.0.remove(&promise).filter(|_| record.claims.contains(promise))?;
        poll.awaited.iter().position(|awaited| *awaited == plugin).map(|at| poll.awaited.remove(at));
        match reply {
            Reply::Verdicts(verdicts) if verdicts.refused().is_empty() => {}
            Reply::Verdicts(verdicts) if matches!(topic, Topic::Doubt(_)) => {
                let mut nodes: NodeSet =
                    record.claims[promise].tasks.iter().map(|task| Seat::of(task).node).collect();
                nodes.intersect_with(verdicts.refused());
                poll.is_refused |= !nodes.is_empty();
                let tries = &mut line.retries.refusals_mut(poll.gang).tries;
                nodes.iter().for_each(|node| *tries.entry(node).or_default() += 1);
            }
            Reply::Verdicts(verdicts) => {
                poll.is_refused = true;
                exclude(line.retries.refusals_mut(poll.gang), plugin, &verdicts, record.nodes.store.nodes());
            }
            Reply::Failed(_) if plugins.setup(plugin).is_ignorable => {}
            Reply::Failed(failure) => poll.failure = Some((plugin, failure)),
            Reply::Skipped | Reply::Created(_) => poll.is_refused = true,
        }
        if poll.awaited.is_empty() {
            return Some(poll);
        }
        self.0.insert(promise, poll);
        None
    }
}

/// Adds the nodes that a confirm has refused to those that it refused before.
fn exclude(
    Refusals { excluded, .. }: &mut Refusals,
    plugin: PluginId,
    verdicts: &Verdicts,
    present: &NodeSet,
) {
    let mut nodes = present.clone();
    nodes.intersect_with(verdicts.refused());
    let at = excluded.iter().position(|(known, _)| *known == plugin).unwrap_or_else(|| {
        excluded.push((plugin, Verdicts::default()));
        excluded.len() - 1
    });
    host::overwrite(&mut excluded[at].1, &nodes, verdicts);
}
