//! A tree as posse's configuration.

use std::path::Path;

use posse::{Invalid, Name};
use posse_input::Source;
use toml::{Table, Value};

use super::{EVERYONE, Limit, Partitions, Queue, QueueTree, Sort, parent_of};
use crate::amounts::{Amounts, quantity};
use crate::users::Resolver;
use crate::{Error, plugins};

/// One partition of a `queues.yaml` in posse's terms.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Conversion {
    /// A configuration that uses built-in plugins only, for hosts whose applications are gangs.
    pub toml: String,
    /// What has no equivalent in posse, in any partition.
    pub warnings: Vec<String>,
    /// What the scheduler of this crate does, and the TOML cannot say.
    pub left_out: Vec<String>,
}

/// Checks a `queues.yaml`, or a ConfigMap or Helm values that hold one, and converts a partition: by default the first.
///
/// # Errors
/// [`Error::File`], or [`Error::Invalid`] if there is no such partition.
pub fn convert(path: impl AsRef<Path>, partition: Option<&str>) -> Result<Conversion, Error> {
    let Partitions { trees, warnings } = Partitions::read(&Source::read(path.as_ref())?)?;
    let names = || trees.iter().map(|(name, _)| name);
    let found = trees.iter().find(|(name, _)| partition.is_none_or(|asked| asked.eq_ignore_ascii_case(name)));
    let (name, tree) =
        found.ok_or_else(|| Invalid::unknown("partition", partition.unwrap_or_default(), names()))?;

    let mut table = tree.table(true);
    let actions = ["enqueue", "allocate", "reclaim", "backfill"]
        .into_iter()
        .filter(|action| tree.preempts || *action != "reclaim");
    table.insert("actions".into(), Value::Array(actions.map(Value::from).collect()));
    let any = |has: fn(&Queue) -> bool| tree.queues.values().any(has);
    let features = [
        (!tree.rules.is_empty(), "placementrules"),
        (tree.resolver == Resolver::System, "usergroupresolver"),
        (any(|queue| !queue.acls.is_empty()), "submitacl and adminacl"),
        (any(|queue| queue.template.is_some()), "childtemplate"),
        (any(|queue| queue.properties.fences_preemption), "preemption.policy: fence"),
        (any(|queue| queue.properties.fences_priority), "priority.policy: fence"),
        (
            any(|queue| queue.properties.preemption_delay != super::Properties::default().preemption_delay),
            "preemption.delay",
        ),
        (
            any(|queue| queue.groups.iter().any(|(group, _)| group == EVERYONE)),
            "one limit for all other groups together",
        ),
    ];
    let features = features.into_iter().filter(|(is_used, _)| *is_used);
    let left_out = features
        .map(|(_, feature)| format!("{feature}: only `posse yunikorn` applies this, and the TOML does not"));
    let others =
        names().filter(|other| *other != name).map(|other| format!("partition {other} is not converted"));
    Ok(Conversion { toml: table.to_string(), warnings, left_out: left_out.chain(others).collect() })
}

fn table<'a>(entries: impl IntoIterator<Item = (&'a str, Option<Value>)>) -> Table {
    let is_set = |value: &Value| value.as_table().is_none_or(|table| !table.is_empty());
    entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.filter(is_set)?))).collect()
}

fn quota(amounts: &Amounts) -> Option<Value> {
    let amount = |(name, amount): (&String, &i64)| {
        Some((name.clone(), quantity(name, *amount).ok()?.to_string().into()))
    };
    Some(Value::Table(amounts.iter().filter_map(amount).collect()))
}

impl QueueTree {
    /// With `for_gangs`, an application is one gang. Otherwise each ask is, and this crate counts the applications.
    pub(crate) fn table(&self, for_gangs: bool) -> Table {
        let weights = self.resource_weights.iter().map(|(name, weight)| (name.clone(), Value::from(*weight)));
        let name = if self.packs { "binpack" } else { "spread" };
        let score =
            table([("name", Some(name.into())), ("resources", Some(Value::Table(weights.collect())))]);
        let tiers = [Value::from(vec!["priority"]), Value::from(vec![score])];
        let tiers = tiers.map(|plugins| table([("plugins", Some(plugins))]));
        let queues =
            self.queues.keys().map(|path| (path.to_string(), self.queue_table(path, for_gangs).into()));
        table([("tiers", Some(tiers.to_vec().into())), ("queues", Some(Value::Table(queues.collect())))])
    }

    pub(crate) fn queue_table(&self, path: &Name, for_gangs: bool) -> Table {
        let Some(Queue { is_parent, quota: own, properties, users, groups, .. }) = self.queues.get(path)
        else {
            return Table::new();
        };
        let limit = |limit: &Limit| {
            let gangs = (for_gangs && limit.applications > 0).then_some(limit.applications.into());
            table([("capability", quota(&limit.max)), ("max_running", gangs)])
        };
        let named = |(name, of): (&Name, &Limit)| (name.to_string(), Value::from(limit(of)));
        let mut order = vec!["priority"];
        order.insert(
            usize::from(properties.is_priority_first),
            match properties.sort {
                Sort::Fair if for_gangs => "drf",
                Sort::Fair => plugins::FAIR,
                Sort::StateAware if for_gangs => "state-aware",
                Sort::Fifo | Sort::StateAware => "fifo",
            },
        );
        let mut queue = limit(&own.limit);
        queue.extend(table([
            ("parent", parent_of(path).map(Value::from)),
            ("guarantee", quota(&own.guaranteed)),
            ("lend", (!own.guaranteed.is_empty()).then_some(true.into())),
            // For asks, a plugin adds the offset to the priorities of those that wait.
            (
                "priority",
                (for_gangs && properties.priority_offset != 0).then_some(properties.priority_offset.into()),
            ),
            ("reclaimable", (for_gangs && !is_parent && !properties.is_preemptible).then_some(false.into())),
            ("order", (!is_parent && order != ["priority", "fifo"]).then_some(order.into())),
            ("users", Some(Value::Table(users.iter().map(named).collect()))),
            ("groups", Some(Value::Table(groups.iter().map(named).collect()))),
        ]));
        queue
    }
}
