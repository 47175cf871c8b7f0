//! Checks a `queues.yaml` and builds its trees.

use std::collections::BTreeMap;

use posse::{FileError, Invalid, Name, Posse};
use posse_input::{Source, printable};

use super::access::Acl;
use super::file::{self, items};
use super::names::check_queue_name;
use super::placement::RECOVERY_QUEUE;
use super::rule::{Rule, check_destination};
use super::{Properties, Queue, QueueTree, Quota, ROOT, Template, limits};
use crate::users::Resolver;

/// What a resource manager gets that sends none.
pub(crate) const DEFAULT_FILE: &str = "partitions: [{name: default, queues: [{name: root, submitacl: '*'}],
  placementrules: [{name: tag, value: namespace, create: true}]}]";
const MAX_PARTITIONS: usize = 64;
const MAX_WARNINGS: usize = 200;
/// A resource with no weight still counts 1 in posse, which beside this is next to nothing.
const HEAVIEST_WEIGHT: f64 = 10_000.0;

pub(crate) struct Partitions {
    /// In the order written, each under its name in small letters.
    pub(crate) trees: Vec<(String, QueueTree)>,
    pub(crate) warnings: Vec<String>,
}

impl Partitions {
    pub(crate) fn read(source: &Source) -> Result<Self, FileError> {
        let file = file::read(source)?;
        if !(1..=MAX_PARTITIONS).contains(&file.partitions.len()) {
            return Err(source.error(format!("partitions: expected from 1 to {MAX_PARTITIONS}")));
        }
        let mut all = Self { trees: Vec::new(), warnings: Vec::new() };
        for partition in &file.partitions {
            let name =
                partition.name.as_deref().filter(|name| !name.is_empty()).unwrap_or("default").to_lowercase();
            if all.trees.iter().any(|(other, _)| *other == name) {
                return Err(source.error(format!("the partition {name} is there twice")));
            }
            let mut builder =
                Builder { partition: &name, queues: BTreeMap::new(), warnings: &mut all.warnings };
            let tree = builder
                .tree(partition)
                .map_err(|cause| source.error(format!("partition {name}: {cause}")))?;
            all.trees.push((name, tree));
        }
        Ok(all)
    }
}

struct Builder<'a> {
    partition: &'a str,
    queues: BTreeMap<Name, Queue>,
    warnings: &'a mut Vec<String>,
}

impl Builder<'_> {
    fn warn(&mut self, warning: &str) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(printable(&format!("partition {}: {warning}", self.partition), 400));
        }
    }

    fn tree(&mut self, partition: &file::Partition) -> Result<QueueTree, String> {
        let implied = file::Queue { name: ROOT.to_owned(), ..file::Queue::default() };
        let (root, below) = match items(&partition.queues) {
            [] => return Err("queues: expected at least one".to_owned()),
            [root] if root.name.eq_ignore_ascii_case(ROOT) => (root, items(&root.queues)),
            others => (&implied, others),
        };
        let limits = match (items(&partition.limits), items(&root.limits)) {
            (limits, []) | ([], limits) => limits,
            (limits, of_root) if limits == of_root => limits,
            _ => {
                return Err(
                    "limits: the partition's are the root queue's, so they have to be equal".to_owned()
                );
            }
        };
        self.add(ROOT, root, below, limits, &Properties::default())?;

        // YuniKorn looks for a rule's queue by the names as written, the root's too.
        let reachable = if root.name == ROOT { below } else { &[] };
        let rules =
            self.rules(items(&partition.placementrules), reachable).map_err(|invalid| invalid.to_string())?;
        let (packs, resource_weights) =
            node_sort(partition).map_err(|invalid| invalid.under("nodesortpolicy").to_string())?;
        let preemption = partition.preemption.as_ref();
        if preemption.is_some_and(|preemption| preemption.quotapreemptionenabled) {
            self.warn("quotapreemptionenabled has no equivalent: a lower max stops nothing that runs");
        }
        let preempts = preemption.and_then(|preemption| preemption.enabled).unwrap_or(true);
        let (resolver, queues) = (self.resolver(partition), std::mem::take(&mut self.queues));
        let mut tree = QueueTree { queues, rules, packs, resource_weights, preempts, resolver };
        tree.check_nesting()?;
        tree.queues.values_mut().for_each(|queue| queue.quota.drop_zeros());
        tree.check().map(|()| tree)
    }

    fn rules(&mut self, written: &[file::Rule], top: &[file::Queue]) -> Result<Vec<Rule>, Invalid> {
        let read = |(at, written)| {
            let rule =
                Rule::of(written, &mut |warning| self.warn(&format!("placementrules[{at}]: {warning}")));
            let rule = rule.and_then(|rule| check_destination(written, top).map(|()| rule));
            rule.map_err(|invalid| invalid.under_item("placementrules", at))
        };
        written.iter().enumerate().map(read).collect()
    }

    fn resolver(&mut self, partition: &file::Partition) -> Resolver {
        let name = partition.usergroupresolver.as_ref().and_then(|resolver| resolver.r#type.as_deref());
        match name.unwrap_or_default() {
            "" | "none" => Resolver::OwnName,
            "os" => Resolver::System,
            name @ ("ldap" | "test") => {
                self.warn(&format!(
                    "usergroupresolver {name} has no equivalent: an application has to list its groups"
                ));
                Resolver::Unsupported
            }
            other => {
                self.warn(&Invalid::unknown("usergroupresolver", other, ["none", "os", "ldap"]).to_string());
                Resolver::OwnName
            }
        }
    }

    fn add(
        &mut self,
        path: &str,
        written: &file::Queue,
        children: &[file::Queue],
        limits: &[file::Limit],
        above: &Properties,
    ) -> Result<(), String> {
        if path == RECOVERY_QUEUE {
            return Err(format!("the name {path} is kept for applications that are forced"));
        }
        let mut queue =
            self.queue(path, written, limits, above).map_err(|invalid| format!("queue {path}: {invalid}"))?;
        queue.is_parent = path == ROOT || written.parent || !children.is_empty();
        let properties = queue.properties.clone();
        if self.queues.insert(path.into(), queue).is_some() {
            return Err(format!("the queue {path} is there twice"));
        }
        children.iter().try_for_each(|child| {
            check_queue_name(&child.name).map_err(|cause| format!("under {path}: {cause}"))?;
            let path = format!("{path}.{}", child.name.to_lowercase());
            self.add(&path, child, items(&child.queues), items(&child.limits), &properties)
        })
    }

    fn queue(
        &mut self,
        path: &str,
        written: &file::Queue,
        limits: &[file::Limit],
        above: &Properties,
    ) -> Result<Queue, Invalid> {
        let states_amounts =
            |resources: &file::Resources| resources.guaranteed.is_some() || resources.max.is_some();
        if path == ROOT && written.resources.as_ref().is_some_and(states_amounts) {
            return Err(Invalid::new("the root has what the nodes have").under("resources"));
        }
        let quota = Quota::read(&written.resources, written.maxapplications)?;
        let (users, groups) = limits::read(limits, &quota.limit)?;
        let properties =
            above.below(&written.properties, |warning| self.warn(&format!("queue {path}: {warning}")));
        let mut queue = Queue { quota, users, groups, properties, ..Queue::default() };
        if let Some(template) = written.childtemplate.as_ref().filter(|template| !template.is_empty()) {
            let mut quota = Quota::read(&template.resources, template.maxapplications)
                .map_err(|invalid| invalid.under("childtemplate"))?;
            quota.drop_zeros();
            let warn = |warning| self.warn(&format!("queue {path}: childtemplate: {warning}"));
            let properties = Properties::default().below(&template.properties, warn);
            queue.template = Some(Box::new(Template { quota, properties }));
        }
        for (key, acl) in [("submitacl", &written.submitacl), ("adminacl", &written.adminacl)] {
            let warn = &mut |warning| self.warn(&format!("queue {path}: {key}: {warning}"));
            queue.acls.extend(
                Acl::parse(acl.as_deref().unwrap_or_default(), warn).map_err(|invalid| invalid.under(key))?,
            );
        }
        Ok(queue)
    }
}

impl QueueTree {
    /// Refuses quotas that contradict each other.
    pub(crate) fn check(&self) -> Result<(), String> {
        let config: posse::Config =
            self.table(true).try_into().map_err(|error| error.message().to_owned())?;
        Posse::builder().config(config).check().map_err(|error| match error {
            posse::Error::Config(invalid) => {
                let in_its_words =
                    |text: String| text.replace("capability", "max").replace("guarantee.", "guaranteed.");
                in_its_words(invalid.to_string().replacen("queues.", "queue ", 1))
            }
            other => other.to_string(),
        })
    }
}

fn node_sort(partition: &file::Partition) -> Result<(bool, BTreeMap<String, u32>), Invalid> {
    let sort = partition.nodesortpolicy.as_ref();
    let packs = match sort.and_then(|sort| sort.r#type.as_deref()).unwrap_or_default() {
        "" | "fair" => false,
        "binpacking" => true,
        other => return Err(Invalid::unknown("policy", other, ["fair", "binpacking"]).under("type")),
    };
    let weights = sort.and_then(|sort| sort.resourceweights.clone()).filter(|weights| !weights.is_empty());
    let weights = weights.unwrap_or_else(|| ["vcore", "memory"].map(|name| (name.to_owned(), 1.0)).into());
    if let Some((name, _)) = weights.iter().find(|(_, weight)| !(weight.is_finite() && **weight >= 0.0)) {
        return Err(Invalid::new("a weight is 0 or more").under(name).under("resourceweights"));
    }
    let heaviest = weights.values().copied().fold(0.0, f64::max);
    Ok((
        packs,
        weights
            .into_iter()
            .map(|(name, weight)| (name, (weight / heaviest * HEAVIEST_WEIGHT) as u32))
            .collect(),
    ))
}
