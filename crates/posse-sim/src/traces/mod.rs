//! Readers for public workload traces. Each uses the simulator's configuration.

mod itp;
mod openb;
mod sheet;
mod swf;

pub use itp::Itp;
pub use openb::{Openb, Packing, PackingRun};
pub use swf::Swf;

use posse::{Invalid, Time};

/// Some 30,000 years, so that sums of times stay far from overflow.
const MAX_NUMBER: u64 = 1_000_000_000_000;

fn at_second(second: u64) -> Time {
    Time::from_millis(second * 1000)
}

/// Only digits, since `1,000` and `1.000` mean different things in different places.
fn whole_number(text: &str) -> Result<u64, Invalid> {
    let number = text.strip_suffix(".0").unwrap_or(text).parse().ok().filter(|number| *number <= MAX_NUMBER);
    number.ok_or_else(|| {
        Invalid::new(format!("expected a whole number from 0 to {MAX_NUMBER}, with no separators"))
    })
}
