//! A busy cluster through the public handle: concurrent submitters, completions, node churn and a backlog.
//!
//! It runs as fast as the runtime takes gangs, then at half that rate, and then as fast again with a dashboard open,
//! with forecasts and with many queues.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use clap::Parser;
use hdrhistogram::Histogram;
use posse::{Change, Config, EventKind, Events, Gang, Name, PlacedTask, PlacementId, Posse, Queue, Result};
use posse_benches::watcher::watch;
use posse_benches::{GPUS_PER_NODE, NODES_PER_IB, gang, needs, node, peak_mib, shown};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const FULL: f64 = 0.9;
/// Submitters pause while so many of their gangs wait.
const MOST_WAITING: usize = 2000;
const PAUSE: Duration = Duration::from_micros(200);

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 5000)]
    nodes: usize,
    #[arg(long, default_value_t = 200)]
    shapes: usize,
    #[arg(long, default_value_t = 4)]
    submitters: usize,
    /// Gangs that a submitter sends at once
    #[arg(long, default_value_t = 32)]
    batch: usize,
    /// Gangs that are too large for any InfiniBand cluster, and so wait throughout
    #[arg(long, default_value_t = 10_000)]
    backlog: usize,
    /// Children of each queue in a tree three deep, whose leaves all get gangs
    #[arg(long, default_value_t = 10)]
    fan_out: usize,
    /// Nodes that are removed, added or changed each second
    #[arg(long, default_value_t = 100)]
    churn: u32,
    /// The length of each phase, once the cluster has filled
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    /// Stop after the phase with forecasts
    #[arg(long)]
    one_queue: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// A configuration, and the queues that gangs go to.
struct Teams {
    config: Config,
    leaves: Vec<Name>,
}

impl Teams {
    fn one() -> Self {
        Self { config: Config::default().topology(["ib", "rack"]), leaves: vec!["default".into()] }
    }

    /// With quotas, the leaves hold a twentieth of the GPUs, deserve half, and may each use four times their part.
    fn tree(args: &Args, has_quotas: bool) -> Self {
        let (mut config, mut parents) = (Self::one().config, vec![None]);
        let gpus = (args.nodes * GPUS_PER_NODE) as f64 / args.fan_out.pow(3) as f64;
        for depth in 1..=3 {
            let children = parents.iter().flat_map(|parent| (0..args.fan_out).map(move |at| (parent, at)));
            let mut names = Vec::new();
            for (parent, at) in children {
                let name = Name::from(format!("{}-{at}", parent.as_ref().map_or("team", Name::as_str)));
                let mut queue = parent.iter().fold(Queue::new().weight(1 + at as u32 % 3), Queue::parent);
                if has_quotas && depth == 3 {
                    queue = queue
                        .guarantee("gpu", gpus / 20.0)
                        .deserved("gpu", gpus / 2.0)
                        .capability("gpu", gpus * 4.0);
                }
                config = config.queue(&name, queue);
                names.push(Some(name));
            }
            parents = names;
        }
        Self { config, leaves: parents.into_iter().flatten().collect() }
    }
}

struct Load<'a> {
    args: &'a Args,
    leaves: &'a [Name],
    posse: Posse,
    has_forecasts: bool,
    is_over: AtomicBool,
    /// Whether this is one of the seconds in which the dashboard is open.
    is_watched: AtomicBool,
    submitted: Mutex<HashMap<Name, Instant>>,
    waiting: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Peak,
    /// Gangs each second.
    Rate(f64),
    /// The machine's speed drifts, so watched and unwatched times alternate in one phase.
    Watched(Watcher),
}

#[derive(Clone, Copy, PartialEq)]
enum Watcher {
    Dashboard,
    /// A forecast may outlast a second, so it says itself when it is under way. All gangs have estimates.
    Forecast,
}

#[derive(Default)]
struct Figures {
    gangs: u64,
    tasks: usize,
    fullness: Vec<f64>,
    /// The gangs that were placed and the seconds that passed, unwatched and watched.
    by_watching: [(u64, f64); 2],
}

fn main() -> Result<()> {
    let args = Args::parse();
    let peak = phase(&args, &Teams::one(), "peak load", Pace::Peak)?;
    phase(&args, &Teams::one(), "half of it", Pace::Rate(peak / 2.0))?;
    phase(
        &args,
        &Teams::one(),
        "peak load, with a dashboard every other second",
        Pace::Watched(Watcher::Dashboard),
    )?;
    phase(
        &args,
        &Teams::one(),
        "peak load, with a forecast half of the time",
        Pace::Watched(Watcher::Forecast),
    )?;
    for (has_quotas, what) in
        [(false, "weights"), (true, "weights and quotas")].into_iter().filter(|_| !args.one_queue)
    {
        let teams = Teams::tree(&args, has_quotas);
        let rate = phase(&args, &teams, &format!("{} queues with {what}", teams.leaves.len()), Pace::Peak)?;
        println!("  a gang costs {:.2} times what it does in one queue", peak / rate);
        if has_quotas {
            phase(&args, &teams, "half of that", Pace::Rate(rate / 2.0))?;
        }
    }
    println!("peak memory: {}", shown(peak_mib(), "MiB"));
    Ok(())
}

/// Returns the gangs placed each second.
fn phase(args: &Args, teams: &Teams, name: &str, pace: Pace) -> Result<f64> {
    let gangs_per_second = if let Pace::Rate(rate) = pace { Some(rate) } else { None };
    let posse = Posse::builder().config(teams.config.clone()).event_buffer(1 << 20).start().wait()?;
    posse.upsert_nodes((0..args.nodes).map(node)).wait()?;
    let leaves = &teams.leaves[..];
    let whole_cluster = |index: usize| {
        let needs = needs(index % args.shapes).request("gpu", GPUS_PER_NODE);
        // Shapes and queues are dealt out of step, so that no two of these gangs need share both.
        let queue = &leaves[(index + index / leaves.len()) % leaves.len()];
        Change::submit(
            gang(format!("backlog-{index}"), NODES_PER_IB as u32 + 1, needs).within("ib").queue(queue),
        )
    };
    posse.apply((0..args.backlog).map(whole_cluster)).wait()?;
    let (_, events) = posse.subscribe().wait()?;
    let load = &Load {
        args,
        leaves,
        posse,
        has_forecasts: pace == Pace::Watched(Watcher::Forecast),
        is_over: false.into(),
        is_watched: false.into(),
        submitted: Mutex::default(),
        waiting: 0.into(),
    };
    let mut waits = Histogram::<u64>::new(3).expect("3 digits are in range");
    let figures = scope(|threads| {
        for submitter in 0..args.submitters {
            let interval = gangs_per_second
                .map(|rate| Duration::from_secs_f64((args.batch * args.submitters) as f64 / rate));
            threads.spawn(move || load.submit(submitter, interval).expect("the runtime runs"));
        }
        threads.spawn(|| load.churn().expect("the runtime runs"));
        if pace == Pace::Watched(Watcher::Forecast) {
            threads.spawn(|| load.ask_for_forecasts().expect("the runtime runs"));
        }
        if pace == Pace::Watched(Watcher::Dashboard) {
            threads.spawn(|| watch(&load.posse, &load.is_watched, &load.is_over).expect("loopback works"));
        }
        let figures = load.complete(events, &mut waits);
        load.is_over.store(true, Relaxed);
        figures
    })?;
    load.posse.shutdown().wait()?;

    let (seconds, millis) =
        (args.seconds as f64, |quantile| waits.value_at_quantile(quantile) as f64 / 1000.0);
    println!(
        "{name}: {:.0} tasks/s in {:.0} gangs/s, {:.0}% of GPUs in use; submit to placement p50 {:.2} ms, p99 {:.2} ms; {} still waiting",
        figures.tasks as f64 / seconds,
        figures.gangs as f64 / seconds,
        100.0 * figures.fullness.iter().sum::<f64>() / figures.fullness.len() as f64,
        millis(0.5),
        millis(0.99),
        load.waiting.load(Relaxed) + args.backlog,
    );
    if let Pace::Watched(watcher) = pace {
        let [alone, watched] = figures.by_watching.map(|(gangs, seconds)| gangs as f64 / seconds);
        let what = if watcher == Watcher::Forecast {
            "a forecast, while it is under way,"
        } else {
            "the dashboard and the scrape"
        };
        println!("  {what} cost {:.1}% of the gangs", 100.0 * (1.0 - watched / alone));
    }
    Ok(figures.gangs as f64 / seconds)
}

impl Load<'_> {
    /// Four gangs in five have one task. The rest have up to 16, in one InfiniBand cluster.
    fn random_gang(&self, name: String, rng: &mut ChaCha8Rng) -> Gang {
        let needs = needs(rng.random_range(0..self.args.shapes));
        let queue = &self.leaves[rng.random::<u32>() as usize % self.leaves.len()];
        let estimate = self.has_forecasts.then(|| Duration::from_secs(rng.random_range(600..8 * 3600)));
        let gang = |name, replicas, needs| {
            estimate.into_iter().fold(gang(name, replicas, needs).queue(queue), Gang::estimate)
        };
        match rng.random_range(0..20) {
            0 => gang(name, rng.random_range(2..=16), needs).within("ib").prefer("rack"),
            1..4 => gang(name, rng.random_range(2..=8), needs).within("ib"),
            _ => gang(name, 1, needs),
        }
    }

    fn submit(&self, submitter: usize, interval: Option<Duration>) -> Result<()> {
        let (mut rng, mut serials) = (ChaCha8Rng::seed_from_u64(submitter as u64), 0_u64..);
        let mut due =
            Instant::now() + interval.unwrap_or_default() * submitter as u32 / self.args.submitters as u32;
        while !self.is_over.load(Relaxed) {
            if self.waiting.load(Relaxed) >= MOST_WAITING {
                sleep(PAUSE);
                continue;
            }
            let gangs: Vec<Gang> = serials
                .by_ref()
                .take(self.args.batch)
                .map(|serial| self.random_gang(format!("{submitter}-{serial}"), &mut rng))
                .collect();
            due += interval.unwrap_or_default();
            sleep(due.saturating_duration_since(Instant::now()));
            let now = Instant::now();
            self.submitted
                .lock()
                .expect("no thread panics")
                .extend(gangs.iter().map(|gang| (gang.info().name().clone(), now)));
            self.waiting.fetch_add(self.args.batch, Relaxed);
            self.posse.apply(gangs.into_iter().map(Change::submit)).wait()?;
        }
        Ok(())
    }

    fn ask_for_forecasts(&self) -> Result<()> {
        sleep(Duration::from_secs(self.args.seconds) / 2);
        while !self.is_over.load(Relaxed) {
            let started = Instant::now();
            self.is_watched.store(true, Relaxed);
            let waiting = self.posse.forecast().wait()?.gangs.len();
            self.is_watched.store(false, Relaxed);
            println!("  a forecast for {waiting} gangs took {:.1?}", started.elapsed());
            sleep(started.elapsed());
        }
        Ok(())
    }

    fn churn(&self) -> Result<()> {
        let (mut rng, mut absent) = (ChaCha8Rng::seed_from_u64(u64::MAX), None);
        for step in (0_u64..).take_while(|_| self.args.churn > 0 && !self.is_over.load(Relaxed)) {
            let index = rng.random_range(0..self.args.nodes);
            let change = match absent.take() {
                Some(absent) => Change::upsert_node(node(absent)),
                None if step % 3 == 0 => Change::remove_node(node(*absent.insert(index)).name()),
                None => Change::upsert_node(node(index).label("heartbeat", step.to_string())),
            };
            self.posse.apply([change]).wait()?;
            sleep(Duration::from_secs(1) / self.args.churn);
        }
        Ok(())
    }

    /// Follows the events, and finishes random gangs whenever the cluster is fuller than it should be.
    fn complete(&self, mut events: Events, waits: &mut Histogram<u64>) -> Result<Figures> {
        let gpus = |tasks: &[PlacedTask]| {
            tasks.iter().map(|task| task.needs().requests().get("gpu").thousandths()).sum::<i64>()
        };
        let capacity = (self.args.nodes * GPUS_PER_NODE * 1000) as f64;
        let mut running: Vec<(Name, PlacementId, i64)> = Vec::new();
        let (mut rng, mut figures, mut in_use, mut end) =
            (ChaCha8Rng::seed_from_u64(u64::MAX - 1), Figures::default(), 0, None);
        let mut counted_at = Instant::now();
        while end.is_none_or(|end| Instant::now() < end) {
            let mut next = Some(events.recv().wait()?);
            if !self.has_forecasts {
                let is_odd_second = end.is_some_and(|end: Instant| (end - Instant::now()).as_secs() % 2 == 1);
                self.is_watched.store(is_odd_second, Relaxed);
            }
            let (watching, since) = (
                usize::from(self.is_watched.load(Relaxed)),
                std::mem::replace(&mut counted_at, Instant::now()),
            );
            figures.by_watching[watching].1 += end.map_or(0.0, |_| (counted_at - since).as_secs_f64());
            while let Some(event) = next {
                if let EventKind::Placed { gang, placement, tasks, .. } = event.kind
                    && let Some(submitted) = self.submitted.lock().expect("no thread panics").remove(&gang)
                {
                    self.waiting.fetch_sub(1, Relaxed);
                    in_use += gpus(&tasks);
                    running.push((gang, placement, gpus(&tasks)));
                    if end.is_some() {
                        (figures.gangs, figures.tasks) = (figures.gangs + 1, figures.tasks + tasks.len());
                        figures.by_watching[watching].0 += 1;
                        *waits += submitted.elapsed().as_micros() as u64;
                    }
                }
                next = events.try_recv()?;
            }
            let mut finishes = Vec::new();
            figures.fullness.extend(end.map(|_| in_use as f64 / capacity));
            // If the submitters are stalled below the mark, only completions can get them going again.
            let forced = if self.waiting.load(Relaxed) >= MOST_WAITING { 1 } else { 0 };
            while !running.is_empty() && (in_use as f64 > FULL * capacity || finishes.len() < forced) {
                let (gang, placement, held) = running.swap_remove(rng.random_range(0..running.len()));
                if in_use as f64 > FULL * capacity {
                    end.get_or_insert_with(|| Instant::now() + Duration::from_secs(self.args.seconds));
                }
                in_use -= held;
                // A gang that lost its only node has a newer placement, which only `forget` ends.
                finishes.push(Change::finish(&gang, placement));
                finishes.push(Change::forget(gang));
            }
            if !finishes.is_empty() {
                self.posse.apply(finishes).wait()?;
            }
        }
        Ok(figures)
    }
}
