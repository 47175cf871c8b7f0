//! The commands that replay a cluster's own history. The doc comments here are the help text.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use posse_sim::traces::{DateOrder, DecimalMark, JobLog};

use crate::args::Trial;
use crate::error::Error;
use crate::simulate;

#[derive(Args)]
pub(crate) struct Log {
    /// The jobs. Any of the files may be a .gz
    file: PathBuf,
    /// The nodes: a CSV file, or the output of `sinfo` or `scontrol show node`
    #[arg(long, value_name = "FILE", required_unless_present = "node_group")]
    nodes: Option<PathBuf>,
    /// Add equal nodes, such as 16:gpu=8,cpu=96,memory=768Gi or gpu[01-16]:gpu=8; may be repeated
    #[arg(long, value_name = "NODES:RESOURCES")]
    node_group: Vec<String>,
    /// Slurm's topology.conf or topology.yaml
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Keep each job in one domain of this topology level, such as rack
    #[arg(long, value_name = "LEVEL")]
    within: Option<String>,
    /// Read a field from this column, as in submit=Created; with no name, leave it out; may be repeated
    #[arg(long, value_name = "FIELD=NAME", value_parser = pair)]
    column: Vec<(String, String)>,
    /// The unit of a field's bare numbers, as in duration=min or memory=GiB; may be repeated
    #[arg(long, value_name = "FIELD=UNIT", value_parser = pair)]
    unit: Vec<(String, String)>,
    /// The columns of a file of jobs that has no header, with commas between them
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    header: Vec<String>,
    /// What comes first in 01/02/2026 [default: what the file's other dates show]
    #[arg(long, value_name = "ORDER")]
    dates: Option<Order>,
    /// The mark before a fraction, which settles what 1,234 means
    #[arg(long, value_name = "MARK")]
    decimal: Option<Mark>,
    /// The zone of times that have no offset, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    #[command(flatten)]
    options: Trial,
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    DayFirst,
    MonthFirst,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mark {
    Point,
    Comma,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (field, value) = text.split_once('=').ok_or("expected a field, `=` and a value")?;
    Ok((field.trim().to_owned(), value.trim().to_owned()))
}

/// `open` says which format the file has.
pub(crate) fn run(args: &Log, open: fn(PathBuf) -> JobLog) -> Result<(), Error> {
    let mut log = open(args.file.clone()).header(&args.header);
    log = args.nodes.iter().fold(log, JobLog::nodes);
    log = args.node_group.iter().fold(log, JobLog::node_group);
    log = args.topology.iter().fold(log, JobLog::topology);
    log = args.within.iter().fold(log, JobLog::within);
    log = args.time_zone.iter().fold(log, JobLog::time_zone);
    log = args.column.iter().fold(log, |log, (field, column)| log.column(field, column));
    log = args.unit.iter().fold(log, |log, (field, unit)| log.unit(field, unit));
    log = match args.dates {
        Some(Order::DayFirst) => log.dates(DateOrder::DayFirst),
        Some(Order::MonthFirst) => log.dates(DateOrder::MonthFirst),
        None => log,
    };
    log = match args.decimal {
        Some(Mark::Point) => log.decimal(DecimalMark::Point),
        Some(Mark::Comma) => log.decimal(DecimalMark::Comma),
        None => log,
    };
    simulate::compare(&args.file, &args.options, false, |simulator, page| {
        let history = log.read(simulator)?;
        match page {
            Some((page, label)) => history.replay_onto(page, label, simulator),
            None => history.replay(simulator),
        }
    })
}
