//! How far forecasts are off on a log in the Standard Workload Format, with the users' own estimates.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use posse::{Config, Seconds, Time};
use posse_sim::Simulator;
use posse_sim::traces::Swf;

const HORIZON_HOURS: [u64; 4] = [1, 6, 24, u64::MAX];

#[derive(Parser)]
struct Args {
    /// The log. Without one there is nothing to do
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// The scheduler's configuration [default: EASY backfilling]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The time between two forecasts
    #[arg(long, value_name = "TIME", default_value = "1h")]
    every: Seconds,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Args { log: Some(log), config, every, .. } = Args::parse() else { return Ok(()) };
    let config = config.map_or_else(|| Config::from_toml("reserve_after = 0"), Config::load)?;
    let simulator = Simulator::new().config(config).threads(1);
    let (report, forecasts) = simulator.run_with_forecasts(&Swf::new(&log).scenario(&simulator)?, every.0)?;
    // By horizon: the hours by which each start came after the one that was expected.
    let (mut errors, mut nevers) = (vec![Vec::new(); HORIZON_HOURS.len()], 0);
    for forecast in &forecasts {
        for expected in &forecast.gangs {
            let actual = report.gang(&expected.gang).and_then(|gang| gang.started);
            let Some((expected, actual)) = expected.start.zip(actual) else {
                nevers += 1;
                continue;
            };
            let hours = |time: Time| (time - forecast.time).div_duration_f64(Duration::from_hours(1));
            let horizon = HORIZON_HOURS.partition_point(|most| (*most as f64) < hours(expected));
            errors[horizon].push(hours(actual) - hours(expected));
        }
    }
    println!("{} forecasts, in which {nevers} starts were never", forecasts.len());
    for (most, mut errors) in HORIZON_HOURS.into_iter().zip(errors).filter(|(_, errors)| !errors.is_empty()) {
        errors.sort_by(f64::total_cmp);
        let at = |percent: usize| errors[(errors.len() - 1) * percent / 100];
        let in_time = 100.0 * errors.partition_point(|error| *error <= 0.0) as f64 / errors.len() as f64;
        let horizon = if most == u64::MAX { "beyond".to_owned() } else { format!("up to {most} h") };
        println!(
            "{horizon:<11} {:>6} starts; actual less expected: p10 {:+.1} h, median {:+.1} h, p90 {:+.1} h; {in_time:.0}% no later",
            errors.len(),
            at(10),
            at(50),
            at(90),
        );
    }
    Ok(())
}
