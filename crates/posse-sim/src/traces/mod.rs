//! Readers for a cluster's own history and for public workload traces. Each uses the simulator's configuration.

mod history;
mod itp;
mod layout;
mod openb;
mod sheet;
mod swf;

pub use history::{ComparedWaits, DateOrder, DecimalMark, History, JobLog, Replayed, WaitPair};
pub use itp::Itp;
pub use openb::{Openb, Packing, PackingRun};
pub use swf::Swf;

use std::path::Path;

use posse::{FileError, Invalid, Quantity, Time};
use posse_input::Source;

const MAX_FILE_MIB: u64 = 1024;
/// Some 30,000 years, so that sums of times stay far from overflow.
const MAX_NUMBER: u64 = 1_000_000_000_000;

fn read_source(path: &Path) -> Result<Source, FileError> {
    Source::read_unpacked(path, MAX_FILE_MIB)
}

fn at_second(second: u64) -> Time {
    Time::from_millis(second * 1000)
}

/// Digits, or the exact forms `12.0` and `1.2E+01`. `1,000` and `1.000` mean different things in different places.
fn whole_number(text: &str) -> Result<u64, Invalid> {
    let scientific = || {
        let has_exponent = text.contains(['e', 'E']) && text.ends_with(|c: char| c.is_ascii_digit());
        let thousandths =
            text.parse::<Quantity>().ok().filter(|_| has_exponent)?.thousandths().unsigned_abs();
        thousandths.is_multiple_of(1000).then_some(thousandths / 1000)
    };
    let number = text.strip_suffix(".0").unwrap_or(text).parse().ok().or_else(scientific);
    let refusal =
        || Invalid::new(format!("expected a whole number from 0 to {MAX_NUMBER}, with no separators"));
    number.filter(|number| *number <= MAX_NUMBER).ok_or_else(refusal)
}
