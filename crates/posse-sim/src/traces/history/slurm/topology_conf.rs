//! Reads a `topology.conf`, or what `scontrol show topology` prints.

use posse::{FileError, Invalid};
use posse_input::{Source, printable};

use super::Expander;
use super::topology::Group;
use crate::traces::history::inventory::MAX_NODES;
use crate::traces::layout::lines;

const KEYS: [&str; 5] = ["SwitchName", "BlockName", "RingName", "Nodes", "Switches"];
/// These say nothing of which nodes are near each other.
const UNUSED_KEYS: [&str; 7] =
    ["linkspeed", "level", "blocksizes", "blocksize", "blockindex", "ringindex", "size"];

pub(super) fn read(source: &Source) -> Result<Vec<Group>, FileError> {
    let (mut groups, mut expander) = (Vec::new(), Expander::default());
    let mut lines =
        lines(source.text()).map(|(at, line)| (at, line.split('#').next().unwrap_or_default().trim_end()));
    while let Some((at, line)) = lines.next() {
        let mut line = line.to_owned();
        // A backslash carries a line on.
        while line.ends_with('\\') {
            line.pop();
            line.extend(lines.next().map(|(_, next)| next));
        }
        groups.extend(group(at, &line, &mut expander).map_err(|invalid| source.error_at(at, invalid))?);
        if groups.len() > MAX_NODES {
            return Err(source.error_at(at, format!("a topology has at most {MAX_NODES} switches or blocks")));
        }
    }
    if groups.is_empty() {
        return Err(source.error("expected lines such as `SwitchName=s1 Nodes=gpu[01-16]`"));
    }
    Ok(groups)
}

fn group(at: usize, line: &str, expander: &mut Expander) -> Result<Option<Group>, Invalid> {
    // Slurm allows spaces around `=`.
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let (mut named, mut nodes, mut children) = (None, None, None);
    for word in line.split_whitespace() {
        let not_a_pair = || Invalid::new(format!("expected KEY=VALUE, and not `{}`", printable(word, 80)));
        let (key, value) =
            word.split_once('=').map(|(key, value)| (key, value.trim_matches('"'))).ok_or_else(not_a_pair)?;
        match key.to_lowercase().as_str() {
            "switchname" => named = Some(("switch", value)),
            "blockname" => named = Some(("block", value)),
            "ringname" => named = Some(("ring", value)),
            "nodes" => nodes = Some(value),
            "switches" => children = Some(value),
            other if UNUSED_KEYS.contains(&other) => {}
            _ => return Err(Invalid::unknown("key", key, KEYS)),
        }
    }
    let Some((kind, name)) = named else {
        let is_stray = nodes.or(children).is_some();
        return if is_stray { Err(Invalid::new("the line lacks SwitchName or BlockName")) } else { Ok(None) };
    };
    // scontrol lists all the nodes below a higher switch too, and those belong to its leaves.
    let nodes = nodes.filter(|_| children.is_none());
    let mut expand = |list: Option<&str>, key| {
        expander.expand(list.unwrap_or_default()).map_err(|invalid| invalid.under(key))
    };
    Ok(Some(Group {
        at,
        kind,
        name: name.to_owned(),
        nodes: expand(nodes, "Nodes")?,
        children: expand(children, "Switches")?,
    }))
}
