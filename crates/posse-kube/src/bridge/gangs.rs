//! Tells posse how each marked gang differs from what it has.

use std::collections::BTreeSet;

use foldhash::HashSet;
use posse::{Change, Config, Name, Running};

use super::progress::Progress;
use super::tracked::{Stance, Told, Tracked};
use super::{Bridge, breathe};
use crate::objects::{Kind, Pod, PodGroup, Reference};
use crate::storage::ClaimState;
use crate::translate::gang::{self, Blueprint, Drawing, Part};

/// A PodGroup's gang, or that of a pod which is in none.
#[derive(Default)]
pub(super) struct Group {
    pub(super) pods: BTreeSet<Name>,
    /// As posse has it.
    pub(super) told: Option<Blueprint>,
    /// Whether that has been checked against the queues as they are.
    pub(super) is_checked: bool,
    /// Whether it is to be submitted anew, though nothing has changed.
    pub(super) starts_over: bool,
    /// Why posse cannot have it.
    pub(super) trouble: Option<String>,
    pub(super) progress: Progress,
    /// The pods that may be bound now, last first.
    pub(super) to_bind: Vec<Name>,
}

/// A pod, taken out of the bridge while its gang is planned.
struct Member {
    key: Name,
    pod: Box<Tracked>,
    stance: Option<Stance>,
}

impl Bridge {
    pub(super) async fn plan_gangs(&mut self, names: HashSet<Name>, config: &Config) {
        // Of gangs that arrived in the same second, posse serves first what it is told first.
        let mut names: Vec<Name> = names.into_iter().collect();
        names.sort_by_cached_key(|name| (self.version_of(name), name.clone()));
        for (at, name) in names.into_iter().enumerate() {
            breathe(at).await;
            let Some(mut group) = self.groups.remove(&name) else { continue };
            let member = |key: &Name| {
                let pod = self.pods.remove(key)?;
                Some(Member {
                    key: key.clone(),
                    stance: pod.stance(|node| self.nodes.contains_key(node)),
                    pod,
                })
            };
            let mut members: Vec<Member> = group.pods.iter().filter_map(member).collect();
            // So that `worker-2` comes before `worker-10`, and another scheduler's pods last.
            members.sort_by_key(|member| (!member.pod.is_ours, member.key.len()));
            self.plan_gang(&name, &mut group, &mut members, config);
            self.pods.extend(members.into_iter().map(|member| (member.key, member.pod)));
            if !group.pods.is_empty() || self.world.groups.contains_key(&name) {
                self.groups.insert(name.clone(), group);
                self.to_review.insert(name);
            }
        }
    }

    /// Resource versions are opaque, but those that are numbers go up with time.
    fn version_of(&self, gang: &str) -> Option<u64> {
        let pod = || Some(&self.pods.get(gang::source(gang).1)?.object.metadata);
        self.world.groups.get(gang).map(|group| &group.metadata).or_else(pod)?.resource_version.0.parse().ok()
    }

    fn plan_gang(&mut self, name: &Name, group: &mut Group, members: &mut [Member], config: &Config) {
        let starts_over = std::mem::take(&mut group.starts_over);
        let drawn = self.draw(name, group, members).and_then(|drawn| {
            let Some((blueprint, parts)) = drawn else { return Ok(None) };
            let is_new = starts_over || group.told.as_ref() != Some(&blueprint);
            let whole = (is_new || !group.is_checked).then(|| {
                let tasks = members.iter().zip(&parts).filter(|(member, _)| member.stance.is_some());
                blueprint.with_tasks(tasks.map(|(member, part)| {
                    (part.role.clone(), blueprint.task(&member.key, self.wishes(&member.pod), part))
                }))
            });
            whole.iter().try_for_each(|gang| gang.check(config)).map_err(|invalid| invalid.to_string())?;
            Ok(Some((blueprint, parts, whole.filter(|_| is_new))))
        });
        (group.trouble, group.is_checked) = (drawn.as_ref().err().cloned(), true);
        self.complain_of_group(name, group);
        let Ok(Some((blueprint, parts, new))) = drawn else {
            self.forget_gang(name, group, members, false);
            group.progress = Progress::default();
            return members.iter_mut().for_each(|member| self.tell_as_foreign(&member.key, &mut member.pod));
        };

        let is_new = new.is_some();
        if let Some(gang) = new {
            // What has begun to be bound stays as it was placed.
            let keeps_seats = members.iter().any(|member| matches!(member.stance, Some(Stance::Running(_))));
            self.forget_gang(name, group, members, keeps_seats);
            self.changes.push(Change::submit(gang));
        }
        for (at, member) in members.iter_mut().enumerate() {
            match member.stance.clone() {
                Some(stance) => self.tell_as_task(name, &blueprint, member, &parts[at], stance, is_new),
                None => self.tell_as_foreign(&member.key, &mut member.pod),
            }
        }
        let pods: Vec<_> =
            members.iter().zip(&parts).map(|(member, part)| (&*member.pod, &part.role)).collect();

        group.progress.update(&blueprint.minimum, &pods, self.world.groups.get(name));
        let is_timed = group.progress.is_timed();
        // posse starts the time for any task that is removed, so it is always told.
        if gang::source(name).0 != Kind::Pod {
            self.changes.push(if is_timed {
                Change::expect_repair(name)
            } else {
                Change::waive_repair(name)
            });
        }
        group.told = Some(blueprint);
    }

    /// `None` if there is nothing to schedule. The parts are those of our pods.
    fn draw(
        &self,
        name: &Name,
        group: &Group,
        members: &[Member],
    ) -> Result<Option<(Blueprint, Vec<Part>)>, String> {
        let ours = &members[..members.partition_point(|member| member.pod.is_ours)];
        // Volcano's controllers make pods only once their PodGroup is admitted.
        let awaits_pods = |object: &PodGroup| {
            let ended = members.iter().filter(|member| member.pod.object.has_ended()).count();
            gang::source(name).0 == Kind::PodGroup
                && ended < object.spec.min_member as usize
                && if members.is_empty() { object.status.phase != "Completed" } else { !ours.is_empty() }
        };
        if !ours.iter().any(|member| member.pod.is_live() || member.pod.drains())
            && !self.world.groups.get(name).is_some_and(awaits_pods)
        {
            return Ok(None);
        }
        let pods: Vec<&Pod> = ours.iter().map(|member| &member.pod.object).collect();
        let are_tasks: Vec<bool> = ours.iter().map(|member| member.stance.is_some()).collect();
        let (before, world, topology) = (group.told.as_ref(), &self.world, &self.topology);
        Drawing { name, pods: &pods, are_tasks: &are_tasks, before, world, topology }.finish().map(Some)
    }

    fn complain_of_group(&mut self, name: &Name, group: &Group) {
        let Some(object) = self.world.groups.get(name) else { return };
        let doubt = || self.topology.doubt(object.spec.network_topology.as_ref()?);
        if let Some(cause) = group.trouble.clone().or_else(doubt) {
            self.complain((Reference::to(gang::source(name).0, &object.metadata), cause));
        }
    }

    fn forget_gang(&mut self, name: &Name, group: &mut Group, members: &mut [Member], keeps_seats: bool) {
        self.changes.extend(group.told.take().map(|_| Change::forget(name)));
        for Member { pod, .. } in
            members.iter_mut().filter(|member| !matches!(member.pod.told, Told::Foreign { .. }))
        {
            pod.forget_telling();
            if !keeps_seats {
                pod.unseat();
            }
        }
    }

    /// With `is_submitted`, the task has just gone to posse with its gang.
    fn tell_as_task(
        &mut self,
        gang: &Name,
        blueprint: &Blueprint,
        Member { key, pod, .. }: &mut Member,
        part: &Part,
        stance: Stance,
        is_submitted: bool,
    ) {
        let seat = pod.seat.as_ref().map(|seat| seat.node.clone());
        let told_as =
            |stance: &Stance| Told::Task { digest: pod.digest, part: part.clone(), stance: stance.clone() };
        let is_as_placed = pod.told == told_as(&Stance::Waiting)
            && seat.clone().map(Stance::Running).as_ref() == Some(&stance);
        let told = told_as(&stance);
        if pod.told != told && !is_as_placed {
            self.untell(key, pod);
            if !is_submitted {
                self.changes.push(Change::add_task(
                    gang,
                    &part.role,
                    blueprint.task(key, self.wishes(pod), part),
                ));
            }
            let node = match stance {
                Stance::Running(node) => Some(node),
                Stance::Waiting => seat.filter(|_| self.can_stay(pod)),
                Stance::Finished => {
                    self.changes.push(Change::adopt_finished(gang, &*key));
                    None
                }
            };
            let running =
                node.map(|node| pod.object.bound_at().into_iter().fold(Running::on(node), Running::since));
            self.changes.extend(running.map(|running| Change::adopt(gang, &*key, running)));
            pod.seat = None;
        }
        pod.told = told;
    }

    /// Whether a pod that has changed since it was placed can keep its seat. No filter is asked then.
    fn can_stay(&self, pod: &Tracked) -> bool {
        let seat =
            pod.seat.as_ref().filter(|seat| self.is_sound(seat) && !self.just_changed.contains(&seat.node));
        let Some(object) = seat.and_then(|seat| self.world.nodes.get(&seat.node)) else { return false };
        let storage = self.world.storage.lock();
        pod.object.claims.iter().all(|claim| match storage.state(claim) {
            Ok(ClaimState::Bound(volume)) => storage.reaches(&volume, &object.metadata.labels),
            state => state.is_ok(),
        })
    }
}
