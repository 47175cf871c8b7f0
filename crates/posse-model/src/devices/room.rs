//! What is in use of one node's named devices, and what more they hold.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::set::consumed;
use super::solver::{Board, DeviceFit, Solver, Style};
use super::ways::{Ways, plain_requests};
use super::{DeviceSet, Grant, Grants, obstacle};
use crate::{Cause, Needs};

#[derive(Clone, Debug)]
pub(crate) struct NamedRoom {
    pub(crate) set: Arc<DeviceSet>,
    /// How many tasks hold each device, and then the portions of the shared ones. Rooms add up slot by slot.
    pub(super) used: SmallVec<[i64; 8]>,
}

impl PartialEq for NamedRoom {
    fn eq(&self, other: &Self) -> bool {
        self.used == other.used && self.set == other.set
    }
}

impl Eq for NamedRoom {}

impl Hash for NamedRoom {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.used.hash(hasher);
    }
}

impl NamedRoom {
    pub(crate) fn idle(set: Arc<DeviceSet>) -> Self {
        Self { used: smallvec![0; set.slots], set }
    }

    /// Counts grants as held or, with a negative sign, as given back. False if the node lacks one of their devices.
    pub(crate) fn hold<'a>(&mut self, grants: impl IntoIterator<Item = &'a Grant>, sign: i64) -> bool {
        let mut has_all = true;
        for grant in grants.into_iter().filter(|grant| !grant.admin_access) {
            let Some(device) = self.set.find(&grant.device) else {
                has_all = false;
                continue;
            };
            self.used[device] += sign;
            let taken =
                [grant.amount.thousandths()].into_iter().chain(consumed(self.set.spec(device), grant));
            for (used, taken) in self.used[self.set.facts[device].portions.clone()].iter_mut().zip(taken) {
                *used = used.wrapping_add(sign * taken);
            }
        }
        has_all
    }

    /// Adds or subtracts all that another room of the same node has in use.
    pub(crate) fn add(&mut self, other: &Self, sign: i64) {
        for (used, more) in self.used.iter_mut().zip(&other.used) {
            *used = used.wrapping_add(sign.wrapping_mul(*more));
        }
    }

    /// Whether a task holds one of the node's own devices.
    pub(crate) fn is_used(&self) -> bool {
        (0..self.set.devices.len()).any(|device| self.used[device] > 0 && !self.set.spec(device).is_networked)
    }

    /// The part of the devices that this room counts as held or as given back.
    pub(crate) fn part_touched(&self) -> f64 {
        let holders = &self.used[..self.set.devices.len()];
        holders.iter().filter(|holders| **holders != 0).count() as f64 / holders.len() as f64
    }

    /// Whether the `gpu` that a task asks for by amount comes from these devices.
    pub(crate) fn provides_plain_devices(&self, needs: &Needs) -> bool {
        needs.plain_requests().devices().is_some_and(|(resource, _)| self.set.provides(resource))
    }

    pub(crate) fn is_overdrawn(&self) -> bool {
        Board::of(self).is_overdrawn()
    }

    /// How many such tasks the devices hold, up to `most`.
    pub(crate) fn slots(&self, needs: &Needs, most: u32) -> u32 {
        if most == 0 {
            return 0;
        }
        self.with_ways(needs, |ways| Solver::new(self, ways, Style::Thrifty).count(most))
    }

    /// The best devices for one task.
    pub(crate) fn pick(&self, needs: &Needs) -> Option<Grants> {
        self.pack(needs, 1).pop()
    }

    /// Devices for up to so many tasks: the best for each in turn or, if that leaves some out, any that hold more.
    pub(crate) fn pack(&self, needs: &Needs, tasks: u32) -> Vec<Grants> {
        self.with_ways(needs, |ways| {
            let mut solver = Solver::new(self, ways, Style::Best);
            if solver.one_by_one(tasks) < tasks {
                solver = Solver::new(self, ways, Style::Thrifty);
                solver.most(tasks);
            }
            solver.grants().into_iter().map(|grants| Grants::new(grants, needs)).collect()
        })
    }

    /// Some of the ways to give one task its devices, best first.
    pub(crate) fn choices(&self, needs: &Needs) -> Vec<Grants> {
        let choices = self.with_ways(needs, |ways| Solver::new(self, ways, Style::Best).choices());
        if choices.is_empty() {
            // The search for the best gave up. That for any may not.
            return self.pack(needs, 1);
        }
        choices.into_iter().map(|grants| Grants::new(grants, needs)).collect()
    }

    /// `None` if the task does not fit.
    pub(crate) fn fit(&self, needs: &Needs) -> Option<DeviceFit> {
        self.with_ways(needs, |ways| {
            [Style::Best, Style::Thrifty].into_iter().find_map(|style| {
                let mut solver = Solver::new(self, ways, style);
                (solver.one_by_one(1) == 1).then(|| solver.fit())
            })
        })
    }

    /// Whether a task could take a part of something that others have a part of already.
    pub(crate) fn has_opened_device_for(&self, needs: &Needs) -> bool {
        let is_opened = |group: &[usize]| {
            let has_parts = group.len() > 1 || self.set.spec(group[0]).is_shared;
            has_parts && group.iter().any(|device| self.used[*device] > 0)
        };
        self.set.groups.iter().any(|group| is_opened(group))
            && self.with_ways(needs, |ways| {
                let board = Board::of(self);
                ways.requests.iter().flatten().any(|way| {
                    let mut free = way.candidates.iter().filter(|candidate| board.is_free(candidate));
                    free.any(|candidate| is_opened(&self.set.groups[self.set.facts[candidate.device].group]))
                })
            })
    }

    /// What keeps one more such task off the devices, if anything does.
    pub(crate) fn obstacle(&self, needs: &Needs) -> Option<Cause> {
        self.with_ways(needs, |ways| obstacle::find(self, ways))
    }

    fn with_ways<T>(&self, needs: &Needs, read: impl FnOnce(&Ways<'_>) -> T) -> T {
        read(&Ways::new(&self.set, needs, &plain_requests(&self.set, needs)))
    }
}
