//! The cost of a gang through the public handle, at several sizes, with memory and idle CPU.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use clap::Parser;
use posse::plugin::{NoArguments, Plugin};
use posse::{Change, Config, Gang, GangState, Needs, Posse, Queue, Result};
use posse_benches::costly::Costly;
use posse_benches::{NODES_PER_IB, gang, needs, node, peak_mib, runtime_cpu_nanos, scenario_files, shown};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const GANGS: usize = 20_000;
const SHAPES: usize = 16;
const BATCH: usize = 256;
const COSTLY_FILTERS: usize = 4;
/// Tasks, and the GPUs of each. Those of one task are twice as common.
const SIZES: [(u32, u32); 12] =
    [(1, 1), (1, 1), (1, 2), (1, 2), (1, 4), (1, 4), (1, 8), (1, 8), (2, 8), (4, 8), (8, 8), (16, 8)];

#[derive(Parser)]
struct Args {
    /// kube-scheduler's `algorithm_seconds_per_pod`, from benches/kube/baseline.py on this machine
    #[arg(long, value_name = "SECONDS")]
    pod_time: Option<f64>,
    /// Each time is the median of so many runs
    #[arg(long, default_value_t = 7)]
    runs: usize,
    /// Only the rows whose name has this text [default: all but the slow ones]
    #[arg(long, default_value = "")]
    only: String,
    /// In place of the rows: submit and finish so many gangs, and watch the memory
    #[arg(long, value_name = "GANGS")]
    churn: Option<usize>,
    /// In place of the rows: print the chart of a gang's cost against the number of nodes
    #[arg(long)]
    chart: bool,
    /// Fills a cluster with gangs of so many tasks, in a process of its own
    #[arg(long, hide = true)]
    fill: Option<u32>,
    /// Reads this scenario, in a process of its own
    #[arg(long, hide = true)]
    read: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(tasks) = args.fill {
        return fill(tasks);
    }
    if let Some(scenario) = args.read {
        return scenario_files::read(&scenario);
    }
    if let Some(gangs) = args.churn {
        return churn(gangs);
    }
    let flat = Config::default;
    let fabric = || Config::default().topology(["ib", "rack"]);
    if args.chart {
        return chart(fabric, args.runs.max(1));
    }
    type Case<'a> = (&'a str, &'a dyn Fn() -> Result<Duration>);
    let cases: [Case<'_>; 22] = [
        ("a gang on 5,000 nodes", &|| cost(flat(), 5_000, 0)),
        ("a gang on 50,000 nodes", &|| cost(flat(), 50_000, 0)),
        ("a gang beside 100,000 sleeping", &|| cost(flat(), 5_000, 100_000)),
        ("a gang on 5,000 nodes, two levels", &|| cost(fabric(), 5_000, 0)),
        ("a gang on 50,000 nodes, two levels", &|| cost(fabric(), 50_000, 0)),
        ("a gang with a shape of its own", &|| cost_of(flat(), 5_000, 0, GANGS, unique)),
        ("a gang that avoids its job's others", &|| cost_of(flat(), 5_000, 0, GANGS / 10, apart)),
        ("a gang on a full cluster, 20,000 waiting", &|| turnover(fabric(), 5_000)),
        ("4,000 tasks in one of 40 groups", &|| large_gang(fabric())),
        ("one task ends, in a gang of 2,000", &|| task_by_task(2_000)),
        ("one task ends, in a gang of 40,000", &|| task_by_task(40_000)),
        ("costly filters: on one thread", &|| costly_filters(1)),
        ("costly filters: on a thread each", &|| costly_filters(COSTLY_FILTERS)),
        ("victims for 64 nodes: preempt", &|| victims(fabric(), 1, "default")),
        ("victims for 64 nodes: reclaim", &|| victims(fabric(), 1, "other")),
        ("victims for 64 nodes: gangs of 20", &|| victims(fabric(), 20, "default")),
        ("a save of 100,000 tasks: gangs of 1", &|| save_pause(fabric(), 1)),
        ("a save of 100,000 tasks: gangs of 20", &|| save_pause(fabric(), 20)),
        ("a forecast for 10,000: 1 size", &|| forecast(fabric(), &[(1, 8)], 1, 1)),
        ("a forecast for 10,000: 8 sizes", &|| forecast(fabric(), &SIZES, 1, 1)),
        ("a slow forecast: 8 sizes, 16 shapes", &|| forecast(fabric(), &SIZES, SHAPES, 1)),
        ("a slow forecast: 8 sizes, 4 queues", &|| forecast(fabric(), &SIZES, 1, 4)),
    ];
    let is_wanted =
        |name: &str| if args.only.is_empty() { !name.contains("slow") } else { name.contains(&args.only) };
    let cases: Vec<_> = cases.iter().filter(|(name, _)| is_wanted(name)).collect();
    // The cases take turns, so that a slow spell of the machine does not fall on one of them.
    let mut times = vec![Vec::new(); cases.len()];
    for _ in 0..args.runs.max(1) {
        for ((_, run), times) in cases.iter().zip(&mut times) {
            times.push(run()?.as_secs_f64());
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    for ((name, _), runs) in cases.iter().zip(&times) {
        let (median, first) = (runs[runs.len() / 2], times[0][runs.len() / 2]);
        let in_pod_times = args.pod_time.map(|pod| match median / pod {
            ratio if ratio < 0.1 => format!("1/{:.0} of a pod time", 1.0 / ratio),
            ratio => format!("{ratio:.2} pod times"),
        });
        let range = format!("({:.1} to {:.1})", runs[0] * 1e6, runs[runs.len() - 1] * 1e6);
        println!(
            "{name:<42} {:>8.1} us {range:<22} {:>7.2}x the first  {}",
            median * 1e6,
            median / first,
            in_pod_times.unwrap_or_default()
        );
    }
    if "memory".contains(&args.only) {
        let folder = tempfile::tempdir()?;
        let fills = ["10", "1"].map(|tasks| ("--fill", tasks.into()));
        let reads = scenario_files::write(folder.path())?.map(|path| ("--read", path.into_os_string()));
        for (flag, value) in fills.into_iter().chain(reads) {
            assert!(Command::new(std::env::current_exe()?).arg(flag).arg(value).status()?.success());
        }
    }
    Ok(())
}

/// Prints it for Mermaid, with a line for an empty cluster and one for a full cluster.
fn chart(config: fn() -> Config, runs: usize) -> Result<()> {
    const NODES: [usize; 5] = [5_000, 10_000, 20_000, 50_000, 100_000];
    println!("xychart-beta\n    x-axis nodes {:?}", NODES.map(|nodes| nodes.to_string()));
    println!("    y-axis \"µs for a gang\"");
    for is_full in [false, true] {
        let median = |nodes: &usize| {
            let run = |_| if is_full { turnover(config(), *nodes) } else { cost(config(), *nodes, 0) };
            let mut times = (0..runs).map(run).collect::<Result<Vec<_>>>()?;
            times.sort_unstable();
            Ok(times[runs / 2].as_secs_f64() * 1e6)
        };
        println!("    line {:.1?}", NODES.iter().map(median).collect::<Result<Vec<_>>>()?);
    }
    Ok(())
}

fn cluster(config: Config, nodes: usize) -> Result<Posse> {
    let posse = Posse::builder().config(config).start().wait()?;
    posse.upsert_nodes((0..nodes).map(node)).wait()?;
    Ok(posse)
}

fn batches(gangs: impl Iterator<Item = Gang>) -> impl Iterator<Item = Vec<Change>> {
    let mut changes = gangs.map(Change::submit);
    std::iter::from_fn(move || {
        Some(changes.by_ref().take(BATCH).collect::<Vec<_>>()).filter(|batch| !batch.is_empty())
    })
}

fn submit_all(posse: &Posse, batches: impl IntoIterator<Item = Vec<Change>>) -> Result<()> {
    batches.into_iter().try_for_each(|batch| posse.apply(batch).wait())?;
    posse.idle().wait().map(drop)
}

fn count(posse: &Posse, state: GangState) -> Result<usize> {
    Ok(posse.snapshot().wait()?.gangs.iter().filter(|gang| gang.state == state).count())
}

/// From the first submission until the last gang is placed, with every cache cold, divided by the gangs.
fn cost(config: Config, nodes: usize, sleeping: usize) -> Result<Duration> {
    cost_of(config, nodes, sleeping, GANGS, |index| needs(index % SHAPES))
}

/// The longest that a change waits during a save. Usage is kept, and so is copied too.
fn save_pause(config: Config, replicas: usize) -> Result<Duration> {
    let posse = Posse::builder().config(config).keep_usage(Duration::MAX).start().wait()?;
    posse.upsert_nodes((0..5_000).map(node)).wait()?;
    let small = |index| gang(format!("job-{index}"), replicas as u32, Needs::new().request("cpu", 1));
    submit_all(&posse, batches((0..100_000 / replicas).map(small)))?;
    assert_eq!(count(&posse, GangState::Running)?, 100_000 / replicas);
    std::thread::scope(|scope| {
        let saver = scope.spawn(|| posse.save().wait());
        let mut longest = Duration::ZERO;
        while !saver.is_finished() {
            let asked = Instant::now();
            posse.apply([]).wait()?;
            longest = longest.max(asked.elapsed());
        }
        saver.join().expect("a save does not panic")?;
        posse.shutdown().wait().map(|()| longest)
    })
}

/// On 5,000 full nodes. Each gang has another estimate, of up to eight hours, so that each ends in an instant of its own.
fn forecast(config: Config, sizes: &[(u32, u32)], shapes: usize, queues: usize) -> Result<Duration> {
    const WAITING: usize = 10_000;
    let queue = |index: usize| format!("team-{}", index % queues);
    let config = (0..queues).fold(config, |config, index| config.queue(queue(index), Queue::new()));
    let (posse, mut rng) = (cluster(config, 5_000)?, ChaCha8Rng::seed_from_u64(0));
    let mut job = |index: usize| {
        let (tasks, gpus) = sizes[rng.random_range(0..sizes.len())];
        let needs = Needs::new().request("gpu", gpus).request("cpu", 8 * gpus).tolerate("spot");
        let needs = needs.request("memory", (8 + rng.random_range(0..shapes)) << 30);
        let estimate = Duration::from_millis(rng.random_range(600_000..8 * 3_600_000));
        gang(format!("job-{index}"), tasks, needs).within("ib").estimate(estimate).queue(queue(index))
    };
    let (mut submitted, mut waiting) = (0, 0);
    while waiting < WAITING {
        let more = submitted..submitted + WAITING - waiting;
        submitted = more.end;
        submit_all(&posse, batches(more.map(&mut job)))?;
        waiting = posse.gangs()?.iter().filter(|gang| gang.is_waiting).count();
    }

    let started = Instant::now();
    let forecast = posse.forecast().wait()?;
    let elapsed = started.elapsed();

    assert_eq!(forecast.gangs.iter().filter(|gang| gang.start.is_some()).count(), WAITING);
    posse.shutdown().wait()?;
    Ok(elapsed)
}

/// The 16 shapes, each time with another KiB of memory.
fn unique(index: usize) -> Needs {
    needs(index % SHAPES).request("memory", (8 << 30) + (index << 10))
}

/// Each of 16 jobs keeps its tasks on different hosts.
fn apart(index: usize) -> Needs {
    let job = format!("job-{}", index % SHAPES);
    needs(index % SHAPES).tag(&job).apart_from(job, "host")
}

fn cost_of(
    config: Config,
    nodes: usize,
    sleeping: usize,
    gangs: usize,
    needs_of: fn(usize) -> Needs,
) -> Result<Duration> {
    let posse = cluster(config, nodes)?;
    // A thousand shapes, in a hundred sizes, that no node is large enough for.
    let sleeper = |index: usize| {
        gang(format!("sleeper-{index}"), 1 + (index / 1000) as u32, needs(index % 1000).request("gpu", 9))
    };
    submit_all(&posse, batches((0..sleeping).map(sleeper)))?;
    let work: Vec<_> =
        batches((0..gangs).map(|index| gang(format!("gang-{index}"), 1, needs_of(index)))).collect();

    let started = Instant::now();
    submit_all(&posse, work)?;
    let elapsed = started.elapsed();

    assert_eq!((count(&posse, GangState::Running)?, count(&posse, GangState::Admitted)?), (gangs, sleeping));
    posse.shutdown().wait()?;
    Ok(elapsed / gangs as u32)
}

/// Gangs of whole nodes end in batches, and as many of the backlog take their places.
fn turnover(config: Config, nodes: usize) -> Result<Duration> {
    const ENDS: usize = 5_000;
    let posse = cluster(config, nodes)?;
    let whole =
        |index: usize| gang(format!("gang-{index}"), 1, needs(index % SHAPES * 5 + 1).request("gpu", 8));
    submit_all(&posse, batches((0..nodes + GANGS).map(whole)))?;
    let ends: Vec<Change> = (0..ENDS).map(|index| Change::cancel(format!("gang-{index}"))).collect();

    let started = Instant::now();
    submit_all(&posse, ends.chunks(BATCH).map(<[Change]>::to_vec))?;
    let elapsed = started.elapsed();

    assert_eq!(count(&posse, GangState::Running)?, nodes);
    posse.shutdown().wait()?;
    Ok(elapsed / ENDS as u32)
}

/// Gangs of ever new shapes, users and names come and finish. It prints the peak memory after each tenth.
fn churn(gangs: usize) -> Result<()> {
    let posse = cluster(Config::default().topology(["ib", "rack"]), 500)?;
    let (mut peaks, mut submitted) = (Vec::new(), 0);
    while submitted < gangs {
        let names = || (submitted..submitted + BATCH).map(|index| format!("gang-{index}"));
        let needs_of = |at: usize| {
            needs(at % 4).annotate("batch", submitted.to_string()).request("memory", submitted / 4096 + 1)
        };
        submit_all(
            &posse,
            batches(names().enumerate().map(|(at, name)| gang(name.clone(), 1, needs_of(at)).user(name))),
        )?;
        let finish = |name: String| Ok(Change::finish(&name, posse.status(&name)?.tasks[0].placement()));
        posse.apply(names().map(finish).collect::<Result<Vec<_>>>()?).wait()?;
        submitted += BATCH;
        peaks.extend((submitted * 10 / gangs > peaks.len()).then(|| shown(peak_mib(), "MiB")));
    }
    println!("peak memory after each tenth of {gangs} gangs: {}", peaks.join(", "));
    Ok(())
}

/// From submission until the host has the placement, with every cache cold.
fn large_gang(config: Config) -> Result<Duration> {
    let posse = cluster(config, 40 * NODES_PER_IB)?;
    posse.idle().wait()?;
    let needs = Needs::new().request("gpu", 1).request("cpu", 8).request("memory", "64Gi").tolerate("spot");
    let gang = gang("large".to_owned(), 4000, needs).within("ib");

    let started = Instant::now();
    let placement = posse.submit(gang).wait()?.placed().wait()?;
    let elapsed = started.elapsed();

    assert_eq!(placement.map(|placement| placement.tasks().len()), Some(4000));
    posse.shutdown().wait()?;
    Ok(elapsed)
}

/// The host tells of 2,000 of a gang's tasks, one at a time, that they have finished.
fn task_by_task(tasks: u32) -> Result<Duration> {
    const ENDS: u32 = 2_000;
    let posse = cluster(Config::default(), 5_000)?;
    let large = gang("large".to_owned(), tasks, Needs::new().request("cpu", 1));
    let placement = posse.submit(large).wait()?.placed().wait()?.expect("it fits").id();

    let started = Instant::now();
    for index in 0..ENDS {
        posse.apply([Change::finish_task("large", placement, format!("worker-{index}"))]).wait()?;
    }
    let elapsed = started.elapsed();

    assert_eq!(posse.status("large")?.tasks.len() as u32, tasks - ENDS);
    posse.shutdown().wait()?;
    Ok(elapsed / ENDS)
}

/// A gang of a new shape on 5,000 nodes, with the work of four costly filters dealt to so many plugins. Each plugin has a thread.
fn costly_filters(plugins: usize) -> Result<Duration> {
    const GANGS: usize = 32;
    let names: Vec<String> = (0..plugins).map(|at| format!("costly-{at}")).collect();
    let mut builder =
        Posse::builder().config(Config::from_toml(&format!("tiers = [{{ plugins = {names:?} }}]"))?);
    for name in &names {
        let filters = COSTLY_FILTERS / plugins;
        builder = builder.register(name, move |_: NoArguments| Ok(Plugin::new().filter(Costly { filters })));
    }
    let posse = builder.start().wait()?;
    posse.upsert_nodes((0..5_000).map(node)).wait()?;

    let started = Instant::now();
    for index in 0..GANGS {
        submit_all(&posse, [vec![Change::submit(gang(format!("gang-{index}"), 1, unique(index)))]])?;
    }
    let elapsed = started.elapsed();

    assert_eq!(count(&posse, GangState::Running)?, GANGS);
    posse.shutdown().wait()?;
    Ok(elapsed / GANGS as u32)
}

/// On 5,000 full nodes with 40,000 tasks: from submission until the victims are evicted and the taker is placed.
fn victims(config: Config, tasks_per_gang: usize, queue: &str) -> Result<Duration> {
    let posse = cluster(config.queue("other", Queue::new()), 5_000)?;
    let gpus = |gpus: usize| {
        Needs::new().request("gpu", gpus).request("cpu", 8 * gpus).request("memory", "64Gi").tolerate("spot")
    };
    let victim = |index: usize| {
        gang(format!("gang-{index}"), tasks_per_gang as u32, gpus(1))
            .priority(index as i32 % 3)
            .grace(Duration::ZERO)
            .evicts(false)
    };
    submit_all(&posse, batches((0..40_000 / tasks_per_gang).map(victim)))?;
    assert_eq!(count(&posse, GangState::Running)?, 40_000 / tasks_per_gang);
    let taker = gang("taker".to_owned(), 64, gpus(8)).within("ib").priority(5).queue(queue);

    let started = Instant::now();
    let placement = posse.submit(taker).wait()?.placed().wait()?;
    let elapsed = started.elapsed();

    assert_eq!(placement.map(|placement| placement.tasks().len()), Some(64));
    posse.shutdown().wait()?;
    Ok(elapsed)
}

fn fill(tasks_per_gang: u32) -> Result<()> {
    const IDLE: Duration = Duration::from_secs(3);
    let posse = cluster(Config::default(), 100_000)?;
    let gangs = 1_000_000 / tasks_per_gang as usize;
    // Ten such tasks have to fit on each node, so none takes more than half a GPU.
    let small = |shape: usize| needs(shape).request("gpu", [0.5, 0.25, 0.5, 0.0][shape % 4]);
    submit_all(
        &posse,
        batches((0..gangs).map(|index| gang(format!("gang-{index}"), tasks_per_gang, small(index % SHAPES)))),
    )?;
    let peak = shown(peak_mib(), "MiB");
    assert_eq!(posse.reasons().wait()?, []);

    std::thread::sleep(IDLE / 10);
    let before = runtime_cpu_nanos();
    std::thread::sleep(IDLE);
    let cpu = shown(runtime_cpu_nanos().zip(before).map(|(after, before)| (after - before) as f64), "ns");
    println!(
        "100,000 nodes, 1,000,000 tasks in gangs of {tasks_per_gang}: peak memory {peak}; CPU in {IDLE:?} of idling: {cpu}"
    );
    Ok(())
}
