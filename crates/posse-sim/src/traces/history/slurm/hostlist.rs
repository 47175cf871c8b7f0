//! Lists of names such as `gpu[01-04,09],login1`.

use posse::Invalid;
use posse_model::limits::NAME_BYTES;

use crate::traces::history::inventory::MAX_NODES;

/// A file may name each node several times, as under several partitions or switches.
const MAX_NAMES_IN_FILE: usize = 5 * MAX_NODES;

/// Spells out the lists of one file. It counts the names, since a short text can stand for very many.
#[derive(Default)]
pub(in crate::traces::history) struct Expander {
    names: usize,
}

impl Expander {
    pub(in crate::traces::history) fn expand(&mut self, list: &str) -> Result<Vec<String>, Invalid> {
        let (mut names, mut is_inside) = (Vec::new(), false);
        let items = list.split(|c: char| {
            is_inside = (is_inside || c == '[') && c != ']';
            !is_inside && (c == ',' || c.is_whitespace())
        });
        for item in items.filter(|item| !item.is_empty()) {
            names.extend(expand_item(item, MAX_NODES - names.len())?);
        }
        self.names += names.len();
        if self.names > MAX_NAMES_IN_FILE {
            return Err(Invalid::new(format!(
                "the lists of one file have at most {MAX_NAMES_IN_FILE} names"
            )));
        }
        Ok(names)
    }
}

fn malformed() -> Invalid {
    Invalid::new("expected a list of names such as gpu[01-04,09],login1")
}

/// An item may have several brackets, as `rack[1-2]n[1-8]` does.
fn expand_item(item: &str, most: usize) -> Result<Vec<String>, Invalid> {
    let (mut parts, mut rest, mut count, mut bytes) = (Vec::new(), item, 1_u64, 0);
    while let Some((text, after)) = rest.split_once('[') {
        let (inside, after) = after.split_once(']').ok_or_else(malformed)?;
        let ranges = inside.split(',').map(range).collect::<Option<Vec<_>>>().ok_or_else(malformed)?;
        count = count.saturating_mul(
            ranges.iter().fold(0, |sum, (first, last, _)| (last - first + 1).saturating_add(sum)),
        );
        bytes += text.len() + ranges.iter().map(|(.., width)| *width).max().unwrap_or(0);
        parts.push((text, ranges));
        rest = after;
    }
    if rest.contains(']') || parts.iter().any(|(text, _)| text.contains(']')) {
        return Err(malformed());
    }
    if count > most as u64 || bytes + rest.len() > NAME_BYTES {
        return Err(Invalid::new(format!(
            "a list has at most {MAX_NODES} names, of up to {NAME_BYTES} bytes"
        )));
    }
    let mut names = vec![String::new()];
    for (text, ranges) in &parts {
        let numbers: Vec<String> = ranges
            .iter()
            .flat_map(|&(first, last, width)| (first..=last).map(move |number| format!("{number:0width$}")))
            .collect();
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{text}{number}")))
            .collect();
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// The first and the last number, and the width that the first is padded to.
fn range(text: &str) -> Option<(u64, u64, usize)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let number = |digits: &str| digits.trim().parse().ok().filter(|_| digits.len() <= 18);
    Some((number(first)?, number(last)?, first.trim().len())).filter(|(first, last, _)| first <= last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_spelt_out_or_refused() {
        for (list, expected) in [
            ("a-n[08-10,21],n[9-10]", Some("a-n08 a-n09 a-n10 a-n21 n9 n10")),
            ("switch.2.[1-2] login", Some("switch.2.1 switch.2.2 login")),
            ("r[1-2]n[1-2]-ib", Some("r1n1-ib r1n2-ib r2n1-ib r2n2-ib")),
            ("n[1-", None),
            ("n1]", None),
            ("n[3-1]", None),
            ("n[a-c]", None),
            ("n[1-99999999999]", None),
            ("a[1-1001]b[1-1000]", None),
        ] {
            let names = Expander::default().expand(list).ok().map(|names| names.join(" "));
            assert_eq!(names.as_deref(), expected, "{list}");
        }
    }
}
