//! Usage as a table, for a terminal and for a spreadsheet.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use posse::{Name, Total, Usage, UsageBy, UsageRow};

/// Hours of a resource, for reading. Only those of bytes are large enough to need a unit.
pub fn shown_hours(hours: f64) -> String {
    const LEAST_WITH_UNIT: f64 = (64 << 20) as f64;
    if hours >= LEAST_WITH_UNIT {
        format!("{:#}", Total::from_thousandths((hours * 1000.0) as u128))
    } else if hours > 0.0 && hours < 0.01 {
        "<0.01".to_owned()
    } else {
        format!("{hours:.2}").trim_end_matches('0').trim_end_matches('.').to_owned()
    }
}

/// Rows with the same columns: first those of names, then those of figures.
pub struct UsageTable {
    /// Such as `queue`, `gangs`, `wait_hours`, `gpu_hours` and `lost_gpu_hours`.
    pub header: Vec<String>,
    /// The names and the figures of each row.
    pub rows: Vec<(Vec<Option<Name>>, Vec<f64>)>,
}

impl UsageTable {
    /// With two columns for each resource that any row has.
    pub fn of(usage: &Usage, by: UsageBy) -> Self {
        let has =
            |row: &UsageRow| row.used_hours.keys().chain(row.lost_hours.keys()).cloned().collect::<Vec<_>>();
        let resources: BTreeSet<Name> = usage.rows.iter().flat_map(has).collect();
        let keys: &[&str] = match by {
            UsageBy::Gang => &["gang", "queue", "user"],
            UsageBy::User => &["user"],
            _ => &["queue"],
        };
        let mut header: Vec<String> =
            keys.iter().chain(&["gangs", "wait_hours"]).map(|key| (*key).to_owned()).collect();
        header.extend(
            resources.iter().flat_map(|name| [format!("{name}_hours"), format!("lost_{name}_hours")]),
        );
        let row = |row: &UsageRow| {
            let name = |key: &&str| match *key {
                "gang" => row.gang.clone(),
                "queue" => row.queue.clone(),
                _ => row.user.clone(),
            };
            let hours = |of: &BTreeMap<Name, f64>, name| of.get(name).copied().unwrap_or(0.0);
            let by_resource = resources
                .iter()
                .flat_map(|name| [hours(&row.used_hours, name), hours(&row.lost_hours, name)]);
            (
                keys.iter().map(name).collect(),
                [row.gangs as f64, row.wait_hours].into_iter().chain(by_resource).collect(),
            )
        };
        Self { header, rows: usage.rows.iter().map(row).collect() }
    }

    /// Writes it as CSV. Text that a spreadsheet would run as a formula gets a `'` before it.
    pub fn write_csv(&self, out: impl std::io::Write) -> std::io::Result<()> {
        let as_text = |text: &str| {
            let is_formula =
                text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
            format!("{}{text}", if is_formula { "'" } else { "" })
        };
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(self.header.iter().map(|title| as_text(title)))?;
        for (names, figures) in &self.rows {
            let names = names.iter().map(|name| as_text(name.as_deref().unwrap_or_default()));
            csv.write_record(names.chain(figures.iter().map(f64::to_string)))?;
        }
        csv.flush()
    }
}

impl fmt::Display for UsageTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |(names, figures): &(Vec<Option<Name>>, Vec<f64>)| {
            let names = names.iter().map(|name| name.as_deref().unwrap_or("-").to_owned());
            names.chain(figures.iter().copied().map(shown_hours)).collect::<Vec<_>>()
        };
        let header = self.header.iter().map(|title| title.replace('_', " ").to_uppercase());
        crate::text::wide_table(f, header, self.rows.iter().map(row))
    }
}
