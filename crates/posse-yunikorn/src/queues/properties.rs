//! A queue's `properties`.

use std::time::Duration;

use posse::Seconds;

use super::file::{Map, entries};

/// `None` if the value is bad.
type Setter = fn(&mut Properties, &str) -> Option<()>;

/// Each with its default, which is also what a bad value gives.
const PROPERTIES: [(&str, &str, Setter); 6] = [
    ("application.sort.policy", "fifo", |own, value| {
        let sorts = [("fifo", Sort::Fifo), ("fair", Sort::Fair), ("stateaware", Sort::StateAware)];
        one_of(value, &sorts).map(|sort| own.sort = sort)
    }),
    ("application.sort.priority", "enabled", |own, value| {
        one_of(value, &[("enabled", true), ("disabled", false)])
            .map(|is_first| own.is_priority_first = is_first)
    }),
    ("priority.policy", "default", |own, value| {
        one_of(value, &[("default", false), ("fence", true)]).map(|fences| own.fences_priority = fences)
    }),
    ("priority.offset", "0", |own, value| value.parse().ok().map(|offset| own.priority_offset = offset)),
    ("preemption.policy", "default", |own, value| {
        let policies = [("default", (false, true)), ("fence", (true, true)), ("disabled", (false, false))];
        one_of(value, &policies).map(|policy| (own.fences_preemption, own.is_preemptible) = policy)
    }),
    ("preemption.delay", "30s", |own, value| {
        let (Seconds(delay), has_unit) = (value.parse().ok()?, value.ends_with(['s', 'm', 'h']));
        (has_unit && !delay.is_zero()).then(|| own.preemption_delay = delay)
    }),
];
const UNSUPPORTED: [&str; 3] =
    ["quota.preemption.delay", "application.unschedasks.backoff", "application.unschedasks.backoff.delay"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sort {
    Fifo,
    Fair,
    StateAware,
}

#[derive(Clone, Debug)]
pub(crate) struct Properties {
    pub(crate) sort: Sort,
    pub(crate) is_priority_first: bool,
    pub(crate) priority_offset: i32,
    pub(crate) fences_priority: bool,
    pub(crate) fences_preemption: bool,
    pub(crate) is_preemptible: bool,
    pub(crate) preemption_delay: Duration,
}

impl Default for Properties {
    fn default() -> Self {
        Self {
            sort: Sort::Fifo,
            is_priority_first: true,
            priority_offset: 0,
            fences_priority: false,
            fences_preemption: false,
            is_preemptible: true,
            preemption_delay: Duration::from_secs(30),
        }
    }
}

impl Properties {
    /// The priority that the queue shows its parent, for an ask or a child that has `inside`.
    pub(crate) fn shown_priority(&self, inside: i64) -> i64 {
        i64::from(self.priority_offset) + if self.fences_priority { 0 } else { inside }
    }

    /// Those of a child that has these. As in YuniKorn, a bad one is no error.
    pub(super) fn below(&self, written: &Map, mut warn: impl FnMut(String)) -> Self {
        let mut own =
            Self { priority_offset: 0, fences_priority: false, fences_preemption: false, ..self.clone() };
        for (key, value) in entries(written) {
            match PROPERTIES.iter().find(|(known, ..)| known == key) {
                Some((.., set)) if set(&mut own, &value.trim().to_lowercase()).is_some() => {}
                Some((_, default, set)) => {
                    set(&mut own, default);
                    warn(format!("property {key} cannot be `{value}`, so it is `{default}`"));
                }
                None if UNSUPPORTED.contains(&key.as_str()) => {
                    warn(format!("property {key} has no equivalent"))
                }
                None => warn(
                    posse::Invalid::unknown("property", key, PROPERTIES.map(|(key, ..)| key)).to_string(),
                ),
            }
        }
        own
    }
}

fn one_of<T: Copy>(value: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(name, _)| *name == value).map(|(_, choice)| *choice)
}
