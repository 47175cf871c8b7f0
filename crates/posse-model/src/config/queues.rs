//! The queues as a tree, and the checks that concern more than one of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use posse_input::printable;
use serde::{Deserialize, Deserializer, Serialize};

use super::{DEFAULT_QUEUE, Queue, QueueSettings, Quota};
use crate::spec::Caps;
use crate::{Invalid, Name, Quantity, Total, limits};

/// Every queue by name. `default` is always among them.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "BTreeMap<Name, Queue>"))]
pub struct Queues(BTreeMap<Name, Arc<QueueSettings>>);

impl Default for Queues {
    fn default() -> Self {
        Self([(DEFAULT_QUEUE.into(), Arc::default())].into())
    }
}

impl<'de> Deserialize<'de> for Queues {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut queues = Self::default();
        for (name, queue) in BTreeMap::<Name, Queue>::deserialize(deserializer)? {
            queues.put(name, queue);
        }
        Ok(queues)
    }
}

impl Queues {
    /// Adds or replaces a queue.
    pub fn put(&mut self, name: Name, mut queue: Queue) {
        queue.0.parent.take_if(|parent| parent.is_empty());
        self.0.insert(name, Arc::new(queue.0));
    }

    /// Adds or replaces a queue as another tree has it.
    pub fn copy(&mut self, name: &Name, from: &Self) {
        self.0.extend(from.get(name).map(|queue| (name.clone(), queue.clone())));
    }

    /// Removes a queue. `default` goes back to its defaults instead.
    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
        self.0.entry(DEFAULT_QUEUE.into()).or_default();
    }

    /// One queue.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&Arc<QueueSettings>> {
        self.0.get(name)
    }

    /// Every queue, by name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Name, &Arc<QueueSettings>)> {
        self.0.iter()
    }

    /// A queue and its ancestors, nearest first. It is endless for a cycle.
    pub fn path(&self, name: &str) -> impl Iterator<Item = (&Name, &Arc<QueueSettings>)> {
        std::iter::successors(self.0.get_key_value(name), |(_, queue)| {
            self.0.get_key_value(queue.parent.as_ref()?)
        })
    }

    /// What a queue and its ancestors allow each gang: the tightest caps, and the nearest default that is within them.
    pub fn caps(&self, name: &str) -> Caps {
        let path = || self.path(name).take(limits::QUEUE_DEPTH).map(|(_, queue)| queue);
        let longest = path().filter_map(|queue| queue.max_time_limit).min();
        let default = path().find_map(|queue| queue.default_time_limit);
        Caps {
            max_priority: path().filter_map(|queue| queue.max_priority).min(),
            default_time_limit: default.map(|default| longest.unwrap_or(default).min(default).0),
            max_time_limit: longest.map(|longest| longest.0),
        }
    }

    /// Refuses a name under which no gang can be submitted.
    pub fn check_leaf(&self, name: &str) -> Result<(), Invalid> {
        if !self.0.contains_key(name) {
            return Err(Invalid::unknown("queue", name, self.0.keys()));
        }
        match self.iter().find(|(_, queue)| queue.parent.as_deref() == Some(name)) {
            Some((child, _)) => Err(Invalid::new(format!(
                "`{name}` is the parent of `{child}`, and gangs go only in queues that have no children"
            ))),
            None => Ok(()),
        }
    }

    /// Refuses a tree that is malformed, or whose quotas contradict each other. The field starts with the queue.
    pub fn check(&self) -> Result<(), Invalid> {
        limits::count_at_most(limits::QUEUES, self.0.len())?;
        let each = |check: &dyn Fn(&Name, &QueueSettings) -> Result<(), Invalid>| {
            self.iter()
                .try_for_each(|(name, queue)| check(name, queue).map_err(|invalid| invalid.under(name)))
        };
        each(&|name, queue| name.check().and_then(|()| queue.check()))?;
        each(&|name, queue| self.check_parent(name, queue).map_err(|invalid| invalid.under("parent")))?;
        let mut children: BTreeMap<&Name, Vec<&QueueSettings>> = BTreeMap::new();
        for (queue, parent) in self.0.values().filter_map(|queue| Some((queue, queue.parent.as_ref()?))) {
            children.entry(parent).or_default().push(queue);
        }
        each(&|name, queue| {
            self.check_shares(name, queue)?;
            children.get(name).map_or(Ok(()), |children| check_children(queue, children))
        })
    }

    fn check_parent(&self, name: &Name, queue: &QueueSettings) -> Result<(), Invalid> {
        if let Some(parent) = queue.parent.as_ref().filter(|parent| !self.0.contains_key(*parent)) {
            let unknown = Invalid::unknown("queue", parent, self.0.keys().filter(|other| *other != name));
            return Err(match parent.as_str() {
                "root" => Invalid::new("the root has no name; write `parent = \"\"` to put a queue under it"),
                _ => unknown,
            });
        }
        let path: Vec<&Name> = self.path(name).map(|(name, _)| name).take(limits::QUEUE_DEPTH + 1).collect();
        if path.len() <= limits::QUEUE_DEPTH {
            return Ok(());
        }
        Err(Invalid::new(match (1..path.len()).find(|at| path[..*at].contains(&path[*at])) {
            Some(end) => {
                let names: Vec<String> = path[..=end].iter().map(|name| printable(name, 40)).collect();
                format!("the parents make a cycle: {}", names.join(" -> "))
            }
            None => format!("the tree is at most {} queues deep, and has no cycle", limits::QUEUE_DEPTH),
        }))
    }

    fn check_shares(&self, name: &Name, queue: &QueueSettings) -> Result<(), Invalid> {
        for (key, quota) in [("guarantee", &queue.guarantee), ("deserved", &queue.deserved)] {
            for (resource, amount) in quota {
                let refuse = |cause: String| Err(Invalid::new(cause).under(resource).under(key));
                let caps =
                    self.path(name).filter_map(|(name, above)| Some((name, above.capability.get(resource)?)));
                if let Some((above, cap)) = caps.into_iter().find(|(_, cap)| *cap < amount) {
                    return refuse(format!("the {key} {amount} is above the capability {cap} of `{above}`"));
                }
                if let Some(guarantee) = queue.guarantee.get(resource).filter(|guarantee| *guarantee > amount)
                {
                    return refuse(format!("a deserved share includes the guarantee, which is {guarantee}"));
                }
            }
        }
        Ok(())
    }
}

fn check_children(parent: &QueueSettings, children: &[&QueueSettings]) -> Result<(), Invalid> {
    if !parent.reclaimable {
        return Err(Invalid::new("only a queue with no children can set this").under("reclaimable"));
    }
    let check = |key: &str,
                 what: &str,
                 quota: &Quota,
                 of_child: fn(&QueueSettings, &Name) -> Option<Quantity>| {
        quota.iter().try_for_each(|(resource, amount)| {
            let amounts = children.iter().filter_map(|child| of_child(child, resource));
            let sum = Total::from_thousandths(amounts.map(|amount| Total::from(amount).thousandths()).sum());
            if sum <= Total::from(*amount) {
                return Ok(());
            }
            let cause = format!("its children's {what} add up to {sum}, which is more than its own {amount}");
            Err(Invalid::new(cause).under(resource).under(key))
        })
    };
    check("guarantee", "guarantees", &parent.guarantee, |child, name| child.guarantee.get(name).copied())?;
    check("deserved", "deserved shares", &parent.deserved, |child, name| {
        child.deserved.get(name).or(child.guarantee.get(name)).copied()
    })
}
