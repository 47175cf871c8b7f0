//! Follows posse's events, so that each pod knows where posse has it.

use std::time::Duration;

use posse::{Change, Event, EventKind, Name, Origin, PlacedTask, ReleaseCause};

use super::Bridge;
use super::tracked::{Eviction, Seat};

/// How long the API server may refuse an eviction before the pod is left running.
const EVICTION_PATIENCE: Duration = Duration::from_secs(30);

impl Bridge {
    pub(super) fn hear(&mut self, event: Event) {
        self.outbox.has_news = true;
        match event.kind {
            EventKind::NodeUpdated { node, .. } => self.note_change(&node, event.number),
            EventKind::ForeignAdded { task, .. } => self.note_change(task.node(), event.number),
            EventKind::Placed { gang, placement, origin, tasks, .. } => {
                for task in tasks {
                    if let Some(pod) =
                        self.pods.get_mut(&task.name()).filter(|pod| pod.gang.as_ref() == Some(&gang))
                    {
                        pod.seat = Some(Seat { node: task.node().clone(), placement, event: event.number });
                        // It was not posse that found it room there.
                        if origin == Origin::Adopted && pod.node().is_some() {
                            self.note_change(task.node(), event.number);
                        }
                    }
                }
                self.to_review.insert(gang);
            }
            EventKind::Evicted { gang, taker, tasks, .. } => {
                tasks.iter().for_each(|task| self.hear_of_eviction(&gang, taker.as_ref(), task));
                self.dirty.gangs.insert(gang);
            }
            EventKind::Released { gang, cause, tasks, .. } => {
                for task in tasks {
                    let Some(pod) = self.pods.get_mut(&task.name()) else { continue };
                    pod.seat.take_if(|seat| seat.placement == task.placement());
                    let drain = pod.eviction.as_ref().and_then(|eviction| eviction.drain.as_ref());
                    let was_draining = drain.is_some_and(|(_, placement)| *placement == task.placement());
                    if was_draining {
                        pod.end_drain();
                    }
                    if was_draining || cause == ReleaseCause::NodeLost {
                        pod.unseat();
                        self.dirty.gangs.extend(pod.gang.clone());
                    }
                }
                self.to_review.insert(gang);
            }
            _ => {}
        }
    }

    fn note_change(&mut self, node: &Name, event: u64) {
        self.nodes.get_mut(node).into_iter().for_each(|node| node.changed = event);
    }

    fn hear_of_eviction(&mut self, gang: &Name, taker: Option<&Name>, task: &PlacedTask) {
        let (key, placement) = (task.name(), task.placement());
        let pod = self.pods.get_mut(&key).filter(|pod| pod.gang.as_ref() == Some(gang));
        match pod {
            Some(pod) if pod.node() == Some(task.node()) && !pod.object.has_ended() => {
                let (taker, drain) = (taker.cloned(), Some((gang.clone(), placement)));
                let (ask_at, give_up_at) = (Some(self.now), self.now + EVICTION_PATIENCE);
                (pod.seat, pod.eviction) =
                    (None, Some(Box::new(Eviction { taker, drain, ask_at, give_up_at })));
            }
            // It was never bound, or is gone, so there is nothing to stop.
            other => {
                other.into_iter().for_each(|pod| pod.unseat());
                self.changes.push(Change::release_task(gang, placement, key));
            }
        }
    }
}
