//! Follows posse's events, so that each pod knows where posse has it.

use posse::{Name, Origin, PlacedTask, ReleaseCause};

use super::agenda::Agenda;
use super::nodes::Nodes;
use super::pods::Pods;
use super::tracked::Seat;

/// `event` is the number of the event.
pub(super) fn placed(task: &PlacedTask, origin: Origin, event: u64, pods: &mut Pods, nodes: &mut Nodes) {
    let Some(pod) =
        pods.all.get_mut(&task.name()).filter(|pod| pod.gang.as_ref() == Some(task.gang().name()))
    else {
        return;
    };
    pod.seat = Some(Seat {
        node: task.node().clone(),
        placement: task.placement(),
        grants: task.grants().to_vec(),
        event,
    });
    // It was not posse that found it room there.
    if origin == Origin::Adopted && pod.node().is_some() {
        nodes.note_change(task.node(), event);
    }
}

pub(super) fn released(task: &PlacedTask, cause: ReleaseCause, pods: &mut Pods, agenda: &mut Agenda) {
    let key: Name = task.name();
    let Some(pod) = pods.all.get_mut(&key) else { return };
    pod.seat.take_if(|seat| seat.placement == task.placement());
    let drain = pod.eviction.as_ref().and_then(|eviction| eviction.drain.as_ref());
    let was_draining = drain.is_some_and(|(_, placement)| *placement == task.placement());
    if was_draining {
        pod.end_drain();
    }
    if was_draining || cause == ReleaseCause::NodeLost {
        pod.unseat();
        agenda.dirty.gangs.extend(pod.gang.clone());
    }
}
