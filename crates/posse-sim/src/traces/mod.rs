//! Readers for public workload traces. Each uses the simulator's configuration.

mod itp;
mod openb;
mod sheet;
mod swf;

pub use itp::Itp;
pub use openb::{Openb, Packing, PackingRun};
pub use swf::Swf;

use posse::{Invalid, Quantity, Time};

/// Some 30,000 years, so that sums of times stay far from overflow.
const MAX_NUMBER: u64 = 1_000_000_000_000;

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
