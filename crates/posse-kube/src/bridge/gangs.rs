//! The gangs that posse has, and how each marked one differs from that.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use posse::{Change, Config, Name, Time};

use super::agenda::{Agenda, Alarm};
use super::members::{Member, Teller};
use super::nodes::Nodes;
use super::pods::Pods;
use super::progress::{Progress, Sight};
use super::setup::Setup;
use super::tracked::{Stance, Told};
use super::{breathe, stand_ins};
use crate::objects::{Kind, Reference};
use crate::translate::blueprint::{Blueprint, Part};
use crate::translate::gang::{self, Drawing, Trouble};
use crate::translate::queues;
use crate::workloads::volcano;
use crate::world::World;

/// posse evicts a gang this long after the bridge has had its last look at whether it may.
const LAST_LOOK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Gangs {
    pub(super) all: HashMap<Name, Group>,
    /// Those that have just been given a promise, or whose pods came with nominations.
    pub(super) nominated: Vec<Name>,
    /// Whether Volcano's scheduler runs too.
    pub(super) is_shared: bool,
}

/// One gang.
#[derive(Default)]
pub(super) struct Group {
    /// As posse has it.
    pub(super) told: Option<Blueprint>,
    /// Whether that has been checked against the configuration as it is.
    is_checked: bool,
    /// Whether it is drawn in spite of its trouble.
    is_lenient: bool,
    /// Whether it is to be submitted anew, though nothing has changed.
    pub(super) starts_over: bool,
    /// Why its waiting pods are not offered to posse.
    pub(super) trouble: Option<String>,
    pub(super) progress: Progress,
    /// Whether it was not repaired in time, and runs on.
    pub(super) is_broken: bool,
    /// The pods that may be bound now, last first.
    pub(super) to_bind: Vec<Name>,
    /// Whether all their seats have been checked.
    pub(super) are_seats_checked: bool,
}

/// All else that planning a gang reads or changes.
pub(super) struct Planner<'a> {
    pub(super) world: &'a World,
    pub(super) pods: &'a mut Pods,
    pub(super) nodes: &'a Nodes,
    pub(super) setup: &'a mut Setup,
    pub(super) agenda: &'a mut Agenda,
}

type Drawn = (Blueprint, Vec<Part>);

impl Gangs {
    pub(super) fn mark_all(&mut self, agenda: &mut Agenda) {
        agenda.dirty.gangs.extend(self.all.keys().cloned());
        self.all.values_mut().for_each(|group| group.is_checked = false);
    }

    /// Takes from posse the gangs that a new configuration has no place for. They are planned again under it.
    pub(super) fn forget_misfits(&mut self, config: &Config, pods: &mut Pods, agenda: &mut Agenda) {
        for (name, group) in &mut self.all {
            let parts = pods.of_gang(name).filter_map(|(_, pod)| {
                if let Told::Task { part, .. } = &pod.told { Some(part) } else { None }
            });
            let has_levels = parts.filter_map(Part::level).all(|level| config.levels().contains(level));
            if group.told.take_if(|told| !has_levels || told.gang.check(config).is_err()).is_some() {
                agenda.changes.push(Change::forget(name));
                for key in pods.by_gang.get(name) {
                    pods.all
                        .get_mut(key)
                        .filter(|pod| !matches!(pod.told, Told::Foreign { .. }))
                        .into_iter()
                        .for_each(|pod| pod.forget_telling());
                }
            }
        }
    }

    pub(super) async fn plan(&mut self, names: HashSet<Name>, mut planner: Planner<'_>) {
        // Of gangs that arrived in the same second, posse serves first what it is told first.
        let mut names: Vec<Name> = names.into_iter().collect();
        names.sort_by_cached_key(|name| (planner.version_of(name), name.clone()));
        let mut promises = Vec::new();
        for (at, name) in names.into_iter().enumerate() {
            breathe(at).await;
            let mut group = self.all.remove(&name).unwrap_or_default();
            if matches!(group.progress, Progress::Unseen) {
                planner.pods.stand_in_for_earlier_losses(&name, planner.agenda);
            }
            let mut members = planner.take_members(&name);
            let is_wanted = planner.is_wanted(&name, &members, self.is_shared);
            let promise = planner.plan(&name, &mut group, &mut members, is_wanted);
            if !promise.is_empty()
                || (members
                    .iter()
                    .any(|member| member.pod.is_unseated() && member.pod.object.nominated.is_some()))
            {
                self.nominated.push(name.clone());
            }
            promises.extend((!promise.is_empty()).then(|| Change::adopt_promise(&name, promise)));
            planner.put_back(members);
            if planner.pods.by_gang.get(&name).next().is_some() || planner.world.groups.contains_key(&name) {
                self.all.insert(name.clone(), group);
                planner.agenda.to_review.insert(name);
            } else if group.told.is_some() {
                planner.agenda.changes.push(Change::forget(name));
            }
        }
        // A promise lasts as long as the pods that terminate on its nodes, so posse has to know of those first.
        planner.agenda.changes.append(&mut promises);
    }
}

impl Planner<'_> {
    /// Resource versions are opaque, but those that are numbers go up with time.
    fn version_of(&self, gang: &str) -> Option<u64> {
        let pod = || self.pods.of_gang(gang).next().map(|(_, pod)| &pod.object.metadata);
        self.world
            .groups
            .get(gang)
            .map(|(_, group)| &group.metadata)
            .or_else(pod)?
            .resource_version
            .0
            .parse()
            .ok()
    }

    fn take_members(&mut self, gang: &Name) -> Vec<Member> {
        let member = |key: &Name| {
            let pod = self.pods.all.remove(key)?;
            Some(Member { key: key.clone(), stance: pod.stance(|node| self.nodes.has(node)), pod })
        };
        let mut members: Vec<Member> = self.pods.by_gang.get(gang).filter_map(member).collect();
        // So that `worker-2` comes before `worker-10`, and another scheduler's pods last.
        members.sort_by_key(|member| (!member.pod.is_ours, member.key.len()));
        members
    }

    /// The stand-ins that are no longer tasks go for good.
    fn put_back(&mut self, members: Vec<Member>) {
        for member in members {
            let is_over = member.is_stand_in() && member.stance.is_none();
            self.pods.all.insert(member.key.clone(), member.pod);
            if is_over {
                self.pods.remove(&member.key, self.world, self.agenda);
            }
        }
    }

    /// Whether posse has anything to do for a gang.
    fn is_wanted(&self, name: &Name, members: &[Member], is_shared: bool) -> bool {
        // Volcano's controllers make pods only once their PodGroup is admitted.
        let awaits_pods = self.world.groups.get(name).is_some_and(|(reference, object)| {
            let ended = members.iter().filter(|member| member.pod.object.has_ended()).count();
            let may_be_ours = || {
                !is_shared && object.status.phase != "Completed" && !volcano::is_automatic(&reference.name)
            };
            reference.kind == Kind::PodGroup
                && ended < object.spec.min_member as usize
                && members.first().map_or_else(may_be_ours, |first| first.pod.is_ours)
        });
        awaits_pods
            || members.iter().any(|member| {
                member.pod.is_ours && (member.pod.is_live() || member.pod.drains() || member.is_stand_in())
            })
    }

    /// Returns the room that the gang is to be promised, as pods with their nodes.
    fn plan(
        &mut self,
        name: &Name,
        group: &mut Group,
        members: &mut [Member],
        is_wanted: bool,
    ) -> Vec<(Name, Name)> {
        if std::mem::take(&mut group.starts_over) || !is_wanted {
            self.forget(name, group, members);
        }
        let is_unseen = matches!(group.progress, Progress::Unseen);
        group.is_lenient = false;
        let (mut trouble, mut promise) = (None, Vec::new());
        match is_wanted.then(|| self.draw_and_tell(name, group, members)) {
            Some(Ok(inherited)) => {
                promise = nominations(members, group).filter(|_| is_unseen).unwrap_or(inherited)
            }
            Some(Err(found)) => {
                trouble = Some(found);
                // Its waiting pods are held. The others stay a gang, which is charged, repaired and evicted as before.
                members
                    .iter_mut()
                    .for_each(|member| _ = member.stance.take_if(|stance| *stance == Stance::Waiting));
                let holds_room = members
                    .iter()
                    .any(|member| member.pod.is_running() || member.pod.drains() || member.is_stand_in());
                group.is_lenient = true;
                if !holds_room || self.draw_and_tell(name, group, members).is_err() {
                    self.hold(name, group, members);
                }
            }
            None => self.hold(name, group, members),
        }
        group.trouble = trouble.as_ref().map(|trouble| trouble.cause.clone());
        if let Some(Trouble { cause, culprit: Some(culprit) }) = trouble {
            self.agenda.complain((culprit, cause));
        }
        promise
    }

    fn draw_and_tell(
        &mut self,
        name: &Name,
        group: &mut Group,
        members: &mut [Member],
    ) -> Result<Vec<(Name, Name)>, Trouble> {
        let drawn = self.draw(name, group, members)?;
        let (drawn, promise) = self.follow_losses(name, group, members, drawn)?;
        self.tell(group, members, drawn).map(|()| promise)
    }

    fn draw(&mut self, name: &Name, group: &Group, members: &mut [Member]) -> Result<Drawn, Trouble> {
        let ours = members.iter().take_while(|member| member.pod.is_ours);
        let pods: Vec<gang::Member<'_>> = ours
            .map(|Member { pod, stance, .. }| gang::Member {
                pod: &pod.object,
                is_live: pod.is_live(),
                has_succeeded: pod.has_succeeded,
                is_task: stance.is_some(),
                is_stand_in: pod.stands_in_for.is_some(),
                bears_shared_claim: pod.devices.as_ref().is_some_and(|devices| devices.bears_shared_claim),
            })
            .collect();
        let has_started = (matches!(group.progress, Progress::Unseen) || group.progress.has_started())
            && members.iter().any(|member| member.pod.is_running());
        let (mut blueprint, parts) = Drawing {
            name,
            pods: &pods,
            before: group.told.as_ref(),
            has_started,
            is_lenient: group.is_lenient,
            world: self.world,
        }
        .finish()?;
        if group.is_lenient {
            let queue_of = |of: &Blueprint| {
                Some(of.gang.info().queue().clone())
                    .filter(|queue| self.setup.settings().queues.get(queue).is_some())
            };
            let queue = queue_of(&blueprint).or_else(|| queue_of(group.told.as_ref()?));
            blueprint.gang = blueprint.gang.queue(queue.unwrap_or_else(|| queues::DEFAULT.into()));
        }
        if members.iter().any(|member| member.pod.is_running() || member.pod.drains())
            && let Some(leftover) =
                self.setup.leftover(blueprint.gang.info().queue(), self.world, self.agenda)
        {
            blueprint.gang = blueprint.gang.queue(leftover);
        }
        if !blueprint.counts_finished {
            members
                .iter_mut()
                .for_each(|member| _ = member.stance.take_if(|stance| *stance == Stance::Finished));
        }
        Ok((blueprint, parts))
    }

    /// Updates the gang's progress, and drops the stand-ins that it has no use for. It may then be promised their room.
    fn follow_losses(
        &mut self,
        name: &Name,
        group: &mut Group,
        members: &mut [Member],
        drawn: Drawn,
    ) -> Result<(Drawn, Vec<(Name, Name)>), Trouble> {
        let ((blueprint, parts), now) = (&drawn, self.agenda.now);
        let object = self.world.groups.get(name).map(|(_, object)| object);
        let had_started = group.progress.has_started();
        group.progress.update(&Sight { blueprint, members, parts, object, now });
        if !members.iter().any(Member::is_stand_in) {
            // The minimum of some workloads rises once they have started.
            let is_current = blueprint.is_alone || had_started == group.progress.has_started();
            return Ok((if is_current { drawn } else { self.draw(name, group, members)? }, Vec::new()));
        }
        let keeps_room = matches!(group.progress, Progress::Lost(since) if now < since + self.setup.settings().repair_timeout.0);
        for member in members.iter_mut().filter(|member| member.is_stand_in()) {
            member
                .stance
                .take_if(|_| !keeps_room || member.pod.node().is_none_or(|node| self.world.is_silent(node)));
        }
        let (spare, has_survivors) = (
            stand_ins::spare(members, parts, &blueprint.minimum),
            members.iter().any(|member| member.pod.is_running()),
        );
        let promise =
            if has_survivors || spare.is_empty() { Vec::new() } else { stand_ins::heirs(members, parts) };
        spare.into_iter().for_each(|at| members[at].stance = None);
        if !has_survivors && members.iter().any(|member| member.is_stand_in() && member.stance.is_some()) {
            // No part of it may start beside stand-ins alone.
            members
                .iter_mut()
                .for_each(|member| _ = member.stance.take_if(|stance| *stance == Stance::Waiting));
        } else if !has_survivors {
            group.progress = Progress::Unbound(blueprint.minimum.clone());
        }
        // Roles and subgroups count their tasks.
        Ok((self.draw(name, group, members)?, promise))
    }

    fn tell(
        &mut self,
        group: &mut Group,
        members: &mut [Member],
        (blueprint, parts): Drawn,
    ) -> Result<(), Trouble> {
        let name = blueprint.gang.info().name();
        let mut teller =
            Teller { world: self.world, pods: self.pods, nodes: self.nodes, agenda: self.agenda };
        let (before, is_new) = (group.told.as_ref(), group.told.is_none());
        let is_changed = before.is_none_or(|before| blueprint.differs_from(before));
        let mut whole = None;
        if is_changed || !group.is_checked {
            let tasks = members.iter().zip(&parts).filter(|(member, _)| member.stance.is_some());
            let gang = blueprint
                .with_tasks(tasks.map(|(member, part)| teller.task(&blueprint, member, part)), before);
            let pod = || members.first().map(|member| member.pod.reference());
            let culprit: Option<Reference> = blueprint.home.as_deref().cloned().or_else(pod);
            gang.check(&self.setup.config)
                .map_err(|invalid| Trouble { cause: invalid.to_string(), culprit })?;
            (group.is_checked, whole) = (true, Some(gang).filter(|_| is_changed));
        }
        teller.agenda.changes.extend(whole.map(if is_new { Change::adopt_gang } else { Change::amend }));
        teller.tell_others(members);
        teller.tell_tasks(&blueprint, members, &parts, is_new);
        let checkpoint =
            blueprint.checkpoint.filter(|time| before.is_none_or(|before| before.checkpoint != Some(*time)));
        self.agenda.changes.extend(checkpoint.map(|time| Change::adopt_checkpoint(name, time)));
        if !blueprint.is_alone {
            self.time_repair(group, &blueprint, members);
        }
        group.told = Some(blueprint);
        Ok(())
    }

    /// posse starts the time for any task that is removed, so it is always told what is to happen.
    fn time_repair(&mut self, group: &mut Group, blueprint: &Blueprint, members: &[Member]) {
        let (name, timeout) = (blueprint.gang.info().name(), self.setup.settings().repair_timeout.0);
        let was_broken = std::mem::take(&mut group.is_broken);
        let change = match group.progress {
            Progress::Unseen | Progress::Unbound(_) => Change::expect_repair(name),
            Progress::Starting(since, _) => Change::repair_by(name, Some(since + timeout)),
            Progress::Running => Change::waive_repair(name),
            Progress::Lost(since) => {
                let (due, shelter): (Time, _) = (since + timeout, self.shelter(blueprint, members));
                group.is_broken = shelter.is_some() && due <= self.agenda.now;
                if due > self.agenda.now {
                    self.agenda.set_alarm(due, Alarm::Gang(name.clone()));
                } else if let (Some(home), Some(why), false) =
                    (blueprint.home.as_deref(), shelter, was_broken)
                {
                    let message = format!(
                        "{name} was not repaired within repair_timeout. It runs on below its minimum, since {why}."
                    );
                    self.agenda.warn(home.clone(), "BelowMinimum", message);
                }
                Change::repair_by(name, shelter.is_none().then_some(due + LAST_LOOK))
            }
        };
        self.agenda.changes.push(change);
    }

    /// Why a gang that is not repaired must not be evicted, if it must not.
    fn shelter(&self, blueprint: &Blueprint, members: &[Member]) -> Option<&'static str> {
        let running = || members.iter().map(|member| &member.pod).filter(|pod| pod.is_running());
        let mut spent: HashMap<&Name, u32> = HashMap::default();
        let breaks_budget =
            running().flat_map(|pod| self.world.budgets_of(&pod.object.metadata)).any(|(key, budget)| {
                let spent = spent.entry(key).or_default();
                *spent += 1;
                *spent > budget.allowance()
            });
        if running().any(|pod| pod.is_protected) || !blueprint.gang.info().is_preemptible() {
            Some("it is protected")
        } else if breaks_budget {
            Some("a disruption budget forbids its eviction")
        } else {
            let is_evicted = blueprint.survives_requeue || self.setup.settings().kubernetes.requeue_all;
            (!is_evicted).then_some("its owner may not survive an eviction")
        }
    }

    /// For a gang that cannot be scheduled. What runs stays as posse has it, if it can, and is not evicted for that.
    fn hold(&mut self, name: &Name, group: &mut Group, members: &mut [Member]) {
        let has_tasks = members.iter().any(|member| member.pod.is_running() || member.pod.drains());
        if !has_tasks || group.told.as_ref().is_none_or(|told| told.gang.check(&self.setup.config).is_err()) {
            self.forget(name, group, members);
        }
        for member in members.iter_mut() {
            let stays = member.pod.is_running() && matches!(member.pod.told, Told::Task { .. });
            member.stance.take_if(|_| !stays);
        }
        Teller { world: self.world, pods: self.pods, nodes: self.nodes, agenda: self.agenda }
            .tell_others(members);
        self.agenda.changes.extend(group.told.as_ref().map(|_| Change::waive_repair(name)));
        if !group.progress.has_started() || group.told.is_none() {
            group.progress = Progress::Unseen;
        }
        group.is_checked = false;
    }

    fn forget(&mut self, name: &Name, group: &mut Group, members: &mut [Member]) {
        self.agenda.changes.extend(group.told.take().map(|_| Change::forget(name)));
        for Member { pod, .. } in
            members.iter_mut().filter(|member| !matches!(member.pod.told, Told::Foreign { .. }))
        {
            pod.forget_telling();
            pod.unseat();
        }
    }
}

/// The promise that an earlier leader wrote on a gang's pods, if it wrote all of it.
fn nominations(members: &[Member], group: &Group) -> Option<Vec<(Name, Name)>> {
    let waiting = members.iter().filter(|member| member.stance == Some(Stance::Waiting));
    let seats: Vec<_> = waiting
        .filter_map(|member| Some((member.key.clone(), member.pod.object.nominated.clone()?)))
        .collect();
    let present = members
        .iter()
        .filter(|member| member.stance.as_ref().is_some_and(|stance| *stance != Stance::Waiting));
    (seats.len() + present.count() >= group.told.as_ref()?.minimum.pods as usize).then_some(seats)
}
