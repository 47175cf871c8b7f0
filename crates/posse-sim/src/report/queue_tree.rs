//! The queue tree as text.

use std::collections::HashMap;
use std::fmt;

use posse::{Name, QueueResource, QueueState, QueueStatus, Total};

use super::Report;
use posse_wire::text::{MAX_ROWS, rest, table};

impl Report {
    /// A lone queue with no quota has nothing to add to the cluster's figures.
    pub(super) fn write_queues(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if matches!(&self.queues[..], [only] if !only.resources.values().any(has_quota)) {
            return Ok(());
        }
        let mut depths: HashMap<&Name, usize> = HashMap::new();
        let mut rows = Vec::new();
        for queue in self.queues.iter().take(MAX_ROWS) {
            let depth = queue.parent.as_ref().map_or(0, |parent| depths[parent] + 1);
            depths.insert(&queue.name, depth);
            rows.extend(rows_of(queue, depth));
        }
        let header = [
            "QUEUE",
            "RUNNING",
            "WAITING",
            "RESOURCE",
            "GUARANTEE",
            "CAPABILITY",
            "DESERVED",
            "USAGE",
            "REAL CAPACITY",
            "BACKLOG",
        ];
        table(f, header, rows.into_iter())?;
        rest(f, self.queues.len(), "queues")
    }
}

fn has_quota(resource: &QueueResource) -> bool {
    resource.capability.or(resource.stated).is_some() || resource.guarantee > Total::default()
}

/// As `2 held`, `8 lent` or `2 held, 6 lent`. What a stated share has above the guarantee is lent.
fn guarantee(queue: &QueueStatus, of: &QueueResource) -> String {
    let held = if queue.lends { 0 } else { of.guarantee.thousandths() };
    let lent = of.stated.unwrap_or(of.guarantee).thousandths() - held;
    let parts = [(held, "held"), (lent, "lent")].into_iter().filter(|(amount, _)| *amount > 0);
    let parts: Vec<_> =
        parts.map(|(amount, how)| format!("{:#} {how}", Total::from_thousandths(amount))).collect();
    if parts.is_empty() { "-".to_owned() } else { parts.join(", ") }
}

/// A row for each resource that the queue has to do with. The first also names the queue.
fn rows_of(queue: &QueueStatus, depth: usize) -> Vec<[String; 10]> {
    let matters =
        |(_, of): &(&Name, &QueueResource)| has_quota(of) || of.usage.max(of.backlog) > Total::default();
    let row = |(name, of): (&Name, &QueueResource)| {
        let mut row: [String; 10] = Default::default();
        (row[3], row[4]) = (name.to_string(), guarantee(queue, of));
        let amounts =
            [of.capability, Some(of.deserved), Some(of.usage), Some(of.real_capacity), Some(of.backlog)];
        row[5..].clone_from_slice(
            &amounts.map(|amount| amount.map_or("-".to_owned(), |amount| format!("{amount:#}"))),
        );
        row
    };
    let mut rows: Vec<[String; 10]> = queue.resources.iter().filter(matters).map(row).collect();
    rows.resize(rows.len().max(1), Default::default());
    let state = if queue.state == QueueState::Open { String::new() } else { format!(" ({})", queue.state) };
    rows[0][0] = format!("{}{}{state}", "  ".repeat(depth), queue.name);
    (rows[0][1], rows[0][2]) = (queue.running.to_string(), queue.waiting.to_string());
    rows
}
