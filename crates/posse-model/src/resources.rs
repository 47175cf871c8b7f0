use crate::name::set_sorted;
use crate::{Invalid, Name, Quantity, limits};

/// The resources that come in whole devices.
const DEVICE_NAMES: [&str; 2] = ["gpu", "nvidia.com/gpu"];
/// One whole device, in thousandths.
pub(crate) const DEVICE: u32 = 1000;

/// Amounts by resource name, sorted by name. A resource that is left out is 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(Vec<(Name, Quantity)>);

impl Resources {
    /// The amount of `resource`.
    pub fn get(&self, resource: &str) -> Quantity {
        self.0.iter().find(|(name, _)| name == resource).map_or(Quantity::ZERO, |(_, amount)| *amount)
    }

    /// Every resource with an amount above 0.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Name, Quantity)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    /// The resources that come in devices.
    #[doc(hidden)]
    pub const DEVICE_NAMES: [&str; 2] = DEVICE_NAMES;

    /// The resource that comes in devices, `gpu` or `nvidia.com/gpu`, with its amount.
    #[inline]
    pub fn devices(&self) -> Option<(&Name, Quantity)> {
        self.iter().find(|(name, _)| DEVICE_NAMES.contains(&name.as_str()))
    }

    /// Builders cannot fail, so a bad amount is kept in `flaw` until the object is checked.
    pub(crate) fn set<Q>(&mut self, name: Name, amount: Q, field: &str, flaw: &mut Flaw)
    where
        Q: TryInto<Quantity, Error: Into<Invalid>>,
    {
        match amount.try_into() {
            Ok(Quantity::ZERO) => self.remove(&name),
            Ok(amount) => set_sorted(&mut self.0, name, amount),
            Err(invalid) => flaw.note(invalid.into().under(&name).under(field)),
        }
    }

    /// Adds thousandths to a resource.
    pub(crate) fn add(&mut self, name: &Name, thousandths: i64) {
        let sum = self.get(name).thousandths().saturating_add(thousandths).min(Quantity::MAX.thousandths());
        if sum > 0 {
            set_sorted(&mut self.0, name.clone(), Quantity::at_least_zero(sum));
        }
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.0.retain(|(other, _)| other != name);
    }

    pub(crate) fn check(&self, field: &str) -> Result<(), Invalid> {
        limits::at_most(limits::ENTRIES, self.0.len(), field)?;
        self.iter().try_for_each(|(name, _)| name.check().map_err(|invalid| invalid.under(name).under(field)))
    }

    pub(crate) fn check_one_kind(&self, field: &str) -> Result<(), Invalid> {
        if DEVICE_NAMES.iter().all(|name| self.get(name) > Quantity::ZERO) {
            return Err(Invalid::new("use either `gpu` or `nvidia.com/gpu`, not both")
                .under(DEVICE_NAMES[0])
                .under(field));
        }
        Ok(())
    }

    /// For one node or one task, whose devices are of one kind and counted whole.
    pub(crate) fn check_devices(&self, field: &str, may_share: bool) -> Result<(), Invalid> {
        let Some((name, amount)) = self.devices() else { return Ok(()) };
        self.check_one_kind(field)?;
        let (thousandths, one) = (amount.thousandths(), i64::from(DEVICE));
        let cause = if thousandths > i64::from(limits::DEVICES_PER_NODE) * one {
            format!("{amount} devices are above the limit of {}", limits::DEVICES_PER_NODE)
        } else if thousandths % one == 0 || (may_share && thousandths < one) {
            return Ok(());
        } else {
            let share = if may_share { ", or a share below 1 of one device" } else { "" };
            format!("{} is not a whole number of devices{share}", thousandths as f64 / 1000.0)
        };
        Err(Invalid::new(cause).under(name).under(field))
    }
}

/// The first bad value that a builder was given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Flaw(Option<Box<Invalid>>);

impl Flaw {
    pub(crate) fn note(&mut self, invalid: Invalid) {
        self.0.get_or_insert_with(|| Box::new(invalid));
    }

    /// A bad amount reads as 0. `path` has its keys, innermost first.
    pub(crate) fn read(
        &mut self,
        amount: impl TryInto<Quantity, Error: Into<Invalid>>,
        path: &[&str],
    ) -> Quantity {
        let placed = |invalid: Invalid| path.iter().fold(invalid, |invalid, key| invalid.under(key));
        amount.try_into().map_err(|invalid| self.note(placed(invalid.into()))).unwrap_or_default()
    }

    pub(crate) fn push<T>(
        &mut self,
        list: &mut Vec<T>,
        item: impl TryInto<T, Error: Into<Invalid>>,
        field: &str,
    ) {
        match item.try_into() {
            Ok(item) => list.push(item),
            Err(invalid) => self.note(invalid.into().under_item(field, list.len())),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        self.0.as_deref().cloned().map_or(Ok(()), Err)
    }
}
