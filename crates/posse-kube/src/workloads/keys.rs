//! The annotations that say what a gang needs. They work on a pod, its PodGroup and its owners, and the nearest wins.

use std::time::Duration;

use posse::{Name, Time};
use posse_input::{advice, printable};
use posse_model::Seconds;

use crate::objects::{Kind, Meta, Owner, Reference, parse_time};
use crate::translate::Complaint;

/// The spellings of one key.
type Key = &'static [&'static str];

pub(crate) const MINIMUM: Key = &["posse.dev/min-member", "scheduling.volcano.sh/group-min-member"];
pub(crate) const QUEUE: Key = &["posse.dev/queue", "scheduling.volcano.sh/queue-name"];
pub(crate) const REQUIRED: Key = &["posse.dev/required-topology"];
pub(crate) const PREFERRED: Key = &["posse.dev/preferred-topology"];
pub(crate) const MODE: Key = &["volcano.sh/network-topology-mode"];
pub(crate) const HIGHEST_TIER: Key = &["volcano.sh/network-topology-highest-tier"];
pub(crate) const ESTIMATE: Key = &["posse.dev/estimate"];
pub(crate) const CHECKPOINT: Key = &["posse.dev/checkpoint"];
pub(crate) const WAITING_TIME: Key = &["sla-waiting-time", "volcano.sh/sla-waiting-time"];
pub(crate) const ANYWHERE: &str = "posse.dev/anywhere";
pub(crate) const ESSENTIAL: &str = "posse.dev/essential";
/// Any of these gives a gang a topology.
pub(super) const TOPOLOGY: Key = &[REQUIRED[0], PREFERRED[0], MODE[0], HIGHEST_TIER[0]];

const PREFIX: &str = "posse.dev/";
const ROLE_KEYS: [&str; 2] = [ANYWHERE, ESSENTIAL];
const OWN_KEYS: [&str; 8] =
    [MINIMUM[0], QUEUE[0], REQUIRED[0], PREFERRED[0], ESTIMATE[0], CHECKPOINT[0], ANYWHERE, ESSENTIAL];
const MAX_QUOTED_BYTES: usize = 80;

#[derive(Clone, Copy)]
pub(crate) enum MinMember {
    Pods(u32),
    All,
}

/// The objects that may have a gang's keys, nearest first.
pub(crate) struct Keys<'a> {
    objects: Vec<(Kind, &'a Meta)>,
    /// How many of them come before the fields of its PodGroup.
    near: usize,
}

pub(crate) struct Found<'a> {
    key: &'static str,
    pub(crate) value: &'a Name,
    kind: Kind,
    pub(crate) object: &'a Meta,
    is_near: bool,
}

impl Found<'_> {
    pub(crate) fn refusal(&self, cause: impl std::fmt::Display) -> Complaint {
        (Reference::to(self.kind, self.object), format!("annotation {}: {cause}", self.key))
    }
}

impl<'a> Keys<'a> {
    /// `near` are the pods and the PodGroup.
    pub(crate) fn new(
        near: impl IntoIterator<Item = (Kind, &'a Meta)>,
        owners: impl Iterator<Item = (Kind, &'a Owner)>,
    ) -> Self {
        let mut objects: Vec<_> = near.into_iter().collect();
        let near = objects.len();
        objects.extend(owners.map(|(kind, owner)| (kind, &owner.metadata)));
        Self { objects, near }
    }

    pub(super) fn of_owners(owners: impl Iterator<Item = (Kind, &'a Owner)>) -> Self {
        Self::new([], owners)
    }

    pub(crate) fn find(&self, key: Key) -> Option<Found<'a>> {
        self.objects.iter().enumerate().find_map(|(at, &(kind, object))| {
            let (key, value) = key.iter().find_map(|key| Some((*key, object.marking(key)?)))?;
            Some(Found { key, value, kind, object, is_near: at < self.near })
        })
    }

    /// The same, unless the PodGroup has a field for it and only an owner has the key.
    pub(crate) fn find_over(&self, key: Key, has_field: bool) -> Option<Found<'a>> {
        self.find(key).filter(|found| found.is_near || !has_field)
    }

    /// Refuses the first unknown key or bad value, on whichever object.
    pub(crate) fn check(&self) -> Result<(), Complaint> {
        for (kind, object) in &self.objects {
            for (key, value) in object.annotations.iter() {
                let refuse = |cause| {
                    (
                        Reference::to(*kind, object),
                        format!("annotation {}: {cause}", printable(key, MAX_QUOTED_BYTES)),
                    )
                };
                check(*kind, key, value).map_err(refuse)?;
            }
        }
        Ok(())
    }
}

/// Reads a value that was found.
pub(crate) fn read<T>(
    found: Option<Found<'_>>,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, Complaint> {
    found.map(|found| parse(found.value.trim()).map_err(|cause| found.refusal(cause))).transpose()
}

/// Whether a pod has a role key that is true.
pub(crate) fn has_flag(pod: &Meta, key: &str) -> bool {
    pod.marking(key).is_some_and(|value| flag(value.trim()) == Ok(true))
}

pub(crate) fn minimum(text: &str) -> Result<MinMember, String> {
    match text.parse() {
        Ok(pods) => Ok(MinMember::Pods(pods)),
        Err(_) if text.eq_ignore_ascii_case("all") => Ok(MinMember::All),
        Err(_) => Err(expected(text, "a number of pods or `all`")),
    }
}

pub(crate) fn estimate(text: &str) -> Result<Duration, String> {
    text.parse::<Seconds>().map(|time| time.0).map_err(|invalid| invalid.to_string())
}

pub(crate) fn checkpoint(text: &str) -> Result<Time, String> {
    parse_time(text).ok_or_else(|| expected(text, "an RFC 3339 time such as 2026-01-31T12:00:00Z"))
}

pub(crate) fn tier(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| expected(text, "the number of a tier"))
}

fn flag(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| expected(text, "`true` or `false`"))
}

fn expected(text: &str, what: &str) -> String {
    format!("`{}` is not {what}", printable(text, MAX_QUOTED_BYTES))
}

fn check(kind: Kind, key: &str, value: &str) -> Result<(), String> {
    let value = value.trim();
    match key {
        _ if ROLE_KEYS.contains(&key) && kind != Kind::Pod => {
            Err("it belongs on a pod, or on its template".to_owned())
        }
        _ if ROLE_KEYS.contains(&key) => flag(value).map(drop),
        _ if MINIMUM.contains(&key) => minimum(value).map(drop),
        _ if ESTIMATE.contains(&key) => estimate(value).map(drop),
        _ if CHECKPOINT.contains(&key) => checkpoint(value).map(drop),
        _ if HIGHEST_TIER.contains(&key) => tier(value).map(drop),
        _ if MODE.contains(&key) && !["hard", "soft"].contains(&value.to_ascii_lowercase().as_str()) => {
            Err(expected(value, "`hard` or `soft`"))
        }
        _ if key.starts_with(PREFIX) && !OWN_KEYS.contains(&key) => {
            Err(format!("there is no such key; {}", advice(key, OWN_KEYS)))
        }
        _ => Ok(()),
    }
}
