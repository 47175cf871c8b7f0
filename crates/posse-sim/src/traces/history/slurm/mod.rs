//! Slurm's formats.

mod hostlist;
mod resources;
pub(super) mod sacct;
pub(super) mod scontrol;
pub(super) mod topology;
mod topology_conf;
mod topology_yaml;

pub(super) use hostlist::Expander;
pub(super) use resources::add_gres;

use super::notes::Notes;

/// A node's state on the day of the list says little of the time of the log, so every node is taken as up.
pub(super) fn note_state(node: &str, state: &str, notes: &mut Notes) {
    let state = state.to_lowercase();
    if ["down", "drain", "drng", "fail", "maint", "future", "futr"].iter().any(|word| state.contains(word)) {
        notes.node(node, "Out of service in the list of nodes, and taken as up");
    }
}
