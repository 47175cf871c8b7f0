//! On a large cluster, picks the gangs that are worth reading in full: those on the nodes that look cheapest to clear.
//!
//! It knows nothing of guards, shares or limits, so what the search makes of its shortlist is checked against its hope.

use std::collections::BTreeMap;

use foldhash::HashMap;
use posse_model::cluster::{DomainId, Seat};
use posse_model::{Needs, NodeId, NodeSet, Time};
use smallvec::SmallVec;

use super::VictimSearch;
use super::units::{Candidate, Severity, SpareTasks};
use super::usable_nodes::UsableNodes;
use crate::search::demand::Demand;
use crate::state::gang::TaskState;

/// Up to so many tasks are read in full at once.
const FEW_TASKS: usize = 2048;
/// The shortlist has this many domains, and in each a quarter more offers than it takes, and then some.
const DOMAINS_LISTED: usize = 2;
const SPARE_OFFERS: usize = 8;
const READ_AHEAD: usize = 64;

/// Amounts of the first resources that the main task asks for, in such tasks.
type Fractions = [f32; 4];

/// One task of a candidate.
#[derive(Clone, Copy)]
struct Row {
    node: NodeId,
    candidate: u32,
    /// Its place among the distinct `Fractions`s.
    worth: u32,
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

fn slots(free: Fractions) -> u32 {
    // The margin makes up for rounding, as when ten tenths come to just under one.
    (free.into_iter().fold(f32::INFINITY, f32::min) + 1e-4) as u32
}

impl VictimSearch<'_> {
    /// `None` if there are few candidates, or if it cannot tell.
    pub(super) fn survey(
        &mut self,
        candidates: &[Candidate],
        demand: &Demand,
        main: usize,
    ) -> Option<Shortlist> {
        let mut tasks = 0;
        let are_many = candidates.iter().any(|candidate| {
            tasks += self.stage.gangs[candidate.gang].running_count() as usize;
            tasks > FEW_TASKS
        });
        if !are_many || !self.stage.doubtful_nodes(demand).is_empty() {
            return None;
        }
        let usable = self.stage.usable_nodes(demand, main, std::iter::empty());
        let (mut rows, worths) = self.rows(candidates, &usable, !demand.is_growth);
        let domains = self.offers(&usable, &mut rows, &worths).into_values();
        let mut leads = Vec::new();
        for (idle, offers) in domains {
            // Where room is not what the gang lacks, there is nothing to go by.
            if idle >= usable.wanted.into() {
                return None;
            }
            leads.extend(lead(usable.wanted, idle, offers));
        }
        leads.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let nodes: NodeSet = leads
            .iter()
            .take(DOMAINS_LISTED)
            .flat_map(|(.., offers)| offers)
            .map(|offer| offer.node)
            .collect();
        let mut listed: Vec<u32> =
            rows.iter().filter(|row| nodes.contains(row.node)).map(|row| row.candidate).collect();
        listed.sort_unstable();
        listed.dedup();
        self.findings.examined += rows.len() / 8;
        Some(Shortlist {
            candidates: listed.into_iter().map(|at| candidates[at as usize]).collect(),
            hope: leads.first()?.0,
        })
    }

    /// The tasks that are old enough and on usable nodes, by node.
    fn rows(
        &self,
        candidates: &[Candidate],
        usable: &UsableNodes<'_>,
        takes_whole: bool,
    ) -> (Vec<Row>, Vec<Fractions>) {
        let (now, mut rows) = (self.stage.plugins.now, Vec::with_capacity(candidates.len()));
        let (mut known, mut worths): (HashMap<*const Needs, (u32, f32)>, Vec<Fractions>) = Default::default();
        for (&Candidate { gang, priority, .. }, candidate) in candidates.iter().zip(0..) {
            if (candidate as usize).is_multiple_of(READ_AHEAD) {
                self.read_ahead(&candidates[candidate as usize..]);
            }
            let (entry, first) = (&self.stage.gangs[gang], rows.len());
            let running = entry.running_count();
            let cores = if running > 1 { running - SpareTasks::of(entry).most() } else { running };
            let saved = entry.history.as_ref().map_or(Time::ZERO, |history| history.checkpoint);
            let mut whole = 0.0;
            for ((task, since), at) in entry.running_since().zip(0..) {
                let (worth, size) = *known.entry(task.needs()).or_insert_with(|| {
                    let (requests, mut worth) = (task.needs().requests(), Fractions::default());
                    for (worth, (name, asked)) in worth.iter_mut().zip(usable.requests.iter()) {
                        *worth = requests.get(name).thousandths() as f32 / asked.thousandths() as f32;
                    }
                    worths.push(worth);
                    (worths.len() as u32 - 1, self.stage.accounts.dominant_share(requests) as f32)
                });
                let (node, is_core) = (Seat::of(task).node, at < cores);
                let work = size * ((now - saved.max(since)).as_secs_f32() + 0.001);
                whole += work;
                if usable.nodes.contains(node) && self.ripens(since) <= now && (takes_whole || !is_core) {
                    rows.push(Row {
                        node,
                        candidate,
                        worth,
                        priority,
                        is_core,
                        reluctance: task.reluctance(),
                        work,
                    });
                }
            }
            // A gang that goes whole loses all its work, and the tasks whose room is of use bear that loss.
            let mut useful: Vec<&mut Row> =
                rows[first..].iter_mut().filter(|row| row.is_core && running > 1).collect();
            let room: f32 =
                useful.iter().map(|row| worths[row.worth as usize].into_iter().fold(0.0, f32::max)).sum();
            let each = whole / useful.len() as f32 * (room / usable.wanted as f32).max(1.0);
            useful.iter_mut().for_each(|row| row.work = each);
        }
        (by_node(rows), worths)
    }

    /// Gangs are scattered in memory. Loads that depend on nothing overlap, and those in `rows` would not.
    fn read_ahead(&self, candidates: &[Candidate]) {
        let entries = candidates.iter().take(READ_AHEAD).map(|candidate| &self.stage.gangs[candidate.gang]);
        let firsts =
            entries.filter_map(|entry| Some((entry.history.is_some(), entry.roles.first()?.slots.first()?)));
        let firsts: SmallVec<[(bool, &TaskState); READ_AHEAD]> = firsts.collect();
        std::hint::black_box(&firsts);
        for (_, slot) in firsts {
            if let TaskState::Running(task, _) = slot {
                std::hint::black_box((Seat::of(task).node, std::ptr::from_ref(task.needs())));
            }
        }
    }

    /// Each domain's idle room, and what its nodes offer as their tasks go, cheapest first.
    fn offers(
        &self,
        usable: &UsableNodes<'_>,
        rows: &mut [Row],
        worths: &[Fractions],
    ) -> BTreeMap<DomainId, (u64, Vec<Offer>)> {
        let store = &self.stage.nodes.store;
        let columns: Vec<_> = usable
            .requests
            .iter()
            .map(|(name, asked)| (store.column(name), asked.thousandths() as f32))
            .collect();
        let mut domains: BTreeMap<DomainId, (u64, Vec<Offer>)> = BTreeMap::new();
        let mut by_node = rows.chunk_by_mut(|a, b| a.node == b.node).peekable();
        for &(node, domain) in &usable.homes {
            let mut free: Fractions = std::array::from_fn(|at| {
                columns
                    .get(at)
                    .map_or(f32::INFINITY, |(column, asked)| column.free(node).thousandths() as f32 / asked)
            });
            let ((idle, offers), mut room, mut work) = (domains.entry(domain).or_default(), slots(free), 0.0);
            *idle += u64::from(room);
            let Some(rows) = by_node.next_if(|rows| rows[0].node == node) else { continue };
            rows.sort_unstable_by_key(|row| (row.severity(), row.work.to_bits()));
            for row in rows {
                free = std::array::from_fn(|at| free[at] + worths[row.worth as usize][at]);
                work += row.work;
                let tasks = slots(free) - room;
                if tasks > 0 {
                    offers.push(Offer { severity: row.severity(), work: work / tasks as f32, tasks, node });
                    (room, work) = (room + tasks, 0.0);
                }
            }
        }
        domains
    }
}

/// What it takes to give a domain room for `wanted` tasks: the severity, the work lost, and the offers to look into.
fn lead(wanted: u32, mut room: u64, mut offers: Vec<Offer>) -> Option<(Severity, f32, Vec<Offer>)> {
    offers.sort_unstable_by_key(|offer| (offer.severity, offer.work.to_bits(), offer.node));
    let (mut taken, mut work) = (0, 0.0);
    while room < wanted.into() {
        let offer = offers.get(taken)?;
        (room, work, taken) =
            (room + u64::from(offer.tasks), work + offer.work * offer.tasks as f32, taken + 1);
    }
    let severity = offers[..taken].last()?.severity;
    offers.truncate(taken + taken / 4 + SPARE_OFFERS);
    Some((severity, work, offers))
}

/// A counting sort, since there are about as many rows as there is time for.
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
