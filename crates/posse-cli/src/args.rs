//! The command line. The doc comments here are the help text.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use posse::Seconds;

/// A gang scheduler: it starts all of a job's tasks together, in the best node group.
#[derive(Parser)]
#[command(
    name = "posse",
    version,
    after_help = "Set RUST_LOG, for example to `debug`, to see the scheduler's log on stderr."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a scenario on a virtual clock
    Simulate {
        /// A TOML file, or JSON if its name ends in .json
        scenario: PathBuf,
        /// Stop at this instant, such as 90s or 1h30m
        #[arg(long, value_name = "TIME")]
        until: Option<Seconds>,
        #[command(flatten)]
        options: Options,
    },
    /// Say why a gang of a scenario waits, or what room it chose from
    Explain {
        /// A TOML file, or JSON if its name ends in .json
        scenario: PathBuf,
        /// The gang's name
        gang: String,
        /// Look at this instant and not at the last
        #[arg(long, value_name = "TIME")]
        until: Option<Seconds>,
        #[command(flatten)]
        options: Options,
    },
    /// Run a public workload trace
    #[command(subcommand)]
    Replay(Trace),
    /// Check a configuration file
    Check {
        /// A TOML file
        config: PathBuf,
    },
    /// Print a JSON Schema, for editors
    Schema {
        /// The kind of file
        file: FileKind,
    },
    /// Print a completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
pub(crate) enum Trace {
    /// Pack Alibaba's openb pods, shuffled and brought to 130% of the GPUs
    Openb {
        /// A pod list, such as openb_pod_list_default.csv
        pods: PathBuf,
        /// The node list, such as openb_node_list_gpu_node.csv
        #[arg(long, value_name = "FILE")]
        nodes: PathBuf,
        /// The first shuffle's seed
        #[arg(long, default_value_t = 42)]
        seed: u32,
        /// How many shuffles, with consecutive seeds
        #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..=1000))]
        runs: u32,
        #[command(flatten)]
        options: Options,
    },
    /// Run a log in the Standard Workload Format
    Swf {
        /// The log, not compressed
        log: PathBuf,
        /// The size of the machine [default: the header's MaxProcs]
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        processors: Option<u32>,
        #[command(flatten)]
        options: Options,
    },
    /// Run Microsoft's ITP jobs on the Lingjun topology
    Itp {
        /// A job list, such as cluster04.csv
        jobs: PathBuf,
        /// The hosts and their switches: topo.csv
        #[arg(long, value_name = "FILE")]
        topology: PathBuf,
        /// Keep only so many hosts, so that jobs queue
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        hosts: Option<u32>,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(Args)]
pub(crate) struct Options {
    /// The scheduler's configuration, in place of the scenario's or the default one
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The form of the result
    #[arg(long, default_value = "text")]
    pub(crate) output: Output,
    /// Threads for the built-in plugins [default: one per core]
    #[arg(long, value_name = "N")]
    pub(crate) threads: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Output {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum FileKind {
    Config,
    Scenario,
}
