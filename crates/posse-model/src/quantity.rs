use std::fmt;
use std::str::FromStr;

use posse_input::printable;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Invalid;
use crate::name::{Scalar, scalar_schema};

const MAX_TEXT_BYTES: usize = 128;
/// Each unit with its powers of 10 and of 1024.
const UNITS: [(&str, i64, u32); 15] = [
    ("Ki", 0, 1),
    ("Mi", 0, 2),
    ("Gi", 0, 3),
    ("Ti", 0, 4),
    ("Pi", 0, 5),
    ("Ei", 0, 6),
    ("n", -9, 0),
    ("u", -6, 0),
    ("m", -3, 0),
    ("k", 3, 0),
    ("M", 6, 0),
    ("G", 9, 0),
    ("T", 12, 0),
    ("P", 15, 0),
    ("E", 18, 0),
];

/// An amount of a resource from 0 to 8 Pi, held exactly in thousandths.
///
/// It converts from integers, decimals and Kubernetes strings (`8`, `0.7`, `"700m"`, `"64Gi"`, `"1e3"`).
/// Finer values round up.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i64);

impl Quantity {
    /// Nothing.
    pub const ZERO: Self = Self(0);
    /// The largest quantity, 8 Pi.
    pub const MAX: Self = Self((8 << 50) * 1000);

    /// A quantity of so many thousandths.
    ///
    /// # Errors
    /// If it is negative or above [`Quantity::MAX`].
    pub fn from_thousandths(thousandths: i64) -> Result<Self, Invalid> {
        Self::in_range(thousandths.into(), &format_args!("{thousandths}m"))
    }

    /// The amount in thousandths.
    #[inline]
    pub const fn thousandths(self) -> i64 {
        self.0
    }

    /// For amounts that are known to be at most the maximum. Debts count as nothing.
    #[inline]
    pub(crate) fn at_least_zero(thousandths: i64) -> Self {
        Self(thousandths.max(0))
    }

    #[inline]
    fn in_range(thousandths: i128, written: &dyn fmt::Display) -> Result<Self, Invalid> {
        match i64::try_from(thousandths) {
            _ if thousandths < 0 => Err(Invalid::new(format!("the quantity {written} is negative"))),
            Ok(exact) if exact <= Self::MAX.0 => Ok(Self(exact)),
            _ => Err(Invalid::new(format!("the quantity {written} is above the limit of 8Pi"))),
        }
    }
}

impl FromStr for Quantity {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let malformed = || {
            let text = printable(text, 40);
            Invalid::new(format!("`{text}` is not a quantity such as 8, 0.5, \"700m\" or \"64Gi\""))
        };
        let trimmed = text.trim();
        let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
        let number = unsigned.trim_end_matches(char::is_alphabetic);
        let unit = &unsigned[number.len()..];
        let (mantissa, exponent) =
            number.trim_end().split_once(['e', 'E']).unwrap_or((number.trim_end(), "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if text.len() > MAX_TEXT_BYTES || digits().next().is_none() || !digits().all(|d| d.is_ascii_digit()) {
            return Err(malformed());
        }
        let exponent: i16 = exponent.parse().map_err(|_| malformed())?;
        let (tens, kibis) = match UNITS.iter().find(|(name, ..)| *name == unit) {
            Some(&(_, tens, kibis)) => (tens, kibis),
            None if unit.is_empty() => (0, 0),
            None => return Err(Invalid::unknown("unit", unit, UNITS.map(|(name, ..)| name))),
        };
        let shift = i64::from(exponent) + tens + 3 - fraction.len() as i64;
        let size = scale(digits().rev().map(|d| u64::from(d - b'0')), 1 << (10 * kibis), shift);
        Self::in_range(if trimmed.starts_with('-') { -size } else { size }, &trimmed)
    }
}

/// `digits * factor * 10^shift`, rounded up and saturating. Long multiplication keeps every digit exact.
fn scale(mut lowest_first: impl Iterator<Item = u64>, factor: u64, shift: i64) -> i128 {
    let (mut result, mut inexact, mut carry) = (0_i128, false, 0_u64);
    for place in shift.. {
        let digit = lowest_first.next();
        if digit.is_none() && carry == 0 {
            break;
        }
        carry += digit.unwrap_or(0) * factor;
        match u32::try_from(place) {
            Ok(place) => {
                result =
                    result.saturating_add(10_i128.saturating_pow(place).saturating_mul((carry % 10).into()))
            }
            Err(_) => inexact |= carry % 10 != 0,
        }
        carry /= 10;
    }
    result.saturating_add(inexact.into())
}

impl TryFrom<&str> for Quantity {
    type Error = Invalid;
    fn try_from(text: &str) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl TryFrom<String> for Quantity {
    type Error = Invalid;
    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl TryFrom<f64> for Quantity {
    type Error = Invalid;
    /// Takes the shortest decimal that reads back as this number, so `0.1` is exactly 100 thousandths.
    fn try_from(real: f64) -> Result<Self, Invalid> {
        format!("{real:?}").parse()
    }
}

macro_rules! from_integer {
    ($($integer:ty),+) => {$(
        impl TryFrom<$integer> for Quantity {
            type Error = Invalid;
            #[inline]
            fn try_from(whole: $integer) -> Result<Self, Invalid> {
                Self::in_range(whole as i128 * 1000, &whole)
            }
        }
    )+};
}
from_integer!(i32, u32, i64, u64, usize);

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Total::from(*self).fmt(f)
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Scalar::parse(deserializer, "a quantity such as 8, 0.5 or \"64Gi\"")
    }
}

scalar_schema!(Quantity, {
    "description": "A number, or a Kubernetes quantity such as \"700m\" or \"64Gi\".",
    "type": ["number", "string"],
    "minimum": 0
});

/// A sum of quantities, wide enough for any cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Total(u128);

impl Total {
    /// A total of so many thousandths.
    pub const fn from_thousandths(thousandths: u128) -> Self {
        Self(thousandths)
    }

    /// The amount in thousandths.
    pub const fn thousandths(self) -> u128 {
        self.0
    }
}

impl From<Quantity> for Total {
    fn from(quantity: Quantity) -> Self {
        Self(quantity.0.unsigned_abs().into())
    }
}

/// Exact, as a Kubernetes quantity. With `{:#}` it is for reading: `44.3` for `44300m`, and `1.3Gi` for its bytes.
impl fmt::Display for Total {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            let whole = self.0 as f64 / 1000.0;
            let units = UNITS[1..6].iter().map(|(unit, _, kibis)| (1024_f64.powi(*kibis as i32), *unit));
            let (size, unit) = units.take_while(|(size, _)| whole >= *size).last().unwrap_or((1.0, ""));
            let digits = format!("{:.3}", whole / size);
            return write!(f, "{}{unit}", digits.trim_end_matches('0').trim_end_matches('.'));
        }
        if !self.0.is_multiple_of(1000) {
            return write!(f, "{}m", self.0);
        }
        let whole = self.0 / 1000;
        // From Mi up, so that 1024 cpu does not read as 1Ki.
        match UNITS[1..6].iter().rfind(|(.., kibis)| whole > 0 && whole.trailing_zeros() >= 10 * kibis) {
            Some((unit, _, kibis)) => write!(f, "{}{unit}", whole >> (10 * kibis)),
            None => write!(f, "{whole}"),
        }
    }
}

impl Serialize for Total {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
