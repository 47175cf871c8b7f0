//! Jobs from what `sacct` prints.

use std::collections::HashMap;

use posse::Invalid;
use posse_input::Source;

use super::resources::{self, Tres};
use crate::Error;
use crate::traces::history::JobLog;
use crate::traces::history::columns::{Cells, Columns, Field, is_blank};
use crate::traces::history::job::{Demand, LoggedJob, TimeReader};
use crate::traces::history::notes::Notes;
use crate::traces::history::numbers::{Numbers, SIZE_UNITS, TIME_UNITS, thousandths, whole};
use crate::traces::layout::{Layout, is_rule, lines};
use crate::traces::sheet::{MAX_ROWS_ABOVE_HEADER, Sheet, csv_layouts};

/// Slurm's `Priority` is no field: it changes while a job waits, and gives no right to evict.
pub(in crate::traces::history) const FIELDS: &[Field] = &[
    Field::new("name", "jobid jobidraw"),
    Field::measured("submit", "submit", TIME_UNITS),
    Field::measured("eligible", "eligible", TIME_UNITS),
    Field::measured("start", "start", TIME_UNITS),
    Field::measured("end", "end", TIME_UNITS),
    Field::measured("duration", "elapsedraw=s elapsed=s", TIME_UNITS),
    Field::measured("limit", "timelimit=min timelimitraw=min", TIME_UNITS),
    Field::new("state", "state"),
    Field::new("alloc-tres", "alloctres"),
    Field::new("req-tres", "reqtres"),
    Field::new("alloc-gres", "allocgres"),
    Field::new("req-gres", "reqgres"),
    Field::new("nodes", "nnodes allocnodes reqnodes"),
    Field::new("cpus", "alloccpus ncpus reqcpus"),
    Field::measured("memory", "reqmem", SIZE_UNITS),
    Field::new("partition", "partition"),
    Field::new("queue", "account"),
    Field::new("user", "user uid"),
];

/// Users write these, and sacct prints them as they are, bars and all.
const FREE_TEXT: [&str; 8] =
    ["jobname", "constraints", "comment", "admincomment", "systemcomment", "submitline", "workdir", "extra"];
const GPU_FIELDS: [&str; 4] = ["alloc-tres", "req-tres", "alloc-gres", "req-gres"];
const COMMAND: &str = "sacct -a -X -P -S START -o JobID,User,Account,Partition,Submit,Eligible,Start,End,Elapsed,Timelimit,State,ReqTRES,AllocTRES";

pub(in crate::traces::history) fn read(
    log: &JobLog,
    source: &Source,
    notes: &mut Notes,
) -> Result<Vec<LoggedJob>, Error> {
    let mut sheet = log.sheet(source, &layouts(source), FIELDS)?;
    let columns = Columns::find(&sheet, FIELDS, &log.choices)?;
    check_columns(&sheet, &columns)?;
    sheet.free_text = free_text(&sheet, &columns);
    if !GPU_FIELDS.iter().any(|field| columns.has(field)) {
        notes.add("The log has no AllocTRES or ReqTRES, so no job asks for GPUs.");
    }
    let times = TimeReader::new(log, &sheet, &columns, Numbers::PLAIN)?;
    // Each job with whether it still ran when the log was written.
    let (mut jobs, mut places) = (Vec::<(LoggedJob, bool)>::new(), HashMap::new());
    sheet.each(|row| {
        let cells = columns.of(row);
        cells.check_length()?;
        let name = cells.name("name").ok_or_else(|| cells.refuse("name", "the cell is empty"))?;
        if name.contains('.') {
            notes.leave_out(&name, "as a step of a job that has its own row");
            return Ok(());
        }
        cells.check_whole("name")?;
        if columns.has("start") && is_blank(cells.text("start")) {
            notes.leave_out(&name, "never started");
            return Ok(());
        }
        let Some(times) = times.read(&cells, &name, notes)? else { return Ok(()) };
        let is_running = cells.text("state").eq_ignore_ascii_case("running")
            || (columns.has("end") && is_blank(cells.text("end")));
        if ["queue", "user", "partition"].iter().any(|field| cells.check_whole(field).is_err()) {
            notes.job(&name, "Has an account, user or partition that sacct cut short, so several may count as one; run it with -P");
        }
        let (queue, user) = (cells.name("queue"), cells.name("user"));
        let job = LoggedJob { name, times, demand: demand(&cells)?, queue, user, priority: 0 };
        // Outputs for two periods both have a job that ran in both. The later one has all of its run.
        let run = (job.name.clone(), cells.text("submit").to_owned(), cells.text("start").to_owned());
        let place = *places.entry(run).or_insert(jobs.len());
        match jobs.get_mut(place) {
            Some(earlier) => {
                notes.leave_out(&job.name, "as a repeat of another row");
                if job.times.ran > earlier.0.times.ran { *earlier = (job, is_running);
                }
            }
            None => jobs.push((job, is_running)),
        }
        Ok(())
    })?;
    for (job, _) in jobs.iter().filter(|(_, is_running)| *is_running) {
        notes.job(&job.name, "Still running, and replayed for the time so far");
    }
    Ok(jobs.into_iter().map(|(job, _)| job).collect())
}

/// The output may also have been through a spreadsheet, so CSV is tried too.
fn layouts(source: &Source) -> Vec<Layout> {
    let first_lines = || lines(source.text()).take(MAX_ROWS_ABOVE_HEADER).map(|(_, line)| line);
    match first_lines().find(|line| is_rule(line)) {
        Some(rule) => vec![Layout::under(rule)],
        None if first_lines().any(|line| line.contains("\"|\"")) => csv_layouts(),
        None => [vec![Layout::Bars], csv_layouts()].concat(),
    }
}

/// A row's extra bars can be put down to its free text only if no column that is read lies between two such texts.
fn free_text(sheet: &Sheet<'_>, columns: &Columns) -> Option<usize> {
    let is_free = |key: &String| FREE_TEXT.contains(&key.as_str());
    let (first, last) = (sheet.keys.iter().position(is_free)?, sheet.keys.iter().rposition(is_free)?);
    (sheet.layout == Layout::Bars && !columns.places().any(|at| (first..=last).contains(&at)))
        .then_some(first)
}

fn check_columns(sheet: &Sheet<'_>, columns: &Columns) -> Result<(), Error> {
    let needed = [
        (columns.has("name"), "JobID"),
        (columns.has("submit"), "Submit"),
        (columns.has("duration") || (columns.has("start") && columns.has("end")), "Elapsed"),
        (["alloc-tres", "req-tres", "nodes", "cpus"].iter().any(|field| columns.has(field)), "AllocTRES"),
    ];
    let missing: Vec<&str> = needed.iter().filter(|(is_there, _)| !is_there).map(|(_, name)| *name).collect();
    let cause = match missing.len() {
        0 => return Ok(()),
        count if count == needed.len() => {
            format!("there is no header of sacct's; name the columns with --header, or run `{COMMAND}`")
        }
        _ => format!("the header lacks {}; run `{COMMAND}`", missing.join(", ")),
    };
    Err(sheet.refuse_header(cause).into())
}

/// What a job was given goes before what it asked for, since that is what it kept from others.
fn demand(cells: &Cells<'_>) -> Result<Demand, Invalid> {
    let tres = |field| cells.read(field, |text, _| resources::tres(text)).map(Option::unwrap_or_default);
    let count = |field| {
        Ok::<_, Invalid>(cells.read(field, |text, _| resources::count(text))?.filter(|count| *count > 0.0))
    };
    let gres = |field| cells.read(field, |text, _| resources::gres_gpus(text));
    let (given, asked): (Tres<'_>, Tres<'_>) = (tres("alloc-tres")?, tres("req-tres")?);
    let nodes = given.nodes.or(count("nodes")?).or(asked.nodes);
    let cpus = given.cpus.or(count("cpus")?).or(asked.cpus).unwrap_or(0.0);
    // ReqGRES alone is for each node.
    let asked_gpus = asked.gpus.or(gres("req-gres")?.map(|each| each * nodes.unwrap_or(1.0)));
    let gpus = given.gpus.or(gres("alloc-gres")?).or(asked_gpus).unwrap_or(0.0);
    let requested_memory = cells.read("memory", |text, unit| {
        let times = match text.chars().next_back() {
            Some('n') => nodes.unwrap_or(1.0),
            Some('c') => cpus,
            _ => 1.0,
        };
        Ok(resources::memory(text.trim_end_matches(['n', 'c', '?']), unit)? * times)
    })?;
    let memory = given.memory.or(asked.memory).or(requested_memory).unwrap_or(0.0);
    Ok(Demand {
        amounts: [thousandths(cpus)?, thousandths(gpus)?, thousandths(memory)?, 0],
        nodes: nodes.map(whole).transpose()?.filter(|nodes| *nodes > 0),
        partition: cells.name("partition").map(|name| name.to_lowercase()),
        model: asked.model.map(str::to_lowercase),
    })
}
