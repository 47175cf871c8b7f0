//! A queue's `resources` and `maxapplications`, and the rules that tie them to those of its parents.

use posse::Invalid;

use super::file::{self, Map, entries};
use super::{Limit, QueueTree, Quota, parent_of};
use crate::amounts::{self, Amounts};

impl Quota {
    pub(super) fn read(resources: &Option<file::Resources>, applications: u32) -> Result<Self, Invalid> {
        let none = file::Resources::default();
        let file::Resources { guaranteed, max } = resources.as_ref().unwrap_or(&none);
        let read = |map, key| read_amounts(map, key).map_err(|invalid| invalid.under("resources"));
        Ok(Self {
            guaranteed: read(guaranteed, "guaranteed")?,
            limit: Limit { max: read(max, "max")?, applications },
        })
    }

    /// Amounts that are all 0 count when the file is checked, and after that are the same as none.
    pub(super) fn drop_zeros(&mut self) {
        for amounts in [&mut self.guaranteed, &mut self.limit.max] {
            if amounts.values().all(|amount| *amount == 0) {
                amounts.clear();
            }
        }
    }
}

pub(super) fn read_amounts(written: &Map, key: &str) -> Result<Amounts, Invalid> {
    let amount = |(name, text): (&String, &str)| {
        Ok((name.clone(), amounts::parse(name, text).map_err(|invalid| invalid.under(name).under(key))?))
    };
    entries(written).map(amount).collect()
}

/// A resource that `most` leaves out is unlimited. `bound` says what `most` is.
pub(super) fn check_within(own: &Amounts, most: &Amounts, bound: &str) -> Result<(), String> {
    for (name, amount) in own {
        if let Some(most) = most.get(name).filter(|most| *most < amount) {
            let (amount, most) = (amounts::show(name, *amount), amounts::show(name, *most));
            return Err(format!(
                "{amount} {} is above {bound}, which is {most}",
                posse_input::printable(name, 80)
            ));
        }
    }
    Ok(())
}

impl QueueTree {
    /// Refuses a file in which a queue is allowed or promised more than those above it.
    pub(super) fn check_nesting(&self) -> Result<(), String> {
        // What the queues below each are guaranteed together. A child sorts after its parent, so it is counted first.
        let mut promised: foldhash::HashMap<&str, Amounts> = Default::default();
        for (path, queue) in self.queues.iter().rev() {
            let below = promised.remove(path.as_str()).unwrap_or_default();
            self.check_queue(path, &below).map_err(|invalid| format!("queue {path}: {invalid}"))?;
            let has_guarantee = queue.quota.guaranteed.values().any(|amount| *amount > 0);
            let sums = promised.entry(parent_of(path).unwrap_or_default()).or_default();
            for (name, amount) in if has_guarantee { &queue.quota.guaranteed } else { &below } {
                let sum = sums.entry(name.clone()).or_default();
                *sum = sum.saturating_add(*amount);
            }
        }
        Ok(())
    }

    fn check_queue(&self, path: &str, promised_below: &Amounts) -> Result<(), Invalid> {
        let queue = &self.queues[path];
        let Quota { guaranteed, limit } = &queue.quota;
        let at = |key: &'static str| move |cause: String| Invalid::new(cause).under(key).under("resources");
        let of_children =
            |cause: String| Invalid::new(format!("of its children's guarantees together, {cause}"));
        check_within(guaranteed, &limit.max, "its max").map_err(at("guaranteed"))?;
        check_within(promised_below, guaranteed, "its own guarantee").map_err(of_children)?;
        for (other, above) in self.path(path) {
            let (most, bound) = (&above.quota.limit.max, format!("the max of {other}"));
            check_within(&limit.max, most, &bound).map_err(at("max"))?;
            check_within(promised_below, most, &bound).map_err(of_children)?;
        }
        let above: Vec<_> = self.path(path).skip(1).collect();
        if let Some((parent, most @ 1..)) =
            above.first().map(|(path, parent)| (path, parent.quota.limit.applications))
            && !(1..=most).contains(&limit.applications)
        {
            return Err(Invalid::new(format!("expected from 1 to {most}, as {parent} has {most}"))
                .under("maxapplications"));
        }
        let users: Vec<_> = above.iter().map(|(path, above)| (path.as_str(), &above.users)).collect();
        let groups: Vec<_> = above.iter().map(|(path, above)| (path.as_str(), &above.groups)).collect();
        queue.users.check_below(&users).map_err(|invalid| invalid.under("users").under("limits"))?;
        queue.groups.check_below(&groups).map_err(|invalid| invalid.under("groups").under("limits"))
    }
}
