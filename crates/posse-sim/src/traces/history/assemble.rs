//! Makes a scenario of a log's jobs and the nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use posse::{Config, Gang, Invalid, Name, Needs, Node, Quantity, Requirement, Role, Time};

use posse_wire::text::first_names;

use super::History;
use super::inventory::{Inventory, MAX_SETS, Machine};
use super::job::{Amounts, CPU, Demand, LoggedJob, MEMORY, NODE, ONE, RESOURCES};
use super::names::UniqueNames;
use super::notes::Notes;
use super::shapes::{Shape, Shapes};
use super::waits::Recorded;
use crate::Scenario;
use crate::scenario::{Batch, Job};

/// The label by which a job's tasks are kept on different nodes.
const NODE_LABEL: &str = "posse/node";
/// A log whose times are past this, the year 1973, has dates and not a count from its own start.
const DATED_FROM_MILLIS: i64 = 100_000_000_000;

/// What the nodes have between them.
struct Offer {
    resources: [bool; 4],
    partitions: BTreeSet<Name>,
    models: BTreeSet<Name>,
}

impl Offer {
    fn of(inventory: &Inventory) -> Result<Self, Invalid> {
        let machines = || inventory.nodes.iter().map(|(_, machine)| machine);
        let offer = Self {
            resources: std::array::from_fn(|at| machines().any(|machine| machine.amounts[at] > 0)),
            partitions: machines().flat_map(|machine| &machine.partitions).cloned().collect(),
            models: machines().flat_map(|machine| &machine.models).cloned().collect(),
        };
        if offer.partitions.len().max(offer.models.len()) > MAX_SETS {
            return Err(Invalid::new(format!(
                "the nodes may have at most {MAX_SETS} partitions, and as many GPU models"
            )));
        }
        Ok(offer)
    }

    /// Drops what the nodes say nothing of, since that would keep the job from ever starting.
    fn limit(&self, job: &mut LoggedJob, notes: &mut Notes) {
        let Demand { amounts, partition, model, .. } = &mut job.demand;
        for at in (0..NODE).filter(|at| !self.resources[*at]) {
            if std::mem::take(&mut amounts[at]) > 0 {
                notes.job(
                    &job.name,
                    &format!("No node states its {0}, so requests for {0} are not counted", RESOURCES[at]),
                );
            }
        }
        for (asked, offered, what) in
            [(partition, &self.partitions, "partition"), (model, &self.models, "GPU model")]
        {
            if asked.take_if(|asked| !offered.contains(asked.as_str())).is_some() {
                let known: Vec<Name> = offered.iter().cloned().collect();
                let known = if known.is_empty() {
                    String::new()
                } else {
                    format!(" (the nodes have {})", first_names(&known))
                };
                notes
                    .job(&job.name, &format!("No node has the job's {what}, so any node may take it{known}"));
            }
        }
    }

    fn node(&self, name: &Name, machine: &Machine, notes: &mut Notes) -> Result<Node, Invalid> {
        let mut node = Node::new(name).label(NODE_LABEL, name);
        for (resource, amount) in quantities(machine.amounts) {
            node = node.resource(resource, amount?);
        }
        for at in [CPU, MEMORY].into_iter().filter(|at| self.resources[*at] && machine.amounts[*at] == 0) {
            notes.node(name, &format!("States no {}, and so takes no job that asks for it", RESOURCES[at]));
        }
        if machine.models.len() > 1 {
            notes.node(
                name,
                "Has GPUs of several models, or MIG slices, and each counts as a whole GPU of any of them",
            );
        }
        for (key, own, all) in
            [("partition", &machine.partitions, &self.partitions), ("model", &machine.models, &self.models)]
        {
            let served = if own.is_empty() { all } else { own };
            node = served.iter().fold(node, |node, value| node.label(format!("{key}/{value}"), "true"));
            // A configuration's pools select nodes by such a label.
            node = own
                .first()
                .filter(|_| own.len() == 1)
                .into_iter()
                .fold(node, |node, only| node.label(key, only));
        }
        let node = machine.domains.iter().fold(node, |node, (level, domain)| node.label(level, domain));
        node.check().map(|()| node).map_err(|invalid| invalid.under(name))
    }
}

fn quantities(amounts: Amounts) -> impl Iterator<Item = (&'static str, Result<Quantity, Invalid>)> {
    RESOURCES.into_iter().zip(amounts.map(Quantity::from_thousandths))
}

/// `within` is the level in one domain of which each job has to stay.
pub(super) fn assemble(
    mut jobs: Vec<LoggedJob>,
    mut inventory: Inventory,
    config: Config,
    within: Option<&Name>,
    mut notes: Notes,
) -> Result<History, Invalid> {
    let config = super::queues::add(config, &mut jobs, &mut notes)?;
    let offer = Offer::of(&inventory)?;
    jobs.iter_mut().for_each(|job| offer.limit(job, &mut notes));
    if jobs.iter().all(|job| job.demand.amounts == Amounts::default())
        && jobs.iter().any(|job| job.demand.nodes.is_some())
    {
        notes.add("Only the jobs' counts of nodes can be used, so each job takes whole nodes.");
        inventory.nodes.iter_mut().for_each(|(_, machine)| machine.amounts[NODE] = ONE);
        jobs.iter_mut()
            .for_each(|job| job.demand.amounts[NODE] = ONE * i64::from(job.demand.nodes.unwrap_or(0)));
    }
    let levels = &inventory.levels;
    let bound =
        within.and_then(|within| levels.iter().position(|level| level == within)).map_or(0, |at| at + 1);
    let mut shapes = Shapes::new(&inventory, &levels[..bound]);
    let mut shaped = Vec::new();
    for job in &jobs {
        match shapes.find(&job.demand) {
            _ if job.demand.amounts == Amounts::default() => {
                notes.leave_out(&job.name, "asking for nothing that the nodes have")
            }
            None => notes.leave_out(&job.name, "too large for these nodes even when they are idle"),
            Some(shape) => shaped.push((job, shape)),
        }
    }
    let origin = shaped.iter().map(|(job, _)| job.times.arrived).min().unwrap_or(0);
    if origin >= DATED_FROM_MILLIS {
        let instant = posse_wire::period::show_instant(Time::from_millis(origin.unsigned_abs()));
        notes.add(format!("Times count from the first arrival, at {instant}."));
    }
    let config = if levels.is_empty() { config } else { config.topology(levels) };
    let (mut names, mut batches, mut recorded) = (UniqueNames::default(), Vec::new(), Vec::new());
    for (job, shape) in shaped {
        let name = names.take(&job.name, &mut notes);
        let mut gang = gang(&name, job, &shape)?;
        if shape.tasks > 1 {
            if let Some(level) = within.filter(|_| !shape.fits_a_domain) {
                notes.job(&name, &format!("Too large for one `{level}`, and so allowed to span several"));
            }
            let required = within.filter(|_| shape.fits_a_domain);
            gang = levels.last().filter(|last| Some(*last) != required).into_iter().fold(gang, Gang::prefer);
            gang = required.into_iter().fold(gang, Gang::within);
        }
        gang.check(&config).map_err(|invalid| invalid.under(&name))?;
        let at = Time::ZERO + Duration::from_millis(job.times.arrived.abs_diff(origin));
        batches.push(Batch::one(Job { gang, duration: Some(job.times.ran) }, at));
        recorded.extend(job.times.waited.map(|waited| Recorded { gang: name, nodes: shape.tasks, waited }));
    }
    let nodes = inventory
        .nodes
        .iter()
        .map(|(name, machine)| Ok(Batch::one(offer.node(name, machine, &mut notes)?, Time::ZERO)));
    let nodes = nodes.collect::<Result<_, Invalid>>()?;
    Ok(History {
        scenario: Scenario { config, nodes, jobs: batches, notes: notes.into_lines(), ..Scenario::default() },
        recorded,
    })
}

fn gang(name: &Name, job: &LoggedJob, shape: &Shape) -> Result<Gang, Invalid> {
    let mut gang = Gang::new(name).priority(job.priority);
    let roles =
        [("larger", shape.larger, shape.largest()), ("worker", shape.tasks - shape.larger, shape.each)];
    for (role, replicas, amounts) in roles.into_iter().filter(|(_, replicas, _)| *replicas > 0) {
        let mut needs = Needs::new();
        for (resource, amount) in quantities(amounts) {
            needs = needs.request(resource, amount?);
        }
        for (key, asked) in [("partition", &job.demand.partition), ("model", &job.demand.model)] {
            needs = asked
                .iter()
                .fold(needs, |needs, value| needs.require(Requirement::exists(format!("{key}/{value}"))));
        }
        if shape.needs_parting {
            needs = needs.tag(name).apart_from(name, NODE_LABEL);
        }
        gang = gang.role(Role::new(role).replicas(replicas).needs(needs));
    }
    let gang = job.times.limit.into_iter().fold(gang, Gang::estimate);
    Ok(job.user.iter().fold(job.queue.iter().fold(gang, Gang::queue), Gang::user))
}
