//! The commands that run on a virtual clock.

use std::fmt::Display;
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use posse::Seconds;
use posse_sim::traces::Openb;
use posse_sim::{Page, Scenario, Simulator};
use serde::Serialize;

use crate::args::{Common, Options, Trial};
use crate::error::Error;
use crate::output::{Worded, show};

/// Runs shorter than this show no progress bar.
const QUIET_START: Duration = Duration::from_millis(300);
const MAX_CONFIGS: usize = 4;
/// What a report calls the configuration of a run without `--config`.
const NO_CONFIG: &str = "the input's own, or else the default";

type Simulated<T> = Result<T, posse_sim::Error>;

#[derive(Serialize)]
struct Compared<T> {
    config: String,
    result: T,
}

pub(crate) fn load(simulator: &Simulator, path: &Path, until: Option<Seconds>) -> Simulated<Scenario> {
    Ok(until.map(|until| until.0).into_iter().fold(simulator.scenario(path)?, Scenario::until))
}

pub(crate) fn explain(
    path: &Path,
    gang: &str,
    until: Option<Seconds>,
    options: &Options,
) -> Result<(), Error> {
    let bar = ProgressBar::no_length();
    let simulator = simulator(options.config.as_deref(), &options.common, &bar)?;
    let explained = load(&simulator, path, until).and_then(|scenario| simulator.explain(&scenario, gang));
    bar.finish_and_clear();
    show(options.common.output, &explained?)
}

pub(crate) fn run(
    input: &Path,
    options: &Trial,
    forecasts: bool,
    scenario: impl Fn(&Simulator) -> Simulated<Scenario>,
) -> Result<(), Error> {
    compare(input, options, forecasts, |simulator, page| match page {
        Some((page, label)) => page.run(label, simulator, &scenario(simulator)?),
        None => simulator.run(&scenario(simulator)?),
    })
}

pub(crate) fn pack(
    pods: &Path,
    nodes: &Path,
    seeds: std::ops::Range<u64>,
    options: &Trial,
) -> Result<(), Error> {
    let trace = Openb::new(pods, nodes);
    compare(pods, options, false, |simulator, page| match page {
        Some((page, label)) => trace.pack_onto(page, label, simulator, seeds.clone()),
        None => trace.pack(simulator, seeds.clone()),
    })
}

/// Does the work once for each configuration.
pub(crate) fn compare<T: Display + Serialize>(
    input: &Path,
    options: &Trial,
    forecasts: bool,
    work: impl Fn(&Simulator, Option<(&mut Page, &str)>) -> Simulated<T>,
) -> Result<(), Error> {
    if options.config.len() > MAX_CONFIGS {
        return Err(Error::bad_input(format!("at most {MAX_CONFIGS} configurations can be compared")));
    }
    if let Some(report) = &options.report
        && !report
            .extension()
            .is_some_and(|end| ["html", "htm"].iter().any(|known| end.eq_ignore_ascii_case(known)))
    {
        return Err(Error::bad_input(format!(
            "--report {}: expected a name that ends in .html",
            report.display()
        )));
    }
    let bar = ProgressBar::no_length();
    let mut page = Page::new(input.display().to_string()).command(command_line());
    let configs: Vec<Option<&Path>> = match &options.config[..] {
        [] => vec![None],
        paths => paths.iter().map(|path| Some(path.as_path())).collect(),
    };
    let simulators = configs
        .iter()
        .map(|config| {
            simulator(*config, &options.common, &bar)
                .map(|simulator| if forecasts { simulator.forecast() } else { simulator })
        })
        .collect::<Simulated<Vec<_>>>()?;
    let results = configs.iter().zip(&simulators).map(|(config, simulator)| {
        let config = config.map_or_else(|| NO_CONFIG.to_owned(), |path| path.display().to_string());
        let result = work(simulator, options.report.as_ref().map(|_| (&mut page, config.as_str())))
            .map_err(Error::from);
        let name_config = |error: Error| {
            if configs.len() > 1 {
                Error { message: format!("with {config}: {}", error.message), ..error }
            } else {
                error
            }
        };
        let result = result.map_err(name_config)?;
        Ok(Compared { config, result })
    });
    let results = results.collect::<Result<Vec<_>, Error>>();
    bar.finish_and_clear();
    match &results?[..] {
        [only] => show(options.common.output, &only.result),
        all => show(
            options.common.output,
            &Worded(all, |all, f| {
                all.iter().try_for_each(|run| writeln!(f, "== {}\n{}", run.config, run.result))
            }),
        ),
    }?;
    let write = |path: &Path| {
        std::fs::write(path, page.html())
            .map_err(|error| Error::failure(format!("cannot write {}: {error}", path.display())))
    };
    options.report.as_deref().map_or(Ok(()), write)
}

/// This command, quoted so that a reader of the report can paste it into a shell.
fn command_line() -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_./=:,+@".contains(letter);
    let mut line = String::from("posse");
    for word in std::env::args_os().skip(1) {
        let word = word.to_string_lossy();
        line.push(' ');
        if !word.is_empty() && word.chars().all(is_plain) {
            line.push_str(&word);
        } else {
            line.push_str(&format!("'{}'", word.replace('\'', r"'\''")));
        }
    }
    line
}

pub(crate) fn simulator(config: Option<&Path>, options: &Common, bar: &ProgressBar) -> Simulated<Simulator> {
    if let Ok(style) = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} gangs arrived") {
        bar.set_style(style);
    }
    let (bar, started) = (bar.clone(), Instant::now());
    let simulator =
        Simulator::new().registry(posse_extender::registry()).on_progress(move |arrived, gangs| {
            if started.elapsed() > QUIET_START {
                bar.update(|state| state.set_len(gangs as u64));
                bar.set_position(arrived as u64);
            }
        });
    config
        .into_iter()
        .try_fold(options.threads.into_iter().fold(simulator, Simulator::threads), Simulator::config_file)
}
