//! Queue objects as posse's queue tree.

use std::collections::BTreeMap;

use foldhash::HashSet;
use posse::{Builder, Config, Error, Name, Quantity, Queue, QueueState};

use super::Complaint;
use crate::objects::{self, Kind, Reference};

pub(crate) const DEFAULT: &str = "default";
/// Volcano's name for the top of the tree. posse's own root has no quota, so this is a queue only if it has one.
pub(crate) const ROOT: &str = "root";

/// The queues of `objects`, each on top of what `base` says of it.
///
/// One whose shares contradict the tree goes without them, and one that has no place in the tree is left out.
pub(crate) fn translate(
    builder: &Builder,
    base: &Config,
    objects: &BTreeMap<Name, objects::Queue>,
    complaints: &mut Vec<Complaint>,
) -> BTreeMap<Name, Queue> {
    let has_root = objects.get(ROOT).is_some_and(|root| capability(root).next().is_some());
    let mut left: BTreeMap<&Name, (&objects::Queue, bool)> = objects
        .iter()
        .filter(|(name, _)| has_root || *name != ROOT)
        .map(|(name, queue)| (name, (queue, true)))
        .collect();
    loop {
        let parent = |object: &'_ objects::Queue| match object.spec.parent.as_str() {
            "" | ROOT => Name::from(if has_root && object.metadata.name != ROOT { ROOT } else { "" }),
            _ => object.spec.parent.clone(),
        };
        let parents: HashSet<Name> = left.values().map(|(object, _)| parent(object)).collect();
        let queue = |(name, (object, has_shares)): (&&Name, &(&objects::Queue, bool))| {
            let queue = base.find_queue(name).unwrap_or_default().parent(parent(object));
            // Volcano reads this of a gang's own queue only.
            let queue = queue.reclaimable(object.spec.reclaimable != Some(false) || parents.contains(*name));
            ((*name).clone(), with_settings(queue, object, *has_shares))
        };
        let queues: BTreeMap<Name, Queue> = left.iter().map(queue).collect();
        let alone =
            queues.iter().fold(base.clone(), |config, (name, queue)| config.queue(name, queue.clone()));
        let Err(Error::Config(invalid)) = builder.clone().config(alone).check() else { return queues };

        let field = invalid.field() + ".";
        let inside = |name: &str| field.strip_prefix("queues.")?.strip_prefix(name)?.strip_prefix('.');
        let Some((name, key)) = left.keys().rev().find_map(|name| Some((*name, inside(name)?))) else {
            complaints.extend(left.values().map(|(object, _)| complaint(object, invalid.to_string())));
            return BTreeMap::new();
        };
        let Some((object, had_shares)) = left.remove(name) else { return queues };
        let is_share = had_shares && (key.starts_with("guarantee") || key.starts_with("deserved"));
        let upshot = if is_share { "its guarantee and deserved are ignored" } else { "its gangs wait" };
        complaints.push(complaint(
            object,
            format!("spec.{}: {}; {upshot}", key.trim_end_matches('.'), invalid.cause()),
        ));
        left.extend(is_share.then_some((name, (object, false))));
    }
}

fn complaint(object: &objects::Queue, cause: String) -> Complaint {
    (Reference::to(Kind::Queue, &object.metadata), cause)
}

/// To Volcano a `cpu` or `memory` of 0 is no limit.
fn capability(object: &objects::Queue) -> impl Iterator<Item = (&Name, Quantity)> {
    let is_limit = |(name, amount): &(&Name, Quantity)| {
        *amount > Quantity::ZERO || !["cpu", "memory"].contains(&name.as_str())
    };
    object.spec.capability.iter().filter(is_limit)
}

fn with_settings(mut queue: Queue, object: &objects::Queue, has_shares: bool) -> Queue {
    let spec = &object.spec;
    queue = capability(object).fold(queue, |queue, (name, amount)| queue.capability(name, amount));
    if has_shares {
        queue =
            spec.guarantee.resource.iter().fold(queue, |queue, (name, amount)| queue.guarantee(name, amount));
        queue = spec.deserved.iter().fold(queue, |queue, (name, amount)| queue.deserved(name, amount));
    }
    let is_closed = object.status.state.starts_with("Clos");
    let state = if is_closed { QueueState::Closed } else { QueueState::Open };
    queue.weight(spec.weight.unwrap_or(1).max(1)).priority(spec.priority).state(state)
}
