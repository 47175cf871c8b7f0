//! Says why a search found nothing, and what each domain has to offer.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use posse_model::cluster::DomainId;
use posse_model::{Cause, Name, NodeId};

use super::choose::Goal;
use super::{Scope, Search};
use crate::api::{DomainRoom, Reason, RoleRoom, Shortfall};
use crate::search::demand::Anchor;

/// How many of the domains with the most room are tried for real, to find the nearest.
const NEAREST_TRIED: usize = 8;
const UNLABELLED: &str = "in no domain of";
const ELSEWHERE: &str = "outside the domain of its running tasks";

impl Search<'_> {
    /// Why [`Search::run`] failed.
    pub(crate) fn reason(&mut self) -> Reason {
        self.start_over();
        let demand = self.demand;
        let level = self.level(demand.required).unwrap_or_default();
        let (mut open, mut refusals) = (Vec::new(), Vec::new());
        for domain in self.scopes().into_iter().flatten() {
            let hope = demand.toward_minimum(&self.capacity(Some(domain)));
            match (hope == demand.total_short).then(|| self.group_refusal(Some(domain))).flatten() {
                Some(refusal) => refusals.push((domain, refusal)),
                None => open.push((Reverse(hope), domain)),
            }
        }
        if open.is_empty() && refusals.is_empty() {
            return if demand.anchor == Anchor::Scattered {
                Reason::Scattered { level }
            } else {
                Reason::NoDomain { level }
            };
        }
        open.sort_unstable();
        let tried =
            open.iter().take(NEAREST_TRIED).map(|(_, domain)| (Reverse(self.holds(Some(*domain))), *domain));
        let nearest = tried.min().map(|(_, domain)| domain);
        let holds = if nearest.is_some() { self.holds(nearest) } else { 0 };
        // A role that lacks room even alone is the plainer obstacle, and is shown on the nodes as it really is.
        let fits_role_by_role =
            open.contains(&(Reverse(demand.total_short), nearest.unwrap_or(DomainId::ROOT)));
        if !fits_role_by_role {
            self.start_over();
        }
        let part = self
            .neediest_part(nearest, &if fits_role_by_role { self.units() } else { self.capacity(nearest) });

        let kind = self.kind_of(part).clone();
        let reach = self
            .reach(&kind, Some(if let Anchor::At(domain) = demand.anchor { domain } else { DomainId::ROOT }));
        let depth = demand.least_depth(&kind);
        let (topology, mut nodes): (_, Vec<NodeId>) =
            (self.topology(), self.trial.nodes.store.nodes().iter().collect());
        let all_nodes = nodes.len() as u32;
        let unlabelled = nodes.extract_if(.., |node| topology.domain_of(*node, depth).is_none()).count();
        let elsewhere = nodes
            .extract_if(.., |node| reach.is_none_or(|reach| !topology.is_within(topology.home(*node), reach)))
            .count();
        refusals.sort_unstable();
        let domain_of = |node: &NodeId| topology.domain_of(*node, demand.required);
        nodes.retain(|node| {
            refusals.binary_search_by_key(&domain_of(node), |(domain, _)| Some(*domain)).is_err()
        });
        let mut tally = self.tally(part, nodes);
        tally.add_ceilings();
        tally.add(None, Cause::new(UNLABELLED).detail(&self.level(depth).unwrap_or_default()), unlabelled);
        tally.add(None, Cause::new(ELSEWHERE), elsewhere);
        for (domain, (plugin, cause)) in refusals {
            tally.add(Some(plugin), cause, self.topology().domain(domain).size as usize);
        }
        Reason::NoRoom(Box::new(Shortfall {
            nearest: nearest
                .filter(|_| demand.required > 0)
                .map(|domain| (level, self.topology().name(domain))),
            pool: self.shape(part).pool.and_then(|pool| self.trial.nodes.pools.config.name(pool)).cloned(),
            holds: holds.into(),
            needed: if demand.is_growth { kind.size } else { demand.total_short }.into(),
            role: self.role_of(part),
            subgroup_level: self.level(kind.depth),
            nodes: all_nodes,
            fitting_nodes: tally.fitting.len() as u32,
            obstacles: self.obstacles(tally),
            is_beside_own_tasks: !self.trial.placed().is_empty(),
            gave_up: self.gave_up,
            is_never: false,
            is_capped: false,
            hint: None,
        }))
    }

    /// How much of the minimum a scope holds. Mixed tasks stay on the nodes, to show what they leave to the rest.
    fn holds(&mut self, scope: Scope) -> u32 {
        self.start_over();
        if self.is_uniform() {
            return self.demand.toward_minimum(&self.capacity(scope));
        }
        self.fill(scope, &self.order.clone(), Goal::Minimum);
        self.refresh();
        self.demand.toward_minimum(&self.units())
    }

    /// The part that has the least room, of the kind whose role lacks the most tasks.
    fn neediest_part(&self, scope: Scope, units: &[u32]) -> usize {
        let demand = self.demand;
        let lacking = demand.roles_lacking(units);
        let parts = self
            .order
            .iter()
            .flat_map(|at| demand.kinds[*at].parts.clone())
            .filter(|part| self.wanted(*part) > 0);
        let need = |part: &usize| {
            let room = self
                .reach(self.kind_of(*part), scope)
                .map_or(0, |domain| self.shape(*part).view().room(domain));
            (
                Reverse(lacking[usize::from(demand.parts[*part].role)] > 0),
                room / u64::from(demand.parts[*part].count),
            )
        };
        parts.min_by_key(need).unwrap_or(self.main)
    }

    /// The level of the table, and a row for each of its domains.
    pub(crate) fn table(&mut self) -> (Option<Name>, Vec<DomainRoom>) {
        self.start_over();
        let demand = self.demand;
        let depth = demand.required.max(u8::from(!self.topology().levels().is_empty()));
        let mut rows: BTreeMap<Scope, Vec<NodeId>> = BTreeMap::new();
        for node in self.trial.nodes.store.nodes().iter() {
            rows.entry(self.topology().domain_of(node, depth).filter(|_| depth > 0)).or_default().push(node);
        }
        let mut rows: Vec<(Scope, Vec<NodeId>)> = rows.into_iter().collect();
        rows.sort_by_cached_key(|(scope, _)| {
            let room = scope.map(|domain| self.shape(self.main).view().room(domain));
            let is_anchor = scope.is_some_and(|domain| demand.anchor == Anchor::At(domain));
            Reverse((is_anchor, scope.map(|_| demand.toward_minimum(&self.capacity(*scope))), room))
        });
        (self.level(depth), rows.into_iter().map(|(scope, nodes)| self.row(scope, &nodes)).collect())
    }

    fn row(&mut self, scope: Scope, nodes: &[NodeId]) -> DomainRoom {
        let demand = self.demand;
        let refusal = self.group_refusal(scope);
        let needed = demand.useful(&demand.all_units());
        let mut roles = Vec::new();
        for (kind, needed) in demand.kinds.iter().zip(needed) {
            let (units, flat) =
                (scope.map(|domain| self.unit_room(kind, domain)), kind.size == 1 && kind.depth == 0);
            for part in kind.parts.clone() {
                let count = u64::from(demand.parts[part].count);
                let slots: u64 =
                    nodes.iter().map(|node| u64::from(self.shape(part).view().slots(*node))).sum();
                let mut room = units.filter(|_| !flat).map_or(slots - slots % count, |units| units * count);
                let mut tally = self.tally(part, nodes.to_vec());
                if let Some((plugin, cause)) = refusal.clone().filter(|_| !kind.is_anywhere) {
                    tally.add(Some(plugin), cause, nodes.len());
                    room = 0;
                }
                if !kind.is_anywhere && matches!(demand.anchor, Anchor::At(domain) if scope != Some(domain)) {
                    tally.add(None, Cause::new(ELSEWHERE), nodes.len());
                    room = 0;
                }
                let depth = demand.least_depth(kind);
                if let Some(level) = self.level(depth).filter(|_| scope.is_none()) {
                    tally.add(None, Cause::new(UNLABELLED).detail(&level), nodes.len());
                    room = 0;
                }
                roles.push(RoleRoom {
                    role: self.role_of(part),
                    room,
                    needed: u64::from(needed) * count,
                    fitting: tally
                        .fitting
                        .iter()
                        .map(|node| self.trial.nodes.store.node(*node).name().clone())
                        .collect(),
                    obstacles: self.obstacles(tally),
                });
            }
        }
        DomainRoom {
            name: scope.map(|domain| self.topology().name(domain)),
            nodes: nodes.len() as u32,
            roles,
        }
    }

    pub(super) fn level(&self, depth: u8) -> Option<Name> {
        self.topology().levels().get(usize::from(depth).checked_sub(1)?).cloned()
    }

    fn role_of(&self, part: usize) -> Name {
        self.request.spec.roles[usize::from(self.demand.parts[part].role)].name.clone()
    }
}
