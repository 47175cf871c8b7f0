//! Refuses a what-if about something that is not there. A host's batch may hold such late news, which changes
//! nothing, but a misspelt name in a question would get an answer that looks right.

use foldhash::HashSet;
use posse_model::{Invalid, Name, Node, Serviced};

use crate::api::Change;
use crate::api::change::ChangeKind;
use crate::state::{Record, Refusal};

pub(super) fn check(record: &Record, changes: &[Change]) -> Result<(), Refusal> {
    if changes.is_empty() {
        return Ok(());
    }
    let store = &record.nodes.store;
    let mut nodes: Vec<&Node> = store.nodes().iter().map(|node| store.node(node)).collect();
    let (mut names, mut gangs): (HashSet<&Name>, HashSet<&Name>) =
        (nodes.iter().map(|node| node.name()).collect(), HashSet::default());
    for Change(change) in changes {
        match change {
            ChangeKind::PutNode(node) => {
                nodes.push(node);
                names.insert(node.name());
            }
            ChangeKind::Submit(spec, _) => _ = gangs.insert(spec.info.name()),
            _ => {}
        }
    }
    let find_node = |name: &Name| match names.contains(name) {
        true => Ok(()),
        false => Err(Invalid::unknown("node", name, nodes.iter().map(|node| node.name())).under("node")),
    };
    for (at, Change(change)) in changes.iter().enumerate() {
        let (name, checked) = match change {
            ChangeKind::Gang(gang, _) if !gangs.contains(gang) && record.gangs.find(gang).is_none() => {
                return Err(Refusal::UnknownGang(gang.clone()));
            }
            ChangeKind::EditNode(node, _) | ChangeKind::RemoveNode(node) => (node.clone(), find_node(node)),
            ChangeKind::Maintain(window) => {
                let is_known = match &window.nodes {
                    Serviced::Node(node) => find_node(node),
                    labels if nodes.iter().any(|node| labels.includes(node)) => Ok(()),
                    Serviced::Labels(_) => Err(Invalid::new("no node has them all").under("labels")),
                };
                ("maintenance".into(), is_known.and_then(|()| window.check_ends_after(record.now)))
            }
            _ => continue,
        };
        checked.map_err(|invalid| Refusal::Invalid(at, name, invalid))?;
    }
    Ok(())
}
