//! The warnings of one conversion: each once, and bounded in length and number.

use posse_input::{advice, printable};

const MAX_WARNINGS: usize = 200;
const MAX_WARNING_BYTES: usize = 500;
const MAX_QUOTED_BYTES: usize = 80;

#[derive(Default)]
pub(super) struct Warnings {
    lines: Vec<String>,
}

impl Warnings {
    pub(super) fn add(&mut self, text: impl AsRef<str>) {
        let line = printable(text.as_ref(), MAX_WARNING_BYTES);
        if !self.has_overflowed() && !self.lines.contains(&line) {
            let is_last = self.lines.len() == MAX_WARNINGS;
            self.lines.push(if is_last {
                format!("warnings after the first {MAX_WARNINGS} are left out")
            } else {
                line
            });
        }
    }

    /// `place` follows the name, and starts with a space unless it is empty.
    pub(super) fn unknown<'a>(
        &mut self,
        what: &str,
        name: &str,
        place: &str,
        choices: impl IntoIterator<Item = &'a str>,
    ) {
        let start = format!("unknown {what} {}{place} is ignored;", quoted(name));
        // The search for the nearest name is the slow part of a file full of junk.
        if !self.has_overflowed() && !self.lines.iter().any(|line| line.starts_with(&start)) {
            self.add(format!("{start} {}", advice(name, choices)));
        }
    }

    pub(super) fn into_lines(self) -> Vec<String> {
        self.lines
    }

    fn has_overflowed(&self) -> bool {
        self.lines.len() > MAX_WARNINGS
    }
}

/// A name or value from the file, fit for a warning.
pub(super) fn quoted(text: &str) -> String {
    format!("`{}`", printable(text, MAX_QUOTED_BYTES))
}
