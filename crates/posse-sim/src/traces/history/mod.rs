//! A cluster's own history: its jobs from a CSV file or from Slurm, on its own nodes or on others.

mod assemble;
mod columns;
mod csv_jobs;
mod dates;
mod inventory;
mod job;
mod names;
mod node_group;
mod node_table;
mod notes;
mod numbers;
mod queues;
mod replayed;
mod shapes;
mod slurm;
mod waits;

use std::path::PathBuf;

use jiff::tz::TimeZone;
use posse::{FileError, Invalid, Name};
use posse_input::{Source, printable};

pub use dates::DateOrder;
pub use numbers::DecimalMark;
pub use replayed::{History, Replayed};
pub use waits::{ComparedWaits, WaitPair};

use super::layout::Layout;
use super::read_source;
use super::sheet::Sheet;
use crate::{Error, Simulator};
use columns::{Choices, Field};
use inventory::Inventory;
use notes::Notes;
use numbers::Numbers;

#[derive(Clone, Copy, Debug)]
enum Format {
    Csv,
    Sacct,
}

/// A log of jobs, with the nodes to replay it on. Errors name the flags of `posse replay`, which these methods mirror.
///
/// ```no_run
/// use posse_sim::Simulator;
/// use posse_sim::traces::JobLog;
///
/// let simulator = Simulator::new();
/// let history = JobLog::csv("jobs.csv").node_group("16:gpu=8").read(&simulator)?;
/// println!("{}", history.replay(&simulator)?);
/// # Ok::<(), posse_sim::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct JobLog {
    path: PathBuf,
    format: Format,
    nodes: Option<PathBuf>,
    node_groups: Vec<String>,
    topology: Option<PathBuf>,
    within: Option<Name>,
    header: Vec<String>,
    choices: Choices,
    date_order: Option<DateOrder>,
    decimal_mark: Option<DecimalMark>,
    time_zone: Option<String>,
}

impl JobLog {
    /// A CSV file with a row for each job. Its columns are found by their usual names.
    pub fn csv(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            format: Format::Csv,
            nodes: None,
            node_groups: Vec::new(),
            topology: None,
            within: None,
            header: Vec::new(),
            choices: Choices::default(),
            date_order: None,
            decimal_mark: None,
            time_zone: None,
        }
    }

    /// What Slurm's `sacct` printed.
    pub fn sacct(path: impl Into<PathBuf>) -> Self {
        Self { format: Format::Sacct, ..Self::csv(path) }
    }

    /// Takes nodes from a CSV file, or from what `sinfo` or `scontrol show node` printed.
    pub fn nodes(self, path: impl Into<PathBuf>) -> Self {
        Self { nodes: Some(path.into()), ..self }
    }

    /// Adds equal nodes, such as `16:gpu=8,cpu=96,memory=768Gi` or `gpu[01-16]:gpu=8`.
    pub fn node_group(mut self, group: impl Into<String>) -> Self {
        self.node_groups.push(group.into());
        self
    }

    /// Takes the topology from Slurm's `topology.conf`, or from its `topology.yaml`.
    pub fn topology(self, path: impl Into<PathBuf>) -> Self {
        Self { topology: Some(path.into()), ..self }
    }

    /// Keeps each job in one domain of this level, unless it is too large for any.
    pub fn within(self, level: impl Into<Name>) -> Self {
        Self { within: Some(level.into()), ..self }
    }

    /// Names the columns of a log that has no header. Widths, as in `JobID%20`, are passed over.
    pub fn header(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let bare = |name: &str| name.split('%').next().unwrap_or_default().trim().to_owned();
        Self { header: names.into_iter().map(|name| bare(name.as_ref())).collect(), ..self }
    }

    /// Reads a field, such as `submit`, from this column. An empty name leaves the field out.
    pub fn column(mut self, field: &str, column: &str) -> Self {
        self.choices.columns.insert(field.to_lowercase(), column.to_owned());
        self
    }

    /// Says in which unit a field's bare numbers are, such as `min` or `GiB`.
    pub fn unit(mut self, field: &str, unit: &str) -> Self {
        self.choices.units.insert(field.to_lowercase(), unit.to_owned());
        self
    }

    /// Says whether the day or the month is first, where no date in the log shows it.
    pub fn dates(self, order: DateOrder) -> Self {
        Self { date_order: Some(order), ..self }
    }

    /// Says which mark comes before a fraction.
    pub fn decimal(self, mark: DecimalMark) -> Self {
        Self { decimal_mark: Some(mark), ..self }
    }

    /// Says in which zone, such as `Europe/Berlin`, the times without an offset are. By default they are in UTC.
    pub fn time_zone(self, name: impl Into<String>) -> Self {
        Self { time_zone: Some(name.into()), ..self }
    }

    /// Reads the files. Rows that cannot be replayed are counted in the report's notes, by cause.
    ///
    /// # Errors
    /// Names the file, the line and the cause.
    pub fn read(&self, simulator: &Simulator) -> Result<History, Error> {
        let fields = match self.format {
            Format::Csv => csv_jobs::FIELDS,
            Format::Sacct => slurm::sacct::FIELDS,
        };
        self.choices.check(&[fields, node_table::FIELDS].concat())?;
        let (config, source, mut notes) =
            (simulator.config_or_default(), read_source(&self.path)?, Notes::default());
        let jobs = match self.format {
            Format::Csv => csv_jobs::read(self, &source, &mut notes)?,
            Format::Sacct => slurm::sacct::read(self, &source, &mut notes)?,
        };
        let mut inventory = self.read_nodes(config.levels(), &mut notes)?;
        let mut within = None;
        if let Some(path) = &self.topology {
            within = slurm::topology::read(path)?.label(&mut inventory, &mut notes)?;
        }
        if let Some(level) = self.within.as_ref().filter(|level| !inventory.levels.contains(level)) {
            return Err(Invalid::unknown("topology level", level, &inventory.levels)
                .under("--within")
                .into());
        }
        let history =
            assemble::assemble(jobs, inventory, config, self.within.as_ref().or(within.as_ref()), notes)
                .map_err(|invalid| source.error(invalid))?;
        if history.scenario.jobs.is_empty() {
            return Err(source
                .error(format!("no job can be replayed. {}", history.scenario.notes.join(" ")))
                .into());
        }
        Ok(history)
    }

    fn read_nodes(&self, levels: &[Name], notes: &mut Notes) -> Result<Inventory, Error> {
        let mut inventory = match self.nodes.as_deref().map(read_source).transpose()? {
            Some(source) if slurm::scontrol::is_its_output(&source) => slurm::scontrol::read(&source, notes)?,
            Some(source) => node_table::read(self, &source, levels, notes)?,
            None => Inventory::default(),
        };
        for (group, number) in self.node_groups.iter().zip(1..) {
            node_group::add(&mut inventory, group, number, levels).map_err(|invalid| {
                Invalid::new(format!("--node-group {}: {invalid}", printable(group, 80)))
            })?;
        }
        if inventory.nodes.is_empty() {
            return Err(Invalid::new(
                "there are no nodes; give --nodes FILE, or --node-group 16:gpu=8,cpu=96",
            )
            .into());
        }
        Ok(inventory)
    }

    fn sheet<'a>(
        &self,
        source: &'a Source,
        layouts: &[Layout],
        fields: &[Field],
    ) -> Result<Sheet<'a>, FileError> {
        match &self.header[..] {
            [] => Sheet::find(source, layouts, self.choices.recogniser(fields)),
            names => Sheet::with_header(source, layouts, names),
        }
    }

    fn numbers(&self, sheet: &Sheet<'_>) -> Numbers {
        Numbers { mark: self.decimal_mark, trusts_points: sheet.layout == Layout::Separated(b',') }
    }

    fn zone(&self) -> Result<TimeZone, Invalid> {
        let Some(name) = &self.time_zone else { return Ok(TimeZone::UTC) };
        let cause = || {
            format!(
                "this machine knows no zone `{}`; expected one such as Europe/Berlin",
                printable(name, 80)
            )
        };
        TimeZone::get(name).map_err(|_| Invalid::new(cause()).under("--time-zone"))
    }
}
