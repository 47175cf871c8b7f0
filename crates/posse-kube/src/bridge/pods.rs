//! Works out each marked pod's gang and wishes, and tells posse of those that only take up room.

use std::time::Duration;

use posse::{Change, Name, Running};

use super::tracked::{Bind, Told, Tracked};
use super::{Bridge, breathe};
use crate::objects::Kind;
use crate::originals::LIKENESS;
use crate::plugins::{self, tolerates_cordon};
use crate::translate::gang;
use crate::translate::needs::{Wishes, relations};

/// How long past its grace period a pod's room is still counted on.
const LATE_TO_STOP: Duration = Duration::from_secs(30);

impl Bridge {
    pub(super) async fn refresh_pods(&mut self) {
        // All selectors are known before any pod gets its tags.
        for key in &self.dirty.pods {
            let Some(pod) = self.pods.get_mut(key) else { continue };
            pod.is_ours = self.scheduler_names.contains(&pod.object.scheduler);
            let matters = !pod.object.has_ended() && (pod.is_ours || pod.object.node.is_some());
            let old = std::mem::take(&mut pod.selectors);
            for (_, selector, _) in relations(&pod.object, pod.is_ours).into_iter().filter(|_| matters) {
                pod.selectors.push(selector.tag());
                if self.tags.take_up(selector.tag(), &selector) {
                    self.dirty.sweep.selectors.push(selector);
                }
            }
            old.iter().for_each(|tag| self.tags.give_up(tag));
        }
        self.sweep();
        for (at, key) in std::mem::take(&mut self.dirty.pods).into_iter().enumerate() {
            breathe(at).await;
            if let Some(mut pod) = self.pods.remove(&key) {
                self.refresh(&key, &mut pod);
                self.pods.insert(key, pod);
            }
        }
    }

    fn sweep(&mut self) {
        let sweep = std::mem::take(&mut self.dirty.sweep);
        if sweep.storage {
            self.world.storage.lock().index_volumes();
            self.changes.extend(plugins::NAMES.map(Change::invalidate));
        }
        for (key, pod) in self.pods.iter().take_while(|_| !sweep.is_empty()) {
            let meta = &pod.object.metadata;
            if !self.dirty.pods.contains(key)
                && (sweep.namespaces.contains(&meta.namespace)
                    || meta.controller.as_ref().is_some_and(|owner| sweep.owners.contains(owner))
                    || (sweep.storage && pod.is_pending() && !pod.object.claims.is_empty())
                    || sweep.selectors.iter().any(|selector| selector.matches(meta, &self.world.namespaces)))
            {
                self.dirty.pods.insert(key.clone());
            }
        }
    }

    fn refresh(&mut self, key: &Name, pod: &mut Tracked) {
        match &pod.bind {
            Bind::Sent(..) | Bind::Failed(..) if pod.object.node.is_some() => pod.bind = Bind::NotSent,
            Bind::Failed(_, until) if *until <= self.now => pod.bind = Bind::NotSent,
            Bind::Sent(_, Some(until)) if *until <= self.now => {
                self.fail(key, pod, "its bind came to nothing")
            }
            Bind::AwaitsVolumes(until) if *until <= self.now => {
                self.fail(key, pod, "its volumes were not bound in time")
            }
            _ => {}
        }
        if pod.object.has_ended() {
            self.release_drain(key, pod);
        }
        let alone = || pod.is_ours.then(|| gang::name(Kind::Pod, key));
        let gang = gang::group_of(&pod.object.metadata, &self.world).or_else(alone);
        if gang != pod.gang {
            self.leave_gang(key, pod);
            if let Some(gang) = &gang {
                self.groups.entry(gang.clone()).or_default().pods.insert(key.clone());
            }
            pod.gang = gang;
        }
        self.dirty.gangs.extend(pod.gang.clone());
        if pod.is_ours || pod.object.node.is_some() {
            let wishes = self.wishes(pod);
            self.set_tolerates_cordon(pod, pod.is_pending() && tolerates_cordon(&wishes.needs));
            (pod.digest, pod.hold) = (wishes.digest(), wishes.hold);
        }
        self.dirty.loners.extend(pod.gang.is_none().then(|| key.clone()));
    }

    pub(super) fn wishes(&self, pod: &Tracked) -> Wishes {
        let mut wishes = Wishes::of(&pod.object, pod.is_ours, &self.world, &self.tags);
        if let Some(likeness) = pod.likeness {
            wishes.needs = wishes.needs.annotate(LIKENESS, format!("{likeness:x}"));
        }
        wishes
    }

    /// Tells posse of the marked pods that are in no gang.
    pub(super) async fn plan_loners(&mut self) {
        for (at, key) in std::mem::take(&mut self.dirty.loners).into_iter().enumerate() {
            breathe(at).await;
            if let Some(mut pod) = self.pods.remove(&key) {
                self.tell_as_foreign(&key, &mut pod);
                self.pods.insert(key, pod);
            }
        }
    }

    /// For a pod that is no task. While it drains, posse holds its room as a victim's.
    pub(super) fn tell_as_foreign(&mut self, key: &Name, pod: &mut Tracked) {
        let node = pod
            .node()
            .filter(|node| self.nodes.contains_key(*node) && !pod.object.has_ended() && !pod.drains());
        let Some(node) = node.cloned() else { return self.untell(key, pod) };
        let grace = Duration::from_secs(pod.object.grace_seconds);
        let stops_by =
            pod.object.metadata.deleted_by.or(pod.eviction.as_ref().map(|of| of.give_up_at + grace));
        let stops_by = stops_by.map(|time| time + LATE_TO_STOP);
        let running = stops_by.into_iter().fold(Running::on(&node), Running::stops_by);
        let told = Told::Foreign { digest: pod.digest, node, stops_by };
        if pod.told != told {
            self.untell(key, pod);
            self.changes.push(Change::upsert_foreign(key, self.wishes(pod).needs, running));
            pod.told = told;
        }
    }

    pub(super) fn untell(&mut self, key: &Name, pod: &mut Tracked) {
        match (std::mem::take(&mut pod.told), &pod.gang) {
            (Told::Foreign { .. }, _) => self.changes.push(Change::remove_foreign(key)),
            (Told::Task { .. }, Some(gang)) => self.changes.push(Change::remove_task(gang, key)),
            _ => {}
        }
    }

    pub(super) fn drop_pod(&mut self, key: &Name) {
        let Some(mut pod) = self.pods.remove(key) else { return };
        self.release_drain(key, &mut pod);
        self.leave_gang(key, &mut pod);
        self.set_tolerates_cordon(&mut pod, false);
        pod.selectors.iter().for_each(|tag| self.tags.give_up(tag));
        if let Some(node) = pod.object.node
            && let Some(pods) = self.pods_on.get_mut(&node)
        {
            pods.remove(key);
            if pods.is_empty() {
                self.pods_on.remove(&node);
            }
            self.dirty.nodes.entry(node).or_default();
        }
    }

    /// Tells posse that a victim's room is free, or that it will not be.
    pub(super) fn release_drain(&mut self, key: &Name, pod: &mut Tracked) {
        if let Some((gang, placement)) = pod.eviction.take().and_then(|eviction| eviction.drain) {
            self.changes.push(Change::release_task(&gang, placement, key));
            self.dirty.gangs.insert(gang);
        }
    }

    fn leave_gang(&mut self, key: &Name, pod: &mut Tracked) {
        self.untell(key, pod);
        pod.seat = None;
        if let Some(gang) = pod.gang.take() {
            self.groups.get_mut(&gang).map(|group| group.pods.remove(key));
            self.dirty.gangs.insert(gang);
        }
    }

    fn set_tolerates_cordon(&mut self, pod: &mut Tracked, tolerates: bool) {
        let had_any = self.cordon_tolerators > 0;
        self.cordon_tolerators += usize::from(tolerates);
        self.cordon_tolerators -= usize::from(std::mem::replace(&mut pod.tolerates_cordon, tolerates));
        if had_any != (self.cordon_tolerators > 0) {
            let cordoned = self.world.nodes.iter().filter(|(_, node)| node.spec.unschedulable);
            self.dirty.nodes.extend(cordoned.map(|(name, _)| (name.clone(), true)));
        }
    }
}
