use std::fmt;

use posse::{NewNodes, ScaleUp};

use crate::text::{MAX_ROWS, count, rest, table};

/// The answer as a table.
pub fn write_scale_up(of: &ScaleUp, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let all = || of.gangs.iter().flat_map(|gang| gang.nodes.iter().map(move |nodes| (&gang.gang, nodes)));
    let nodes: usize = all().map(|(_, nodes)| nodes.count as usize).sum();
    match of.gangs.len() {
        0 => writeln!(f, "No gang would start with more nodes.")?,
        gangs => writeln!(f, "{} more would start {}.", count(nodes, "node"), count(gangs, "gang"))?,
    }
    let domain = |nodes: &NewNodes| match &nodes.domain {
        Some(domain) => domain.to_string(),
        None => if nodes.new_domain { "a new one" } else { "any" }.to_owned(),
    };
    if nodes > 0 {
        let rows = all()
            .map(|(gang, of)| [gang.to_string(), of.count.to_string(), of.template.to_string(), domain(of)]);
        table(f, ["GANG", "NODES", "TEMPLATE", "DOMAIN"], rows.take(MAX_ROWS))?;
        rest(f, all().count(), "rows")?;
    }
    if !of.hopeless.is_empty() {
        table(
            f,
            ["NO TEMPLATE WOULD START"],
            of.hopeless.iter().take(MAX_ROWS).map(|gang| [gang.to_string()]),
        )?;
        rest(f, of.hopeless.len(), "gangs")?;
    }
    if !of.unexamined.is_empty() {
        writeln!(f, "\nLater in line, and not looked at: {}.", count(of.unexamined.len(), "gang"))?;
    }
    Ok(())
}
