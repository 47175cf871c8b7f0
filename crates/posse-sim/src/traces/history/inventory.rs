//! The nodes that a log is replayed on, whatever they were read from.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use posse::{Invalid, Name, Quantity};
use posse_input::printable;
use posse_model::limits::DEVICES_PER_NODE;

use super::job::{Amounts, GPU, ONE};

pub(super) const MAX_NODES: usize = 1_000_000;
/// Of partitions, and of GPU models. Each becomes a label of a node.
pub(super) const MAX_SETS: usize = 400;

/// The topology levels that nodes may state, widest first: the configuration's, or else the usual ones.
pub(super) fn possible_levels(configured: &[Name]) -> Vec<Name> {
    const USUAL: [&str; 10] =
        ["region", "zone", "fabric", "ib", "pod", "spine", "block", "switch", "leaf", "rack"];
    if configured.is_empty() { USUAL.map(Name::from).into() } else { configured.to_vec() }
}

#[derive(Clone, Default)]
pub(super) struct Machine {
    pub(super) amounts: Amounts,
    /// In small letters. A node that states none is in all.
    pub(super) partitions: BTreeSet<Name>,
    /// The same for the models of its GPUs.
    pub(super) models: BTreeSet<Name>,
    /// Its domain at each topology level.
    pub(super) domains: BTreeMap<Name, Name>,
}

impl Machine {
    /// Takes a list with commas. sinfo marks the default partition with a star.
    pub(super) fn join_partitions(&mut self, list: &str) -> Result<(), Invalid> {
        let names = list.split(',').map(|name| name.trim().trim_end_matches('*'));
        add_names(&mut self.partitions, names)
    }

    pub(super) fn add_models<'a>(
        &mut self,
        models: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), Invalid> {
        add_names(&mut self.models, models)
    }
}

fn add_names<'a>(set: &mut BTreeSet<Name>, names: impl IntoIterator<Item = &'a str>) -> Result<(), Invalid> {
    const MAX_NAME_BYTES: usize = 200;
    for name in names.into_iter().filter(|name| !super::columns::is_blank(name)) {
        let name = Name::from(name.to_lowercase());
        name.check()?;
        if name.len() > MAX_NAME_BYTES || (set.insert(name) && set.len() > MAX_SETS) {
            let cause = format!(
                "a node has at most {MAX_SETS} partitions or models, with names of up to {MAX_NAME_BYTES} bytes"
            );
            return Err(Invalid::new(cause));
        }
    }
    Ok(())
}

#[derive(Default)]
pub(super) struct Inventory {
    pub(super) nodes: Vec<(Name, Machine)>,
    places: HashMap<Name, usize>,
    /// The topology levels, widest first.
    pub(super) levels: Vec<Name>,
}

impl Inventory {
    pub(super) fn add(&mut self, name: &str, machine: &Machine) -> Result<(), Invalid> {
        let (name, gpus) = (Name::from(name), machine.amounts[GPU]);
        name.check()?;
        if self.nodes.len() >= MAX_NODES {
            return Err(Invalid::new(format!("a cluster has at most {MAX_NODES} nodes")));
        }
        if gpus % ONE != 0 || gpus / ONE > DEVICES_PER_NODE.into() {
            let gpus = Quantity::from_thousandths(gpus)?;
            return Err(Invalid::new(format!(
                "a node has whole GPUs, at most {DEVICES_PER_NODE}, and not {gpus}"
            )));
        }
        if self.places.insert(name.clone(), self.nodes.len()).is_some() {
            return Err(Invalid::new(format!("the node `{}` is repeated", printable(&name, 80))));
        }
        self.nodes.push((name, machine.clone()));
        Ok(())
    }

    /// For sinfo, which lists a node once for each of its partitions.
    pub(super) fn add_or_join(&mut self, name: &str, machine: &Machine) -> Result<(), Invalid> {
        match self.find(name).filter(|known| known.amounts == machine.amounts) {
            Some(known) => add_names(&mut known.partitions, machine.partitions.iter().map(Name::as_str)),
            None => self.add(name, machine),
        }
    }

    pub(super) fn find(&mut self, name: &str) -> Option<&mut Machine> {
        self.places.get(name).map(|at| &mut self.nodes[*at].1)
    }
}
