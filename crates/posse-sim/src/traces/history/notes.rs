//! What a reader of the result should know about the input.

use posse_input::printable;
use posse_wire::text::count;

/// One kind of case, with how often it was met and where first.
struct Tally {
    noun: &'static str,
    case: String,
    count: usize,
    first: String,
}

#[derive(Default)]
pub(super) struct Notes {
    lines: Vec<String>,
    tallies: Vec<Tally>,
}

impl Notes {
    pub(super) fn add(&mut self, line: impl AsRef<str>) {
        self.lines.push(printable(line.as_ref(), 2000));
    }

    /// Counts a row of the log that is not replayed.
    pub(super) fn leave_out(&mut self, job: &str, why: &str) {
        self.tally("row", job, &format!("Left out, {why}"));
    }

    pub(super) fn job(&mut self, name: &str, case: &str) {
        self.tally("job", name, case);
    }

    pub(super) fn node(&mut self, name: &str, case: &str) {
        self.tally("node", name, case);
    }

    fn tally(&mut self, noun: &'static str, name: &str, case: &str) {
        match self.tallies.iter_mut().find(|tally| tally.case == case) {
            Some(tally) => tally.count += 1,
            None => {
                self.tallies.push(Tally { noun, case: case.to_owned(), count: 1, first: printable(name, 60) })
            }
        }
    }

    pub(super) fn into_lines(self) -> Vec<String> {
        let line = |tally: Tally| {
            let which = if tally.count == 1 { "" } else { "the first is " };
            format!("{}: {} ({which}`{}`).", tally.case, count(tally.count, tally.noun), tally.first)
        };
        self.lines.into_iter().chain(self.tallies.into_iter().map(line)).collect()
    }
}
