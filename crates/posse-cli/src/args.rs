//! The command line. The doc comments here are the help text.

use std::net::SocketAddr;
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
    /// Say why a gang of a scenario or a pod of a cluster waits, or what room it chose from
    Explain {
        /// A TOML file, or JSON if its name ends in .json. With --kube, the output of `kubectl get ... -A -o json`
        #[arg(value_name = "SCENARIO|DUMP")]
        file: PathBuf,
        /// The gang's name. With --kube, NAMESPACE/POD
        #[arg(value_name = "GANG|POD")]
        name: String,
        /// Look at this instant and not at the last
        #[arg(long, value_name = "TIME")]
        until: Option<Seconds>,
        /// Read a Kubernetes cluster's objects
        #[arg(long, conflicts_with = "until")]
        kube: bool,
        /// With --kube, stand in for this scheduler and the pod's [default: every one that has a pod to place]
        #[arg(long, value_name = "NAME", requires = "kube")]
        scheduler_name: Vec<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Run a public workload trace, or a Kubernetes cluster's objects
    #[command(subcommand)]
    Replay(Trace),
    /// Schedule the pods of a Kubernetes cluster
    Kube(Kube),
    /// Serve YuniKorn's scheduler interface over gRPC
    Yunikorn(Yunikorn),
    /// Check a configuration file
    Check {
        /// A TOML file, a volcano-scheduler.conf or a queues.yaml
        config: PathBuf,
    },
    /// Print the TOML for Volcano's or YuniKorn's configuration, and warn of what has no equivalent
    Convert {
        /// A volcano-scheduler.conf or a queues.yaml, or the ConfigMap that holds one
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
    /// Show what posse would bind, evict and leave waiting in a Kubernetes cluster
    Kube {
        /// The output of `kubectl get nodes,pods,... -A -o json`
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
    /// Serve /healthz and /readyz on this address, such as 127.0.0.1:8081
    #[arg(long, value_name = "ADDR")]
    pub(crate) health: Option<SocketAddr>,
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
