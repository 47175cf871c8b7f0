//! Slurm's lists of resources: TRES, such as `cpu=8,gres/gpu=2`, and GRES, such as `gpu:a100:4(S:0-1)`.

use posse::Invalid;

use crate::traces::history::inventory::Machine;
use crate::traces::history::job::GPU;
use crate::traces::history::numbers::{MIB, Numbers, thousandths};

/// Old releases sometimes printed the number by which they know `gpu`.
const GPU_NAMES: [&str; 2] = ["gpu", "7696487"];

/// The amounts are totals for a job, and memory is in bytes.
#[derive(Default)]
pub(super) struct Tres<'a> {
    pub(super) cpus: Option<f64>,
    pub(super) memory: Option<f64>,
    pub(super) nodes: Option<f64>,
    pub(super) gpus: Option<f64>,
    /// The model of the GPUs, if there is just one.
    pub(super) model: Option<&'a str>,
}

/// Slurm writes 2048 as `2K`.
pub(super) fn count(text: &str) -> Result<f64, Invalid> {
    Numbers::PLAIN
        .size(text, Some(1.0), "")
        .map(f64::round)
        .map_err(|_| Invalid::new("expected a count such as 8 or 2K"))
}

pub(super) fn memory(text: &str, unit: Option<f64>) -> Result<f64, Invalid> {
    Numbers::PLAIN.size(text, unit.or(Some(MIB)), "")
}

pub(super) fn tres(list: &str) -> Result<Tres<'_>, Invalid> {
    let (mut tres, mut by_model) = (Tres::default(), Vec::new());
    for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let (name, amount) =
            item.split_once('=').ok_or_else(|| Invalid::new("expected a list such as cpu=8,gres/gpu=2"))?;
        let (kind, model) = name.split_once(':').map_or((name, None), |(kind, model)| (kind, Some(model)));
        let counted = || count(amount).map_err(|invalid| invalid.under(name));
        match (kind.to_lowercase().as_str(), model) {
            ("cpu", _) => tres.cpus = Some(counted()?),
            ("node", _) => tres.nodes = Some(counted()?),
            ("mem", _) => tres.memory = Some(memory(amount, None).map_err(|invalid| invalid.under(name))?),
            ("gres/gpu", None) => tres.gpus = Some(counted()?),
            ("gres/gpu", Some(model)) => by_model.push((model, counted()?)),
            _ => {}
        }
    }
    // The same GPUs are often there twice, with their model and without.
    tres.gpus = tres.gpus.or(by_model.iter().map(|(_, count)| *count).reduce(|sum, count| sum + count));
    tres.model = by_model.first().filter(|_| by_model.len() == 1).map(|(model, _)| *model);
    Ok(tres)
}

/// Each entry for GPUs, with its model and its count if it has them.
type GpuEntries<'a> = Vec<(Option<&'a str>, Option<f64>)>;

fn gpu_entries(list: &str) -> Result<GpuEntries<'_>, Invalid> {
    if list.matches('(').count() != list.matches(')').count() {
        return Err(cut_short());
    }
    // Brackets say which sockets or devices, and may hold commas.
    let mut is_inside = false;
    let items = list.split(|c| {
        is_inside = (is_inside || c == '(') && c != ')';
        !is_inside && c == ','
    });
    let entry = |item| {
        let item = str::split(item, '(').next()?.trim();
        let mut parts: Vec<&str> =
            item.trim_start_matches("gres/").trim_start_matches("gres:").split([':', '=']).collect();
        GPU_NAMES.iter().find(|name| parts[0].eq_ignore_ascii_case(name))?;
        let amount = parts[1..].last().and_then(|last| count(last).ok());
        parts.truncate(parts.len() - usize::from(amount.is_some()));
        Some((parts.get(1).copied().filter(|model| !model.is_empty() && *model != "no_consume"), amount))
    };
    Ok(items.filter_map(entry).collect())
}

fn cut_short() -> Invalid {
    Invalid::new(
        "this seems cut short, since it is not like gpu:a100:4; print it with `sinfo -o`, and no width",
    )
}

/// The GPUs in a job's list. An entry with no count is one.
pub(super) fn gres_gpus(list: &str) -> Result<f64, Invalid> {
    Ok(gpu_entries(list)?.iter().map(|(_, count)| count.unwrap_or(1.0)).sum())
}

/// Gives a node the GPUs in its list.
pub(in crate::traces::history) fn add_gres(machine: &mut Machine, list: &str) -> Result<(), Invalid> {
    let entries = gpu_entries(list)?;
    let gpus: Option<f64> = entries.iter().map(|(_, count)| *count).sum();
    machine.amounts[GPU] = thousandths(gpus.ok_or_else(cut_short)?)?.max(machine.amounts[GPU]);
    machine.add_models(entries.iter().filter_map(|(model, _)| *model))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_counted_once() {
        for (list, expected) in [
            ("cpu=4,gres/gpu:mi100=8,gres/gpu=8", Some(8.0)),
            ("gres/gpu:a=2,gres/gpu:b=1,gres/gpumem=40G,gres/gpuutil=90", Some(3.0)),
            ("billing=4,cpu=4", None),
        ] {
            assert_eq!(tres(list).unwrap().gpus, expected, "{list}");
        }
        for (list, expected) in [
            ("gpu", 1.0),
            ("gpu:v100", 1.0),
            ("hbm:0,gpu:p100:2(IDX:1,3),gpu:k80:1", 3.0),
            ("gpu:2080:4", 4.0),
            ("mps:100", 0.0),
        ] {
            assert_eq!(gres_gpus(list), Ok(expected), "{list}");
        }
    }
}
