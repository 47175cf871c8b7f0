//! A gang's pods while it is planned, and how posse is told of each.

use posse::{Change, Name, Running};

use super::agenda::Agenda;
use super::nodes::Nodes;
use super::pods::Pods;
use super::stand_ins;
use super::tracked::{Stance, Told, Tracked};
use crate::storage::ClaimState;
use crate::translate::blueprint::{Blueprint, Part};
use crate::world::World;

/// A pod, taken out of [`Pods`] while its gang is planned.
pub(super) struct Member {
    pub(super) key: Name,
    pub(super) pod: Box<Tracked>,
    /// `None` unless it is to be a task.
    pub(super) stance: Option<Stance>,
}

impl Member {
    pub(super) fn is_stand_in(&self) -> bool {
        self.pod.stands_in_for.is_some()
    }

    /// Whether it stands in for a pod that was lost since its gang was last planned.
    pub(super) fn is_new_loss(&self) -> bool {
        self.is_stand_in() && self.pod.told == Told::Nothing
    }
}

/// Compares members with what posse was told of them, and tells it the difference.
pub(super) struct Teller<'a> {
    pub(super) world: &'a World,
    pub(super) pods: &'a Pods,
    pub(super) nodes: &'a Nodes,
    pub(super) agenda: &'a mut Agenda,
}

impl Teller<'_> {
    /// The task for a member, with its role.
    pub(super) fn task(&self, blueprint: &Blueprint, member: &Member, part: &Part) -> (Name, posse::Task) {
        (
            part.role.clone(),
            blueprint.task(&member.key, self.pods.wishes(&member.pod, self.world, self.agenda.now), part),
        )
    }

    /// Tells of the members that are no tasks. They come first, so that a stand-in gets the very devices of its pod.
    pub(super) fn tell_others(&mut self, members: &mut [Member]) {
        let has_stand_ins = members.iter().any(Member::is_stand_in);
        for at in 0..members.len() {
            if members[at].stance.is_some() {
                continue;
            }
            let is_covered = has_stand_ins && stand_ins::covers(members, &members[at]);
            let Member { key, pod, .. } = &mut members[at];
            pod.seat = None;
            self.pods.tell_as_foreign(
                key,
                pod,
                |node| !is_covered && self.nodes.has(node),
                self.world,
                self.agenda,
            );
        }
    }

    /// With `is_submitted`, the tasks have just gone to posse with their gang.
    pub(super) fn tell_tasks(
        &mut self,
        blueprint: &Blueprint,
        members: &mut [Member],
        parts: &[Part],
        is_submitted: bool,
    ) {
        let (gang, shared) = (blueprint.gang.info().name(), blueprint.task_digest());
        for (member, part) in members.iter_mut().zip(parts) {
            let Some(stance) = member.stance.clone() else { continue };
            let seat = member.pod.seat.as_ref().map(|seat| seat.node.clone());
            let told_as = |stance: &Stance| Told::Task {
                digest: member.pod.digest ^ shared,
                part: part.clone(),
                stance: stance.clone(),
            };
            let is_as_placed = member.pod.told == told_as(&Stance::Waiting)
                && seat.clone().map(Stance::Running).as_ref() == Some(&stance);
            let told = told_as(&stance);
            if member.pod.told != told && !is_as_placed {
                member.pod.untell(&member.key, self.agenda);
                if !is_submitted {
                    let (role, task) = self.task(blueprint, member, part);
                    self.agenda.changes.push(Change::add_task(gang, role, task));
                }
                let node = match stance {
                    Stance::Running(node) => Some(node),
                    Stance::Waiting => seat.filter(|_| self.can_stay(&member.pod)),
                    Stance::Finished => {
                        self.agenda.changes.push(Change::adopt_finished(gang, &member.key));
                        None
                    }
                };
                let running = node.map(|node| {
                    let running = match member
                        .pod
                        .seat
                        .as_ref()
                        .filter(|seat| !seat.grants.is_empty() && member.pod.node().is_none())
                    {
                        Some(seat) => Running::on(node).grants(seat.grants.clone()),
                        None => member.pod.running_on(&node),
                    };
                    member.pod.object.bound_at().into_iter().fold(running, Running::since)
                });
                self.agenda.changes.extend(running.map(|running| Change::adopt(gang, &member.key, running)));
                member.pod.seat = None;
            }
            member.pod.told = told;
        }
    }

    /// Whether a pod that has changed since it was placed can keep its seat. No filter is asked then.
    fn can_stay(&self, pod: &Tracked) -> bool {
        let seat = pod
            .seat
            .as_ref()
            .filter(|seat| self.nodes.is_sound(seat) && !self.nodes.has_just_changed(&seat.node));
        let Some(object) = seat.and_then(|seat| self.world.nodes.get(&seat.node)) else { return false };
        let storage = self.world.storage.lock();
        pod.object.claims.iter().all(|claim| match storage.state(claim) {
            Ok(ClaimState::Bound(volume)) => storage.reaches(&volume, &object.metadata.labels),
            state => state.is_ok(),
        })
    }
}
