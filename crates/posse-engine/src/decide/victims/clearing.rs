//! Works out, by arithmetic alone, the cheapest victims that give a domain room for a gang's main tasks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use foldhash::HashMap;
use posse_model::cluster::{DomainId, Footprint, NodeRoom, Seat, Store};
use posse_model::{NodeId, NodeSet, Resources};
use smallvec::SmallVec;

use super::doubts::Suspects;
use super::units::{Cost, Severity, Victim, Victims};
use super::usable_nodes::UsableNodes;
use crate::search::Request;
use crate::trial::Trial;

/// One step takes at most 1 / `STEPS` of the room that is still lacking from a node, so that cheaper nodes get a chance.
const STEPS: u32 = 8;

/// The room that a victim's tasks hold on one node.
struct Holding {
    victim: u32,
    room: NodeRoom,
}

/// A node on which the main tasks could go.
struct Site {
    node: NodeId,
    free: NodeRoom,
    holdings: Range<usize>,
}

pub(crate) struct Clearing<'a> {
    victims: &'a Victims,
    suspects: &'a Suspects,
    /// What one main task asks for.
    main_task: Footprint,
    /// How many main tasks the gang could use, and how many it must have.
    wanted: u32,
    needed: u32,
    /// By node.
    holdings: Vec<Holding>,
    /// By node.
    sites: Vec<Site>,
    domains: BTreeMap<DomainId, Vec<u32>>,
    /// For each victim, the sites that it has tasks on.
    spans: Vec<SmallVec<[u32; 2]>>,
    fates: Vec<Fate>,
    /// Whether to take as little as possible, whatever it costs. That helps where a share or a budget runs out.
    pub(super) is_frugal: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Open,
    Taken,
    Refused,
}

/// The victims that give a site more room, and what each task's worth of it costs.
struct ClearingStep {
    cost: Cost,
    victims: SmallVec<[u32; 8]>,
}

impl<'a> Clearing<'a> {
    pub(crate) fn new(
        trial: &Trial<'_>,
        request: &Request<'_>,
        victims: &'a Victims,
        suspects: &'a Suspects,
    ) -> Self {
        let (mut usable, store) =
            (UsableNodes::of(trial, request, suspects.keys().copied()), &trial.nodes.store);
        if let Some(near) = &victims.near {
            let own = victims.list.iter().flat_map(|victim| &victim.tasks).map(|task| Seat::of(task).node);
            usable.nodes.intersect_with(&near.iter().chain(own).collect());
        }
        let homes: Vec<(NodeId, DomainId)> = usable
            .nodes
            .iter()
            .filter_map(|node| Some((node, usable.home(node, store.topology())?)))
            .collect();
        let nodes = homes.iter().map(|(node, _)| *node).collect();
        let UsableNodes { footprint: main_task, wanted, needed, .. } = usable;
        let (tasks, footprints) = tasks_by_node(victims, &nodes, store);
        let mut by_holder = tasks.chunk_by(|a, b| (a.node, a.victim) == (b.node, b.victim)).peekable();
        let (mut sites, mut holdings) =
            (Vec::with_capacity(homes.len().min(tasks.len())), Vec::with_capacity(tasks.len()));
        let mut domains: BTreeMap<DomainId, Vec<u32>> = BTreeMap::new();
        let mut spans = vec![SmallVec::new(); victims.list.len()];
        for (node, domain) in homes {
            // A full node that has no victim is of no use.
            let is_full =
                || main_task.amounts().any(|(resource, amount)| store.free(node, resource) < amount);
            if by_holder.peek().is_none_or(|tasks| tasks[0].node != node) && is_full() {
                continue;
            }
            let (free, first) = (store.pooled_room(node, [&main_task]), holdings.len());
            while let Some(tasks) = by_holder.next_if(|tasks| tasks[0].node == node) {
                let (victim, mut room) = (tasks[0].victim, free.emptied());
                tasks.iter().for_each(|task| room.give(&footprints[task.footprint as usize], task.devices));
                spans[victim as usize].push(sites.len() as u32);
                holdings.push(Holding { victim, room });
            }
            domains.entry(domain).or_default().push(sites.len() as u32);
            sites.push(Site { node, free, holdings: first..holdings.len() });
        }
        Self {
            victims,
            suspects,
            main_task,
            wanted,
            needed,
            holdings,
            sites,
            domains,
            spans,
            fates: vec![Fate::Open; victims.list.len()],
            is_frugal: false,
        }
    }

    /// The sites of each domain that could hold what is needed with every victim gone.
    pub(crate) fn hopeful_domains(&mut self) -> Vec<Vec<u32>> {
        let mut domains: Vec<Vec<u32>> = std::mem::take(&mut self.domains).into_values().collect();
        let room = |site: &u32| u64::from(self.slots(&self.free_with(*site, |_| true)));
        domains.retain(|sites| sites.iter().map(room).sum::<u64>() >= self.needed.into());
        // The other roles may do without the main one.
        domains.extend((domains.is_empty() && self.needed == 0).then(Vec::new));
        domains
    }

    /// False if no domain would have the room that is needed, even with all these victims gone.
    pub(super) fn might_suffice(&self, domains: &[Vec<u32>], victims: &[u32]) -> bool {
        let mut is_gone = vec![false; self.fates.len()];
        victims.iter().for_each(|victim| is_gone[*victim as usize] = true);
        let room =
            |site: &u32| u64::from(self.slots(&self.free_with(*site, |victim| is_gone[victim as usize])));
        domains.iter().any(|sites| sites.iter().map(room).sum::<u64>() >= self.needed.into())
    }

    /// The gangs whose victims alone would give one of these domains the room that is needed, each as its victims.
    pub(super) fn enough_alone(&self, domains: &[Vec<u32>]) -> Vec<Range<u32>> {
        let room = |sites: &Vec<u32>| sites.iter().map(|site| u64::from(self.room(*site))).sum();
        let idle: Vec<u64> = domains.iter().map(room).collect();
        let is_enough = |room: u64| room >= self.needed.into();
        let has_enough_idle = idle.iter().copied().any(is_enough);
        let domain_of: HashMap<u32, usize> = domains
            .iter()
            .enumerate()
            .flat_map(|(domain, sites)| sites.iter().map(move |site| (*site, domain)))
            .collect();
        let gives_enough = |family: &Range<u32>| {
            let mut sites: Vec<u32> =
                family.clone().flat_map(|victim| self.spans[victim as usize].iter().copied()).collect();
            sites.sort_unstable();
            sites.dedup();
            let mut rooms: HashMap<usize, u64> = HashMap::default();
            for (site, domain) in sites.into_iter().filter_map(|site| Some((site, *domain_of.get(&site)?))) {
                let after = self.slots(&self.free_with(site, |victim| family.contains(&victim)));
                *rooms.entry(domain).or_insert(idle[domain]) +=
                    u64::from(after.saturating_sub(self.room(site)));
            }
            rooms.into_values().any(is_enough)
        };
        let families =
            self.victims.list.chunk_by(|a, b| a.gang == b.gang).map(|victims| victims[0].family.clone());
        families.filter(|family| has_enough_idle || gives_enough(family)).collect()
    }

    /// Offers victims to `take`, cheapest room first, until the sites have room for all that is wanted.
    ///
    /// If they do not get it, the error is the first site on which victims were taken and then one was refused.
    pub(crate) fn clear(
        &mut self,
        sites: &[u32],
        take: &mut impl FnMut(u32) -> bool,
    ) -> Result<(), Option<u32>> {
        let mut rooms: Vec<u32> = sites.iter().map(|site| self.room(*site)).collect();
        let mut lacking =
            u64::from(self.wanted).saturating_sub(rooms.iter().copied().map(u64::from).sum()) as u32;
        if lacking == 0 {
            return Ok(());
        }
        let mut offers = BinaryHeap::with_capacity(sites.len());
        let offer = |clearing: &Self, at: usize, lacking| {
            Some(Reverse((clearing.step(sites[at], lacking)?.cost, at)))
        };
        let has_holdings = |at: &usize| !self.sites[sites[*at] as usize].holdings.is_empty();
        offers.extend((0..sites.len()).filter(has_holdings).filter_map(|at| offer(self, at, lacking)));
        let (mut decided, mut wasted) = (Vec::new(), None);
        while let Some(Reverse((cost, at))) = offers.pop() {
            let Some(mut step) = self.step(sites[at], lacking) else { continue };
            if step.cost > cost {
                offers.push(Reverse((step.cost, at)));
                continue;
            }
            let mut touched = vec![at];
            // A queue has to be above its share before each victim, so the largest is best left to the last.
            step.victims.sort_by(|a, b| self.victims[*a].size.total_cmp(&self.victims[*b].size));
            for (victim, before) in step.victims.into_iter().zip(0..) {
                let is_taken = take(victim);
                let units =
                    if is_taken { self.victims.with_prerequisites(victim) } else { victim..victim + 1 };
                for unit in units {
                    self.fates[unit as usize] = if is_taken { Fate::Taken } else { Fate::Refused };
                    touched.extend(
                        self.spans[unit as usize].iter().filter_map(|site| sites.binary_search(site).ok()),
                    );
                    decided.push(unit);
                }
                if !is_taken {
                    wasted = wasted.or((before > 0).then_some(sites[at]));
                    break;
                }
            }
            touched.sort_unstable();
            touched.dedup();
            for at in &touched {
                let room = self.room(sites[*at]);
                lacking =
                    lacking.saturating_sub(room.saturating_sub(std::mem::replace(&mut rooms[*at], room)));
            }
            if lacking == 0 {
                break;
            }
            offers.extend(touched.into_iter().filter_map(|at| offer(self, at, lacking)));
        }
        decided.into_iter().for_each(|victim| self.fates[victim as usize] = Fate::Open);
        if lacking == 0 { Ok(()) } else { Err(wasted) }
    }

    fn free_with(&self, site: u32, is_gone: impl Fn(u32) -> bool) -> NodeRoom {
        let site = &self.sites[site as usize];
        let mut free = site.free.clone();
        self.holdings[site.holdings.clone()]
            .iter()
            .filter(|holding| is_gone(holding.victim))
            .for_each(|holding| free.give_all(&holding.room));
        free
    }

    #[inline]
    fn slots(&self, free: &NodeRoom) -> u32 {
        free.slots(&self.main_task).min(self.wanted)
    }

    fn suspects_left(&self, site: u32) -> impl Iterator<Item = u32> {
        let suspects_left = self.suspects.get(&self.sites[site as usize].node).into_iter().flatten().copied();
        suspects_left.filter(|victim| self.fates[*victim as usize] != Fate::Taken)
    }

    fn room(&self, site: u32) -> u32 {
        let is_taken = |victim: u32| self.fates[victim as usize] == Fate::Taken;
        if self.suspects_left(site).next().is_some() {
            0
        } else {
            self.slots(&self.free_with(site, is_taken))
        }
    }

    #[inline]
    fn cost(&self, victim: u32) -> Cost {
        let Victim { cost, size, .. } = self.victims[victim];
        if self.is_frugal { Cost::new(Severity::default(), size, 0).tied_as(cost) } else { cost }
    }

    /// What taking a victim adds to the loss, with the extra replicas that would have to go before it.
    fn work(&self, victim: u32) -> f64 {
        let units =
            self.victims.with_prerequisites(victim).filter(|unit| self.fates[*unit as usize] != Fate::Taken);
        units.map(|unit| self.cost(unit).work()).sum()
    }

    fn step(&self, site: u32, lacking: u32) -> Option<ClearingStep> {
        let mut victims: SmallVec<[u32; 8]> = self.suspects_left(site).collect();
        let is_gone = |victim: u32| self.fates[victim as usize] == Fate::Taken || victims.contains(&victim);
        let (mut free, room) = (self.free_with(site, is_gone), self.room(site));
        let holdings = &self.holdings[self.sites[site as usize].holdings.clone()];
        let mut open: SmallVec<[(Cost, &Holding); 8]> = SmallVec::new();
        let mut most = free.clone();
        for holding in holdings
            .iter()
            .filter(|holding| self.fates[holding.victim as usize] == Fate::Open && !is_gone(holding.victim))
        {
            most.give_all(&holding.room);
            open.push((self.cost(holding.victim), holding));
        }
        let target = self.slots(&most).min(room + lacking.div_ceil(STEPS));
        if target <= room || victims.iter().any(|victim| self.fates[*victim as usize] == Fate::Refused) {
            return None;
        }
        // A victim on many nodes gives room on each, so this one bears only its part of the loss.
        let shared = |victim: u32, gain: u32| {
            self.work(victim)
                / f64::from(gain.saturating_mul(self.spans[victim as usize].len() as u32).clamp(1, lacking))
        };
        for (cost, holding) in &mut open {
            let help = free.help_from(&holding.room, &self.main_task, target);
            *cost = cost.with_work(if help > 0.0 {
                shared(holding.victim, target - room) / help
            } else {
                f64::INFINITY
            });
        }
        open.sort_unstable_by_key(|(cost, _)| *cost);
        let is_enough = |free: &NodeRoom| free.holds(&self.main_task, target);
        let mut chosen = 0;
        while !is_enough(&free) {
            free.give_all(&open.get(chosen)?.1.room);
            chosen += 1;
        }
        for (_, holding) in open[..chosen].iter().rev() {
            free.take_all(&holding.room);
            if !is_enough(&free) {
                free.give_all(&holding.room);
                victims.push(holding.victim);
            }
        }
        let gain = self.slots(&free).saturating_sub(room);
        let severity: Severity = victims.iter().map(|victim| self.cost(*victim).severity).max()?;
        let work = victims.iter().map(|victim| shared(*victim, gain)).sum();
        Some(ClearingStep {
            cost: self.cost(victims[0]).with_work(work).with_severity(severity, victims.len()),
            victims,
        })
    }
}

struct VictimTask<'a> {
    node: NodeId,
    victim: u32,
    /// Its place among the distinct footprints.
    footprint: u32,
    devices: &'a [u16],
}

/// The victims' tasks on these nodes, by node and victim, and their distinct footprints.
fn tasks_by_node<'a>(
    victims: &'a Victims,
    nodes: &NodeSet,
    store: &Store,
) -> (Vec<VictimTask<'a>>, Vec<Footprint>) {
    let mut places: HashMap<*const Resources, u32> = HashMap::default();
    let (mut tasks, mut footprints) = (Vec::with_capacity(victims.list.len()), Vec::new());
    for (victim, at) in victims.list.iter().zip(0..) {
        for task in victim.tasks.iter().filter(|task| nodes.contains(Seat::of(task).node)) {
            let footprint = *places.entry(task.uses()).or_insert_with(|| {
                footprints.push(store.placed_footprint(task));
                footprints.len() as u32 - 1
            });
            tasks.push(VictimTask {
                node: Seat::of(task).node,
                victim: at,
                footprint,
                devices: task.devices(),
            });
        }
    }
    tasks.sort_unstable_by_key(|task| (task.node.index() as u64) << 32 | u64::from(task.victim));
    (tasks, footprints)
}
