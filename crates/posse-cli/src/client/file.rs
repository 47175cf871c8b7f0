//! The file that `posse submit` sends.

use std::collections::BTreeSet;
use std::path::Path;

use posse::{FileError, Name};
use posse_model::forms::{GangForm, NodeForm, names};
use posse_wire::text::MAX_ROWS;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

type Table = Map<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound = "N: Deserialize<'de>, G: Deserialize<'de>")]
struct Lists<N, G> {
    #[serde(default = "Vec::new")]
    nodes: Vec<N>,
    #[serde(default = "Vec::new")]
    gangs: Vec<G>,
    #[serde(rename = "$schema")]
    _schema: Option<IgnoredAny>,
    config: Option<Value>,
    events: Option<Value>,
    until: Option<Value>,
}

pub(crate) struct File {
    pub(crate) nodes: Vec<Table>,
    pub(crate) gangs: Vec<Table>,
    /// The nodes and the gangs, with each count spelled out.
    pub(crate) totals: [usize; 2],
    pub(crate) first_gangs: Vec<Name>,
    pub(crate) warnings: Vec<String>,
}

/// The entries are read as such too, so that an error has its line.
pub(crate) fn read(path: &Path) -> Result<File, FileError> {
    let (document, mut left_out) = (posse_wire::read_document(path)?, BTreeSet::new());
    let whole: Table = document.decode()?;
    let (typed_nodes, typed_gangs, mut nodes, mut gangs) =
        if whole.contains_key("name") || whole.contains_key("roles") {
            (Vec::new(), vec![document.decode()?], Vec::new(), vec![whole])
        } else {
            let (typed, plain): (Lists<NodeForm, GangForm>, Lists<Table, Table>) =
                (document.decode()?, document.decode()?);
            let others = [("config", plain.config), ("events", plain.events), ("until", plain.until)];
            left_out.extend(others.into_iter().filter_map(|(key, value)| value.map(|_| key)));
            (typed.nodes, typed.gangs, plain.nodes, plain.gangs)
        };
    for entry in nodes.iter_mut().chain(&mut gangs) {
        left_out.extend(["at", "duration"].into_iter().filter(|key| entry.remove(*key).is_some()));
    }
    let copies = |count: Option<u32>| count.unwrap_or(1) as usize;
    let left_out = Vec::from_iter(left_out).join("`, `");
    Ok(File {
        nodes,
        gangs,
        totals: [
            typed_nodes.iter().map(|node| copies(node.count)).sum(),
            typed_gangs.iter().map(|gang| copies(gang.count)).sum(),
        ],
        first_gangs: typed_gangs
            .iter()
            .flat_map(|gang| names(&gang.name, gang.count))
            .take(MAX_ROWS)
            .collect(),
        warnings: (!left_out.is_empty())
            .then(|| {
                format!(
                    "only a simulation reads `{left_out}`, so that is not sent; a server has its own --config"
                )
            })
            .into_iter()
            .collect(),
    })
}
