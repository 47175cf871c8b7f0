use std::collections::BTreeMap;
use std::fmt;

use posse::{Name, Seconds, Serviced, Time, WindowStatus};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::seconds;
use crate::text::{MAX_ROWS, first_names, rest, table, when};

/// A time in which nodes take no tasks: one `node`, or each that has the `labels`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Window {
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<BTreeMap<Name, Name>>,
    /// When it begins.
    from: Seconds,
    /// When the nodes take tasks again.
    until: Seconds,
    /// How many nodes it is for now.
    nodes: usize,
    /// The gangs that run on those, and that no estimate ends before it begins.
    gangs: Vec<Name>,
}

impl Window {
    /// Windows, the first to begin first.
    pub fn all(statuses: impl IntoIterator<Item = WindowStatus>) -> Vec<Self> {
        let of = |WindowStatus { window, nodes, gangs, .. }| {
            let (node, labels) = match window.nodes {
                Serviced::Node(node) => (Some(node), None),
                Serviced::Labels(labels) => (None, Some(labels)),
            };
            Self { node, labels, from: seconds(window.from), until: seconds(window.until), nodes, gangs }
        };
        let mut windows: Vec<Self> = statuses.into_iter().map(of).collect();
        windows.sort_by_key(|window| window.from);
        windows
    }

    /// Writes a table, unless there are none.
    pub fn write_all(windows: &[Self], now: Time, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |of: &Self| {
            let labels = of.labels.iter().flatten().map(|(key, value)| format!("{key}={value}"));
            let named: Vec<String> = of.node.iter().map(ToString::to_string).chain(labels).collect();
            let named = if named.is_empty() { "*".to_owned() } else { named.join(",") };
            let gangs = if of.gangs.is_empty() { "nothing".to_owned() } else { first_names(&of.gangs) };
            [named, of.nodes.to_string(), when(of.from, now), when(of.until, now), gangs]
        };
        if !windows.is_empty() {
            table(
                f,
                ["MAINTENANCE", "NODES", "FROM", "TO", "STILL RUNS THEN"],
                windows.iter().take(MAX_ROWS).map(row),
            )?;
        }
        rest(f, windows.len(), "windows")
    }
}
