//! The arguments of the commands that change a server's gangs and tokens, and that read usage.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use posse::{Quantity, Seconds};

use crate::args::{Remote, Server};

/// A gang of equal tasks.
#[derive(Args)]
#[command(next_help_heading = "A gang without a file")]
pub(crate) struct Job {
    /// GPUs for each task. Less than 1 is a share of one
    #[arg(long, value_name = "N")]
    pub(crate) gpus: Option<Quantity>,
    /// CPUs for each task
    #[arg(long, value_name = "N")]
    pub(crate) cpus: Option<Quantity>,
    /// Memory for each task, such as 64Gi
    #[arg(long, value_name = "SIZE")]
    pub(crate) memory: Option<Quantity>,
    /// Any other resource for each task; may be repeated
    #[arg(long, value_name = "NAME=N", value_parser = pair)]
    pub(crate) request: Vec<(String, String)>,
    /// How many tasks. Those that each ask for less than a node has may share one [default: 1]
    #[arg(long, visible_alias = "replicas", value_name = "N")]
    pub(crate) nodes: Option<u32>,
    /// Start with so few tasks, and grow when there is room [default: all]
    #[arg(long, value_name = "N")]
    pub(crate) min: Option<u32>,
    /// Stay in one domain of this topology level
    #[arg(long, value_name = "LEVEL")]
    pub(crate) within: Option<String>,
    /// Use as few domains of this level as will do
    #[arg(long, value_name = "LEVEL")]
    pub(crate) prefer: Option<String>,
    /// Use only nodes with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub(crate) select: Vec<(String, String)>,
    /// The gang's name [default: one that is made up]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// Its queue
    #[arg(long, value_name = "NAME")]
    pub(crate) queue: Option<String>,
    /// Its user [default: the token's]
    #[arg(long, value_name = "NAME")]
    pub(crate) user: Option<String>,
    /// Higher goes first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub(crate) priority: Option<i32>,
    /// How long it is expected to run
    #[arg(long, value_name = "TIME")]
    pub(crate) estimate: Option<Seconds>,
    /// Stop it once it has run for so long
    #[arg(long, value_name = "TIME")]
    pub(crate) time_limit: Option<Seconds>,
    /// How long its tasks take to stop
    #[arg(long, value_name = "TIME")]
    pub(crate) grace: Option<Seconds>,
    /// How many quick failures in a row are retried, or `unlimited`
    #[arg(long, value_name = "N")]
    pub(crate) retries: Option<String>,
    /// Start once this gang has finished; may be repeated
    #[arg(long, value_name = "GANG")]
    pub(crate) after: Vec<String>,
    /// Do not start until `posse release`
    #[arg(long)]
    pub(crate) hold: bool,
    /// Data for plugins and agents; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub(crate) annotate: Vec<(String, String)>,
    /// What an agent should run. It becomes the annotation `command`, quoted for a shell unless it is one argument
    #[arg(last = true)]
    pub(crate) command: Vec<String>,
}

pub(crate) fn pair(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
    pair.ok_or_else(|| "expected a name, `=` and a value".to_owned())
}

#[derive(Args)]
pub(crate) struct Target {
    /// The gang
    pub(crate) gang: String,
    #[command(flatten)]
    pub(crate) remote: Remote,
}

#[derive(Args, serde::Serialize)]
#[group(required = true, multiple = true)]
pub(crate) struct Edits {
    /// Higher goes first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Move it to this queue
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// How long it is expected to run, from its start; 0 for no estimate
    #[arg(long, value_name = "TIME")]
    estimate: Option<Seconds>,
    /// When it is stopped, from its start; 0 for no limit of its own
    #[arg(long, value_name = "TIME")]
    time_limit: Option<Seconds>,
    /// Finish an elastic gang when the tasks that run have finished
    #[arg(long, num_args = 0, default_missing_value = "true")]
    done_with_running: Option<bool>,
}

#[derive(Args)]
pub(crate) struct Usage {
    /// A scenario to run, in place of asking a server
    pub(crate) scenario: Option<PathBuf>,
    /// What each row stands for
    #[arg(long, default_value = "queue", value_parser = ["queue", "user", "gang"])]
    pub(crate) by: String,
    /// The start: 2026-03-01 (UTC), 2026-03-01T12:00+01:00, or 7d for a week ago. In a scenario, a time such as 2h
    #[arg(long, value_name = "TIME")]
    pub(crate) from: Option<String>,
    /// The end, which is not included [default: now]
    #[arg(long, value_name = "TIME")]
    pub(crate) to: Option<String>,
    /// Only this queue, and those below it
    #[arg(long, value_name = "NAME")]
    pub(crate) queue: Option<String>,
    /// Only this user
    #[arg(long, value_name = "NAME")]
    pub(crate) user: Option<String>,
    /// The form of the result
    #[arg(long, default_value = "text")]
    pub(crate) output: UsageOutput,
    #[command(flatten)]
    pub(crate) server: Server,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum UsageOutput {
    Text,
    Json,
    Csv,
}

#[derive(Subcommand)]
pub(crate) enum Token {
    /// Make a token and print it. It replaces any other of its name
    Create {
        /// A name by which to revoke it
        name: String,
        #[command(flatten)]
        scope: Scope,
        /// With --user: the group that its gangs are charged to
        #[arg(long, value_name = "NAME", requires = "user", conflicts_with_all = ["read", "node", "admin"])]
        group: Option<String>,
        /// With --user: a queue that it may use; may be repeated [default: all]
        #[arg(long, value_name = "NAME", requires = "user", conflicts_with_all = ["read", "node", "admin"])]
        queue: Vec<String>,
        #[command(flatten)]
        server: Server,
    },
    /// List the names and the scopes
    List(Remote),
    /// Revoke a token
    Revoke {
        /// Its name
        name: String,
        #[command(flatten)]
        server: Server,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Scope {
    /// It only reads
    #[arg(long)]
    pub(crate) read: bool,
    /// It submits as this user, and changes only this user's gangs
    #[arg(long, value_name = "NAME")]
    pub(crate) user: Option<String>,
    /// It acts for this node
    #[arg(long, value_name = "NAME")]
    pub(crate) node: Option<String>,
    /// It does everything
    #[arg(long)]
    pub(crate) admin: bool,
}
