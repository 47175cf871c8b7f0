use std::collections::HashMap;

use posse::{Invalid, Name};

/// Copies in one table, and nodes or gangs in one scenario.
const MAX_COUNT: u64 = 10_000_000;
const COPIES_OFFERED: u32 = 20;

/// The names of a scenario's nodes or gangs. Numbered copies are never spelt out, however many there are.
pub(super) struct Names {
    what: &'static str,
    /// Each with the place of its table.
    single: HashMap<Name, usize>,
    counted: HashMap<Name, (usize, u32)>,
}

impl Names {
    pub(super) fn new<'a>(
        what: &'static str,
        tables: impl Iterator<Item = (&'a Name, Option<u32>)>,
    ) -> Result<Self, Invalid> {
        let mut names = Self { what, single: HashMap::new(), counted: HashMap::new() };
        let mut total = 0;
        let locate =
            |at, key, cause: String| Invalid::new(cause).under(key).under_item(&format!("{what}s"), at);
        let repeated = |at, name: &str| locate(at, "name", format!("the {what} name `{name}` is repeated"));
        let mut singles = Vec::new();
        for (at, (name, count)) in tables.enumerate() {
            total += u64::from(count.unwrap_or(1));
            if total > MAX_COUNT {
                return Err(locate(at, "count", format!("a scenario has at most {MAX_COUNT} {what}s")));
            }
            match count {
                Some(0) => {}
                Some(count) if names.counted.insert(name.clone(), (at, count)).is_some() => {
                    return Err(repeated(at, &format!("{name}-0")));
                }
                Some(_) => {}
                None => singles.push((at, name)),
            }
        }
        for (at, name) in singles {
            if let Some(other) = names.table_of(name) {
                return Err(repeated(at.max(other), name));
            }
            names.single.insert(name.clone(), at);
        }
        Ok(names)
    }

    /// The place of the table that a name comes from.
    pub(super) fn find(&self, name: &str) -> Result<usize, Invalid> {
        self.table_of(name).ok_or_else(|| {
            // Enough copies of each that a list which is cut short says so.
            let copies = |(base, (_, count)): (&Name, &(usize, u32))| {
                let indices = (0..COPIES_OFFERED.min(*count)).chain([count - 1]);
                indices.map(|index| Name::from(format!("{base}-{index}"))).collect::<Vec<_>>()
            };
            let mut choices: Vec<Name> =
                self.single.keys().cloned().chain(self.counted.iter().flat_map(copies)).collect();
            choices.sort_unstable();
            choices.dedup();
            Invalid::unknown(self.what, name, choices).under(self.what)
        })
    }

    fn table_of(&self, name: &str) -> Option<usize> {
        self.single.get(name).copied().or_else(|| {
            let (base, digits) = name.rsplit_once('-')?;
            let (at, count) = self.counted.get(base)?;
            digits
                .parse()
                .is_ok_and(|index: u32| index < *count && index.to_string() == digits)
                .then_some(*at)
        })
    }
}
