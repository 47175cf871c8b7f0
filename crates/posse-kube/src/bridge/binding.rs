//! Decides which pods may be bound or have to be evicted, and follows up on the answers.

use std::time::Duration;

use posse::Name;

use super::Bridge;
use super::tracked::{Bind, Seat, Tracked};
use crate::objects::{Kind, Reference};
use crate::storage::{ClaimState, Pick};
use crate::translate::gang;
use crate::writes::{Outcome, Purpose, Write};

/// As in kube-scheduler.
const VOLUME_TIMEOUT: Duration = Duration::from_mins(10);
/// How long a watch may take to show what became of a pod whose bind met a conflict.
const WATCH_LAG: Duration = Duration::from_mins(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_mins(10);

impl Bridge {
    /// Queues a gang's evictions and, if all its seated pods can be bound, its binds.
    pub(super) fn review(&mut self, name: &Name) {
        let Some(group) = self.groups.get(name) else { return };
        let (mut seated, mut is_ready, mut has_begun) = (Vec::new(), true, false);
        for key in group.pods.clone() {
            let Some(mut pod) = self.pods.remove(&key) else { continue };
            self.ask_for_eviction(&key, &mut pod);
            has_begun |= pod.is_live() && pod.node().is_some();
            if pod.is_pending() && pod.seat.is_some() {
                is_ready &= self.has_volumes(&key, &mut pod);
                seated.push(key.clone());
            }
            self.pods.insert(key, pod);
        }
        let is_partial = !seated.is_empty()
            && gang::source(name).0 != Kind::Pod
            && self
                .posse()
                .and_then(|posse| posse.status(name))
                .is_ok_and(|status| status.repair_by.is_some());
        let Some(group) = self.groups.get_mut(name) else { return };
        if is_partial && !has_begun {
            // Nothing ties it to where it is, so it need not wait for room there.
            group.starts_over = true;
            self.dirty.gangs.insert(name.clone());
        }
        seated.retain(|_| is_ready && !is_partial);
        seated.reverse();
        if group.to_bind.is_empty() && !seated.is_empty() {
            self.outbox.binding.push_back(name.clone());
        }
        group.to_bind = seated;
        self.outbox.report_on(name);
    }

    /// The next bind, eviction or claim of a volume. The bridge has to be settled.
    pub(crate) fn next_urgent(&mut self) -> Option<Write> {
        if let Some(write) = self.outbox.urgent.pop_front() {
            return Some(write);
        }
        while let Some(gang) = self.outbox.binding.front() {
            let Some(key) = self.groups.get_mut(gang).and_then(|group| group.to_bind.pop()) else {
                self.outbox.binding.pop_front();
                continue;
            };
            let is_sound =
                self.pods.get(&key).and_then(|pod| pod.seat.as_ref()).is_some_and(|seat| self.is_sound(seat));
            let Some(pod) = self.pods.get_mut(&key).filter(|pod| pod.is_pending()) else { continue };
            let Some(seat) = &pod.seat else { continue };
            if !is_sound {
                pod.unseat();
                self.dirty.gangs.insert(gang.clone());
                return None;
            }
            let write = Write::bind(pod.reference(), &seat.node);
            pod.bind = Bind::Sent(seat.node.clone(), None);
            return Some(write);
        }
        None
    }

    /// Whether nothing has happened on a seat's node that could have made it a wrong one.
    pub(super) fn is_sound(&self, seat: &Seat) -> bool {
        self.nodes.get(&seat.node).is_some_and(|node| node.changed <= seat.event)
    }

    pub(crate) fn settle(&mut self, purpose: Purpose, outcome: Outcome) {
        match (purpose, outcome) {
            (Purpose::Bind(pod), outcome) => {
                self.with_pod(&pod, |bridge, key, pod| bridge.settle_bind(key, pod, outcome))
            }
            (Purpose::Evict(pod), outcome) => {
                self.with_pod(&pod, |bridge, key, pod| bridge.settle_eviction(key, pod, outcome))
            }
            (Purpose::Claim(claim, pick), Outcome::Outdated(cause) | Outcome::Refused(cause)) => {
                tracing::warn!(%claim, "cannot ask for its volume: {cause}");
                self.world.storage.lock().assume(&claim, &pick, false);
                self.dirty.sweep.storage = true;
            }
            (Purpose::Status(object), outcome) => self.outbox.settle_status(&object, &outcome),
            (Purpose::Event, Outcome::Refused(cause)) => tracing::debug!("an event was refused: {cause}"),
            (Purpose::Claim(..) | Purpose::Event, _) => {}
        }
    }

    /// Gives up a pod's seat, and leaves it alone for twice as long as the last time.
    pub(super) fn fail(&mut self, key: &Name, pod: &mut Tracked, cause: &str) {
        tracing::warn!(pod = %key, "{cause}");
        let until =
            self.now + LONGEST_BACKOFF.min(RETRY_AFTER.saturating_mul(2_u32.saturating_pow(pod.refusals)));
        pod.unseat();
        (pod.bind, pod.refusals) = (Bind::Failed(cause.to_owned(), until), pod.refusals + 1);
        self.alarms.insert((until, key.clone()));
        self.dirty.gangs.extend(pod.gang.clone());
    }

    fn with_pod(&mut self, pod: &Reference, work: impl FnOnce(&mut Self, &Name, &mut Tracked)) {
        let key = pod.key();
        let Some(mut tracked) = self.pods.remove(&key) else { return };
        if tracked.object.metadata.uid == pod.uid {
            work(self, &key, &mut tracked);
        }
        self.pods.insert(key, tracked);
    }

    fn settle_bind(&mut self, key: &Name, pod: &mut Tracked, outcome: Outcome) {
        let Some(node) = pod.node().cloned() else { return };
        match outcome {
            Outcome::Done => self.note(
                pod.reference(),
                false,
                "Scheduled",
                format!("Successfully assigned {key} to {node}"),
            ),
            _ if pod.object.node.is_some() => {}
            // An earlier try may have bound it, so its room is kept.
            Outcome::Outdated(_) => {
                pod.bind = Bind::Sent(node, Some(self.now + WATCH_LAG));
                self.alarms.insert((self.now + WATCH_LAG, key.clone()));
            }
            Outcome::Refused(cause) => {
                self.fail(key, pod, &format!("its bind to {node} was refused: {cause}"))
            }
        }
    }

    fn ask_for_eviction(&mut self, key: &Name, pod: &mut Tracked) {
        let Some(eviction) = &mut pod.eviction else { return };
        if eviction.ask_at.take_if(|time| *time <= self.now).is_some()
            && pod.object.metadata.deleted_by.is_none()
        {
            tracing::info!(pod = %key, taker = eviction.taker.as_deref(), "evicting");
            self.outbox.urgent.push_back(Write::evict(pod.reference()));
        }
    }

    fn settle_eviction(&mut self, key: &Name, pod: &mut Tracked, outcome: Outcome) {
        let reference = pod.reference();
        let Some(eviction) = &mut pod.eviction else { return };
        match (outcome, &eviction.taker) {
            (Outcome::Done, Some(taker)) => {
                self.note(reference, true, "Preempted", format!("evicted for {taker}"))
            }
            (Outcome::Done, None) => {
                self.note(
                    reference,
                    true,
                    "Evicted",
                    "its gang stayed below its minimum for repair_timeout".to_owned(),
                );
            }
            _ if self.now < eviction.give_up_at => {
                eviction.ask_at = Some(self.now + RETRY_AFTER);
                self.alarms.insert((self.now + RETRY_AFTER, key.clone()));
            }
            (Outcome::Outdated(cause) | Outcome::Refused(cause), _) => {
                self.complain((reference, format!("it runs on, since it could not be evicted: {cause}")));
                self.release_drain(key, pod);
                self.dirty.pods.insert(key.clone());
            }
        }
    }

    /// Asks for the volumes of a seated pod's open claims. True once it has no such claim.
    fn has_volumes(&mut self, key: &Name, pod: &mut Tracked) -> bool {
        let shared = self.world.storage.clone();
        let mut storage = shared.lock();
        let open =
            pod.object.claims.iter().filter(|claim| matches!(storage.state(claim), Ok(ClaimState::Open)));
        let mut open: Vec<Name> = open.cloned().collect();
        if open.is_empty() {
            return true;
        }
        open.retain(|claim| !storage.is_started(claim));
        if let Bind::AwaitsVolumes(_) = pod.bind {
            // A provisioner that fails takes the node off the claim.
            open.first()
                .inspect(|claim| self.fail(key, pod, &format!("no volume came for its claim {claim}")));
            return false;
        }
        // The volume that was picked may have gone since.
        let picks: Option<Vec<Pick>> =
            open.iter().map(|claim| Some(storage.picks.get(claim)?.0.clone())).collect();
        let Some(picks) = picks else {
            self.fail(key, pod, "no volume is left for its claims");
            return false;
        };
        for (claim, pick) in open.iter().zip(picks) {
            self.outbox.urgent.extend(storage.claims.get(claim).and_then(|claim| match &pick {
                Pick::Volume(volume) => Some(Write::keep_volume(claim, storage.volumes.get(volume)?)),
                Pick::Provision(node) => Some(Write::select_node(claim, node)),
            }));
            storage.assume(claim, &pick, true);
        }
        pod.bind = Bind::AwaitsVolumes(self.now + VOLUME_TIMEOUT);
        self.alarms.insert((self.now + VOLUME_TIMEOUT, key.clone()));
        false
    }
}
