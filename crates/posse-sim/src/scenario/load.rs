//! Checks a scenario file whole, before anything runs.

use posse::plugin::Registry;
use posse::{Config, Invalid, Name, Node, Posse, Taint, Time};
use posse_input::Document;
use posse_wire::entries::GangEntry;

use super::event_entry::{Action, EventEntry};
use super::file::ScenarioFile;
use super::names::Names;
use super::queue_events::queue_events;
use super::{Batch, Happening, Job, NodeChange, Scenario};
use crate::Error;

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
    build(&file, config, registry).map_err(|invalid| document.locate(&invalid).into())
}

fn build(file: &ScenarioFile, config: Config, registry: &Registry) -> Result<Scenario, Invalid> {
    let node_names = Names::new("node", file.nodes.iter().map(|node| (&node.name, node.count)))?;
    let gang_names = Names::new("gang", file.gangs.iter().map(|gang| (&gang.name, gang.count)))?;
    let nodes = each("nodes", &file.nodes, |entry| {
        let node = entry.build();
        node.check()?;
        node.clone().renamed(longest_name(&entry.name, entry.count)).check()?;
        Ok(Batch { template: node, count: entry.count, at: Time::ZERO + entry.at.0 })
    })?;
    let jobs = each("gangs", &file.gangs, |entry| {
        let gang = entry.build()?;
        gang.check(&config)?;
        gang.clone().renamed(longest_name(&entry.name, entry.count)).check(&config)?;
        let job = Job { gang, duration: entry.duration.map(|duration| duration.0) };
        Ok(Batch { template: job, count: entry.count, at: Time::ZERO + entry.at.0 })
    })?;
    let reader = EventReader { node_names, gang_names, gangs: &file.gangs, config: &config };
    let mut events = each("events", &file.events, |entry| reader.read(entry))?;
    queue_events(&file.events, &config, &jobs, registry)?
        .into_iter()
        .for_each(|(at, event)| events[at] = Some(event));
    let events = file
        .events
        .iter()
        .zip(events)
        .filter_map(|(entry, event)| Some((Time::ZERO + entry.at.0, event?)))
        .collect();
    Ok(Scenario {
        until: file.until.map(|until| Time::ZERO + until.0),
        config,
        nodes,
        jobs,
        events,
        notes: Vec::new(),
    })
}

fn each<T, U>(key: &str, items: &[T], build: impl Fn(&T) -> Result<U, Invalid>) -> Result<Vec<U>, Invalid> {
    items
        .iter()
        .enumerate()
        .map(|(at, item)| build(item).map_err(|invalid| invalid.under_item(key, at)))
        .collect()
}

fn longest_name(base: &Name, count: Option<u32>) -> Name {
    count.map_or_else(|| base.clone(), |count| format!("{base}-{}", count.saturating_sub(1)).into())
}

struct EventReader<'a> {
    node_names: Names,
    gang_names: Names,
    gangs: &'a [GangEntry],
    config: &'a Config,
}

impl EventReader<'_> {
    /// `None` for a change to a queue, which depends on those before it.
    fn read(&self, entry: &EventEntry) -> Result<Option<Happening>, Invalid> {
        entry.check_keys()?;
        let change = match entry.action {
            Action::SetBudget => {
                return Ok(Some(Happening::SetBudget(
                    required(&entry.budget, "budget")?.clone(),
                    *required(&entry.evictions, "evictions")?,
                )));
            }
            Action::Cancel | Action::Checkpoint | Action::Resize => {
                return self.read_gang_event(entry).map(Some);
            }
            Action::SetQueue => return required(&entry.queue, "queue").map(|_| None),
            Action::RemoveNode => NodeChange::Remove,
            Action::Cordon => NodeChange::Cordon(true),
            Action::Uncordon => NodeChange::Cordon(false),
            Action::Label => {
                let labels = required(&entry.labels, "labels")?;
                labels.iter().fold(Node::new("node"), |node, (key, value)| node.label(key, value)).check()?;
                NodeChange::Label(labels.clone().into_iter().collect())
            }
            Action::Taint => {
                NodeChange::Taint(each("taints", required(&entry.taints, "taints")?, |taint| {
                    Taint::try_from(taint.as_str())
                })?)
            }
        };
        let node = required(&entry.node, "node")?;
        Ok(Some(Happening::Node(node.clone(), self.node_names.find(node)?, change)))
    }

    fn read_gang_event(&self, entry: &EventEntry) -> Result<Happening, Invalid> {
        let gang = required(&entry.gang, "gang")?.clone();
        let batch = self.gang_names.find(&gang)?;
        let mut resized = self.gangs[batch].clone();
        match entry.action {
            Action::Cancel => return Ok(Happening::Cancel(gang, batch)),
            Action::Checkpoint => return Ok(Happening::Checkpoint(gang)),
            _ => {}
        }
        let (role, replicas) =
            (required(&entry.role, "role")?.clone(), *required(&entry.replicas, "replicas")?);
        let unknown =
            || Invalid::unknown("role", &role, resized.roles.iter().map(|role| &role.name)).under("role");
        let at = resized.roles.iter().position(|known| known.name == role).ok_or_else(unknown)?;
        (resized.roles[at].replicas, resized.roles[at].min) = (Some(replicas), entry.min);
        let key = |invalid: &Invalid| if invalid.field().ends_with(".min") { "min" } else { "replicas" };
        resized
            .build()?
            .check(self.config)
            .map_err(|invalid| Invalid::new(invalid.cause()).under(key(&invalid)))?;
        Ok(Happening::Resize { gang, role, replicas, min: entry.min.unwrap_or(replicas) })
    }
}

fn required<'a, T>(value: &'a Option<T>, key: &str) -> Result<&'a T, Invalid> {
    value.as_ref().ok_or_else(|| Invalid::new(format!("the key `{key}` is missing")))
}
