use std::fmt;

use posse::{GangNodes, NewNodes, ScaleUp};

use crate::text::{MAX_ROWS, count, rest, table};

/// The answer as a table.
pub fn write_scale_up(of: &ScaleUp, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let nodes: usize = of.gangs.iter().flat_map(|gang| &gang.nodes).map(|nodes| nodes.count as usize).sum();
    match of.gangs.len() {
        0 => writeln!(f, "No gang would start with more nodes.")?,
        gangs => writeln!(f, "{} would start {}.", count(nodes, "more node"), count(gangs, "gang"))?,
    }
    let domain = |nodes: &NewNodes| match &nodes.domain {
        Some(domain) => domain.to_string(),
        None => if nodes.new_domain { "a new one" } else { "any" }.to_owned(),
    };
    let mut rows = Vec::new();
    for GangNodes { gang, nodes, .. } in &of.gangs {
        rows.extend(
            nodes
                .iter()
                .map(|of| [gang.to_string(), of.count.to_string(), of.template.to_string(), domain(of)]),
        );
        rows.extend(nodes.is_empty().then(|| [gang, "0", "-", "on those above"].map(str::to_owned)));
    }
    if !rows.is_empty() {
        table(f, ["GANG", "NODES", "TEMPLATE", "DOMAIN"], rows.iter().take(MAX_ROWS).cloned())?;
        rest(f, rows.len(), "rows")?;
    }
    if !of.hopeless.is_empty() {
        let rows = of.hopeless.iter().map(|of| [of.gang.to_string(), of.why.clone()]);
        table(f, ["NO TEMPLATE WOULD START", "WHY"], rows.take(MAX_ROWS))?;
        rest(f, of.hopeless.len(), "gangs")?;
    }
    if !of.unexamined.is_empty() {
        writeln!(f, "\nLater in line, and not looked at: {}.", count(of.unexamined.len(), "gang"))?;
    }
    Ok(())
}
