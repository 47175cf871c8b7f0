//! Jobs from any CSV file.

use posse::Invalid;
use posse_input::Source;

use super::JobLog;
use super::columns::{Cells, Columns, Field, is_blank};
use super::job::{CPU, Demand, GPU, LoggedJob, MEMORY, ONE, TimeReader};
use super::notes::Notes;
use super::numbers::{Numbers, SIZE_UNITS, TIME_UNITS, thousandths};
use crate::Error;
use crate::traces::sheet::{Sheet, csv_layouts};

pub(super) const FIELDS: &[Field] = &[
    Field::new("name", "jobid id job jobname name jobnumber"),
    Field::measured(
        "submit",
        "submit submittime submitted submittedat submittedtime submitdate submission submissiontime timesubmit arrival \
         arrivaltime arrived queued queuedat created createdat createtime creationtime creationtimestamp",
        TIME_UNITS,
    ),
    Field::measured(
        "start",
        "start starttime started startedat startdate timestart scheduledtime",
        TIME_UNITS,
    ),
    Field::measured(
        "end",
        "end endtime ended endedat enddate timeend finish finishtime finished finishedat completedat completiontime",
        TIME_UNITS,
    ),
    Field::measured("duration", "duration runtime elapsed elapsedtime elapsedraw executiontime", TIME_UNITS),
    Field::measured("wait", "wait waittime waited waitingtime", TIME_UNITS),
    Field::measured(
        "limit",
        "timelimit timelimitraw=min limit estimate requestedtime reqtime walltime",
        TIME_UNITS,
    ),
    Field::new("nodes", "nodes nnodes numnodes nodecount nodenum numberofnodes reqnodes allocnodes"),
    Field::new(
        "gpus",
        "gpus gpu ngpus numgpus numgpu gpunum gpucount numberofgpus totalgpus reqgpus gpusrequested",
    ),
    Field::new(
        "cpus",
        "cpus cpu ncpus numcpus numcpu cpunum cpucount numberofcpus totalcpus alloccpus reqcpus cores cpucores vcpus processors",
    ),
    Field::measured("memory", "memory mem ram totalmemory reqmem", SIZE_UNITS),
    Field::new("gpus-per-node", "gpuspernode gpupernode"),
    Field::new("cpus-per-node", "cpuspernode cpupernode corespernode"),
    Field::measured("memory-per-node", "memorypernode mempernode", SIZE_UNITS),
    Field::new("model", "gpumodel gputype"),
    Field::new("partition", "partition"),
    Field::new("queue", "queue team account project"),
    Field::new("user", "user username userid owner"),
    Field::new("priority", "priority"),
];

/// The fields of each resource: for the whole job, and for each of its nodes.
const AMOUNTS: [(usize, &str, &str); 3] =
    [(CPU, "cpus", "cpus-per-node"), (GPU, "gpus", "gpus-per-node"), (MEMORY, "memory", "memory-per-node")];

pub(super) fn read(log: &JobLog, source: &Source, notes: &mut Notes) -> Result<Vec<LoggedJob>, Error> {
    let sheet = log.sheet(source, &csv_layouts(), FIELDS)?;
    let columns = Columns::find(&sheet, FIELDS, &log.choices)?;
    check_columns(&sheet, &columns)?;
    notes.add(columns.describe(&sheet, "jobs", &[]));
    let numbers = log.numbers(&sheet);
    let times = TimeReader::new(log, &sheet, &columns, numbers)?;
    let (mut jobs, mut rows) = (Vec::new(), 0);
    sheet.each(|row| {
        let cells = columns.of(row);
        cells.check_length()?;
        rows += 1;
        let name = cells.name("name").unwrap_or_else(|| format!("job-{rows}"));
        let Some(times) = times.read(&cells, &name, notes)? else { return Ok(()) };
        for (_, total, each) in AMOUNTS {
            if [total, each].iter().any(|field| columns.has(field))
                && [total, each].iter().all(|field| is_blank(cells.text(field)))
            {
                notes.job(&name, &format!("No value for {total}, which is taken as 0"));
            }
        }
        let (demand, priority) =
            (demand(&cells, numbers)?, cells.read("priority", |text, _| priority(text, numbers))?);
        let (queue, user) = (cells.name("queue"), cells.name("user"));
        jobs.push(LoggedJob { name, times, demand, queue, user, priority: priority.unwrap_or(0) });
        Ok(())
    })?;
    Ok(jobs)
}

fn check_columns(sheet: &Sheet<'_>, columns: &Columns) -> Result<(), Error> {
    let has_size = columns.has("nodes")
        || AMOUNTS.iter().any(|(_, total, each)| columns.has(total) || columns.has(each));
    let has_run_time = columns.has("duration") || (columns.has("start") && columns.has("end"));
    let needed = [
        (columns.has("submit"), "when a job was submitted", "submit"),
        (has_run_time, "how long a job ran, nor its start and its end", "duration"),
        (has_size, "a job's gpus, cpus, memory or nodes", "gpus"),
    ];
    let Some((_, what, field)) = needed.iter().find(|(is_there, ..)| !is_there) else { return Ok(()) };
    let cause = format!(
        "no column has a usual name for {what}; name one with --column {field}=NAME, or give --header if the file has none"
    );
    Err(sheet.refuse_header(cause).into())
}

fn demand(cells: &Cells<'_>, numbers: Numbers) -> Result<Demand, Invalid> {
    let lowercase = |field| cells.name(field).filter(|name| !is_blank(name)).map(|name| name.to_lowercase());
    let mut demand = Demand {
        nodes: cells.read("nodes", |text, _| numbers.count(text))?.filter(|nodes| *nodes > 0),
        partition: lowercase("partition"),
        model: lowercase("model"),
        ..Demand::default()
    };
    for (resource, total, each) in AMOUNTS {
        let read = |field, times: u32| {
            cells.read(field, |text, unit| {
                let amount =
                    if resource == MEMORY { numbers.size(text, unit, field) } else { numbers.number(text) };
                let amount = thousandths(amount? * f64::from(times))?;
                if resource == GPU && amount > ONE && amount % ONE != 0 {
                    return Err(Invalid::new("expected whole GPUs, or a part of one"));
                }
                Ok(amount)
            })
        };
        demand.amounts[resource] = read(total, 1)?.or(read(each, demand.nodes.unwrap_or(1))?).unwrap_or(0);
    }
    Ok(demand)
}

fn priority(text: &str, numbers: Numbers) -> Result<i32, Invalid> {
    let size = numbers.count(text.trim_start_matches('-')).ok().and_then(|size| i32::try_from(size).ok());
    let size = size.ok_or_else(|| {
        Invalid::new("expected a whole number; `--column priority=` leaves this column out")
    })?;
    Ok(if text.starts_with('-') { -size } else { size })
}
