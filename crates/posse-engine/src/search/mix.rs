//! How the exact search counts tasks.

use posse_model::cluster::{DomainId, Footprint};

/// A count for each part but the bulk one, packed side by side with a spare bit above each.
pub(super) type Mix = u64;

#[derive(Clone, Copy)]
pub(super) struct Field {
    shift: u32,
    bits: u32,
}

impl Field {
    pub(super) fn of(self, count: u32) -> Mix {
        Mix::from(count) << self.shift
    }

    pub(super) fn get(self, mix: Mix) -> u32 {
        (mix >> self.shift & ((1 << self.bits) - 1)) as u32
    }
}

/// Adding `bias` to a sum of two mixes sets a `spare` bit exactly where a count is above its cap.
#[derive(Default)]
pub(super) struct Packing {
    used_bits: u32,
    bias: Mix,
    spare: Mix,
}

impl Packing {
    #[inline]
    pub(super) fn is_within_caps(&self, sum: Mix) -> bool {
        (sum + self.bias) & self.spare == 0
    }

    pub(super) fn add_field(&mut self, cap: u32) -> Option<Field> {
        let field = Field { shift: self.used_bits, bits: u32::BITS - cap.leading_zeros() };
        self.used_bits += field.bits + 1;
        (self.used_bits <= Mix::BITS).then(|| {
            self.bias |= field.of((1 << field.bits) - 1 - cap);
            self.spare |= field.of(1 << field.bits);
            field
        })
    }
}

/// A part as the tables count it.
pub(super) struct Counted {
    pub(super) part: usize,
    pub(super) kind: usize,
    /// The most tasks that are wanted.
    pub(super) cap: u32,
    /// `None` for the bulk part.
    pub(super) field: Option<Field>,
    pub(super) footprint: Footprint,
    pub(super) reach: DomainId,
}

impl Counted {
    pub(super) fn tasks(&self, mix: Mix, bulk: u32) -> u32 {
        self.field.map_or(bulk, |field| field.get(mix))
    }
}
