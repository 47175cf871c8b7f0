//! Plugin ids, and sets of them.

use std::ops::{BitAnd, BitOr, Not};

/// A configured plugin. Ids follow the names' order, so that the order in the tiers cannot show in a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PluginId(pub usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PluginSet(u128);

impl PluginSet {
    #[inline]
    pub(crate) fn set(&mut self, plugin: PluginId, is_member: bool) {
        self.0 = self.0 & !(1 << plugin.0) | u128::from(is_member) << plugin.0;
    }

    #[inline]
    pub(crate) fn contains(self, plugin: PluginId) -> bool {
        self.0 >> plugin.0 & 1 == 1
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl Iterator for PluginSet {
    type Item = PluginId;

    #[inline]
    fn next(&mut self) -> Option<PluginId> {
        let lowest = (self.0 != 0).then(|| PluginId(self.0.trailing_zeros() as usize))?;
        self.0 &= self.0 - 1;
        Some(lowest)
    }
}

impl BitAnd for PluginSet {
    type Output = Self;
    #[inline]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for PluginSet {
    type Output = Self;
    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Not for PluginSet {
    type Output = Self;
    #[inline]
    fn not(self) -> Self {
        Self(!self.0)
    }
}
