//! The types and functions that Kubernetes adds to CEL: quantities, versions, and searches by regular expression.

use std::any::Any;
use std::cmp::Ordering;

use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelString, Kind, Type};
use cel::common::value::{StaticVal, Val};
use cel::{DeclarationError, Env, ExecutionError, add_member_overload, add_overload};
use posse::Quantity;
use regex::Regex;

type Result<T, E = ExecutionError> = std::result::Result<T, E>;

/// In thousandths.
#[derive(Clone, Debug)]
pub(super) struct CelQuantity(pub(super) i128);

#[derive(Clone, Debug)]
pub(super) struct CelVersion(pub(super) semver::Version);

trait Ordered {
    fn order(&self, other: &Self) -> Ordering;
}

impl Ordered for CelQuantity {
    fn order(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl Ordered for CelVersion {
    fn order(&self, other: &Self) -> Ordering {
        self.0.cmp_precedence(&other.0)
    }
}

macro_rules! opaque_value {
    ($type:ty, $name:literal) => {
        impl Val for $type {
            fn get_type(&self) -> &Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static Type {
                static TYPE: Type = Type::simple_type(Kind::Opaque, $name);
                &TYPE
            }

            fn equals(&self, other: &dyn Val) -> bool {
                other.downcast_ref::<Self>().is_some_and(|other| self.order(other).is_eq())
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }
        }

        impl StaticVal for $type {}
    };
}

opaque_value!(CelQuantity, "kubernetes.Quantity");
opaque_value!(CelVersion, "kubernetes.Semver");

pub(super) fn add_to(env: &mut Env) -> Result<(), DeclarationError> {
    add_overload!(env, fn quantity: (CelString) -> Result<CelQuantity>)?;
    add_overload!(env, fn is_quantity: (CelString) -> CelBool)?;
    add_overload!(env, fn sign: (CelQuantity) -> CelInt)?;
    add_member_overload!(env, fn sign: (CelQuantity) -> CelInt)?;
    add_member_overload!(env, fn compare_to: (CelQuantity, CelQuantity) -> CelInt)?;
    add_member_overload!(env, fn is_greater_than: (CelQuantity, CelQuantity) -> CelBool)?;
    add_member_overload!(env, fn is_less_than: (CelQuantity, CelQuantity) -> CelBool)?;
    add_member_overload!(env, fn add: (CelQuantity, CelQuantity) -> CelQuantity)?;
    add_member_overload!(env, fn sub: (CelQuantity, CelQuantity) -> CelQuantity)?;
    add_member_overload!(env, fn add_whole: (CelQuantity, CelInt) -> CelQuantity, name = "add")?;
    add_member_overload!(env, fn sub_whole: (CelQuantity, CelInt) -> CelQuantity, name = "sub")?;
    add_member_overload!(env, fn is_integer: (CelQuantity) -> CelBool)?;
    add_member_overload!(env, fn as_integer: (CelQuantity) -> Result<CelInt>)?;
    add_member_overload!(env, fn as_approximate_float: (CelQuantity) -> CelDouble)?;

    add_overload!(env, fn version: (CelString) -> Result<CelVersion>, name = "semver")?;
    add_overload!(env, fn loose_version: (CelString, CelBool) -> Result<CelVersion>, name = "semver")?;
    add_overload!(env, fn is_semver: (CelString) -> CelBool)?;
    add_overload!(env, fn is_loose_semver: (CelString, CelBool) -> CelBool, name = "isSemver")?;
    add_member_overload!(env, fn compare_to: (CelVersion, CelVersion) -> CelInt)?;
    add_member_overload!(env, fn is_greater_than: (CelVersion, CelVersion) -> CelBool)?;
    add_member_overload!(env, fn is_less_than: (CelVersion, CelVersion) -> CelBool)?;
    add_member_overload!(env, fn major: (CelVersion) -> CelInt)?;
    add_member_overload!(env, fn minor: (CelVersion) -> CelInt)?;
    add_member_overload!(env, fn patch: (CelVersion) -> CelInt)?;

    add_member_overload!(env, fn find: (CelString, CelString) -> Result<CelString>)?;
    add_member_overload!(env, fn find_all: (CelString, CelString) -> Result<CelList>)
}

fn compare_to<T: Ordered>(one: &T, other: &T) -> CelInt {
    (one.order(other) as i64).into()
}

fn is_greater_than<T: Ordered>(one: &T, other: &T) -> CelBool {
    one.order(other).is_gt().into()
}

fn is_less_than<T: Ordered>(one: &T, other: &T) -> CelBool {
    one.order(other).is_lt().into()
}

fn quantity(text: &CelString<'_>) -> Result<CelQuantity> {
    let (sign, size) = text.inner().strip_prefix('-').map_or((1, text.inner()), |size| (-1, size));
    let size: Quantity =
        size.parse().map_err(|invalid| ExecutionError::function_error("quantity", invalid))?;
    Ok(CelQuantity(sign * i128::from(size.thousandths())))
}

fn is_quantity(text: &CelString<'_>) -> CelBool {
    quantity(text).is_ok().into()
}

fn sign(of: &CelQuantity) -> CelInt {
    (of.0.signum() as i64).into()
}

fn add(one: &CelQuantity, other: &CelQuantity) -> CelQuantity {
    CelQuantity(one.0.saturating_add(other.0))
}

fn sub(one: &CelQuantity, other: &CelQuantity) -> CelQuantity {
    CelQuantity(one.0.saturating_sub(other.0))
}

fn add_whole(one: &CelQuantity, whole: &CelInt) -> CelQuantity {
    add(one, &CelQuantity(i128::from(*whole.inner()) * 1000))
}

fn sub_whole(one: &CelQuantity, whole: &CelInt) -> CelQuantity {
    sub(one, &CelQuantity(i128::from(*whole.inner()) * 1000))
}

fn is_integer(of: &CelQuantity) -> CelBool {
    as_integer(of).is_ok().into()
}

fn as_integer(of: &CelQuantity) -> Result<CelInt> {
    let whole = i64::try_from(of.0 / 1000).ok().filter(|_| of.0 % 1000 == 0);
    whole.map(CelInt::from).ok_or_else(|| ExecutionError::function_error("asInteger", "it is no integer"))
}

fn as_approximate_float(of: &CelQuantity) -> CelDouble {
    (of.0 as f64 / 1000.0).into()
}

fn version(text: &CelString<'_>) -> Result<CelVersion> {
    text.inner().parse().map(CelVersion).map_err(|error| ExecutionError::function_error("semver", error))
}

/// With `is_loose` it may have a `v` and leading zeros, and lack its minor and patch numbers.
fn loose_version(text: &CelString<'_>, is_loose: &CelBool) -> Result<CelVersion> {
    if !is_loose.inner() {
        return version(text);
    }
    let bare = text.inner().strip_prefix('v').unwrap_or(text.inner());
    let (numbers, rest) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
    let plain = |number: &str| number.parse::<u64>().map_or(number.to_owned(), |number| number.to_string());
    let mut numbers: Vec<String> = numbers.split('.').map(plain).collect();
    numbers.resize(numbers.len().max(3), "0".to_owned());
    version(&CelString::from(numbers.join(".") + rest))
}

fn is_semver(text: &CelString<'_>) -> CelBool {
    version(text).is_ok().into()
}

fn is_loose_semver(text: &CelString<'_>, is_loose: &CelBool) -> CelBool {
    loose_version(text, is_loose).is_ok().into()
}

fn major(of: &CelVersion) -> CelInt {
    (of.0.major as i64).into()
}

fn minor(of: &CelVersion) -> CelInt {
    (of.0.minor as i64).into()
}

fn patch(of: &CelVersion) -> CelInt {
    (of.0.patch as i64).into()
}

fn pattern(text: &CelString<'_>) -> Result<Regex> {
    Regex::new(text.inner()).map_err(|error| ExecutionError::function_error("find", error))
}

fn find(text: &CelString<'_>, wanted: &CelString<'_>) -> Result<CelString<'static>> {
    Ok(pattern(wanted)?.find(text.inner()).map_or("", |found| found.as_str()).to_owned().into())
}

fn find_all(text: &CelString<'_>, wanted: &CelString<'_>) -> Result<CelList<'static>> {
    let item = |found: regex::Match<'_>| Box::new(CelString::from(found.as_str().to_owned())) as Box<dyn Val>;
    Ok(pattern(wanted)?.find_iter(text.inner()).map(item).collect::<Vec<_>>().into())
}
