//! Which queue an application goes in.

use std::collections::BTreeMap;

use posse::Name;
use posse_input::printable;

use super::rule::Rule;
use super::{Origin, QueueTree, upward};

pub(super) const RECOVERY_QUEUE: &str = "root.@recovery@";
const DEFAULT_QUEUE: &str = "root.default";

pub(crate) struct Applicant<'a> {
    pub(crate) user: &'a str,
    pub(crate) groups: &'a [String],
    /// The one that it asks for.
    pub(crate) queue: &'a str,
    pub(crate) tags: &'a BTreeMap<String, String>,
}

impl Applicant<'_> {
    pub(super) fn tag(&self, key: &str) -> Option<&str> {
        tag(self.tags, key)
    }
}

fn tag<'a>(tags: &'a BTreeMap<String, String>, key: &str) -> Option<&'a str> {
    tags.iter().find(|(other, _)| other.eq_ignore_ascii_case(key)).map(|(_, value)| value.as_str())
}

/// Whether an application's tags say that it runs already, and so has to go somewhere.
pub(crate) fn is_forced(tags: &BTreeMap<String, String>) -> bool {
    matches!(tag(tags, "application.create.force"), Some("1" | "t" | "T" | "true" | "True" | "TRUE"))
}

impl QueueTree {
    /// The leaf, which may have yet to be made. The error is the first refusal that a rule met.
    pub(crate) fn place(&self, applicant: &Applicant<'_>) -> Result<Name, String> {
        let (provided, is_forced) = ([Rule::PROVIDED], is_forced(applicant.tags));
        let mut refusal = None;
        for rule in if self.rules.is_empty() { &provided } else { &self.rules[..] } {
            let Some(path) = rule.path(applicant, self)? else { continue };
            if is_forced && path == RECOVERY_QUEUE {
                break;
            }
            match self.admits(&path, applicant) {
                Ok(()) => return self.check_can_make(&path).map(|()| path.into()),
                Err(cause) => drop(refusal.get_or_insert(cause)),
            }
        }
        if is_forced {
            return Ok(RECOVERY_QUEUE.into());
        }
        if self.queues.contains_key(DEFAULT_QUEUE) && self.admits(DEFAULT_QUEUE, applicant).is_ok() {
            return Ok(DEFAULT_QUEUE.into());
        }
        let asked = printable(applicant.queue, 80);
        Err(refusal.unwrap_or_else(|| {
            format!("no placement rule gives a queue that exists or may be made; it asked for `{asked}`")
        }))
    }

    /// After these refusals, the next rule is tried.
    fn admits(&self, path: &str, applicant: &Applicant<'_>) -> Result<(), String> {
        let queue = self.queues.get(path);
        if upward(path).any(|above| above == RECOVERY_QUEUE) {
            Err(format!("the queue {RECOVERY_QUEUE} is only for applications that are forced"))
        } else if queue.is_some_and(|queue| queue.is_parent) {
            Err(format!("{path} is not a leaf queue"))
        } else if queue.is_some_and(|queue| queue.origin == Origin::Draining) {
            Err(format!("the queue {path} is draining"))
        } else if !self.path(path).flat_map(|(_, queue)| &queue.acls).any(|acl| acl.allows(applicant)) {
            Err(format!("no ACL lets {} submit to the queue {path}", applicant.user))
        } else {
            Ok(())
        }
    }

    /// After these, it is not: the application is rejected.
    fn check_can_make(&self, path: &str) -> Result<(), String> {
        match self.path(path).next().filter(|(nearest, _)| *nearest != path) {
            Some((nearest, queue)) if !queue.is_parent => Err(format!("{nearest} is a leaf queue")),
            Some((nearest, queue)) if queue.origin == Origin::Draining => {
                Err(format!("the queue {nearest} is draining"))
            }
            _ => Ok(()),
        }
    }
}
