//! The command line. The doc comments here are the help text.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use posse::Seconds;

use crate::client::args::{Edits, Job, Target, Token, Usage};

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
        /// Also say when each gang that waits at the end would start
        #[arg(long)]
        forecast: bool,
        #[command(flatten)]
        options: Trial,
    },
    /// Say whose start a change would move, and who would be evicted: on a server, in a scenario, or in a Kubernetes dump
    WhatIf(Box<crate::what_if::Args>),
    /// Say why a gang or a pod waits: on a server, in a scenario, or in a Kubernetes dump
    #[command(
        override_usage = "posse explain GANG [--server URL]\n       posse explain SCENARIO GANG\n       posse explain --kube DUMP NAMESPACE/POD"
    )]
    Explain(Explain),
    /// Run your own jobs from a CSV file or from Slurm, a public trace, or a Kubernetes cluster's objects
    #[command(subcommand)]
    Replay(Trace),
    /// Schedule the pods of a Kubernetes cluster
    Kube(Kube),
    /// Serve YuniKorn's scheduler interface over gRPC
    Yunikorn(Yunikorn),
    /// Run the scheduler as a service, with a dashboard
    Serve(Serve),
    /// Copy a server's record to a file, while the server runs or not
    Backup {
        /// A file that does not exist yet
        file: PathBuf,
        /// The server's data folder
        #[arg(long, value_name = "DIR")]
        data: PathBuf,
    },
    /// Make a backup the record of a server that is stopped
    Restore {
        /// What `posse backup` wrote
        file: PathBuf,
        /// The server's data folder. The record that it has is moved to a folder inside it
        #[arg(long, value_name = "DIR")]
        data: PathBuf,
        /// Take a posse.db that was copied without its log, and so lacks the latest changes
        #[arg(long)]
        without_log: bool,
    },
    /// Send a gang, or a file's nodes and gangs, to a server
    #[command(
        override_usage = "posse submit FILE [--dry-run]\n       posse submit --gpus N [--nodes N] [OPTIONS] [-- COMMAND...]"
    )]
    Submit {
        /// One gang, or a scenario's `nodes` and `gangs`: TOML, or JSON if its name ends in .json
        #[arg(required_unless_present_any = ["gpus", "cpus", "memory", "request"], conflicts_with = "Job")]
        file: Option<PathBuf>,
        /// Say where each gang would go by itself, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        remote: Remote,
        #[command(flatten)]
        job: Box<Job>,
    },
    /// Change a server's gang in place
    Edit {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        edits: Edits,
    },
    /// Keep a server's gang from starting
    Hold(Target),
    /// End the hold of a server's gang
    Release(Target),
    /// End a server's gang as cancelled, and keep its status
    Cancel(Target),
    /// Show when each of a server's waiting gangs will start
    Forecast(Remote),
    /// Ask a server which nodes would start its waiting gangs
    ScaleUp(Remote),
    /// List, add or remove a server's maintenance windows
    Maintain(crate::client::maintenance::Args),
    /// Show what gangs have used, lost and waited: on a server, or in a scenario
    Usage(Usage),
    /// Make, list and revoke a server's tokens
    #[command(subcommand)]
    Token(Token),
    /// Show a server's gangs and queues, or one gang
    Status {
        /// The gang
        gang: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Cancel a server's gang if it is live, and free its name
    Delete {
        /// The gang
        gang: String,
        #[command(flatten)]
        server: Server,
    },
    /// Check a configuration file
    Check {
        /// A TOML file, a volcano-scheduler.conf or a queues.yaml
        config: PathBuf,
    },
    /// Print the TOML for Volcano's or YuniKorn's configuration, and warn of what has no equivalent
    Convert {
        /// A volcano-scheduler.conf or a queues.yaml, or a ConfigMap or Helm values that hold one
        file: PathBuf,
        /// The partition of a queues.yaml [default: the first]
        #[arg(long, value_name = "NAME")]
        partition: Option<String>,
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
    /// Run the jobs in a CSV file, and compare their waits with those that it records
    #[command(
        after_help = "The fields of a job: name, submit, start, end, duration, wait, limit, nodes, gpus, cpus, memory, gpus-per-node, \
                      cpus-per-node, memory-per-node, model, partition, queue, user, priority.\n\
                      Those of a node: node-name, node-count, node-gpus, node-cpus, node-memory, node-gres, node-model, node-partition, node-state."
    )]
    Jobs(Box<crate::replay::Log>),
    /// Run the jobs that Slurm's sacct printed, and compare their waits with those that they had
    #[command(after_help = "To make the files:\n  \
        sacct -a -X -P -S 2026-03-01 -o JobID,User,Account,Partition,Submit,Eligible,Start,End,Elapsed,Timelimit,State,ReqTRES,AllocTRES > sacct.txt\n  \
        scontrol show node > nodes.txt")]
    Slurm(Box<crate::replay::Log>),
    /// Show what posse would bind, evict and leave waiting in a Kubernetes cluster
    Kube {
        /// The output of `kubectl get nodes,pods,... -A -o json` or `-o yaml`, which may be a .gz
        dump: PathBuf,
        /// Stand in for this scheduler; may be repeated [default: every one that has a pod to place]
        #[arg(long, value_name = "NAME")]
        scheduler_name: Vec<String>,
        #[command(flatten)]
        options: Options,
    },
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
        options: Trial,
    },
    /// Run a log in the Standard Workload Format
    Swf {
        /// The log, which may be a .gz
        log: PathBuf,
        /// The size of the machine [default: the header's MaxProcs, or else its MaxNodes]
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        processors: Option<u32>,
        #[command(flatten)]
        options: Trial,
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
        options: Trial,
    },
}

#[derive(Args)]
pub(crate) struct Kube {
    /// The cluster [default: as for kubectl, or else the one that posse runs in]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// Take the pods with this schedulerName; may be repeated [default: posse]
    #[arg(long, value_name = "NAME")]
    pub(crate) scheduler_name: Vec<String>,
    /// posse's TOML or a volcano-scheduler.conf, read again when it changes
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The Lease that replicas compete for [default: the first scheduler name]
    #[arg(long, value_name = "NAME")]
    pub(crate) lease_name: Option<String>,
    /// Its namespace [default: the client's]
    #[arg(long, value_name = "NAME")]
    pub(crate) lease_namespace: Option<String>,
    /// How long a standby waits for a silent leader [default: 15s]
    #[arg(long, value_name = "TIME")]
    pub(crate) lease_duration: Option<Seconds>,
    /// Serve only /healthz and /readyz here, with no token
    #[arg(long, value_name = "ADDR")]
    pub(crate) health: Option<SocketAddr>,
    /// Serve the dashboard, the status API and the metrics here. Any address but loopback needs POSSE_TOKEN
    #[arg(long, value_name = "ADDR")]
    pub(crate) http: Option<SocketAddr>,
}

#[derive(Args)]
pub(crate) struct Yunikorn {
    /// Where to listen. Any address but loopback needs the three TLS files
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3333")]
    pub(crate) listen: SocketAddr,
    /// The queues.yaml for a resource manager that sends none
    #[arg(long, value_name = "FILE")]
    pub(crate) queues: Option<PathBuf>,
    /// posse's TOML, for topology levels and other settings
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The server's certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_client_ca"])]
    pub(crate) tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub(crate) tls_key: Option<PathBuf>,
    /// The authority that has signed the clients' certificates
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub(crate) tls_client_ca: Option<PathBuf>,
    /// Serve the dashboard, the status API and the metrics here. Any address but loopback needs POSSE_TOKEN
    #[arg(long, value_name = "ADDR")]
    pub(crate) http: Option<SocketAddr>,
}

#[derive(Args)]
pub(crate) struct Serve {
    /// Where to listen. Any address but loopback needs POSSE_TOKEN
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7700")]
    pub(crate) listen: SocketAddr,
    /// The folder for the record [default: none, so that nothing outlasts the process]
    #[arg(long, value_name = "DIR")]
    pub(crate) data: Option<PathBuf>,
    /// The configuration, read again at POST /v1/reload
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Explain {
    /// The gang's name, or before that a scenario or a dump
    #[arg(value_name = "FILE|GANG")]
    pub(crate) first: PathBuf,
    /// The name of the gang in that file. With --kube, NAMESPACE/POD
    #[arg(value_name = "GANG|POD")]
    pub(crate) name: Option<String>,
    /// Look at this instant and not at the last
    #[arg(long, value_name = "TIME", requires = "name")]
    pub(crate) until: Option<Seconds>,
    /// Read the output of `kubectl get ... -A -o json` or `-o yaml`
    #[arg(long, conflicts_with = "until", requires = "name")]
    pub(crate) kube: bool,
    /// With --kube, stand in for this scheduler and the pod's [default: every one that has a pod to place]
    #[arg(long, value_name = "NAME", requires = "kube")]
    pub(crate) scheduler_name: Vec<String>,
    #[command(flatten)]
    pub(crate) server: Server,
    #[command(flatten)]
    pub(crate) options: Options,
}

#[derive(Args)]
pub(crate) struct Server {
    /// The address of `posse serve`, or of another command's --http. POSSE_TOKEN is sent if it is set
    #[arg(
        long,
        value_name = "URL",
        env = "POSSE_SERVER",
        hide_env_values = true,
        default_value = "http://127.0.0.1:7700"
    )]
    pub(crate) server: String,
}

#[derive(Args)]
pub(crate) struct Remote {
    #[command(flatten)]
    pub(crate) server: Server,
    /// The form of the result
    #[arg(long, default_value = "text")]
    pub(crate) output: Output,
}

#[derive(Args)]
pub(crate) struct Trial {
    /// The scheduler's configuration, in place of the scenario's or the default one. Give two to compare them
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Vec<PathBuf>,
    /// Also write a page with a timeline, utilisation, lost work, shares and waits
    #[arg(long, value_name = "FILE.html")]
    pub(crate) report: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Args)]
pub(crate) struct Options {
    /// The scheduler's configuration, in place of the scenario's or the default one
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Args)]
pub(crate) struct Common {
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
