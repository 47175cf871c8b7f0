//! The `posse` command.

mod args;
mod client;
mod error;
mod kube;
mod output;
mod replay;
mod service;
mod simulate;
mod what_if;
mod yunikorn;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use posse_sim::traces::{Itp, JobLog, Swf};
use tracing_subscriber::EnvFilter;

use args::{Cli, Command, Explain, FileKind, Trace};
use error::Error;
use output::{print, show, warn};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BAD_INPUT: u8 = 2;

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

    let Err(Error { message, is_bad_input }) = run(command) else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "error: {message}");
    if is_bad_input { BAD_INPUT.into() } else { ExitCode::FAILURE }
}

fn run(command: Command) -> Result<(), Error> {
    match command {
        Command::Simulate { scenario, until, forecast, options } => {
            simulate::run(&scenario, &options, forecast, |simulator| {
                simulate::load(simulator, &scenario, until)
            })
        }
        Command::WhatIf(args) => what_if::run(&args),
        Command::Forecast(remote) => client::forecast(&remote),
        Command::ScaleUp(remote) => client::scale_up(&remote),
        Command::Maintain(args) => client::maintenance::run(&args),
        Command::Explain(Explain { first, name, until, kube, scheduler_name, server, options }) => match name
        {
            None if options.config.is_some() => {
                Err(Error::bad_input("--config is for a scenario or a dump; a server has its own"))
            }
            None => client::explain(&first.to_string_lossy(), &server, options.common.output),
            Some(pod) if kube => show(
                options.common.output,
                &kube::dump(first, scheduler_name, options.config.as_deref(), &options.common)
                    .explain(&pod)?,
            ),
            Some(gang) => simulate::explain(&first, &gang, until, &options),
        },
        Command::Replay(Trace::Jobs(args)) => replay::run(&args, JobLog::csv),
        Command::Replay(Trace::Slurm(args)) => replay::run(&args, JobLog::sacct),
        Command::Replay(Trace::Kube { dump, scheduler_name, options }) => show(
            options.common.output,
            &kube::dump(dump, scheduler_name, options.config.as_deref(), &options.common).replay()?,
        ),
        Command::Replay(Trace::Openb { pods, nodes, seed, runs, options }) => {
            simulate::pack(&pods, &nodes, seed.into()..u64::from(seed) + u64::from(runs), &options)
        }
        Command::Replay(Trace::Swf { log, processors, options }) => {
            let trace = processors.map(u64::from).into_iter().fold(Swf::new(&log), Swf::processors);
            simulate::run(&log, &options, false, |simulator| trace.scenario(simulator))
        }
        Command::Replay(Trace::Itp { jobs, topology, hosts, options }) => {
            let trace =
                hosts.map(|hosts| hosts as usize).into_iter().fold(Itp::new(&jobs, topology), Itp::hosts);
            simulate::run(&jobs, &options, false, |simulator| trace.scenario(simulator))
        }
        Command::Kube(args) => kube::schedule(args),
        Command::Yunikorn(args) => yunikorn::serve(args),
        Command::Serve(args) => service::serve(args),
        Command::Backup { file, data } => service::backup(&data, &file),
        Command::Restore { file, data, without_log } => service::restore(&data, &file, without_log),
        Command::Submit { file, job, dry_run, remote } => {
            client::submit(file.as_deref(), &job, dry_run, &remote)
        }
        Command::Edit { target, edits } => client::act("edit", &target, &edits),
        Command::Hold(target) => client::act("hold", &target, &serde_json::Map::new()),
        Command::Release(target) => client::act("release-hold", &target, &serde_json::Map::new()),
        Command::Cancel(target) => client::act("cancel", &target, &serde_json::Map::new()),
        Command::Usage(args) => client::usage::run(&args),
        Command::Token(command) => client::tokens::run(command),
        Command::Delete { gang, server } => client::delete(&gang, &server),
        Command::Status { gang, remote } => client::status(gang.as_deref(), &remote),
        Command::Convert { file, partition } if partition.is_some() || yunikorn::is_its_file(&file)? => {
            let conversion = posse_yunikorn::convert(file, partition.as_deref())?;
            warn(&[conversion.warnings, conversion.left_out].concat());
            print(|out| out.write_all(conversion.toml.as_bytes()))
        }
        Command::Convert { file, .. } => {
            let conversion = posse_kube::convert(file)?;
            warn(&conversion.warnings);
            print(|out| out.write_all(conversion.toml.as_bytes()))
        }
        Command::Check { config } => {
            warn(&match yunikorn::is_its_file(&config)? {
                true => posse_yunikorn::convert(&config, None)?.warnings,
                false => posse_kube::check(&config)?,
            });
            print(|out| writeln!(out, "{} is valid.", config.display()))
        }
        Command::Schema { file } => {
            let schema = match file {
                FileKind::Config => posse_sim::config_schema(),
                FileKind::Scenario => posse_sim::scenario_schema(),
            };
            print(|out| out.write_all(schema.as_bytes()))
        }
        Command::Completions { shell } => {
            // The generator panics if it cannot write, so it gets a buffer.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "posse", &mut script);
            print(|out| out.write_all(&script))
        }
    }
}
