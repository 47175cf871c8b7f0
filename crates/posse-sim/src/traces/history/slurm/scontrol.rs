//! Nodes from what `scontrol show node` prints, with `-o` or without.

use std::collections::HashMap;

use posse::{FileError, Invalid};
use posse_input::{Source, printable};

use super::resources::{self, add_gres};
use crate::traces::history::inventory::{Inventory, Machine};
use crate::traces::history::job::{CPU, MEMORY};
use crate::traces::history::notes::Notes;
use crate::traces::history::numbers::thousandths;
use crate::traces::layout::lines;
use crate::traces::sheet::MAX_ROWS_ABOVE_HEADER;

const NAME: &str = "NodeName";
const KEYS: [&str; 8] =
    [NAME, "CPUEfctv", "CPUTot", "RealMemory", "MemSpecLimit", "Gres", "Partitions", "State"];
/// The rest of such a line is an administrator's text, which may look like keys.
const FREE_TEXT: [&str; 3] = ["Reason", "Comment", "Extra"];

/// A node's values by key, each with the byte at which its line begins.
type Entry<'a> = HashMap<&'static str, (usize, &'a str)>;

pub(in crate::traces::history) fn is_its_output(source: &Source) -> bool {
    lines(source.text()).take(MAX_ROWS_ABOVE_HEADER).any(|(_, line)| pairs(line).any(|(key, _)| key == NAME))
}

fn pairs(line: &str) -> impl Iterator<Item = (&'static str, &str)> {
    let all = line.split_whitespace().filter_map(|word| word.split_once('='));
    all.take_while(|(key, _)| !FREE_TEXT.contains(key))
        .filter_map(|(key, value)| Some((*KEYS.iter().find(|known| known.eq_ignore_ascii_case(key))?, value)))
}

pub(in crate::traces::history) fn read(source: &Source, notes: &mut Notes) -> Result<Inventory, FileError> {
    let has_partitions =
        lines(source.text()).any(|(_, line)| pairs(line).any(|(key, _)| key == "Partitions"));
    let all =
        lines(source.text()).flat_map(|(at, line)| pairs(line).map(move |(key, value)| (key, (at, value))));
    let (mut all, mut inventory) = (all.skip_while(|(key, _)| *key != NAME).peekable(), Inventory::default());
    while let Some((_, (at, name))) = all.next() {
        let entry: Entry<'_> = std::iter::from_fn(|| all.next_if(|(key, _)| *key != NAME)).collect();
        if let Some(key) = ["CPUTot", "RealMemory"].iter().find(|key| !entry.contains_key(**key)) {
            let cause = format!("this node has no {key}; expected the whole output of `scontrol show node`");
            return Err(source.error_at(at, cause));
        }
        let machine = machine(source, &entry)?;
        if has_partitions && machine.partitions.is_empty() {
            notes.node(name, "Left out, in no partition");
            continue;
        }
        super::note_state(name, entry.get("State").map_or("", |(_, state)| state), notes);
        inventory.add(name, &machine).map_err(|invalid| source.error_at(at, invalid))?;
    }
    Ok(inventory)
}

fn machine(source: &Source, entry: &Entry<'_>) -> Result<Machine, FileError> {
    let mut machine = Machine::default();
    // What a node sets aside for the system comes second, so that it changes the total.
    for key in ["CPUTot", "CPUEfctv", "RealMemory", "MemSpecLimit", "Gres", "Partitions"] {
        let Some((at, value)) = entry.get(key) else { continue };
        set(&mut machine, key, value)
            .map_err(|invalid| source.error_at(*at, format!("{key}={}: {invalid}", printable(value, 80))))?;
    }
    Ok(machine)
}

fn set(machine: &mut Machine, key: &str, value: &str) -> Result<(), Invalid> {
    let memory = || resources::memory(value, None).and_then(thousandths);
    match key {
        "CPUTot" | "CPUEfctv" => machine.amounts[CPU] = thousandths(resources::count(value)?)?,
        "RealMemory" => machine.amounts[MEMORY] = memory()?,
        "MemSpecLimit" => machine.amounts[MEMORY] = (machine.amounts[MEMORY] - memory()?).max(0),
        "Gres" => add_gres(machine, value)?,
        _ => machine.join_partitions(value)?,
    }
    Ok(())
}
