//! The greedy search inside one scope: kind by kind, through preferred and subgroup domains down to nodes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use posse_model::cluster::{DomainId, Seat};

use super::choose::Goal;
use super::{Scope, Search};
use crate::plugins::GroupScores;
use crate::search::demand::UnitKind;

/// A domain that may get some of a kind's tasks.
struct Destination {
    domain: DomainId,
    is_used: bool,
    room: u64,
    /// How many tasks of the gang's other kinds it could hold too.
    others: u64,
    scores: GroupScores,
}

impl<'a> Search<'a> {
    /// True if the minimum is on the nodes. If it is not, whatever fitted stays there.
    pub(super) fn fill(&mut self, scope: Scope, order: &[usize], goal: Goal) -> bool {
        let demand = self.demand;
        for kind in order.iter().map(|at| &demand.kinds[*at]) {
            self.place(kind, demand.units_for_roles(kind, &demand.roles_lacking(&self.units())), scope);
        }
        if demand.is_met_by(&self.units()) && goal == Goal::Minimum {
            return true;
        }
        // Any role's tasks make up `min_tasks`, so the easiest go first; but extras would want the hardest first.
        let mut kinds = order.iter().map(|at| &demand.kinds[*at]);
        while let Some(kind) = if demand.is_growth { kinds.next() } else { kinds.next_back() } {
            let lacking = demand.total_short
                - demand.toward_minimum(&self.units())
                - demand.roles_lacking(&self.units()).iter().sum::<u32>();
            self.place(kind, if demand.is_growth { u32::MAX } else { lacking.div_ceil(kind.size) }, scope);
        }
        let is_met = demand.is_met_by(&self.units());
        if is_met && goal == Goal::Most && !demand.is_growth {
            order.iter().for_each(|at| self.place(&demand.kinds[*at], u32::MAX, scope));
        }
        is_met
    }

    /// Places up to so many more units.
    #[inline]
    fn place(&mut self, kind: &'a UnitKind, units: u32, scope: Scope) {
        let units = units.min(self.units_left(kind));
        if let Some(domain) = self.reach(kind, scope).filter(|_| units > 0) {
            let prefers = self.demand.preferred > 0 && !kind.is_anywhere;
            self.place_units(kind, units, domain, prefers);
        }
    }

    #[inline]
    fn units_left(&self, kind: &UnitKind) -> u32 {
        kind.units - self.taken[kind.parts.start] / self.demand.parts[kind.parts.start].count
    }

    fn place_units(&mut self, kind: &'a UnitKind, units: u32, domain: DomainId, prefers: bool) -> u32 {
        let (depth, preferred) = (self.topology().depth(domain), self.demand.preferred);
        if prefers && depth < preferred && (preferred <= kind.depth || kind.size == 1) {
            let inside = self.tour(kind, domain, preferred, units, |search, left, stop| {
                search.place_units(kind, left, stop, true)
            });
            return inside + self.place_units(kind, units - inside, domain, false);
        }
        if depth < kind.depth {
            return self.tour(kind, domain, kind.depth, units, |search, left, stop| {
                search.place_units(kind, left, stop, prefers)
            });
        }
        // Units of one part go as one run of tasks. Others go one by one, so that a failure strands none.
        let mut placed = 0;
        while placed < units {
            self.refresh();
            let batch = if kind.parts.len() == 1 { units - placed } else { 1 };
            let batch = u64::from(batch).min(self.unit_room(kind, domain)) as u32;
            let start = self.trial.placed().len();
            let is_whole = kind.parts.clone().all(|part| {
                let count = batch * self.demand.parts[part].count;
                self.place_tasks(kind, part, count, domain, prefers) == count
            });
            let whole = (self.trial.placed().len() - start) as u32 / kind.size;
            self.undo_to(start + (whole * kind.size) as usize);
            placed += whole;
            if !is_whole || batch == 0 {
                break;
            }
        }
        placed
    }

    fn place_tasks(
        &mut self,
        kind: &'a UnitKind,
        part: usize,
        count: u32,
        domain: DomainId,
        prefers: bool,
    ) -> u32 {
        let preferred = self.demand.preferred;
        let inside = match prefers && self.topology().depth(domain) < preferred {
            true => {
                self.tour(kind, domain, preferred, count, |search, left, stop| search.pack(part, left, stop))
            }
            false => 0,
        };
        inside + self.pack(part, count - inside, domain)
    }

    /// Offers the domains at `depth`, best first, to `visit`, until it has placed `count` of whatever it counts.
    fn tour(
        &mut self,
        kind: &'a UnitKind,
        outer: DomainId,
        depth: u8,
        count: u32,
        mut visit: impl FnMut(&mut Self, u32, DomainId) -> u32,
    ) -> u32 {
        if count == 0 {
            return 0;
        }
        let is_preferred = depth == self.demand.preferred && !kind.is_anywhere;
        let stops = self.stops(kind, outer, depth, is_preferred);
        let mut left: BinaryHeap<_> = stops
            .iter()
            .map(|stop| (stop.is_used, stop.room, (stop.others, stop.scores, Reverse(stop.domain))))
            .collect();
        let mut largest = stops.iter().map(|stop| stop.room).max().unwrap_or(0);
        let mut placed = 0;
        while placed < count {
            // Extra replicas count too, so that the minimum starts where they can follow.
            let horizon =
                if is_preferred { kind.parts.clone().map(|part| self.wanted(part)).sum() } else { 0 };
            if horizon < largest {
                // Room beyond what is still wanted is no merit, so the order changes.
                left = left
                    .into_iter()
                    .map(|(is_used, room, rest)| (is_used, horizon.min(room), rest))
                    .collect();
                largest = horizon;
            }
            let Some((.., (.., Reverse(domain)))) = left.pop() else { break };
            placed += visit(self, count - placed, domain);
        }
        placed
    }

    fn stops(&mut self, kind: &UnitKind, outer: DomainId, depth: u8, is_preferred: bool) -> Vec<Destination> {
        self.refresh();
        let demand = self.demand;
        let mut used = Vec::new();
        if is_preferred {
            let bound = self
                .trial
                .placed()
                .iter()
                .zip(&self.parts)
                .filter(|(_, part)| !self.kind_of(usize::from(**part)).is_anywhere);
            used.extend(bound.filter_map(|(task, _)| self.topology().domain_of(Seat::of(task).node, depth)));
            used.extend(&demand.used);
            used.sort_unstable();
        }
        let others = || {
            demand
                .kinds
                .iter()
                .filter(|other| is_preferred && !other.is_anywhere && other.parts != kind.parts)
        };
        let mut stops = Vec::new();
        self.topology().each_domain(outer, depth, &mut |domain| {
            let room =
                if is_preferred { self.preferred_room(kind, domain) } else { self.unit_room(kind, domain) };
            if room > 0 {
                let held = |other: &UnitKind| {
                    self.preferred_room(other, domain).min((self.units_left(other) * other.size).into())
                };
                let (is_used, others) = (used.binary_search(&domain).is_ok(), others().map(held).sum());
                stops.push(Destination { domain, is_used, room, others, scores: GroupScores::default() });
            }
        });
        let scores = self.score_domains(kind.parts.start, stops.iter().map(|stop| stop.domain));
        stops.iter_mut().zip(scores).for_each(|(stop, scores)| stop.scores = scores);
        stops
    }
}
