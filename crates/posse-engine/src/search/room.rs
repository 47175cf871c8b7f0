//! Arithmetic on the room per domain. It is exact for one kind of one part, and an upper bound otherwise.

use std::cmp::Reverse;

use posse_model::cluster::{DomainId, Seat, Store, Topology};
use posse_plugin::Group;
use posse_plugin::host::GroupFacts;
use smallvec::SmallVec;

use super::{Scope, Search, Units};
use crate::index::{Cell, Shape};
use crate::plugins::GroupScores;
use crate::search::demand::{Anchor, UnitKind};

/// A domain as plugins see it; with `cell`, only its nodes that have devices, or that lack them.
#[inline]
pub(super) fn group<'a>(
    store: &'a Store,
    shape: &'a Shape,
    domain: DomainId,
    cell: Option<Cell>,
    wanted: u64,
) -> Group<'a> {
    let (room, half) = (shape.view().room(domain), cell.map(Cell::has_devices));
    let has_partly_used_node =
        cell.is_some_and(|cell| shape.view().domains.has_some_beside_others(cell, store.topology()));
    let has_devices = half.unwrap_or_else(|| shape.view().domains.without_devices(domain) < wanted.min(room));
    GroupFacts {
        store,
        eligible: &shape.eligible,
        domain,
        half,
        has_devices,
        has_partly_used_node,
        room,
        wanted,
    }
    .into()
}

impl Search<'_> {
    #[inline]
    pub(super) fn topology(&self) -> &Topology {
        self.trial.nodes.store.topology()
    }

    /// Whether room counts alone decide what fits.
    #[inline]
    pub(super) fn is_uniform(&self) -> bool {
        self.demand.parts.len() == 1 && !self.can_be_refused && !self.seeks_named_devices
    }

    /// Puts what is left of subgroups first, then kinds that need devices, then those with the least room.
    pub(super) fn order_kinds(&mut self) {
        let mut order = std::mem::take(&mut self.order);
        order.sort_by_cached_key(|at| {
            let kind = &self.demand.kinds[*at];
            let devices = kind.parts.clone().map(|part| self.shape(part).footprint.device_rank()).max();
            (
                kind.anchor == Anchor::Free,
                Reverse(devices),
                self.flat_room(kind, DomainId::ROOT) * u64::from(kind.size),
            )
        });
        let bound = order.iter().map(|at| &self.demand.kinds[*at]).find(|kind| !kind.is_anywhere);
        self.main = bound.map_or(0, |kind| kind.parts.start);
        self.order = order;
    }

    /// The domain that a kind's units may use, when the gang is given `scope`.
    #[inline]
    pub(super) fn reach(&self, kind: &UnitKind, scope: Scope) -> Option<DomainId> {
        let outer = if kind.is_anywhere { DomainId::ROOT } else { scope? };
        match kind.anchor {
            Anchor::Free => Some(outer),
            Anchor::At(anchor) if self.topology().is_within(anchor, outer) => Some(anchor),
            Anchor::At(anchor) if self.topology().is_within(outer, anchor) => Some(outer),
            Anchor::At(_) | Anchor::Scattered => None,
        }
    }

    #[inline]
    fn flat_room(&self, kind: &UnitKind, domain: DomainId) -> u64 {
        let room = |part: usize| match (self.shape(part).view().room(domain), self.demand.parts[part].count) {
            (room, 1) => room,
            (room, count) => room / u64::from(count),
        };
        kind.parts.clone().map(room).min().unwrap_or(0)
    }

    /// How many units of a kind fit in a domain, each inside one domain of its own level.
    #[inline]
    pub(super) fn unit_room(&self, kind: &UnitKind, domain: DomainId) -> u64 {
        let flat = self.flat_room(kind, domain);
        if kind.depth == 0 || flat == 0 {
            return flat;
        }
        let mut room = 0;
        self.topology().each_domain(domain, kind.depth, &mut |inner| room += self.flat_room(kind, inner));
        room
    }

    /// The most units of each kind that a scope could take.
    #[inline]
    pub(super) fn capacity(&self, scope: Scope) -> Units {
        // This runs for every domain, and pushing is quicker than collecting.
        let mut units = Units::new();
        for kind in &self.demand.kinds {
            let room = self.reach(kind, scope).map_or(0, |domain| self.unit_room(kind, domain));
            units.push(room.min(kind.units.into()) as u32);
        }
        units
    }

    /// The tasks of a kind that a preferred domain can take: whole units, unless a unit may span several.
    pub(super) fn preferred_room(&self, kind: &UnitKind, domain: DomainId) -> u64 {
        if kind.depth >= self.demand.preferred {
            return self.unit_room(kind, domain) * u64::from(kind.size);
        }
        kind.parts.clone().map(|part| self.shape(part).view().room(domain)).sum()
    }

    /// The fewest new preferred domains that could hold these units.
    pub(super) fn least_spread(&self, scope: Scope, units: &[u32]) -> u32 {
        let Some(scope) = scope.filter(|_| self.demand.preferred > 0) else { return 0 };
        let of_kind = |(kind, units): (&UnitKind, &u32)| {
            let mut left = u64::from(kind.size * units);
            let mut rooms: SmallVec<[u64; 64]> = SmallVec::new();
            self.topology().each_domain(scope, self.demand.preferred, &mut |domain| match self
                .preferred_room(kind, domain)
            {
                room if self.demand.used.binary_search(&domain).is_ok() => left = left.saturating_sub(room),
                room => rooms.push(room),
            });
            if left > 0 && rooms.iter().any(|room| *room >= left) {
                return 1;
            }
            rooms.sort_unstable();
            let mut domains = 0;
            while left > 0
                && let Some(room) = rooms.pop().filter(|room| *room > 0)
            {
                (left, domains) = (left.saturating_sub(room), domains + 1);
            }
            domains + left as u32
        };
        self.demand
            .kinds
            .iter()
            .zip(units)
            .filter(|(kind, _)| !kind.is_anywhere)
            .map(of_kind)
            .max()
            .unwrap_or(0)
    }

    /// The new preferred domains that the tasks on trial use. A task in none counts as a domain of its own.
    pub(super) fn spread(&self) -> u32 {
        let demand = self.demand;
        if demand.preferred == 0 {
            return 0;
        }
        let is_bound = |part: usize| !self.kind_of(part).is_anywhere;
        let bound =
            self.trial.placed().iter().zip(&self.parts).filter(|(_, part)| is_bound(usize::from(**part)));
        let mut domains: Vec<_> =
            bound.map(|(task, _)| self.topology().domain_of(Seat::of(task).node, demand.preferred)).collect();
        domains.sort_unstable();
        domains.dedup_by(|a, b| a.is_some() && a == b);
        domains
            .iter()
            .filter(|domain| domain.is_none_or(|domain| demand.used.binary_search(&domain).is_err()))
            .count() as u32
    }

    #[inline]
    pub(super) fn kind_of(&self, part: usize) -> &UnitKind {
        &self.demand.kinds[self.demand.kind_at(part)]
    }

    /// How many tasks of a part are looking for room.
    #[inline]
    pub(super) fn wanted(&self, part: usize) -> u64 {
        u64::from(self.kind_of(part).units * self.demand.parts[part].count - self.taken[part])
    }

    pub(super) fn score_domains(
        &mut self,
        part: usize,
        domains: impl Iterator<Item = DomainId>,
    ) -> SmallVec<[GroupScores; 4]> {
        let (shape, store, wanted) =
            (&self.trial.shapes[self.demand.parts[part].shape], &self.trial.nodes.store, self.wanted(part));
        let groups: Vec<Group<'_>> =
            domains.map(|domain| group(store, shape, domain, None, wanted)).collect();
        self.trial.plugins.score_groups(shape.plugins, store, &shape.task, &groups)
    }
}
