//! Works out, by arithmetic alone, the cheapest victims that give a domain room for a gang's main tasks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use foldhash::HashMap;
use posse_model::cluster::{DomainId, Seat};
use posse_model::{Needs, NodeId, NodeSet, Resources};
use smallvec::SmallVec;

use super::Stage;
use super::units::{Cost, Severity, Victim, Victims};
use super::usable_nodes::UsableNodes;
use crate::search::demand::Demand;

/// A node is asked for at most this part of the room that is still lacking, so that the rest can come from elsewhere.
const STEPS: u32 = 8;

/// Thousandths of each resource that the main task asks for.
type Vector = SmallVec<[i64; 4]>;

/// A victim's tasks on one node.
struct Holding {
    node: NodeId,
    victim: u32,
    frees: Vector,
}

struct Site {
    node: NodeId,
    free: Vector,
    holdings: Range<usize>,
}

pub(super) struct Clearing<'a> {
    victims: &'a Victims,
    keys: &'a HashMap<NodeId, Vec<u32>>,
    asks: Vector,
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
struct Step {
    cost: Cost,
    victims: SmallVec<[u32; 8]>,
}

impl<'a> Clearing<'a> {
    pub(super) fn new(
        stage: &Stage<'_>,
        victims: &'a Victims,
        demand: &Demand,
        main: usize,
        keys: &'a HashMap<NodeId, Vec<u32>>,
    ) -> Self {
        let UsableNodes { requests, nodes, homes, wanted, needed } =
            stage.usable_nodes(demand, main, keys.keys().copied());
        let (store, holdings) = (&stage.nodes.store, holdings(victims, &nodes, requests));
        let footprint = store.footprint(requests);
        let (mut sites, mut domains, mut end) = (Vec::new(), BTreeMap::<_, Vec<u32>>::new(), 0);
        let mut spans = vec![SmallVec::new(); victims.list.len()];
        for (node, domain) in homes {
            let start = end;
            end += holdings[start..].iter().take_while(|holding| holding.node == node).count();
            holdings[start..end]
                .iter()
                .for_each(|holding| spans[holding.victim as usize].push(sites.len() as u32));
            domains.entry(domain).or_default().push(sites.len() as u32);
            let free = footprint.amounts().map(|(resource, _)| store.free(node, resource)).collect();
            sites.push(Site { node, free, holdings: start..end });
        }
        Self {
            victims,
            keys,
            asks: footprint.amounts().map(|(_, amount)| amount).collect(),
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
    pub(super) fn hopeful_domains(&mut self) -> Vec<Vec<u32>> {
        let mut domains: Vec<Vec<u32>> = std::mem::take(&mut self.domains).into_values().collect();
        let room = |site: &u32| u64::from(self.slots(&self.free_with(*site, |_| true)));
        domains.retain(|sites| sites.iter().map(room).sum::<u64>() >= self.needed.into());
        // The other roles may do without the main one.
        domains.extend((domains.is_empty() && self.needed == 0).then(Vec::new));
        domains
    }

    /// Offers victims to `take`, cheapest room first, until the sites have room for all that is wanted.
    ///
    /// If they do not get it, the error is the first site on which victims were taken and then one was refused.
    pub(super) fn clear(
        &mut self,
        sites: &[u32],
        take: &mut impl FnMut(u32) -> bool,
    ) -> Result<(), Option<u32>> {
        let mut rooms: Vec<u32> = sites.iter().map(|site| self.room(*site)).collect();
        let mut lacking =
            u64::from(self.wanted).saturating_sub(rooms.iter().copied().map(u64::from).sum()) as u32;
        let mut offers = BinaryHeap::with_capacity(sites.len());
        let offer = |clearing: &Self, at: usize, lacking| {
            Some(Reverse((clearing.step(sites[at], lacking)?.cost, at)))
        };
        let has_holdings = |at: &usize| !self.sites[sites[*at] as usize].holdings.is_empty();
        offers.extend(
            (0..sites.len())
                .take_while(|_| lacking > 0)
                .filter(has_holdings)
                .filter_map(|at| offer(self, at, lacking)),
        );
        let (mut decided, mut wasted) = (Vec::new(), None);
        while let Some(Reverse((cost, at))) = offers.pop().filter(|_| lacking > 0) {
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
                lacking = lacking.saturating_sub(room - std::mem::replace(&mut rooms[*at], room));
            }
            offers.extend(
                touched.into_iter().take_while(|_| lacking > 0).filter_map(|at| offer(self, at, lacking)),
            );
        }
        decided.into_iter().for_each(|victim| self.fates[victim as usize] = Fate::Open);
        if lacking == 0 { Ok(()) } else { Err(wasted) }
    }

    fn free_with(&self, site: u32, is_gone: impl Fn(u32) -> bool) -> Vector {
        let site = &self.sites[site as usize];
        let mut free = Vector::from_slice(&site.free);
        self.holdings[site.holdings.clone()]
            .iter()
            .filter(|holding| is_gone(holding.victim))
            .for_each(|holding| add(&mut free, holding, 1));
        free
    }

    #[inline]
    fn slots(&self, free: &[i64]) -> u32 {
        let slots = free.iter().zip(&self.asks).map(|(free, asked)| free / asked).min();
        slots.map_or(self.wanted, |slots| slots.clamp(0, self.wanted.into()) as u32)
    }

    fn key(&self, site: u32) -> impl Iterator<Item = u32> {
        let key = self.keys.get(&self.sites[site as usize].node).into_iter().flatten().copied();
        key.filter(|victim| self.fates[*victim as usize] != Fate::Taken)
    }

    fn room(&self, site: u32) -> u32 {
        let is_taken = |victim: u32| self.fates[victim as usize] == Fate::Taken;
        if self.key(site).next().is_some() { 0 } else { self.slots(&self.free_with(site, is_taken)) }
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

    fn step(&self, site: u32, lacking: u32) -> Option<Step> {
        let mut victims: SmallVec<[u32; 8]> = self.key(site).collect();
        let is_gone = |victim: u32| self.fates[victim as usize] == Fate::Taken || victims.contains(&victim);
        let (mut free, room) = (self.free_with(site, is_gone), self.room(site));
        let holdings = &self.holdings[self.sites[site as usize].holdings.clone()];
        let mut open: SmallVec<[(Cost, &Holding); 8]> = SmallVec::new();
        let mut most = Vector::from_slice(&free);
        for holding in holdings
            .iter()
            .filter(|holding| self.fates[holding.victim as usize] == Fate::Open && !is_gone(holding.victim))
        {
            add(&mut most, holding, 1);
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
            let of_deficit = |((free, asked), frees): ((&i64, &i64), &i64)| {
                let deficit = *asked as f64 * f64::from(target) - *free as f64;
                if deficit > 0.0 { (*frees as f64).min(deficit) / deficit } else { 0.0 }
            };
            let help: f64 = free.iter().zip(&self.asks).zip(&holding.frees).map(of_deficit).sum();
            *cost = cost.with_work(if help > 0.0 {
                shared(holding.victim, target - room) / help
            } else {
                f64::INFINITY
            });
        }
        open.sort_unstable_by_key(|(cost, _)| *cost);
        let is_enough = |free: &[i64]| {
            free.iter().zip(&self.asks).all(|(free, asked)| *free >= asked.saturating_mul(target.into()))
        };
        let mut chosen = 0;
        while !is_enough(&free) {
            add(&mut free, open.get(chosen)?.1, 1);
            chosen += 1;
        }
        for (_, holding) in open[..chosen].iter().rev() {
            add(&mut free, holding, -1);
            if !is_enough(&free) {
                add(&mut free, holding, 1);
                victims.push(holding.victim);
            }
        }
        let gain = self.slots(&free) - room;
        let severity: Severity = victims.iter().map(|victim| self.cost(*victim).severity).max()?;
        let work = victims.iter().map(|victim| shared(*victim, gain)).sum();
        Some(Step {
            cost: self.cost(victims[0]).with_work(work).with_severity(severity, victims.len()),
            victims,
        })
    }
}

/// What each victim frees of these resources on each of these nodes, by node.
fn holdings(victims: &Victims, nodes: &NodeSet, requests: &Resources) -> Vec<Holding> {
    let (mut places, mut vectors): (HashMap<*const Needs, u32>, Vec<Vector>) = Default::default();
    let mut tasks: Vec<(NodeId, u32, u32)> = Vec::with_capacity(victims.list.len());
    for (victim, at) in victims.list.iter().zip(0..) {
        for task in victim.tasks.iter().filter(|task| nodes.contains(Seat::of(task).node)) {
            let place = *places.entry(task.needs()).or_insert_with(|| {
                vectors.push(
                    requests
                        .iter()
                        .map(|(name, _)| task.needs().requests().get(name).thousandths())
                        .collect(),
                );
                vectors.len() as u32 - 1
            });
            tasks.push((Seat::of(task).node, at, place));
        }
    }
    tasks.sort_unstable_by_key(|(node, victim, _)| (node.index() as u64) << 32 | u64::from(*victim));
    let holding = |tasks: &[(NodeId, u32, u32)]| {
        let (node, victim, first) = tasks[0];
        let mut frees = Vector::from_slice(&vectors[first as usize]);
        for (.., place) in &tasks[1..] {
            frees
                .iter_mut()
                .zip(&vectors[*place as usize])
                .for_each(|(sum, more)| *sum = sum.saturating_add(*more));
        }
        Holding { node, victim, frees }
    };
    let mut holdings = Vec::with_capacity(tasks.len());
    holdings.extend(tasks.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)).map(holding));
    holdings
}

#[inline]
fn add(free: &mut [i64], holding: &Holding, sign: i64) {
    free.iter_mut().zip(&holding.frees).for_each(|(free, frees)| *free = free.saturating_add(sign * frees));
}
