//! Decides which pods may be bound, and follows up on the answers.

use std::time::Duration;

use posse::{Name, Posse};

use super::agenda::{Agenda, Alarm};
use super::devices::Devices;
use super::gangs::Gangs;
use super::nodes::Nodes;
use super::pods::Pods;
use super::tracked::{Bind, Tracked};
use crate::storage::{ClaimState, Pick};
use crate::world::World;
use crate::writes::{Outcome, Write};

/// As in kube-scheduler.
const VOLUME_TIMEOUT: Duration = Duration::from_mins(10);
/// How long a watch may take to show what became of a pod whose bind met a conflict.
const WATCH_LAG: Duration = Duration::from_mins(1);
/// How long a pod looks only elsewhere, after its volume could not be made for a node.
const SHUN_FOR: Duration = Duration::from_secs(3);

/// Queues a gang's binds, if all its seated pods can be bound.
pub(super) fn review(
    name: &Name,
    gangs: &mut Gangs,
    pods: &mut Pods,
    world: &World,
    posse: &Posse,
    devices: &mut Devices,
    agenda: &mut Agenda,
) {
    let Some(group) = gangs.all.get_mut(name) else { return };
    let (mut seated, mut is_ready, mut has_begun) =
        (Vec::new(), devices.review(name, pods, world, agenda), false);
    for key in pods.by_gang.get(name) {
        let Some(pod) = pods.all.get_mut(key) else { continue };
        has_begun |= pod.is_running();
        if pod.is_pending() && pod.seat.is_some() {
            is_ready &= has_volumes(key, pod, world, agenda);
            seated.push(key.clone());
        }
    }
    let is_partial = !seated.is_empty()
        && group.told.as_ref().is_some_and(|told| !told.is_alone)
        && posse.status(name).is_ok_and(|status| status.repair_by.is_some());
    if is_partial && !has_begun {
        // Nothing ties it to where it is, so it need not wait for room there.
        group.starts_over = true;
        agenda.dirty.gangs.insert(name.clone());
    }
    seated.retain(|_| is_ready && !is_partial);
    seated.reverse();
    if group.to_bind.is_empty() && !seated.is_empty() {
        agenda.outbox.binding.push_back(name.clone());
    }
    (group.to_bind, group.are_seats_checked) = (seated, false);
    agenda.outbox.report_on(name);
}

/// `None` too if a pod's node has changed, so that it has to be placed again first.
pub(super) fn next(gangs: &mut Gangs, pods: &mut Pods, nodes: &Nodes, agenda: &mut Agenda) -> Option<Write> {
    while let Some(gang) = agenda.outbox.binding.front() {
        let group = gangs.all.get_mut(gang).filter(|group| !group.to_bind.is_empty());
        let next = match group {
            Some(group) => {
                // No pod of a gang is bound while another's seat is known to be wrong.
                let is_first = !std::mem::replace(&mut group.are_seats_checked, true);
                let to_check =
                    if is_first { &group.to_bind[..] } else { &group.to_bind[group.to_bind.len() - 1..] };
                if unseat_unsound(to_check, pods, nodes) {
                    group.to_bind.clear();
                    agenda.dirty.gangs.insert(gang.clone());
                    return None;
                }
                group.to_bind.pop().zip(group.told.as_ref().map(|told| told.minimum.pods))
            }
            None => None,
        };
        let Some((key, minimum)) = next else {
            agenda.outbox.binding.pop_front();
            continue;
        };
        let Some(pod) = pods.all.get_mut(&key).filter(|pod| pod.is_pending()) else { continue };
        let Some(seat) = &pod.seat else { continue };
        let write = Write::bind(pod.reference(), &seat.node, minimum);
        pod.bind = Bind::Sent(seat.node.clone(), None);
        return Some(write);
    }
    None
}

/// False if all the seats are sound.
pub(super) fn unseat_unsound(keys: &[Name], pods: &mut Pods, nodes: &Nodes) -> bool {
    let mut has_unseated = false;
    for key in keys {
        let is_unsound =
            |pod: &Tracked| pod.is_pending() && pod.seat.as_ref().is_some_and(|seat| !nodes.is_sound(seat));
        if let Some(pod) = pods.all.get_mut(key).filter(|pod| is_unsound(pod)) {
            pod.unseat();
            has_unseated = true;
        }
    }
    has_unseated
}

pub(super) fn settle(key: &Name, pod: &mut Tracked, outcome: Outcome, agenda: &mut Agenda) {
    let Some(node) = pod.node().cloned() else { return };
    match outcome {
        Outcome::Done => {
            agenda.note(pod.reference(), "Scheduled", format!("Successfully assigned {key} to {node}"))
        }
        _ if pod.object.node.is_some() => {}
        // An earlier try may have bound it, so its room is kept.
        Outcome::Outdated(_) => {
            pod.bind = Bind::Sent(node, Some(agenda.now + WATCH_LAG));
            agenda.set_alarm(agenda.now + WATCH_LAG, Alarm::Pod(key.clone()));
        }
        Outcome::Refused(cause) => {
            _ = pod.fail(key, &format!("its bind to {node} was refused: {cause}"), agenda)
        }
    }
}

/// Asks for the volumes of a seated pod's open claims. True once it has no such claim.
fn has_volumes(key: &Name, pod: &mut Tracked, world: &World, agenda: &mut Agenda) -> bool {
    let mut storage = world.storage.lock();
    let open = pod.object.claims.iter().filter(|claim| matches!(storage.state(claim), Ok(ClaimState::Open)));
    let mut open: Vec<Name> = open.cloned().collect();
    if open.is_empty() {
        return true;
    }
    open.retain(|claim| !storage.is_started(claim));
    if let Bind::AwaitsVolumes(_) = pod.bind {
        // A provisioner that fails takes the node off the claim.
        open.first()
            .into_iter()
            .for_each(|claim| shun_node(key, pod, &format!("no volume came for its claim {claim}"), agenda));
        return false;
    }
    // The volume that was picked may have gone since.
    let picks: Option<Vec<Pick>> =
        open.iter().map(|claim| Some(storage.picks.get(claim)?.0.clone())).collect();
    let Some(picks) = picks else {
        pod.fail(key, "no volume is left for its claims", agenda);
        return false;
    };
    for (claim, pick) in open.iter().zip(picks) {
        agenda.outbox.urgent.extend(storage.claims.get(claim).and_then(|claim| match &pick {
            Pick::Volume(volume) => Some(Write::keep_volume(claim, storage.volumes.get(volume)?)),
            Pick::Provision(node) => Some(Write::select_node(claim, node)),
        }));
        storage.assume(claim, &pick, true);
    }
    pod.bind = Bind::AwaitsVolumes(agenda.now + VOLUME_TIMEOUT);
    agenda.set_alarm(agenda.now + VOLUME_TIMEOUT, Alarm::Pod(key.clone()));
    false
}

/// Has a pod try the node on which its volumes or devices could not be made ready only after all others.
pub(super) fn shun_node(key: &Name, pod: &mut Tracked, cause: &str, agenda: &mut Agenda) {
    let node = pod.seat.as_ref().map(|seat| seat.node.clone());
    let until = pod.fail(key, cause, agenda) + SHUN_FOR;
    let setbacks = pod.setbacks.get_or_insert_default();
    setbacks.shunned.extend(node.filter(|node| !setbacks.shunned.contains(node)));
    setbacks.shuns_until = until;
    agenda.set_alarm(until, Alarm::Pod(key.clone()));
}
