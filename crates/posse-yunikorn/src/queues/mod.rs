//! A partition's queues: those of `queues.yaml`, and those that placement rules have made.

mod access;
mod build;
mod dynamic;
mod export;
mod file;
mod filter;
mod held;
mod limits;
mod names;
mod pattern;
mod placement;
mod properties;
mod quotas;
mod rule;

use std::collections::BTreeMap;

use posse::Name;

pub(crate) use build::{DEFAULT_FILE, Partitions};
pub use export::{Conversion, convert};
pub use file::is_queues_file;
pub(crate) use names::NameForm;
pub(crate) use placement::{Applicant, is_forced};
pub(crate) use properties::{Properties, Sort};

use crate::amounts::Amounts;
use crate::users::Resolver;
use access::Acl;
use limits::Limits;
use rule::Rule;

pub(crate) const ROOT: &str = "root";
/// In a limit: each user who has none, or all such groups together.
pub(crate) const EVERYONE: &str = "*";

#[derive(Clone, Debug)]
pub(crate) struct QueueTree {
    /// By path, such as `root.a.b`.
    pub(crate) queues: BTreeMap<Name, Queue>,
    rules: Vec<Rule>,
    /// Whether the fullest node goes first, and not the emptiest.
    packs: bool,
    resource_weights: BTreeMap<String, u32>,
    pub(crate) preempts: bool,
    pub(crate) resolver: Resolver,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Queue {
    pub(crate) is_parent: bool,
    pub(crate) origin: Origin,
    pub(crate) quota: Quota,
    pub(crate) properties: Properties,
    pub(crate) users: Limits,
    pub(crate) groups: Limits,
    acls: Vec<Acl>,
    template: Option<Box<Template>>,
}

/// What the leaves that rules make below a queue start with.
#[derive(Clone, Debug, Default)]
struct Template {
    quota: Quota,
    properties: Properties,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Origin {
    #[default]
    File,
    /// A placement rule made it. It goes with its last application.
    Rule,
    /// It has left the file. It takes no application, and goes with its last.
    Draining,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Quota {
    pub(crate) guaranteed: Amounts,
    pub(crate) limit: Limit,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Limit {
    pub(crate) max: Amounts,
    /// 0 is no limit.
    pub(crate) applications: u32,
}

pub(crate) fn parent_of(path: &str) -> Option<&str> {
    path.rsplit_once('.').map(|(parent, _)| parent)
}

/// A path and those above it, nearest first.
pub(crate) fn upward(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| parent_of(path))
}

impl QueueTree {
    /// Those of a queue and its ancestors that exist, nearest first.
    pub(crate) fn path(&self, path: &str) -> impl Iterator<Item = (&Name, &Queue)> {
        upward(path).filter_map(|path| self.queues.get_key_value(path))
    }

    /// The one group that an application is charged to: the first that a limit names, from its leaf upward.
    pub(crate) fn group_of(&self, path: &str, groups: &[String]) -> Option<Name> {
        let limits = self.path(path).flat_map(|(_, queue)| queue.groups.iter());
        let is_member =
            |name: &&Name| groups.iter().any(|group| **name == EVERYONE || **name == group.as_str());
        limits.map(|(name, _)| name).find(is_member).cloned()
    }

    /// Whether anything may keep an application from starting.
    pub(crate) fn limits_applications(&self) -> bool {
        self.queues.values().any(|queue| {
            let mut limits = queue
                .users
                .iter()
                .chain(queue.groups.iter())
                .map(|(_, limit)| limit)
                .chain([&queue.quota.limit]);
            queue.properties.sort == Sort::StateAware || limits.any(|limit| limit.applications > 0)
        })
    }

    /// Takes over the queues of `old` that applications are in and the file does not have.
    pub(crate) fn inherit<'a>(
        &mut self,
        old: &Self,
        in_use: impl Iterator<Item = &'a Name>,
    ) -> Result<(), String> {
        for leaf in in_use {
            for (path, queue) in old.path(leaf) {
                let origin = if queue.origin == Origin::Rule { Origin::Rule } else { Origin::Draining };
                let kept =
                    self.queues.entry(path.clone()).or_insert_with(|| Queue { origin, ..queue.clone() });
                if kept.is_parent != queue.is_parent {
                    let (is, becomes) =
                        if queue.is_parent { ("below it", "a leaf") } else { ("in it", "a parent") };
                    return Err(format!("{path} cannot become {becomes} while there are applications {is}"));
                }
            }
        }
        Ok(())
    }

    /// Removes a leaf that has lost its last application, and the parents that this empties, unless the file has them.
    pub(crate) fn prune(&mut self, leaf: &str) -> Vec<Name> {
        let mut removed = Vec::new();
        for path in upward(leaf) {
            let below = Name::from(format!("{path}."));
            let has_children = self
                .queues
                .range::<Name, _>(&below..)
                .next()
                .is_some_and(|(other, _)| other.starts_with(&*below));
            if has_children || self.queues.get(path).is_none_or(|queue| queue.origin == Origin::File) {
                break;
            }
            removed.extend(self.queues.remove_entry(path).map(|(path, _)| path));
        }
        removed
    }
}
