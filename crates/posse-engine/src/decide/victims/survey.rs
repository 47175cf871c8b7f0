//! On a large cluster, picks the gangs that are worth reading in full: those on the nodes that look cheapest to clear.
//!
//! It knows nothing of guards, shares or limits. So if the victims that come of its shortlist are more severe than it
//! hoped, the search reads all candidates after all.

use std::collections::BTreeMap;

use foldhash::HashMap;
use posse_model::cluster::{DomainId, NodeRoom, PlacedTask, Seat};
use posse_model::{Needs, NodeId, NodeSet};
use smallvec::SmallVec;

use super::candidates::Candidate;
use super::doubts::doubtful_nodes;
use super::keep_first;
use super::units::{Severity, SpareTasks};
use super::usable_nodes::UsableNodes;
use crate::decide::EvictionRules;
use crate::search::Request;
use crate::state::TaskState;
use crate::trial::Trial;

/// Up to so many tasks are read in full at once.
const FEW_TASKS: usize = 2048;
/// The shortlist has this many domains. In each it has the offers that are needed, a quarter more, and `SPARE_OFFERS`.
const DOMAINS_LISTED: usize = 2;
const SPARE_OFFERS: usize = 8;
const READ_AHEAD: usize = 64;

/// One task of a candidate.
#[derive(Clone, Copy)]
struct Row {
    node: NodeId,
    candidate: u32,
    /// Its place among the distinct sizes.
    size: u32,
    priority: i32,
    is_core: bool,
    reluctance: u8,
    work: f32,
}

impl Row {
    fn severity(&self) -> Severity {
        Severity { reluctance: self.reluctance, is_whole: self.is_core, priority: self.priority.into() }
    }
}

/// How large the tasks with equal needs are.
struct TaskSize {
    /// What one holds of the resources that the main task asks for.
    held: NodeRoom,
    /// The most main tasks that it stands in the way of, in any one of those resources.
    in_main_tasks: f32,
    /// Its part of the cluster.
    share: f32,
}

/// Room for more tasks on a node, and the work lost for each.
struct Offer {
    severity: Severity,
    work: f32,
    tasks: u32,
    node: NodeId,
}

pub(super) struct Shortlist {
    pub(super) candidates: Vec<Candidate>,
    /// No set of victims has a lower severity.
    pub(super) hope: Severity,
}

struct Survey<'a> {
    trial: &'a Trial<'a>,
    rules: EvictionRules,
    usable: UsableNodes<'a>,
}

/// `None` if there are few candidates, or if it cannot tell.
pub(super) fn shortlist(
    trial: &Trial<'_>,
    request: &Request<'_>,
    rules: EvictionRules,
    candidates: &[Candidate],
) -> Option<Shortlist> {
    let mut tasks = 0;
    let are_many = candidates.iter().any(|candidate| {
        tasks += trial.gangs[candidate.gang].running_count() as usize;
        tasks > FEW_TASKS
    });
    if !are_many || !doubtful_nodes(trial, request.demand).is_empty() {
        return None;
    }
    let survey = Survey { trial, rules, usable: UsableNodes::of(trial, request, std::iter::empty()) };
    // The survey takes tasks with equal needs to hold the same, which named devices do not.
    if survey.usable.footprint.seeks_named_devices() {
        return None;
    }
    let (usable, (mut rows, sizes)) = (&survey.usable, survey.rows(candidates, !request.demand.is_growth));
    let domains = survey.offers(&mut rows, &sizes).into_values();
    let mut leads = Vec::new();
    for (idle, offers) in domains {
        // Where room is not what the gang lacks, there is nothing to go by.
        if idle >= usable.wanted.into() {
            return None;
        }
        leads.extend(lead(usable.wanted, idle, offers));
    }
    leads.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let nodes: NodeSet =
        leads.iter().take(DOMAINS_LISTED).flat_map(|(.., offers)| offers).map(|offer| offer.node).collect();
    let mut listed: Vec<u32> =
        rows.iter().filter(|row| nodes.contains(row.node)).map(|row| row.candidate).collect();
    listed.sort_unstable();
    listed.dedup();
    // A row costs a fraction of what reading a task in full does.
    trial.count_examined(rows.len() / 8);
    Some(Shortlist {
        candidates: listed.into_iter().map(|at| candidates[at as usize]).collect(),
        hope: leads.first()?.0,
    })
}

impl Survey<'_> {
    /// The tasks that are old enough and on usable nodes, by node.
    fn rows(&self, candidates: &[Candidate], takes_whole: bool) -> (Vec<Row>, Vec<TaskSize>) {
        let (now, mut rows) = (self.trial.now, Vec::with_capacity(candidates.len()));
        let (mut known, mut sizes) = (HashMap::<*const Needs, u32>::default(), Vec::new());
        // Neighbours mostly have the same needs, and then no lookup is needed.
        let mut last: (*const Needs, u32) = (std::ptr::null(), 0);
        for (&Candidate { gang, priority, .. }, candidate) in candidates.iter().zip(0..) {
            if (candidate as usize).is_multiple_of(READ_AHEAD) {
                self.read_ahead(&candidates[candidate as usize..]);
            }
            let (record, first) = (&self.trial.gangs[gang], rows.len());
            let running = record.running_count();
            let cores = if running > 1 { running - SpareTasks::of(record).most() } else { running };
            let saved = record.checkpoint();
            let mut whole = 0.0;
            for ((task, since), at) in record.running_since().zip(0..) {
                if last.0 != std::ptr::from_ref(task.needs()) {
                    let size = known.entry(task.needs()).or_insert_with(|| {
                        sizes.push(self.size_of(task));
                        sizes.len() as u32 - 1
                    });
                    last = (task.needs(), *size);
                }
                let size = last.1;
                let (node, is_core) = (Seat::of(task).node, at < cores);
                let millis = now.as_millis().saturating_sub(saved.max(since).as_millis());
                let work = sizes[size as usize].share * (millis + 1) as f32;
                whole += work;
                if self.usable.nodes.contains(node)
                    && self.rules.evictable_from(since) <= now
                    && (takes_whole || !is_core)
                {
                    rows.push(Row {
                        node,
                        candidate,
                        size,
                        priority,
                        is_core,
                        reluctance: task.reluctance(),
                        work,
                    });
                }
            }
            if running > 1 {
                self.spread_loss(&mut rows[first..], &sizes, whole);
            }
        }
        (by_node(rows), sizes)
    }

    /// A gang that goes whole loses all its work, and the tasks whose room is of use bear that loss.
    fn spread_loss(&self, rows: &mut [Row], sizes: &[TaskSize], whole: f32) {
        let useful = || rows.iter().filter(|row| row.is_core);
        let room: f32 = useful().map(|row| sizes[row.size as usize].in_main_tasks).sum();
        let each = whole / useful().count() as f32 * (room / self.usable.wanted as f32).max(1.0);
        rows.iter_mut().filter(|row| row.is_core).for_each(|row| row.work = each);
    }

    fn size_of(&self, task: &PlacedTask) -> TaskSize {
        let (store, requests) = (&self.trial.nodes.store, task.uses());
        let mut held = store.pooled_room(Seat::of(task).node, [&self.usable.footprint]).emptied();
        held.give(&store.placed_footprint(task), task.devices());
        let ratios = self
            .usable
            .requests
            .iter()
            .map(|(name, asked)| requests.get(name).thousandths() as f32 / asked.thousandths() as f32);
        TaskSize {
            held,
            in_main_tasks: ratios.fold(0.0, f32::max),
            share: self.trial.accounts.dominant_share(requests) as f32,
        }
    }

    /// Touches the next gangs in a tight loop, so that their cache misses overlap. In `rows` each would wait for the last.
    fn read_ahead(&self, candidates: &[Candidate]) {
        let entries = candidates.iter().take(READ_AHEAD).map(|candidate| &self.trial.gangs[candidate.gang]);
        let firsts = entries
            .filter_map(|record| Some((record.history.is_some(), record.roles.first()?.tasks.get(0)?)));
        let firsts: SmallVec<[(bool, &TaskState); READ_AHEAD]> = firsts.collect();
        std::hint::black_box(&firsts);
        for (_, slot) in firsts {
            if let TaskState::Running(task, _) = slot {
                std::hint::black_box((Seat::of(task).node, std::ptr::from_ref(task.needs())));
            }
        }
    }

    /// Each domain's idle room, and what its nodes offer as their tasks go, cheapest first.
    fn offers(&self, rows: &mut [Row], sizes: &[TaskSize]) -> BTreeMap<DomainId, (u64, Vec<Offer>)> {
        let store = &self.trial.nodes.store;
        let main_task = &self.usable.footprint;
        let mut domains: BTreeMap<DomainId, (u64, Vec<Offer>)> = BTreeMap::new();
        let mut by_node = rows.chunk_by_mut(|a, b| a.node == b.node).peekable();
        for &(node, domain) in &self.usable.homes {
            let mut free = store.pooled_room(node, [main_task]);
            let ((idle, offers), mut room, mut work) =
                (domains.entry(domain).or_default(), free.slots(main_task), 0.0);
            *idle += u64::from(room);
            let Some(rows) = by_node.next_if(|rows| rows[0].node == node) else { continue };
            rows.sort_unstable_by_key(|row| (row.severity(), row.work.to_bits()));
            for row in rows {
                free.give_all(&sizes[row.size as usize].held);
                work += row.work;
                if free.holds(main_task, room + 1) {
                    let tasks = free.slots(main_task) - room;
                    offers.push(Offer { severity: row.severity(), work: work / tasks as f32, tasks, node });
                    (room, work) = (room + tasks, 0.0);
                }
                if room >= self.usable.wanted {
                    break;
                }
            }
        }
        domains
    }
}

/// What it takes to give a domain room for `wanted` tasks: the severity, the work lost, and the offers to look into.
fn lead(wanted: u32, mut room: u64, mut offers: Vec<Offer>) -> Option<(Severity, f32, Vec<Offer>)> {
    // Each offer is of at least one task, so no more than these can be listed.
    let order = |offer: &Offer| (offer.severity, offer.work.to_bits(), offer.node);
    keep_first(&mut offers, listed(wanted as usize), |a, b| order(a).cmp(&order(b)));
    let (mut taken, mut work) = (0, 0.0);
    while room < wanted.into() {
        let offer = offers.get(taken)?;
        (room, work, taken) =
            (room + u64::from(offer.tasks), work + offer.work * offer.tasks as f32, taken + 1);
    }
    let severity = offers[..taken].last()?.severity;
    offers.truncate(listed(taken));
    Some((severity, work, offers))
}

fn listed(needed: usize) -> usize {
    needed + needed / 4 + SPARE_OFFERS
}

/// Counting sort: a comparison sort of one row per running gang was the hot spot.
fn by_node(rows: Vec<Row>) -> Vec<Row> {
    let mut starts = vec![0; rows.iter().map(|row| row.node.index() + 2).max().unwrap_or(0)];
    rows.iter().for_each(|row| starts[row.node.index() + 1] += 1);
    (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
    let mut sorted = rows.clone();
    for row in rows {
        sorted[starts[row.node.index()]] = row;
        starts[row.node.index()] += 1;
    }
    sorted
}
