//! Nodes from a table: a CSV file, or what `sinfo` prints.

use posse::{Invalid, Name};
use posse_input::Source;

use super::JobLog;
use super::columns::{Cells, Columns, Field, is_blank};
use super::inventory::{Inventory, MAX_NODES, Machine, possible_levels};
use super::job::{CPU, GPU, MEMORY};
use super::names::Spellings;
use super::notes::Notes;
use super::numbers::{MIB, Numbers, SIZE_UNITS, thousandths};
use super::slurm::{self, Expander};
use crate::Error;
use crate::traces::layout::Layout;
use crate::traces::sheet::{Sheet, csv_layouts};

pub(super) const FIELDS: &[Field] = &[
    Field::new("node-name", "nodelist hostnames name node nodename hostname host nodeid machine id"),
    Field::new("node-count", "count nodes nodecount numnodes quantity"),
    Field::new("node-gpus", "gpus gpu ngpus numgpus numgpu gpunum gpucount gpuspernode"),
    Field::new(
        "node-cpus",
        "cpus cpu ncpus numcpus numcpu cpunum cpucount cpuspernode cputot vcpus cpucores cores",
    ),
    Field::measured("node-memory", "memory mem ram realmemory=mib memorypernode", SIZE_UNITS),
    Field::new("node-gres", "gres"),
    Field::new("node-model", "gpumodel gputype model"),
    Field::new("node-partition", "partition partitions"),
    Field::new("node-state", "state"),
];

pub(super) fn read(
    log: &JobLog,
    source: &Source,
    levels: &[Name],
    notes: &mut Notes,
) -> Result<Inventory, Error> {
    let (is_known, mut layouts) = (log.choices.recogniser(FIELDS), csv_layouts());
    // Spaces come last, since they would cut a CSV file's `GPU count` into two known names.
    if Sheet::find(source, &layouts, &is_known)?.keys.iter().filter(|key| is_known(key)).count() < 2 {
        layouts.push(Layout::Spaces);
    }
    let mut sheet = Sheet::find(source, &layouts, is_known)?;
    let is_sinfo = sheet.keys.iter().any(|key| key == "nodelist" || key == "hostnames");
    if is_sinfo && sheet.layout == Layout::Spaces {
        sheet.free_text = sheet.column("reason")?;
    }
    let columns = Columns::find(&sheet, FIELDS, &log.choices)?;
    if !columns.has("node-name") && !columns.has("node-count") {
        let cause = "no column has a usual name for a node's name or for a count of nodes; name one with --column node-name=NAME";
        return Err(sheet.refuse_header(cause).into());
    }

    let mut inventory = Inventory::default();
    for level in possible_levels(levels) {
        inventory.levels.extend(sheet.column(&level)?.map(|_| level));
    }
    if !is_sinfo {
        notes.add(columns.describe(&sheet, "nodes", &inventory.levels));
    }
    let numbers = if is_sinfo { Numbers::PLAIN } else { log.numbers(&sheet) };
    let (mut expander, mut domains, mut rows) = (Expander::default(), Spellings::default(), 0);
    sheet.each(|row| {
        let cells = columns.of(row);
        let count = cells.read("node-count", |text, _| numbers.count(text))?;
        rows += 1;
        // sinfo lists a partition that has no nodes too.
        if count == Some(0) {
            return Ok(());
        }
        cells.check_length()?;
        let mut machine = machine(&cells, numbers, is_sinfo)?;
        for level in inventory.levels.iter().filter(|level| !row.text(level).is_empty()) {
            machine.domains.insert(level.clone(), domains.first(row.text(level)));
        }
        let list = match cells.text("node-name") {
            "" if columns.has("node-name") => return Err(cells.refuse("node-name", "the cell is empty")),
            "" => format!("node{rows}"),
            list => list.to_owned(),
        };
        let is_list = is_sinfo || (list.contains(['[', ',']) && !list.contains(' '));
        let listed = if is_list { expander.expand(&list) } else { Ok(vec![list]) };
        let listed = listed.map_err(|invalid| cells.refuse("node-name", invalid))?;
        for name in copies(listed, count, is_sinfo).map_err(|invalid| cells.refuse("node-count", invalid))? {
            if inventory.find(&name).is_none() {
                slurm::note_state(&name, cells.text("node-state"), notes);
                if columns.has("node-gpus") && is_blank(cells.text("node-gpus")) {
                    notes.node(&name, "No value for node-gpus, which is taken as 0");
                }
            }
            if is_sinfo { inventory.add_or_join(&name, &machine) } else { inventory.add(&name, &machine) }?;
        }
        Ok(())
    })?;
    Ok(inventory)
}

/// One name with a count stands for so many nodes. A list has to agree with its count, which shows if it was cut short.
fn copies(listed: Vec<String>, count: Option<u32>, is_sinfo: bool) -> Result<Vec<String>, Invalid> {
    match (&listed[..], count.map(|count| count as usize)) {
        (_, None) => Ok(listed),
        (_, Some(count)) if count == listed.len() => Ok(listed),
        (_, Some(count)) if count > MAX_NODES => {
            Err(Invalid::new(format!("a cluster has at most {MAX_NODES} nodes")))
        }
        ([name], Some(count)) if !is_sinfo => {
            Name::from(name).check()?;
            Ok((0..count).map(|index| format!("{name}-{index}")).collect())
        }
        _ => Err(Invalid::new(format!("the list of names has {}", listed.len()))),
    }
}

fn machine(cells: &Cells<'_>, numbers: Numbers, is_sinfo: bool) -> Result<Machine, Invalid> {
    let mut machine = Machine::default();
    for (resource, field) in [(CPU, "node-cpus"), (GPU, "node-gpus"), (MEMORY, "node-memory")] {
        let amount = cells.read(field, |text, unit| {
            if is_sinfo && text.ends_with('+') {
                return Err(Invalid::new("sinfo has put nodes that differ in one row; run it with -N -e"));
            }
            let unit = unit.or(is_sinfo.then_some(MIB));
            thousandths(if resource == MEMORY {
                numbers.size(text, unit, field)?
            } else {
                numbers.number(text)?
            })
        })?;
        machine.amounts[resource] = amount.unwrap_or(0);
    }
    cells.read("node-gres", |text, _| slurm::add_gres(&mut machine, text))?;
    cells.read("node-model", |text, _| machine.add_models([text]))?;
    cells.read("node-partition", |text, _| machine.join_partitions(text))?;
    Ok(machine)
}
