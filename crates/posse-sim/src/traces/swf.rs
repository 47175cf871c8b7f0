use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use posse::{FileError, Gang, Invalid, Node, Role, Time};
use posse_input::{Source, printable};

use super::{at_second, read_source, whole_number};
use crate::scenario::{Batch, Job};
use crate::{Error, Scenario, Simulator};

const FIELDS: usize = 18;
/// The header lines that give the size of the machine, best first.
const SIZE_KEYS: [&str; 2] = ["MaxProcs", "MaxNodes"];

/// A log in the Standard Workload Format. Its processors are one pool, so they become one node's `cpu`.
///
/// A job's size is the processors that it asked for, or else those it got. Its run time is capped at its estimate.
#[derive(Clone, Debug)]
#[must_use]
pub struct Swf {
    log: PathBuf,
    processors: Option<u64>,
}

impl Swf {
    /// The log in this file.
    pub fn new(log: impl Into<PathBuf>) -> Self {
        Self { log: log.into(), processors: None }
    }

    /// Overrides the header's `MaxProcs`, or the `MaxNodes` of one that lacks it.
    pub fn processors(self, processors: u64) -> Self {
        Self { processors: Some(processors), ..self }
    }

    /// Reads the log. Jobs that lack a size or a run time, or are larger than the pool, are counted and left out.
    ///
    /// # Errors
    /// Names the line and the cause.
    pub fn scenario(&self, simulator: &Simulator) -> Result<Scenario, Error> {
        let source = read_source(&self.log)?;
        let (mut sizes, mut jobs, mut numbers, mut offset) = ([None; 2], Vec::new(), HashSet::new(), 0);
        for line in source.text().split(['\n', '\r']) {
            let locate = |invalid| source.error_at(offset, invalid);
            match line.trim().strip_prefix(';').map(|comment| comment.split_once(':')) {
                Some(Some((key, value))) if self.processors.is_none() => {
                    if let Some(at) = SIZE_KEYS.iter().position(|size| key.trim().eq_ignore_ascii_case(size))
                    {
                        sizes[at] = Some((offset, value));
                    }
                }
                None if !line.trim().is_empty() => jobs.push(read_job(line, &mut numbers).map_err(locate)?),
                _ => {}
            }
            offset += line.len() + 1;
        }
        let mut notes = Vec::new();
        let processors = self.processors.map_or_else(|| stated_size(&source, sizes, &mut notes), Ok)?;
        let listed = jobs.len();
        let jobs: Vec<_> =
            jobs.into_iter().flatten().filter(|(size, _)| *size <= processors).map(|(_, job)| job).collect();
        if jobs.is_empty() {
            return Err(source
                .error(format!("none of the {listed} jobs has a run time and a size of at most {processors}"))
                .into());
        }
        let left_out = listed - jobs.len();
        let note = format!(
            "{left_out} of the log's {listed} jobs are left out: they lack a run time or a size, or are too large."
        );
        notes.extend((left_out > 0).then_some(note));
        let nodes = vec![Batch::one(Node::new("pool").resource("cpu", processors), Time::ZERO)];
        Ok(Scenario { config: simulator.config_or_default(), nodes, jobs, notes, ..Scenario::default() })
    }
}

/// `values` has the value of each of the [`SIZE_KEYS`], with the byte at which its line begins.
fn stated_size(
    source: &Source,
    values: [Option<(usize, &str)>; 2],
    notes: &mut Vec<String>,
) -> Result<u64, FileError> {
    for (key, (offset, value)) in SIZE_KEYS.iter().zip(values).filter_map(|(key, value)| Some((key, value?)))
    {
        // The sizes of the machine's partitions may follow in brackets, and -1 is for what is not known.
        let total = value.split('(').next().unwrap_or_default().trim();
        if total.is_empty() || total == "-1" {
            continue;
        }
        let size = whole_number(total).map_err(|invalid| source.error_at(offset, invalid.under(key)))?;
        if *key != SIZE_KEYS[0] {
            notes.push(format!(
                "The header has no MaxProcs, so each of its {size} MaxNodes is taken as one processor; --processors gives another size."
            ));
        }
        return Ok(size);
    }
    Err(source
        .error("the header has no `; MaxProcs:` line, nor `; MaxNodes:`; give the size with --processors"))
}

/// A usable job with its size.
fn read_job(line: &str, numbers: &mut HashSet<u64>) -> Result<Option<(u64, Batch<Job>)>, Invalid> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    if fields.len() != FIELDS {
        return Err(Invalid::new(format!(
            "a job has {FIELDS} fields with spaces between them, not {}; comments start with `;`",
            fields.len()
        )));
    }
    // The format numbers its fields from 1, and writes -1 for what is not known.
    let field = |number: usize| match fields[number - 1] {
        "-1" => Ok(None),
        text => whole_number(text)
            .map(Some)
            .map_err(|invalid| Invalid::new(format!("field {number} = {}: {invalid}", printable(text, 40)))),
    };
    let positive = |number| field(number).map(|value| value.filter(|value| *value > 0));
    let number = field(1)?
        .filter(|number| numbers.insert(*number))
        .ok_or_else(|| Invalid::new("the job number is missing or repeated"))?;
    let (submitted, run_time, size, estimate) =
        (field(2)?, positive(4)?, positive(8)?.or(positive(5)?), positive(9)?);
    let (Some(submitted), Some(run_time), Some(size)) = (submitted, run_time, size) else { return Ok(None) };
    let gang = Gang::new(format!("job-{number}")).role(Role::new("main").request("cpu", size));
    let gang = estimate.map(Duration::from_secs).into_iter().fold(gang, Gang::estimate);
    let duration = Some(Duration::from_secs(run_time.min(estimate.unwrap_or(run_time))));
    Ok(Some((size, Batch::one(Job { gang, duration }, at_second(submitted)))))
}
