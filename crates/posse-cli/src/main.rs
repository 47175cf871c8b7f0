//! The `posse` command.

mod args;
mod kube;
mod service;
mod yunikorn;

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{CommandFactory, Parser};
use indicatif::{ProgressBar, ProgressStyle};
use posse::Seconds;
use posse_sim::traces::{Itp, Openb, Swf};
use posse_sim::{Scenario, Simulator};
use serde::Serialize;
use tracing_subscriber::EnvFilter;

use args::{Cli, Command, FileKind, Options, Output, Trace};

const BAD_INPUT: u8 = 2;
/// Runs shorter than this show no progress bar.
const QUIET_START: Duration = Duration::from_millis(300);

struct Error {
    message: String,
    is_bad_input: bool,
}

impl From<posse_sim::Error> for Error {
    fn from(error: posse_sim::Error) -> Self {
        use posse_sim::Error::{File, Invalid};
        Self { is_bad_input: matches!(error, File(_) | Invalid(_)), message: error.to_string() }
    }
}

impl From<posse_kube::Error> for Error {
    fn from(error: posse_kube::Error) -> Self {
        use posse_kube::Error::{File, Invalid};
        Self { is_bad_input: matches!(error, File(_) | Invalid(_)), message: error.to_string() }
    }
}

impl From<posse_yunikorn::Error> for Error {
    fn from(error: posse_yunikorn::Error) -> Self {
        use posse_yunikorn::Error::{File, Invalid};
        Self { is_bad_input: matches!(error, File(_) | Invalid(_)), message: error.to_string() }
    }
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    // The client logs each failed request, and the scheduler says what that means.
    let default = if matches!(command, Command::Kube(_)) {
        "warn,posse_kube=info,kube_client=off,kube_runtime=off"
    } else {
        "warn"
    };
    let chosen = std::env::var(EnvFilter::DEFAULT_ENV).ok().filter(|chosen| !chosen.is_empty());
    let filter = EnvFilter::new(chosen.as_deref().unwrap_or(default));
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .with_target(false);
    logger.with_ansi(io::stderr().is_terminal()).init();

    let (message, code) = match run(command) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        // Whoever reads the output has seen enough.
        Ok(Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
        Ok(Err(error)) => (format!("cannot write the output: {error}"), ExitCode::FAILURE),
        Err(Error { message, is_bad_input }) => {
            (message, if is_bad_input { BAD_INPUT.into() } else { ExitCode::FAILURE })
        }
    };
    let _ = writeln!(io::stderr(), "error: {message}");
    code
}

/// The inner result is that of writing the output.
fn run(command: Command) -> Result<io::Result<()>, Error> {
    match command {
        Command::Simulate { scenario, until, options } => {
            simulate(&options, |simulator| simulator.run(&load(simulator, &scenario, until)?))
        }
        Command::Explain { file, name, kube: true, scheduler_name, options, .. } => {
            Ok(show(&options, &kube::dump(file, scheduler_name, &options).explain(&name)?))
        }
        Command::Explain { file, name, until, options, .. } => {
            simulate(&options, |simulator| simulator.explain(&load(simulator, &file, until)?, &name))
        }
        Command::Replay(Trace::Kube { dump, scheduler_name, options }) => {
            Ok(show(&options, &kube::dump(dump, scheduler_name, &options).replay()?))
        }
        Command::Replay(Trace::Openb { pods, nodes, seed, runs, options }) => {
            simulate(&options, |simulator| {
                Openb::new(pods, nodes).pack(simulator, (u64::from(seed)..).take(runs as usize))
            })
        }
        Command::Replay(Trace::Swf { log, processors, options }) => {
            let trace = processors.map(u64::from).into_iter().fold(Swf::new(log), Swf::processors);
            simulate(&options, |simulator| simulator.run(&trace.scenario(simulator)?))
        }
        Command::Replay(Trace::Itp { jobs, topology, hosts, options }) => {
            let trace =
                hosts.map(|hosts| hosts as usize).into_iter().fold(Itp::new(jobs, topology), Itp::hosts);
            simulate(&options, |simulator| simulator.run(&trace.scenario(simulator)?))
        }
        Command::Kube(args) => Ok(Ok(kube::schedule(args)?)),
        Command::Yunikorn(args) => Ok(Ok(yunikorn::serve(args)?)),
        Command::Convert { file, partition } if partition.is_some() || yunikorn::is_its_file(&file)? => {
            let conversion = posse_yunikorn::convert(file, partition.as_deref())?;
            warn(&[conversion.warnings, conversion.left_out].concat());
            Ok(print(|out| out.write_all(conversion.toml.as_bytes())))
        }
        Command::Convert { file, .. } => {
            let conversion = posse_kube::convert(file)?;
            warn(&conversion.warnings);
            Ok(print(|out| out.write_all(conversion.toml.as_bytes())))
        }
        Command::Check { config } => {
            warn(&match yunikorn::is_its_file(&config)? {
                true => posse_yunikorn::convert(&config, None)?.warnings,
                false => posse_kube::check(&config)?,
            });
            Ok(print(|out| writeln!(out, "{} is valid.", config.display())))
        }
        Command::Schema { file } => {
            let schema = match file {
                FileKind::Config => posse_sim::config_schema(),
                FileKind::Scenario => posse_sim::scenario_schema(),
            };
            Ok(print(|out| out.write_all(schema.as_bytes())))
        }
        Command::Completions { shell } => {
            // The generator panics if it cannot write, so it gets a buffer.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "posse", &mut script);
            Ok(print(|out| out.write_all(&script)))
        }
    }
}

fn load(simulator: &Simulator, path: &Path, until: Option<Seconds>) -> Result<Scenario, posse_sim::Error> {
    Ok(until.map(|until| until.0).into_iter().fold(simulator.scenario(path)?, Scenario::until))
}

fn simulate<T: Display + Serialize>(
    options: &Options,
    work: impl FnOnce(&Simulator) -> Result<T, posse_sim::Error>,
) -> Result<io::Result<()>, Error> {
    let bar = ProgressBar::no_length();
    if let Ok(style) = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} gangs arrived") {
        bar.set_style(style);
    }
    let (shown, started) = (bar.clone(), Instant::now());
    let simulator = Simulator::new().on_progress(move |arrived, gangs| {
        if started.elapsed() > QUIET_START {
            shown.update(|state| state.set_len(gangs as u64));
            shown.set_position(arrived as u64);
        }
    });
    let simulator = options.threads.into_iter().fold(simulator, Simulator::threads);
    let result = work(&options.config.as_deref().into_iter().try_fold(simulator, Simulator::config_file)?);
    bar.finish_and_clear();
    Ok(show(options, &result?))
}

fn show(options: &Options, result: &(impl Display + Serialize)) -> io::Result<()> {
    print(|out| match options.output {
        Output::Text => write!(out, "{result}"),
        Output::Json => {
            serde_json::to_writer(&mut *out, result).map_err(io::Error::from).and_then(|()| writeln!(out))
        }
    })
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| drop(writeln!(io::stderr(), "warning: {warning}")));
}

fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut out)?;
    out.flush()
}
