//! How far a gang has come, and so what is to happen if it runs below its minimum.

use std::time::Duration;

use posse::{Name, Time};

use super::members::Member;
use super::tracked::Stance;
use crate::objects::PodGroup;
use crate::translate::blueprint::{Blueprint, Minimum, Part};
use crate::workloads::upkeep::Replacement;

/// Timestamps are in whole seconds, and come from two machines.
const CLOCK_SKEW: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) enum Progress {
    /// This leader has not looked at it yet.
    #[default]
    Unseen,
    /// It has no pod on a node.
    Unbound(Minimum),
    /// Its pods have been being bound since then, and are still fewer than that minimum.
    Starting(Time, Minimum),
    /// It has started. If it is below its minimum, that is because the minimum was raised or no pod will come.
    Running,
    /// It has been below its minimum since it lost a pod at that time.
    Lost(Time),
}

/// A gang as it is now.
pub(super) struct Sight<'a> {
    pub(super) blueprint: &'a Blueprint,
    pub(super) members: &'a [Member],
    /// For those of the members that are ours, which come first.
    pub(super) parts: &'a [Part],
    pub(super) object: Option<&'a PodGroup>,
    pub(super) now: Time,
}

impl Progress {
    pub(super) fn has_started(&self) -> bool {
        matches!(self, Self::Running | Self::Lost(_))
    }

    pub(super) fn update(&mut self, sight: &Sight<'_>) {
        let (minimum, replacement) = (&sight.blueprint.minimum, sight.blueprint.replacement);
        let keeps_room = self.has_started()
            && replacement == Replacement::Surely
            && sight.members.iter().any(Member::is_stand_in);
        // A victim runs on if the API server refuses its eviction.
        let may_run = |member: &Member| {
            member.pod.is_running() || (member.pod.is_intact() && member.pod.eviction.is_some())
        };
        if !keeps_room && !sight.members.iter().any(may_run) {
            return *self = Self::Unbound(minimum.clone());
        }
        let is_whole = sight.meets(minimum, |_| false);
        *self = match std::mem::take(self) {
            _ if is_whole => Self::Running,
            Self::Unseen => sight.first_impression(),
            Self::Unbound(first) | Self::Starting(_, first)
                if sight.meets(&first, |member| member.pod.has_succeeded) =>
            {
                Self::Running
            }
            Self::Unbound(first) | Self::Starting(_, first) if sight.meets(&first, Member::is_new_loss) => {
                Self::Lost(sight.now)
            }
            Self::Unbound(first) => Self::Starting(sight.now, first),
            Self::Running | Self::Lost(_) if replacement == Replacement::Never => Self::Running,
            Self::Running if sight.meets(minimum, Member::is_new_loss) => Self::Lost(sight.now),
            same => same,
        };
    }
}

impl Sight<'_> {
    /// Whether a minimum is met by the pods that the API server shows as counting toward it, and by some others.
    fn meets(&self, minimum: &Minimum, also: impl Fn(&Member) -> bool) -> bool {
        let counted: Vec<&Name> = self
            .roles()
            .filter(|(member, _)| is_present(member) || also(member))
            .map(|(_, role)| role)
            .collect();
        minimum.is_met_by(counted.iter().copied())
    }

    fn roles(&self) -> impl Iterator<Item = (&Member, &Name)> {
        self.members.iter().zip(self.parts.iter().map(|part| &part.role))
    }

    /// What an earlier leader left: a gang that was bound in part, one that has lost pods, or one that was grown.
    fn first_impression(&self) -> Progress {
        let running = || self.members.iter().map(|member| &member.pod).filter(|pod| pod.is_running());
        let first_bind =
            running().filter_map(|pod| pod.object.bound_at().or(pod.object.metadata.created)).min();
        let bound_with = running().filter_map(|pod| pod.bound_with()).max();
        let has_shrunk = bound_with
            .map(|minimum| self.members.iter().filter(|member| is_present(member)).count() < minimum);
        let was_there = |member: &Member| {
            member.pod.is_pending()
                && member.pod.object.metadata.created <= first_bind.map(|time| time + CLOCK_SKEW)
        };
        let shows_start = self.object.is_some_and(|object| {
            let scheduled = object.status.conditions.iter().find(|condition| condition.r#type == "Scheduled");
            ["Running", "Unknown"].contains(&object.status.phase.as_str())
                || scheduled
                    .is_some_and(|condition| condition.since.map(|since| since + CLOCK_SKEW) >= first_bind)
        });
        let is_half_bound = !shows_start && self.meets(&self.blueprint.minimum, was_there);
        let will_be_mended = self.blueprint.replacement != Replacement::Never;
        match has_shrunk {
            _ if will_be_mended && self.meets(&self.blueprint.minimum, Member::is_stand_in) => {
                Progress::Lost(self.now)
            }
            _ if self.members.iter().any(|member| member.pod.has_succeeded) => Progress::Running,
            Some(true) if is_half_bound => Progress::Starting(self.now, self.blueprint.minimum.clone()),
            Some(true) if will_be_mended => Progress::Lost(self.now),
            // Another scheduler has bound it, so that it may have run. It is evicted only if it survives that.
            None if is_half_bound => Progress::Lost(self.now),
            _ => Progress::Running,
        }
    }
}

fn is_present(member: &Member) -> bool {
    (member.pod.is_live() && member.pod.object.node.is_some()) || member.stance == Some(Stance::Finished)
}
