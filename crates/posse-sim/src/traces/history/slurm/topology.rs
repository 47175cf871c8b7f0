//! Turns Slurm's switches or blocks into topology levels.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use posse::{FileError, Name};
use posse_input::{Source, printable};
use posse_model::limits::LEVELS;

use super::{topology_conf, topology_yaml};
use crate::traces::history::inventory::Inventory;
use crate::traces::history::notes::Notes;
use crate::traces::layout::lines;
use crate::traces::read_source;

/// A switch, a block or a ring.
pub(super) struct Group {
    /// The byte of the file at which it is defined.
    pub(super) at: usize,
    /// `switch`, `block` or `ring`, which names the level.
    pub(super) kind: &'static str,
    pub(super) name: String,
    pub(super) nodes: Vec<String>,
    pub(super) children: Vec<String>,
}

pub(in crate::traces::history) struct Topology {
    source: Source,
    groups: Vec<Group>,
    /// Which of a file's several topologies this is.
    chosen: Option<String>,
}

pub(in crate::traces::history) fn read(path: &Path) -> Result<Topology, FileError> {
    let source = read_source(path)?;
    // A topology.yaml is a list, and no line of a topology.conf begins as a list does.
    let first = lines(source.text()).map(|(_, line)| line.trim_start()).find(|line| !line.starts_with('#'));
    let (groups, chosen) = match first.is_some_and(|line| line.starts_with(['-', '[', '%'])) {
        true => topology_yaml::read(&source)?,
        false => (topology_conf::read(&source)?, None),
    };
    Ok(Topology { source, groups, chosen })
}

impl Topology {
    /// Gives the nodes their domains. If no switch joins them all, returns the level that Slurm keeps each job in.
    pub(in crate::traces::history) fn label(
        &self,
        inventory: &mut Inventory,
        notes: &mut Notes,
    ) -> Result<Option<Name>, FileError> {
        if let Some(name) = &self.chosen {
            notes.add(format!(
                "Of the file's topologies, `{}` is used for all partitions.",
                printable(name, 80)
            ));
        }
        let Some(first) = self.groups.first() else { return Ok(None) };
        let (paths, mut placed) = (self.paths()?, HashMap::new());
        for (group, path) in self.groups.iter().zip(&paths) {
            for node in &group.nodes {
                if inventory.find(node).is_none() {
                    notes.node(node, "Left out, in the topology but not among the nodes");
                } else if *placed.entry(node.as_str()).or_insert(path) != path {
                    notes.node(node, "Listed again in the topology, and kept where it was first");
                }
            }
        }
        if placed.is_empty() {
            return Err(self
                .source
                .error("it names none of the nodes; with --node-group, give names as in gpu[01-16]:gpu=8"));
        }
        // A shallow branch repeats its leaf, so that every node has a domain at every level.
        let domain = |path: &[&str], depth: usize| Name::from(path[depth.min(path.len() - 1)]);
        let depths = placed.values().map(|path| path.len()).max().unwrap_or(0);
        let is_divided = |depth: &usize| {
            placed.values().map(|path| domain(path, *depth)).collect::<HashSet<_>>().len() > 1
        };
        // A level with one domain for all tells no nodes apart.
        let widest = (0..depths).find(is_divided).unwrap_or(depths - 1);
        let level = |depth: usize| match depths - depth {
            1 => Name::from(first.kind),
            height => format!("{}-{height}", first.kind).into(),
        };
        inventory.levels = (widest..depths).map(level).collect();
        for (name, machine) in &mut inventory.nodes {
            match placed.get(name.as_str()) {
                Some(path) => {
                    machine.domains.extend((widest..depths).map(|depth| (level(depth), domain(path, depth))))
                }
                None => notes.node(name, "Not in the topology"),
            }
        }
        let within = is_divided(&0).then(|| level(0));
        if let Some(level) = &within {
            notes.add(format!(
                "Nothing in the topology joins all nodes, so a job stays in one `{level}` if one can hold it."
            ));
        }
        Ok(within)
    }

    /// For each group, the names from its top switch down to itself. One with several parents is under the first.
    fn paths(&self) -> Result<Vec<Vec<&str>>, FileError> {
        let refuse = |group: &Group, cause: String| {
            self.source
                .error_at(group.at, format!("the {} `{}` {cause}", group.kind, printable(&group.name, 80)))
        };
        let (mut names, mut parents) = (HashSet::new(), HashMap::new());
        for group in &self.groups {
            Name::from(&group.name).check().map_err(|invalid| self.source.error_at(group.at, invalid))?;
            if !names.insert(group.name.as_str()) {
                return Err(refuse(group, "is repeated".into()));
            }
            if group.kind != self.groups[0].kind {
                return Err(refuse(
                    group,
                    format!("follows a {}, and a topology has one kind", self.groups[0].kind),
                ));
            }
        }
        for group in &self.groups {
            for child in &group.children {
                if !names.contains(child.as_str()) {
                    return Err(refuse(
                        group,
                        format!("lists `{}`, which the file does not define", printable(child, 80)),
                    ));
                }
                parents.entry(child.as_str()).or_insert(group.name.as_str());
            }
        }
        let mut paths = Vec::new();
        for group in &self.groups {
            let upward = std::iter::successors(Some(group.name.as_str()), |name| parents.get(name).copied());
            let mut path: Vec<&str> = upward.take(LEVELS + 1).collect();
            if path.len() > LEVELS {
                return Err(refuse(group, format!("is under a cycle of switches, or is over {LEVELS} deep")));
            }
            path.reverse();
            paths.push(path);
        }
        Ok(paths)
    }
}
