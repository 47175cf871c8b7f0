use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use posse::{Gang, Name, Node, Role, Time};

use super::{at_second, sheet};
use crate::scenario::{Batch, Job};
use crate::{Error, Scenario, Simulator};

const GPUS_PER_HOST: u64 = 8;
/// Aggregation and rack switch. The core switch is no level: one domain of all hosts would leave small jobs
/// nothing to spare.
const LEVELS: [&str; 2] = ["psw", "asw"];

/// Microsoft's ITP training jobs on the hosts of Alibaba's Lingjun topology: a composite, not one real trace.
///
/// Each host gets 8 GPUs. A job of more becomes 8-GPU workers, and one for any rest, under one aggregation
/// switch and in as few racks as possible.
#[derive(Clone, Debug)]
#[must_use]
pub struct Itp {
    jobs: PathBuf,
    topology: PathBuf,
    hosts: Option<usize>,
}

impl Itp {
    /// The jobs and the hosts in these files.
    pub fn new(jobs: impl Into<PathBuf>, topology: impl Into<PathBuf>) -> Self {
        Self { jobs: jobs.into(), topology: topology.into(), hosts: None }
    }

    /// Keeps only so many hosts, so that jobs queue. Racks are taken from each aggregation switch in turn.
    pub fn hosts(self, hosts: usize) -> Self {
        Self { hosts: Some(hosts), ..self }
    }

    /// Reads both files. The topology's levels replace those of the configuration.
    ///
    /// # Errors
    /// Names the line, column and cause.
    pub fn scenario(&self, simulator: &Simulator) -> Result<Scenario, Error> {
        let config = simulator.config_or_default().topology(LEVELS);
        let jobs = sheet::read(&self.jobs, &["job_id", "submission_time", "duration", "num_gpu"], |row| {
            let positive = |column| {
                row.number(column).and_then(|number| {
                    if number > 0 { Ok(number) } else { Err(row.refuse(column, "expected a number above 0")) }
                })
            };
            let gpus = positive("num_gpu")?;
            let (workers, rest) =
                (u32::try_from(gpus / GPUS_PER_HOST).unwrap_or(u32::MAX), gpus % GPUS_PER_HOST);
            let gang = Gang::new(row.name("job_id")?);
            let gang = if gpus <= GPUS_PER_HOST {
                gang.role(Role::new("worker").request("gpu", gpus))
            } else {
                let gang = gang.role(Role::new("worker").replicas(workers).request("gpu", GPUS_PER_HOST));
                let rest = (rest > 0).then(|| Role::new("rest").request("gpu", rest));
                rest.into_iter().fold(gang, Gang::role).within("psw").prefer("asw")
            };
            gang.check(&config)?;
            Ok(Batch::one(
                Job { gang, duration: Some(Duration::from_secs(positive("duration")?)) },
                at_second(row.number("submission_time")?),
            ))
        })?;
        let hosts = self.read_hosts()?;
        let note = |asked| {
            format!("The topology has only {} hosts, and not the {asked} that were asked for.", hosts.len())
        };
        let notes = self.hosts.filter(|asked| *asked > hosts.len()).map(note).into_iter().collect();
        let nodes = hosts.into_iter().map(|node| Batch::one(node, Time::ZERO)).collect();
        Ok(Scenario { config, nodes, jobs, notes, ..Scenario::default() })
    }

    fn read_hosts(&self) -> Result<Vec<Node>, Error> {
        let hosts = sheet::read(&self.topology, &["ip", "dsw", "psw", "asw"], |row| {
            let node = Node::new(row.name("ip")?).resource("gpu", GPUS_PER_HOST);
            let node = node
                .label("psw", format!("{}.{}", row.name("dsw")?, row.name("psw")?))
                .label("asw", row.name("asw")?);
            node.check().map(|()| node)
        })?;
        let mut switches: BTreeMap<Option<Name>, BTreeMap<Option<Name>, Vec<Node>>> = BTreeMap::new();
        for host in hosts {
            let [aggregation, rack] = LEVELS.map(|level| host.labels().get(level).cloned());
            switches.entry(aggregation).or_default().entry(rack).or_default().push(host);
        }
        let mut racks: Vec<(usize, Vec<Node>)> =
            switches.into_values().flat_map(|racks| racks.into_values().enumerate()).collect();
        racks.sort_by_key(|(turn, _)| *turn);
        Ok(racks.into_iter().flat_map(|(_, hosts)| hosts).take(self.hosts.unwrap_or(usize::MAX)).collect())
    }
}
