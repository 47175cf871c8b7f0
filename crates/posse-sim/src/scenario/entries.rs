//! The lists of a scenario file. Each entry is built as it is read, since its form is several times as large.

use std::collections::HashSet;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use posse::{Gang, Invalid, Needs, Node, Seconds, Time};
use posse_model::forms::{GangForm, NodeForm};
use posse_model::spec::GangSpec;
use posse_wire::ChangeForm;
use serde::de::{Deserialize, DeserializeOwned, Deserializer, SeqAccess, Visitor};

use super::event::EventTable;
use super::{Batch, Job};

/// Room is made beforehand for at most so many entries, since the first may already be refused.
const MOST_RESERVED: usize = 1 << 21;

/// Equal needs are kept once.
type KnownNeeds = HashSet<Arc<Needs>>;

/// An entry as it is written.
pub(super) trait Entry: DeserializeOwned {
    /// The key of its list.
    const LIST: &str;
    type Built;

    fn build_entry(self, known: &mut KnownNeeds) -> Result<Self::Built, Invalid>;
}

impl Entry for NodeForm {
    const LIST: &str = "nodes";
    type Built = Batch<Node>;

    fn build_entry(self, _: &mut KnownNeeds) -> Result<Batch<Node>, Invalid> {
        self.refuse_library_keys()?;
        Ok(Batch { template: self.build(), count: self.count, at: Time::ZERO + self.at.0 })
    }
}

impl Entry for GangForm {
    const LIST: &str = "gangs";
    type Built = Batch<Job>;

    fn build_entry(self, known: &mut KnownNeeds) -> Result<Batch<Job>, Invalid> {
        if self.duration.is_some_and(|duration| duration.0.is_zero()) {
            return Err(Invalid::new("a duration is above 0; leave it out to run for ever").under("duration"));
        }
        self.refuse_library_keys()?;
        let mut spec = GangSpec::from(self.build()?.grace(self.grace.unwrap_or_default().0));
        spec.each_needs(&mut |needs| match known.get(needs) {
            Some(equal) => *needs = equal.clone(),
            None => _ = known.insert(needs.clone()),
        });
        let job = Job { gang: Gang::from(spec), duration: self.duration.map(|duration| duration.0) };
        Ok(Batch { template: job, count: self.count, at: Time::ZERO + self.at.0 })
    }
}

impl Entry for EventTable {
    const LIST: &str = "events";
    type Built = (Seconds, ChangeForm);

    fn build_entry(self, _: &mut KnownNeeds) -> Result<(Seconds, ChangeForm), Invalid> {
        self.read()
    }
}

/// The entries of one list, or why the first that could not be built was refused.
pub(super) struct Entries<E: Entry>(pub(super) Result<Vec<E::Built>, Invalid>);

impl<E: Entry> Default for Entries<E> {
    fn default() -> Self {
        Self(Ok(Vec::new()))
    }
}

impl<'de, E: Entry> Deserialize<'de> for Entries<E> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ListReader(PhantomData))
    }
}

struct ListReader<E>(PhantomData<E>);

impl<'de, E: Entry> Visitor<'de> for ListReader<E> {
    type Value = Entries<E>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Entries<E>, A::Error> {
        let (mut built, mut known) =
            (Vec::with_capacity(list.size_hint().unwrap_or(0).min(MOST_RESERVED)), KnownNeeds::new());
        while let Some(entry) = list.next_element::<E>()? {
            match entry.build_entry(&mut known) {
                Ok(entry) => built.push(entry),
                Err(invalid) => return Ok(Entries(Err(invalid.under_item(E::LIST, built.len())))),
            }
        }
        Ok(Entries(Ok(built)))
    }
}
