//! Nodes from a flag, such as `16:gpu=8,cpu=96` or `gpu[01-16]:gpu=8`.

use posse::{Invalid, Name};

use super::inventory::{Inventory, MAX_NODES, Machine, possible_levels};
use super::job::{CPU, GPU, MEMORY};
use super::numbers::{Numbers, thousandths};
use super::slurm::Expander;

const KEYS: [&str; 5] = ["gpu", "cpu", "memory", "model", "partition"];

/// `number` tells this group's nodes from those of another. `levels` are the configuration's.
pub(super) fn add(
    inventory: &mut Inventory,
    group: &str,
    number: usize,
    levels: &[Name],
) -> Result<(), Invalid> {
    let (which, settings) = group.split_once(':').unwrap_or((group, ""));
    let names = match which.trim().parse::<u64>() {
        Ok(count) if (1..=MAX_NODES as u64).contains(&count) => {
            (0..count).map(|index| format!("group{number}-{index}")).collect()
        }
        Err(_)
            if !which.trim().is_empty()
                && !which.contains('=')
                && (group.contains(':') || which.contains('[')) =>
        {
            Expander::default().expand(which)?
        }
        _ => {
            return Err(Invalid::new(format!(
                "expected from 1 to {MAX_NODES} nodes and what each has, as in 16:gpu=8,cpu=96,memory=768Gi"
            )));
        }
    };
    let possible = possible_levels(levels);
    let mut machine = Machine::default();
    for setting in settings.split(',').filter(|setting| !setting.trim().is_empty()) {
        let (key, value) =
            setting.split_once('=').ok_or_else(|| Invalid::new("expected KEY=VALUE, as in gpu=8"))?;
        set(&mut machine, key.trim(), value.trim(), &possible)?;
    }
    let is_stated = |level: &Name| machine.domains.contains_key(level) || inventory.levels.contains(level);
    inventory.levels = possible.into_iter().filter(is_stated).collect();
    names.iter().try_for_each(|name: &String| inventory.add(name, &machine))
}

fn set(machine: &mut Machine, key: &str, value: &str, levels: &[Name]) -> Result<(), Invalid> {
    let number = || Numbers::PLAIN.number(value).and_then(thousandths).map_err(|invalid| invalid.under(key));
    match key.to_lowercase().as_str() {
        "gpu" | "gpus" => machine.amounts[GPU] = number()?,
        "cpu" | "cpus" => machine.amounts[CPU] = number()?,
        "memory" | "mem" if !value.ends_with(char::is_alphabetic) => {
            return Err(Invalid::new("the size has no unit; write it as in 768Gi").under(key));
        }
        "memory" | "mem" => {
            let size = Numbers::PLAIN.size(value, None, key).and_then(thousandths);
            machine.amounts[MEMORY] = size.map_err(|invalid| invalid.under(key))?;
        }
        "model" => machine.add_models([value])?,
        "partition" => machine.join_partitions(value)?,
        _ if levels.iter().any(|level| level == key) => _ = machine.domains.insert(key.into(), value.into()),
        _ => {
            return Err(Invalid::unknown(
                "key",
                key,
                KEYS.into_iter().chain(levels.iter().map(Name::as_str)),
            ));
        }
    }
    Ok(())
}
