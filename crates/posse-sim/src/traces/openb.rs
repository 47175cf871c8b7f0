use std::fmt;
use std::path::PathBuf;

use posse::{Action, Config, Gang, Invalid, Needs, Node, Quantity, Requirement, Role, Time};
use posse_wire::text::table;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

use super::at_second;
use super::sheet::{self, Row};

use crate::scenario::{Batch, Job};
use crate::{Error, Page, Report, Scenario, Simulator};

/// Pods are drawn until they ask for this share of the GPUs.
const LOAD_PERCENT: u64 = 130;
const PODS_PER_NODE: u32 = 1001;
const MAX_PODS: usize = 10_000_000;

#[derive(Clone)]
struct Pod {
    gang: Gang,
    /// Thousandths of a GPU, on each device and in all.
    gpu_each: u64,
    gpu_total: u64,
}

/// Alibaba's openb pods under the packing protocol of "Beware of Fragmentation" (USENIX ATC 2023).
///
/// The pods are shuffled and topped up or thinned out to 130% of the GPUs. They arrive one at a time and never leave.
#[derive(Clone, Debug)]
#[must_use]
pub struct Openb {
    pods: PathBuf,
    nodes: PathBuf,
}

/// The share of the GPUs that one shuffle allocated, in percent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PackingRun {
    /// The seed of the shuffle.
    pub seed: u64,
    /// How many pods arrived.
    pub pods: usize,
    /// How many of them were placed.
    pub placed: usize,
    /// The mean over the arrivals that brought the load to 100%.
    pub allocated_at_100: f64,
    /// The same at 130%.
    pub allocated_at_130: f64,
}

/// The runs of one pod list, and their means.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Packing {
    /// One for each seed.
    pub runs: Vec<PackingRun>,
    /// The mean of the runs at 100% load.
    pub mean_at_100: f64,
    /// The same at 130%.
    pub mean_at_130: f64,
}

impl Openb {
    /// The pods and the nodes in these files.
    pub fn new(pods: impl Into<PathBuf>, nodes: impl Into<PathBuf>) -> Self {
        Self { pods: pods.into(), nodes: nodes.into() }
    }

    /// Packs the pods once for each seed.
    ///
    /// # Errors
    /// Names the line, column and cause.
    pub fn pack(
        &self,
        simulator: &Simulator,
        seeds: impl IntoIterator<Item = u64>,
    ) -> Result<Packing, Error> {
        self.pack_with(simulator, seeds, |scenario| simulator.run(scenario))
    }

    /// The same, with the first seed's run added to a page under a label.
    ///
    /// # Errors
    /// As for [`Openb::pack`].
    pub fn pack_onto(
        &self,
        page: &mut Page,
        label: &str,
        simulator: &Simulator,
        seeds: impl IntoIterator<Item = u64>,
    ) -> Result<Packing, Error> {
        let mut is_first = true;
        let packing = self.pack_with(simulator, seeds, |scenario| match std::mem::take(&mut is_first) {
            true => page.run(label, simulator, scenario),
            false => simulator.run(scenario),
        })?;
        if !is_first {
            page.add_percentages(&[("GPUs allocated at 100% load", packing.mean_at_100), ("GPUs allocated at 130% load", packing.mean_at_130)],
"The first two figures are means over the seeds, and the rest is the first seed. A pod arrives each second, and one that waits was dropped.");
        }
        Ok(packing)
    }

    fn pack_with(
        &self,
        simulator: &Simulator,
        seeds: impl IntoIterator<Item = u64>,
        mut run: impl FnMut(&Scenario) -> Result<Report, Error>,
    ) -> Result<Packing, Error> {
        // A pod that fits nowhere is dropped, so nothing may be evicted or reserved for it.
        let config = simulator.config_or_default().actions([Action::Enqueue, Action::Allocate]);
        let nodes = sheet::read(&self.nodes, &["sn", "cpu_milli", "memory_mib", "gpu", "model"], read_node)?;
        let mut pods =
            sheet::read(&self.pods, &["name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"], |row| {
                read_pod(row, &config)
            })?;
        pods.sort_by(|a, b| a.gang.info().name().cmp(b.gang.info().name()));
        let capacity: u64 =
            nodes.iter().map(|node| node.resources().get("gpu").thousandths().unsigned_abs()).sum();
        for (path, is_without) in
            [(&self.nodes, capacity == 0), (&self.pods, pods.iter().all(|pod| pod.gpu_total == 0))]
        {
            if is_without {
                return Err(Invalid::new(format!(
                    "{}: no row has a GPU, so there is nothing to pack",
                    path.display()
                ))
                .into());
            }
        }
        let nodes = nodes.into_iter().map(|node| Batch::one(node, Time::ZERO)).collect();
        let mut scenario = Scenario { config, nodes, ..Scenario::default() };
        let mut runs = Vec::new();
        for seed in seeds {
            let arrivals = draw(&pods, capacity * LOAD_PERCENT / 100, seed)?;
            let job = |(pod, at): (&&Pod, u64)| {
                Batch::one(
                    Job { gang: pod.gang.clone().renamed(format!("pod-{at}")), duration: None },
                    at_second(at),
                )
            };
            scenario.jobs = arrivals.iter().zip(0..).map(job).collect();
            // Nothing leaves, so a pod that waits is a pod that was dropped.
            let placed: Vec<bool> = run(&scenario)?.gangs.iter().map(|gang| gang.started.is_some()).collect();
            let [allocated_at_100, allocated_at_130] =
                [100, LOAD_PERCENT].map(|load| allocated_at(load, &arrivals, &placed, capacity));
            runs.push(PackingRun {
                seed,
                pods: placed.len(),
                placed: placed.iter().filter(|placed| **placed).count(),
                allocated_at_100,
                allocated_at_130,
            });
        }
        let mean =
            |figure: fn(&PackingRun) -> f64| runs.iter().map(figure).sum::<f64>() / runs.len().max(1) as f64;
        Ok(Packing {
            mean_at_100: mean(|run| run.allocated_at_100),
            mean_at_130: mean(|run| run.allocated_at_130),
            runs,
        })
    }
}

fn thousandths(row: &Row<'_>, column: &str) -> Result<Quantity, Invalid> {
    Quantity::from_thousandths(row.number(column)? as i64)
}

fn memory(row: &Row<'_>) -> Result<Quantity, Invalid> {
    Quantity::try_from(row.number("memory_mib")? << 20).map_err(|invalid| row.refuse("memory_mib", invalid))
}

fn read_node(row: &Row<'_>) -> Result<Node, Invalid> {
    let node = Node::new(row.name("sn")?)
        .resource("cpu", thousandths(row, "cpu_milli")?)
        .resource("memory", memory(row)?);
    let node = node
        .resource("gpu", row.number("gpu")?)
        .resource("pods", PODS_PER_NODE)
        .label("model", row.text("model").to_uppercase());
    node.check().map(|()| node)
}

fn read_pod(row: &Row<'_>, config: &Config) -> Result<Pod, Invalid> {
    let (devices, gpu_each) = (row.number("num_gpu")?, row.number("gpu_milli")?);
    if !matches!((devices, gpu_each), (0, 0) | (1, 1..1000) | (1.., 1000)) {
        return Err(
            row.refuse("gpu_milli", "expected 0 for no GPU, up to 1000 for one, and 1000 for several")
        );
    }
    let needs = Needs::new()
        .request("cpu", thousandths(row, "cpu_milli")?)
        .request("memory", memory(row)?)
        .request("pods", 1);
    let mut needs = needs.request("gpu", Quantity::from_thousandths((devices * gpu_each) as i64)?);
    if !row.text("gpu_spec").is_empty() {
        needs = needs.require(Requirement::one_of(
            "model",
            row.text("gpu_spec").split('|').map(|model| model.trim().to_uppercase()),
        ));
    }
    let gang = Gang::new(row.name("name")?).role(Role::new("main").needs(needs));
    gang.check(config)?;
    Ok(Pod { gang, gpu_each, gpu_total: devices * gpu_each })
}

/// The arrivals for one seed, asking for `target` thousandths of a GPU.
fn draw(pods: &[Pod], target: u64, seed: u64) -> Result<Vec<&Pod>, Invalid> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut arrivals: Vec<&Pod> = pods.iter().collect();
    arrivals.shuffle(&mut rng);
    let mut demand: u64 = pods.iter().map(|pod| pod.gpu_total).sum();
    if demand > target {
        // The order is random already, so dropping from the end drops random pods.
        while demand > target {
            demand -= arrivals.pop().map_or(demand, |pod| pod.gpu_total);
        }
        return Ok(arrivals);
    }
    while arrivals.len() <= MAX_PODS {
        let pod = &pods[rng.random_range(0..pods.len())];
        if demand + pod.gpu_each > target {
            return Ok(arrivals);
        }
        demand += pod.gpu_total;
        arrivals.push(pod);
    }
    Err(Invalid::new(format!("it would take more than {MAX_PODS} of these pods to load these nodes")))
}

/// The mean allocation after the arrivals whose load rounds to `percent`; on a small cluster, to the nearest one.
fn allocated_at(percent: u64, arrivals: &[&Pod], placed: &[bool], capacity: u64) -> f64 {
    let (mut arrived, mut allocated) = (0, 0);
    let percent_of = |thousandths: u64| 100.0 * thousandths as f64 / capacity as f64;
    let point = |(pod, is_placed): (&&Pod, &bool)| {
        arrived += pod.gpu_total;
        allocated += if *is_placed { pod.gpu_total } else { 0 };
        ((percent_of(arrived).round() as u64).abs_diff(percent), percent_of(allocated))
    };
    let points: Vec<(u64, f64)> = arrivals.iter().zip(placed).map(point).collect();
    let nearest = points.iter().map(|(distance, _)| *distance).min();
    let figures: Vec<f64> =
        points.iter().filter(|(distance, _)| Some(*distance) == nearest).map(|(_, figure)| *figure).collect();
    figures.iter().sum::<f64>() / figures.len().max(1) as f64
}

impl fmt::Display for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "GPUs allocated: {:.2}% at 100% load and {:.2}% at 130%, on average.",
            self.mean_at_100, self.mean_at_130
        )?;
        let row = |run: &PackingRun| {
            let [at_100, at_130] =
                [run.allocated_at_100, run.allocated_at_130].map(|figure| format!("{figure:.2}%"));
            [run.seed.to_string(), run.pods.to_string(), run.placed.to_string(), at_100, at_130]
        };
        table(f, ["SEED", "PODS", "PLACED", "AT 100%", "AT 130%"], self.runs.iter().map(row))
    }
}
