//! The queues that placement rules make, and the quotas that templates and applications' tags give them.

use std::collections::BTreeMap;

use posse::Name;
use serde::Deserialize;

use super::placement::RECOVERY_QUEUE;
use super::{Applicant, Origin, Queue, QueueTree, Quota, Template, parent_of, upward};
use crate::amounts::{Amounts, quantity};

/// posse's limit.
const MAX_QUEUES: usize = 100_000;

impl QueueTree {
    /// Makes a leaf and its missing parents, and gives it the quota that the applicant's tags state.
    ///
    /// Returns the queues that are new or changed, the leaf first. On an error nothing has changed.
    pub(crate) fn prepare(&mut self, leaf: &str, applicant: &Applicant<'_>) -> Result<Vec<Name>, String> {
        let known = self.queues.get(leaf).cloned();
        if known.as_ref().is_some_and(|queue| queue.origin != Origin::Rule) {
            return Ok(Vec::new());
        }
        let template = self.template_for(leaf);
        let mut queue = known.clone().unwrap_or_else(|| Queue {
            origin: Origin::Rule,
            quota: template.quota.clone(),
            properties: template.properties,
            ..Queue::default()
        });
        if leaf != RECOVERY_QUEUE {
            follow_tags(&mut queue.quota, &template.quota, applicant)?;
        }
        if known.as_ref().is_some_and(|known| known.quota == queue.quota) {
            return Ok(Vec::new());
        }
        let missing = upward(leaf).skip(1).take_while(|path| !self.queues.contains_key(*path));
        let parents: Vec<Name> = missing.map(Name::from).collect();
        let parent = Queue { is_parent: true, origin: Origin::Rule, ..Queue::default() };
        self.queues.extend(parents.iter().map(|path| (path.clone(), parent.clone())));
        if let Err(cause) = self.put_checked(leaf, queue) {
            match known {
                Some(known) => drop(self.queues.insert(leaf.into(), known)),
                None => drop(self.prune(leaf)),
            }
            return Err(cause);
        }
        Ok([leaf.into()].into_iter().chain(parents).collect())
    }

    fn template_for(&self, leaf: &str) -> Template {
        let parent = parent_of(leaf).filter(|_| leaf != RECOVERY_QUEUE);
        let nearest =
            parent.and_then(|parent| self.path(parent).find_map(|(_, queue)| queue.template.as_deref()));
        nearest.cloned().unwrap_or_default()
    }

    fn put_checked(&mut self, leaf: &str, mut queue: Queue) -> Result<(), String> {
        self.queues.insert(leaf.into(), queue.clone());
        // The check reads the whole tree.
        let is_plain = queue.quota.guaranteed.is_empty() && queue.quota.limit.max.is_empty();
        if (!is_plain || self.queues.len() >= MAX_QUEUES)
            && let Err(cause) = self.check()
        {
            // A template hands out its guarantee any number of times, and the parent has only so much.
            queue.quota.guaranteed.clear();
            self.queues.insert(leaf.into(), queue);
            self.check()?;
            tracing::warn!(queue = leaf, "it gets no guarantee: {cause}");
        }
        Ok(())
    }

    /// Checks a new file's tree. Queues that rules have made give up their guarantees, if the file leaves none for them.
    pub(crate) fn check_inherited(&mut self) -> Result<(), String> {
        self.check().or_else(|cause| {
            let made = self.queues.values_mut().filter(|queue| queue.origin != Origin::File);
            made.for_each(|queue| queue.quota.guaranteed.clear());
            self.check()
                .inspect(|()| tracing::warn!("queues that the file does not list get no guarantee: {cause}"))
        })
    }
}

fn follow_tags(quota: &mut Quota, template: &Quota, applicant: &Applicant<'_>) -> Result<(), String> {
    let max = tagged_amounts(applicant, "namespace.resourcequota")?;
    let guaranteed = tagged_amounts(applicant, "namespace.resourceguaranteed")?;
    if max.is_some() || guaranteed.is_some() {
        // YuniKorn drops whichever of the two is left out. Here a guarantee alone does not lift the template's max.
        quota.limit.max = max.unwrap_or_else(|| template.limit.max.clone());
        quota.guaranteed = guaranteed.unwrap_or_default();
    }
    let applications = applicant.tag("namespace.resourcemaxapps").and_then(|count| count.parse::<u64>().ok());
    if let Some(count @ 1..) = applications {
        quota.limit.applications = count.try_into().unwrap_or(u32::MAX);
    }
    Ok(())
}

/// A resource as a tag holds it, in JSON.
#[derive(Deserialize)]
struct Resource {
    #[serde(alias = "Resources")]
    resources: BTreeMap<String, Quantity>,
}

#[derive(Deserialize)]
struct Quantity {
    #[serde(default, alias = "Value")]
    value: i64,
}

/// As in YuniKorn, a malformed tag is the same as none. One that is too large for posse is an error.
fn tagged_amounts(applicant: &Applicant<'_>, key: &str) -> Result<Option<Amounts>, String> {
    let Some(Resource { resources }) = applicant.tag(key).and_then(|text| serde_json::from_str(text).ok())
    else {
        return Ok(None);
    };
    let amounts: Amounts = resources.into_iter().map(|(name, amount)| (name, amount.value)).collect();
    if amounts.values().any(|amount| *amount < 0) || amounts.values().all(|amount| *amount == 0) {
        return Ok(None);
    }
    for (name, amount) in &amounts {
        quantity(name, *amount).map_err(|invalid| format!("the tag {key}: {}", invalid.under(name)))?;
    }
    Ok(Some(amounts))
}
