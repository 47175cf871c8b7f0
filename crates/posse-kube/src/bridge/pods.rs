//! Every pod, with its gang and its wishes.

use foldhash::HashMap;
use posse::{Change, Name, Requirement, Running, Time};

use super::agenda::Agenda;
use super::index::Index;
use super::nominees::Nominees;
use super::tracked::{Bind, Stance, Told, Tracked};
use super::{breathe, stand_ins};
use crate::objects::{NODE_NAME, OwnerKey, Pod};
use crate::originals::LIKENESS;
use crate::plugins::{self, tolerates_cordon};
use crate::translate::digest;
use crate::translate::needs::{Wishes, relations};
use crate::translate::tags::Tags;
use crate::workloads::{self, Lineage, upkeep};
use crate::world::World;

/// As much as the strongest preference.
const SHUNNED_WEIGHT: i32 = -100;

#[derive(Default)]
pub(super) struct Pods {
    pub(super) all: HashMap<Name, Box<Tracked>>,
    /// The real pods that are bound to each node, whether or not there is such a node.
    pub(super) by_node: Index<Name>,
    pub(super) by_gang: Index<Name>,
    pub(super) by_owner: Index<OwnerKey>,
    pub(super) nominees: Nominees,
    tags: Tags,
    /// How many of our pods could go on a cordoned node.
    cordon_tolerators: usize,
}

impl Pods {
    pub(super) fn get(&self, key: &str) -> Option<&Tracked> {
        self.all.get(key).map(|pod| &**pod)
    }

    pub(super) fn of_gang(&self, gang: &str) -> impl Iterator<Item = (&Name, &Tracked)> + Clone + use<'_> {
        self.by_gang.get(gang).filter_map(|key| Some((key, self.get(key)?)))
    }

    /// Whether some pod could go on a cordoned node.
    pub(super) fn tolerate_cordons(&self) -> bool {
        self.cordon_tolerators > 0
    }

    pub(super) fn replace(&mut self, key: &Name, new: Option<Pod>, world: &World, agenda: &mut Agenda) {
        // A pod of the same name may be another pod, and only in a dump does one leave its node.
        let is_same = |old: &Pod| {
            new.as_ref().is_some_and(|new| {
                new.metadata.uid == old.metadata.uid && (old.node.is_none() || old.node == new.node)
            })
        };
        if self.all.get(key).is_some_and(|old| !is_same(&old.object)) {
            self.remove(key, world, agenda);
        }
        let Some(new) = new else { return };
        let node = new.node.clone();
        let is_changed = match self.all.get_mut(key) {
            Some(old) => old.update(new),
            None => self.all.insert(key.clone(), Box::new(Tracked::new(new))).is_none(),
        };
        if is_changed {
            agenda.dirty.pods.insert(key.clone());
            if let Some(node) = node {
                self.by_node.add(&node, key);
                agenda.dirty.nodes.entry(node).or_default();
            }
        }
    }

    pub(super) fn remove(&mut self, key: &Name, world: &World, agenda: &mut Agenda) {
        let Some(mut pod) = self.all.remove(key) else { return };
        agenda.dirty.claim_users.extend(pod.may_use_devices(world).then(|| key.clone()));
        self.stand_in_if_lost(key, &mut pod, agenda);
        pod.release_drain(key, agenda);
        pod.untell(key, agenda);
        self.set_gang(key, &mut pod, None, agenda);
        self.set_links(key, &mut pod, Vec::new());
        self.set_tolerates_cordon(&mut pod, false, world, agenda);
        self.nominees.follow(key, None, agenda);
        pod.selectors.iter().for_each(|tag| self.tags.give_up(tag));
        if let Some(node) = pod.object.node.filter(|_| pod.stands_in_for.is_none()) {
            self.by_node.remove(&node, key);
            agenda.dirty.nodes.entry(node).or_default();
        }
    }

    /// Keeps the room of the pods that a running gang lost before this leader knew it, if they are still to be seen.
    pub(super) fn stand_in_for_earlier_losses(&mut self, gang: &str, agenda: &mut Agenda) {
        let pods = self.of_gang(gang).filter(|(_, pod)| pod.is_ours);
        let running = pods.clone().filter(|(_, pod)| pod.is_running() || pod.stands_in_for.is_some());
        let Some(minimum) = running.clone().filter_map(|(_, pod)| pod.bound_with()).max() else { return };
        let is_lost = |pod: &Tracked| {
            pod.node().is_some() && !pod.is_intact() && !pod.has_succeeded && pod.stands_in_for.is_none()
        };
        let mut lost: Vec<_> = pods.filter(|(_, pod)| is_lost(pod)).collect();
        lost.sort_by_key(|(_, pod)| std::cmp::Reverse(pod.object.bound_at()));
        let latest = lost.into_iter().take(minimum.saturating_sub(running.count()));
        for stand_in in latest.map(|(key, pod)| stand_ins::make(key, pod)).collect::<Vec<_>>() {
            self.add_stand_in(stand_in, agenda);
        }
    }

    /// Works out the gang and the wishes of each marked pod.
    pub(super) async fn refresh(&mut self, world: &World, agenda: &mut Agenda) {
        for (owner, concerns_pods) in std::mem::take(&mut agenda.dirty.owners) {
            for key in self.by_owner.get(&owner) {
                match self.get(key) {
                    _ if concerns_pods => _ = agenda.dirty.pods.insert(key.clone()),
                    Some(pod) if !pod.is_alone => agenda.dirty.gangs.extend(pod.gang.clone()),
                    _ => {}
                }
            }
        }
        // A lost pod leaves a stand-in, which is marked in turn.
        while !(agenda.dirty.pods.is_empty() && agenda.dirty.sweep.is_empty()) {
            self.take_up_selectors(world, agenda);
            self.sweep(world, agenda);
            for (at, key) in std::mem::take(&mut agenda.dirty.pods).into_iter().enumerate() {
                breathe(at).await;
                if let Some(mut pod) = self.all.remove(&key) {
                    self.refresh_one(&key, &mut pod, world, agenda);
                    self.all.insert(key, pod);
                }
            }
        }
    }

    pub(super) fn wishes(&self, pod: &Tracked, world: &World, now: Time) -> Wishes {
        let mut wishes = Wishes::of(&pod.object, pod.devices.as_deref(), pod.is_ours, world, &self.tags);
        if let Some(likeness) = pod.likeness {
            wishes.needs = wishes.needs.annotate(LIKENESS, format!("{likeness:x}"));
        }
        if let Some(setbacks) = pod.setbacks.as_ref().filter(|setbacks| !setbacks.shunned.is_empty()) {
            wishes.needs = match now < setbacks.shuns_until {
                true => wishes.needs.require(Requirement::none_of(NODE_NAME, &setbacks.shunned)),
                false => wishes
                    .needs
                    .prefer_nodes(SHUNNED_WEIGHT, [Requirement::one_of(NODE_NAME, &setbacks.shunned)]),
            };
        }
        wishes
    }

    /// Tells posse of a pod that is no task. While it drains, or has a stand-in, posse holds its room otherwise.
    pub(super) fn tell_as_foreign(
        &self,
        key: &Name,
        pod: &mut Tracked,
        is_known: impl Fn(&Name) -> bool,
        world: &World,
        agenda: &mut Agenda,
    ) {
        let holds_room = !pod.object.has_ended() && !pod.drains() && pod.stands_in_for.is_none();
        let node = pod.node().or(self.nominees.held_node(key)).filter(|node| holds_room && is_known(node));
        let Some(node) = node.cloned() else { return pod.untell(key, agenda) };
        let stops_by = pod.stops_by(world);
        let running = stops_by.into_iter().fold(pod.running_on(&node), Running::stops_by);
        let grants = pod.devices.as_ref().map_or(0, |devices| digest(&devices.grants));
        let told = Told::Foreign { digest: pod.digest ^ grants, node, stops_by };
        if pod.told != told {
            pod.untell(key, agenda);
            agenda.changes.push(Change::upsert_foreign(
                key,
                self.wishes(pod, world, agenda.now).needs,
                running,
            ));
            pod.told = told;
        }
    }

    /// All selectors are known before any pod gets its tags.
    fn take_up_selectors(&mut self, world: &World, agenda: &mut Agenda) {
        for key in &agenda.dirty.pods {
            let Some(pod) = self.all.get_mut(key) else { continue };
            pod.is_ours = world.scheduler_names.contains(&pod.object.scheduler);
            let matters = !pod.object.has_ended() && takes_part(pod);
            let old = std::mem::take(&mut pod.selectors);
            for (_, selector, _) in relations(&pod.object, pod.is_ours).into_iter().filter(|_| matters) {
                pod.selectors.push(selector.tag());
                if self.tags.take_up(selector.tag(), &selector) {
                    agenda.dirty.sweep.selectors.push(selector);
                }
            }
            old.iter().for_each(|tag| self.tags.give_up(tag));
        }
    }

    fn sweep(&self, world: &World, agenda: &mut Agenda) {
        let sweep = std::mem::take(&mut agenda.dirty.sweep);
        if sweep.storage {
            world.storage.lock().index_volumes();
            agenda.changes.extend(plugins::NAMES.map(Change::invalidate));
        }
        for (key, pod) in self.all.iter().take_while(|_| !sweep.is_empty()) {
            let meta = &pod.object.metadata;
            let has_stale_claims =
                !pod.object.claims.is_empty() && (sweep.attach_limits || (sweep.storage && pod.is_pending()));
            if !agenda.dirty.pods.contains(key)
                && (sweep.everyone
                    || has_stale_claims
                    || sweep.namespaces.contains(&meta.namespace)
                    || sweep.selectors.iter().any(|selector| selector.matches(meta, &world.namespaces)))
            {
                agenda.dirty.pods.insert(key.clone());
            }
        }
    }

    fn refresh_one(&mut self, key: &Name, pod: &mut Tracked, world: &World, agenda: &mut Agenda) {
        match &pod.bind {
            Bind::Sent(..) | Bind::Paused(..) if pod.object.node.is_some() => pod.bind = Bind::NotSent,
            Bind::Paused(_, until) if *until <= agenda.now => pod.bind = Bind::NotSent,
            Bind::Sent(_, Some(until)) if *until <= agenda.now => {
                _ = pod.fail(key, "its bind came to nothing", agenda)
            }
            Bind::AwaitsVolumes(until) if *until <= agenda.now => {
                _ = pod.fail(key, "its volumes were not bound in time", agenda)
            }
            _ => {}
        }
        // On a node that has stopped reporting, a victim cannot end.
        if pod.object.has_ended() || pod.node().is_some_and(|node| world.is_silent(node)) {
            pod.release_drain(key, agenda);
        }
        let pause = self.find_gang(key, pod, world, agenda);
        if !pod.is_live() {
            self.stand_in_if_lost(key, pod, agenda);
        }
        agenda.dirty.claim_users.extend(pod.may_use_devices(world).then(|| key.clone()));
        let is_nominee = !pod.is_ours && pod.is_intact() && pod.object.node.is_none();
        self.nominees.follow(
            key,
            pod.object.nominated.as_ref().filter(|_| is_nominee).map(|node| (node, pod.object.priority)),
            agenda,
        );
        if takes_part(pod) {
            let wishes = self.wishes(pod, world, agenda.now);
            self.set_tolerates_cordon(
                pod,
                pod.is_pending() && tolerates_cordon(&wishes.needs),
                world,
                agenda,
            );
            (pod.digest, pod.is_protected, pod.hold) =
                (wishes.digest(), wishes.is_protected, wishes.hold.or(pause));
        }
        match &pod.gang {
            Some(gang) => agenda.dirty.gangs.insert(gang.clone()),
            None => agenda.dirty.loners.insert(key.clone()),
        };
    }

    /// Returns why its owners keep it from being bound, if they do.
    fn find_gang(
        &mut self,
        key: &Name,
        pod: &mut Tracked,
        world: &World,
        agenda: &mut Agenda,
    ) -> Option<String> {
        let mut lineage =
            if pod.is_ours { Lineage::of(&pod.object.metadata, world) } else { Lineage::default() };
        let statement = workloads::statement(&pod.object, &mut lineage, world);
        let (pause, Lineage { doubt, links, .. }) = (upkeep::pause(&lineage), lineage);
        // A waiting pod that the garbage collector has orphaned must not start alone.
        let was_owned = !pod.links.is_empty() || pod.doubt.is_some();
        let is_orphan = was_owned
            && pod.object.metadata.controller.is_none()
            && statement.is_alone
            && !pod.is_alone
            && pod.node().is_none();
        let has_lost_node =
            !pod.object.has_ended() && pod.node().is_some_and(|node| !world.nodes.contains_key(node));
        let loss = [(is_orphan, "its owner is gone"), (has_lost_node, "its node is gone")]
            .into_iter()
            .find(|(holds, _)| *holds);
        pod.doubt = doubt.or(loss.map(|(_, cause)| cause.to_owned()));
        self.set_links(key, pod, links);
        // A pod stays in the gang that it had while there is doubt.
        if pod.doubt.is_none() || pod.gang.is_none() {
            pod.is_alone = statement.is_alone;
            let gang = (pod.is_ours || statement.group.is_some()).then_some(statement.gang);
            self.set_gang(key, pod, gang, agenda);
        }
        pause
    }

    /// For a pod that has gone, or is no longer live.
    fn stand_in_if_lost(&mut self, key: &Name, pod: &mut Tracked, agenda: &mut Agenda) {
        let has_run = matches!(&pod.told, Told::Task { stance, .. } if matches!(stance, Stance::Running(_)) || (*stance == Stance::Waiting && pod.object.node.is_some()));
        if has_run
            && !pod.is_alone
            && !pod.has_succeeded
            && pod.eviction.is_none()
            && pod.stands_in_for.is_none()
        {
            pod.untell(key, agenda);
            self.add_stand_in(stand_ins::make(key, pod), agenda);
        }
    }

    fn add_stand_in(&mut self, (key, stand_in): (Name, Box<Tracked>), agenda: &mut Agenda) {
        stand_in.gang.iter().for_each(|gang| self.by_gang.add(gang, &key));
        agenda.dirty.pods.insert(key.clone());
        self.all.insert(key, stand_in);
    }

    fn set_gang(&mut self, key: &Name, pod: &mut Tracked, gang: Option<Name>, agenda: &mut Agenda) {
        if gang != pod.gang {
            pod.untell(key, agenda);
            pod.seat = None;
            gang.iter().for_each(|gang| self.by_gang.add(gang, key));
            if let Some(old) = std::mem::replace(&mut pod.gang, gang) {
                self.by_gang.remove(&old, key);
                agenda.dirty.gangs.insert(old);
            }
        }
    }

    fn set_links(&mut self, key: &Name, pod: &mut Tracked, links: Vec<OwnerKey>) {
        if links != pod.links {
            pod.links.iter().for_each(|link| self.by_owner.remove(link, key));
            links.iter().for_each(|link| self.by_owner.add(link, key));
            pod.links = links;
        }
    }

    fn set_tolerates_cordon(
        &mut self,
        pod: &mut Tracked,
        tolerates: bool,
        world: &World,
        agenda: &mut Agenda,
    ) {
        let had_any = self.tolerate_cordons();
        self.cordon_tolerators += usize::from(tolerates);
        self.cordon_tolerators -= usize::from(std::mem::replace(&mut pod.tolerates_cordon, tolerates));
        if had_any != self.tolerate_cordons() {
            let cordoned = world.nodes.iter().filter(|(_, node)| node.spec.unschedulable);
            agenda.dirty.nodes.extend(cordoned.map(|(name, _)| (name.clone(), true)));
        }
    }
}

/// Whether posse has to know what it asks for.
fn takes_part(pod: &Tracked) -> bool {
    pod.is_ours || pod.object.node.is_some() || pod.object.nominated.is_some()
}
