//! A *stand-in* keeps a lost pod's room for its replacement. posse has it as a running task, and no API server has it.

use posse::Name;

use super::members::Member;
use super::tracked::{Stance, Tracked};
use crate::objects::Pod;
use crate::translate::blueprint::{Minimum, Part};

/// The stand-in for a pod that has just been lost, with its key.
pub(super) fn make(key: &Name, lost: &Tracked) -> (Name, Box<Tracked>) {
    let mut object = Pod { phase: "Running".into(), node: lost.node().cloned(), ..lost.object.clone() };
    object.metadata.deleted_by = None;
    let stand_in = Tracked {
        is_ours: true,
        gang: lost.gang.clone(),
        devices: lost.devices.clone(),
        stands_in_for: Some(key.clone()),
        ..Tracked::new(object)
    };
    (format!("{key}/lost/{}", lost.object.metadata.uid).into(), Box::new(stand_in))
}

/// Whether a stand-in among `members` holds the room that this pod takes while it terminates.
pub(super) fn covers(members: &[Member], pod: &Member) -> bool {
    let uid = &pod.pod.object.metadata.uid;
    members
        .iter()
        .any(|other| other.is_stand_in() && other.stance.is_some() && other.pod.object.metadata.uid == *uid)
}

/// The places among `members` of the stand-ins that are not needed, since waiting pods can take over.
///
/// While real pods run, a repair takes their room before any other gang can. With none it is all or nothing.
pub(super) fn spare(members: &[Member], parts: &[Part], minimum: &Minimum) -> Vec<usize> {
    let mut counts: Vec<bool> = members.iter().map(|member| member.stance.is_some()).collect();
    let is_met = |counts: &[bool]| {
        minimum.is_met_by(parts.iter().zip(counts).filter(|(_, counts)| **counts).map(|(part, _)| &part.role))
    };
    let stand_ins: Vec<usize> =
        (0..parts.len()).filter(|at| members[*at].is_stand_in() && counts[*at]).collect();
    stand_ins.iter().for_each(|at| counts[*at] = false);
    if is_met(&counts) {
        return stand_ins;
    }
    if !members.iter().any(|member| member.pod.is_running()) {
        return Vec::new();
    }
    stand_ins.iter().for_each(|at| counts[*at] = true);
    let can_go = |at: &usize| {
        counts[*at] = false;
        counts[*at] = !is_met(&counts);
        !counts[*at]
    };
    stand_ins.into_iter().filter(can_go).collect()
}

/// Gives waiting pods the nodes of the stand-ins of their roles.
pub(super) fn heirs(members: &[Member], parts: &[Part]) -> Vec<(Name, Name)> {
    let all = || members.iter().zip(parts);
    let mut waiting: Vec<_> = all().filter(|(member, _)| member.stance == Some(Stance::Waiting)).collect();
    let heir = |(stand_in, part): (&Member, &Part)| {
        let (heir, _) = waiting.swap_remove(waiting.iter().position(|(_, own)| own.role == part.role)?);
        Some((heir.key.clone(), stand_in.pod.node()?.clone()))
    };
    all().filter(|(member, _)| member.is_stand_in() && member.stance.is_some()).filter_map(heir).collect()
}
