//! The waits of the ITP jobs on a small cluster: with and without `backfill`, and with a group picked at random.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use posse::plugin::{Context, Group, GroupFilter, NoArguments, Plugin, PluginResult, Registry, Verdict};
use posse::{Cause, Config, Seconds, TaskInfo, Time};
use posse_sim::traces::Itp;
use posse_sim::{Report, Simulator};

/// A gang of so many 8-GPU workers is large.
const LARGE: usize = 4;
const NO_BACKFILL: &str = "actions = ['enqueue', 'allocate']";

#[derive(Parser)]
struct Args {
    /// A job list, such as cluster04.csv. Without one there is nothing to do
    #[arg(long, value_name = "FILE", requires = "topology")]
    jobs: Option<PathBuf>,
    /// The hosts and their switches: topo.csv
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// How many hosts to keep
    #[arg(long, default_value_t = 100)]
    hosts: usize,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// Each second it picks one aggregation switch for each gang, and refuses the others.
#[derive(Default)]
struct RandomGroup {
    switches: Vec<posse::Name>,
}

impl GroupFilter for RandomGroup {
    fn check(&mut self, cx: &Context<'_>, task: &TaskInfo, group: &Group<'_>) -> PluginResult<Verdict> {
        if self.switches.is_empty() {
            let nodes = cx.cluster().nodes().iter();
            self.switches =
                nodes.filter_map(|node| cx.cluster().node(node).labels().get("psw").cloned()).collect();
            self.switches.sort_unstable();
            self.switches.dedup();
        }
        let (second, mut hasher) = (cx.now().as_millis() / 1000, DefaultHasher::new());
        (second, task.gang().name()).hash(&mut hasher);
        if self.switches[hasher.finish() as usize % self.switches.len()] == group.name() {
            return Ok(Verdict::Fits);
        }
        // While no group has room, it makes no difference which is picked.
        if group.room() >= group.wanted() {
            cx.waker().wake_at(Time::from_millis((second + 1) * 1000));
        }
        Ok(Verdict::NotNow(Cause::new("not picked")))
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Args { jobs: Some(jobs), topology: Some(topology), hosts, .. } = Args::parse() else { return Ok(()) };
    let random = |_: NoArguments| {
        let plugin = Plugin::new().group_filter(RandomGroup::default());
        Ok(plugin
            .only(|task| task.gang().required_level().is_some())
            .key(|task, key| _ = key.add(task.gang().name())))
    };
    let policies = [
        ("backfill", Config::default()),
        ("backfill, max_hold = 1h", Config::from_toml("max_hold = '1h'")?),
        ("no backfill", Config::from_toml(NO_BACKFILL)?),
        ("no backfill, random group", Config::from_toml(NO_BACKFILL)?.plugin("random")),
    ];
    for (name, config) in policies {
        let simulator =
            Simulator::new().registry(Registry::new().register("random", random)).config(config).threads(1);
        let report = simulator.run(&Itp::new(&jobs, &topology).hosts(hosts).scenario(&simulator)?)?;
        println!("{name}: utilisation {:.1}%", report.usage[0].utilisation * 100.0);
        for (what, least) in [("all", 1), ("of several hosts", 2), ("large", LARGE)] {
            println!("  {what:<17} {}", waits(&report, least));
        }
    }
    Ok(())
}

fn waits(report: &Report, least_tasks: usize) -> String {
    let gangs = report.gangs.iter().filter(|gang| gang.tasks.len() >= least_tasks);
    let mut waits: Vec<Duration> =
        gangs.filter(|gang| gang.started.is_some()).map(|gang| gang.waited).collect();
    waits.sort_unstable();
    let Some(longest) = waits.last() else { return "none started".to_owned() };
    let mean = waits.iter().sum::<Duration>().as_secs_f64() / waits.len() as f64;
    let p99 = waits[(waits.len() * 99).div_ceil(100) - 1];
    format!("{} jobs: mean {mean:.1} s, p99 {}, longest {}", waits.len(), Seconds(p99), Seconds(*longest))
}
