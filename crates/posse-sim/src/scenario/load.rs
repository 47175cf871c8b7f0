//! Checks a scenario file whole, before anything runs.

use std::collections::HashSet;

use posse::plugin::Registry;
use posse::{Config, Gang, Invalid, Name, Node, Posse, Serviced, Time, Window};
use posse_input::Document;
use posse_model::config::Settings;
use posse_model::forms::GangForm;
use posse_model::limits::RESOURCE_NAMES;
use posse_model::spec::GangSpec;
use posse_wire::ChangeForm;

use super::file::ScenarioFile;
use super::names::Names;
use super::queue_events::check_queue_events;
use super::{Batch, Happening, Job, Scenario};
use crate::Error;

/// Each is compared with every entry of `nodes`.
const MOST_WINDOWS_CHECKED: usize = 1000;

pub(crate) fn load(
    document: &Document,
    config: Option<Config>,
    registry: &Registry,
) -> Result<Scenario, Error> {
    let mut file: ScenarioFile = document.decode()?;
    let config = config.or(file.config.take()).unwrap_or_default();
    match Posse::builder().config(config.clone()).registry(registry.clone()).check() {
        Err(posse::Error::Config(invalid)) => return Err(document.locate(&invalid.under("config")).into()),
        other => other?,
    }
    build(file, config, registry).map_err(|invalid| document.locate(&invalid).into())
}

fn build(file: ScenarioFile, config: Config, registry: &Registry) -> Result<Scenario, Invalid> {
    let (nodes, jobs) = (file.nodes.0?, file.gangs.0?);
    let node_names = Names::new("node", nodes.iter().map(|batch| (batch.template.name(), batch.count)))?;
    let gang_names =
        Names::new("gang", jobs.iter().map(|batch| (batch.template.gang.info().name(), batch.count)))?;
    each("nodes", &nodes, |Batch { template: node, count, .. }| {
        node.check()?;
        longest_name(node.name(), *count).map_or(Ok(()), |name| node.clone().renamed(name).check())
    })?;
    check_resource_names(&nodes)?;
    each("gangs", &jobs, |Batch { template: Job { gang, .. }, count, .. }| {
        gang.check(&config)?;
        longest_name(gang.info().name(), *count)
            .map_or(Ok(()), |name| gang.clone().renamed(name).check(&config))
    })?;
    let reader = EventReader { node_names, gang_names, gangs: &jobs, config: &config };
    for (at, batch) in jobs.iter().enumerate() {
        reader.check_after(at, &batch.template.gang).map_err(|invalid| invalid.under_item("gangs", at))?;
    }
    let changes = file.events.0?;
    let events = each("events", &changes, |(at, change)| Ok((Time::from(*at), reader.read(change)?)))?;
    check_queue_events(&changes, &config, &jobs, registry)?;
    let notes = windows_without_nodes(&events, &nodes);
    Ok(Scenario { until: file.until.map(|until| Time::ZERO + until.0), config, nodes, jobs, events, notes })
}

/// The runtime has this limit too, but cannot tell on which line it was passed.
fn check_resource_names(nodes: &[Batch<Node>]) -> Result<(), Invalid> {
    let mut names = HashSet::new();
    for (at, batch) in nodes.iter().enumerate().filter(|(_, batch)| batch.len() > 0) {
        for (name, _) in batch.template.resources().iter() {
            if names.insert(name) && names.len() > RESOURCE_NAMES {
                let cause = format!("a cluster has at most {RESOURCE_NAMES} resource names");
                return Err(Invalid::new(cause).under(name).under("resources").under_item("nodes", at));
            }
        }
    }
    Ok(())
}

/// These are no errors, since a later event may give a node those labels.
fn windows_without_nodes(events: &[(Time, Happening)], nodes: &[Batch<Node>]) -> Vec<String> {
    let by_labels = events.iter().enumerate().filter_map(|(at, (_, happening))| match happening {
        Happening::Maintain(window, None) => Some((at, &window.nodes)),
        _ => None,
    });
    let unmatched = by_labels
        .take(MOST_WINDOWS_CHECKED)
        .filter(|(_, labels)| !nodes.iter().any(|batch| labels.includes(&batch.template)));
    unmatched
        .map(|(at, _)| format!("events[{at}]: no node starts with all the labels of this window"))
        .collect()
}

fn each<T, U>(key: &str, items: &[T], build: impl Fn(&T) -> Result<U, Invalid>) -> Result<Vec<U>, Invalid> {
    items
        .iter()
        .enumerate()
        .map(|(at, item)| build(item).map_err(|invalid| invalid.under_item(key, at)))
        .collect()
}

/// That of the last copy, if there are copies.
fn longest_name(base: &Name, count: Option<u32>) -> Option<Name> {
    count.map(|count| format!("{base}-{}", count.saturating_sub(1)).into())
}

struct EventReader<'a> {
    node_names: Names,
    gang_names: Names,
    gangs: &'a [Batch<Job>],
    config: &'a Config,
}

impl EventReader<'_> {
    /// Refuses a gang that comes after one which does not arrive before it.
    fn check_after(&self, batch: usize, gang: &Gang) -> Result<(), Invalid> {
        let arrival = |batch: usize| (self.gangs[batch].at, batch);
        gang.info().after().iter().try_for_each(|name| {
            let earlier = self.gang_names.find(name).map_err(|invalid| invalid.inside().under("after"))?;
            if arrival(earlier) >= arrival(batch) {
                let cause =
                    format!("`{name}` has to arrive before it: at an earlier time, or earlier in the file");
                return Err(Invalid::new(cause).under("after"));
            }
            Ok(())
        })
    }

    fn read(&self, form: &ChangeForm) -> Result<Happening, Invalid> {
        let change = form.clone().build(false)?;
        let find_gang =
            |gang: &Name| self.gang_names.find(gang).map(|batch| &self.gangs[batch].template.gang);
        Ok(match form {
            ChangeForm::RemoveNode { node } => {
                Happening::RemoveNode(node.clone(), self.node_names.find(node)?)
            }
            ChangeForm::Cordon { node }
            | ChangeForm::Uncordon { node }
            | ChangeForm::Label { node, .. }
            | ChangeForm::Taint { node, .. } => {
                self.node_names.find(node).map(|_| Happening::Other(change))?
            }
            ChangeForm::Maintain { node, labels, from, until } => {
                let nodes = node
                    .clone()
                    .map_or_else(|| Serviced::Labels(labels.clone().unwrap_or_default()), Serviced::Node);
                let batch = node.as_ref().map(|node| self.node_names.find(node)).transpose()?;
                Happening::Maintain(Window::new(nodes, (*from).into(), (*until).into()), batch)
            }
            ChangeForm::CancelMaintenance { node: Some(node), .. } => {
                self.node_names.find(node).map(|_| Happening::Other(change))?
            }
            ChangeForm::Cancel { gang, .. } => {
                Happening::Cancel(gang.clone(), self.gang_names.find(gang)?, change)
            }
            ChangeForm::Checkpoint { gang, .. } => find_gang(gang).map(|_| Happening::Other(change))?,
            ChangeForm::Fail { gang, task, .. } => {
                let spec = GangSpec::from(find_gang(gang)?.clone());
                if let Some(task) = task.as_ref().filter(|task| spec.find_former_task(task).is_none()) {
                    let firsts = spec.roles.iter().map(|role| format!("{}-0", role.name));
                    return Err(Invalid::unknown("task", task, firsts).under("task"));
                }
                Happening::Other(change)
            }
            ChangeForm::Resize { gang, role, replicas, min, .. } => {
                self.check_size(GangForm::of(find_gang(gang)?)?, role, *replicas, *min)?;
                Happening::Edit(gang.clone(), change)
            }
            ChangeForm::Edit { gang, queue, .. } => {
                let queues = &Settings::of(self.config).queues;
                queue
                    .iter()
                    .try_for_each(|queue| queues.check_leaf(queue))
                    .map_err(|invalid| invalid.under("queue"))?;
                find_gang(gang).map(|_| Happening::Edit(gang.clone(), change))?
            }
            ChangeForm::Hold { gang } | ChangeForm::ReleaseHold { gang } => {
                find_gang(gang).map(|_| Happening::Edit(gang.clone(), change))?
            }
            _ => Happening::Other(change),
        })
    }

    fn check_size(
        &self,
        mut gang: GangForm,
        role: &Name,
        replicas: u32,
        min: Option<u32>,
    ) -> Result<(), Invalid> {
        let unknown =
            || Invalid::unknown("role", role, gang.roles.iter().map(|role| &role.name)).under("role");
        let at = gang.roles.iter().position(|known| known.name == *role).ok_or_else(unknown)?;
        (gang.roles[at].replicas, gang.roles[at].min) = (Some(replicas), min);
        let key = |invalid: &Invalid| if invalid.field().ends_with(".min") { "min" } else { "replicas" };
        gang.build()?.check(self.config).map_err(|invalid| Invalid::new(invalid.cause()).under(key(&invalid)))
    }
}
