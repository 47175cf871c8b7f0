//! The variable `device`, which notes what an expression reads of it.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cel::ExecutionError;
use cel::common::traits::{self, Container, Indexer, Iterable, Sizer};
use cel::common::types::{CelBool, CelInt, CelMap, CelMapKey, CelString, MAP_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use posse::Name;

use super::values::{CelQuantity, CelVersion};
use crate::objects::devices::{Attribute, SliceDevice};

const ATTRIBUTES: &str = "attributes";
const CAPACITY: &str = "capacity";

/// `attributes` or `capacity`, a domain, and a name.
type Path = (&'static str, Name, Name);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Fact {
    Int(i64),
    Bool(bool),
    Text(Name),
    Version(Name),
    Quantity(i64),
}

/// All that an expression can see of a device.
pub(in crate::dra) struct Facts {
    driver: Name,
    is_shared: bool,
    values: BTreeMap<Path, Fact>,
}

/// What an expression has read.
#[derive(Debug, Default)]
pub(super) struct Reads {
    paths: BTreeSet<Path>,
    /// Whether it has gone through a map, or counted one, so that everything matters.
    is_all: bool,
}

type SharedReads = Arc<Mutex<Reads>>;

fn lock(reads: &SharedReads) -> MutexGuard<'_, Reads> {
    reads.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Reads {
    /// Equal for devices that the expression cannot tell apart.
    pub(super) fn of(&self, device: &Facts) -> Vec<Option<Fact>> {
        let mut key = vec![Some(Fact::Text(device.driver.clone())), Some(Fact::Bool(device.is_shared))];
        if self.is_all {
            for ((section, domain, name), fact) in &device.values {
                key.extend([Fact::Text(format!("{section}/{domain}/{name}").into()), fact.clone()].map(Some));
            }
        } else {
            key.extend(self.paths.iter().map(|path| device.values.get(path).cloned()));
        }
        key
    }

    /// True if that is more than was known.
    pub(super) fn add(&mut self, more: &SharedReads) -> bool {
        let (more, before) = (lock(more), (self.is_all, self.paths.len()));
        self.is_all |= more.is_all;
        if !self.is_all {
            self.paths.extend(more.paths.iter().cloned());
        }
        before != (self.is_all, self.paths.len())
    }
}

impl Facts {
    pub(in crate::dra) fn of(driver: &Name, device: &SliceDevice) -> Self {
        // A name without a domain is in the driver's.
        let path = |section, name: &Name| match name.split_once('/') {
            Some((domain, name)) => (section, domain.into(), name.into()),
            None => (section, driver.clone(), name.clone()),
        };
        let attributes =
            device.attributes.iter().filter_map(|(name, of)| Some((path(ATTRIBUTES, name), Fact::of(of)?)));
        let capacities = device
            .capacity
            .iter()
            .map(|(name, of)| (path(CAPACITY, name), Fact::Quantity(of.size().thousandths())));
        Self {
            driver: driver.clone(),
            is_shared: device.allow_multiple_allocations,
            values: attributes.chain(capacities).collect(),
        }
    }

    /// The attribute `DOMAIN/NAME` as text that is equal only for equal types and values.
    pub(in crate::dra) fn attribute(&self, name: &str) -> Option<String> {
        let (domain, name) = name.split_once('/')?;
        Some(format!("{:?}", self.values.get(&(ATTRIBUTES, domain.into(), name.into()))?))
    }

    pub(super) fn variable(&self) -> (Box<dyn Val>, SharedReads) {
        let reads = SharedReads::default();
        let section = |section: &'static str| -> Box<dyn Val> {
            let mut domains: BTreeMap<&Name, Vec<_>> = BTreeMap::new();
            for ((_, domain, name), fact) in self.values.iter().filter(|(path, _)| path.0 == section) {
                domains.entry(domain).or_default().push((name.as_str(), fact.value()));
            }
            let domains = domains.into_iter().map(|(domain, entries)| {
                let watched = WatchedMap::new(section, Some(domain.clone()), entries, &reads);
                (domain.as_str(), Box::new(watched) as Box<dyn Val>)
            });
            Box::new(WatchedMap::new(section, None, domains, &reads))
        };
        let fields: [(&str, Box<dyn Val>); 4] = [
            ("driver", Box::new(CelString::from(self.driver.to_string()))),
            ("allowMultipleAllocations", Box::new(CelBool::from(self.is_shared))),
            (ATTRIBUTES, section(ATTRIBUTES)),
            (CAPACITY, section(CAPACITY)),
        ];
        (Box::new(map_of(fields)), reads)
    }
}

impl Fact {
    fn of(Attribute { int, bool, string, version }: &Attribute) -> Option<Self> {
        let text = || string.clone().map(Self::Text).or_else(|| version.clone().map(Self::Version));
        int.map(Self::Int).or(bool.map(Self::Bool)).or_else(text)
    }

    fn value(&self) -> Box<dyn Val> {
        match self {
            Self::Int(number) => Box::new(CelInt::from(*number)),
            Self::Bool(flag) => Box::new(CelBool::from(*flag)),
            Self::Quantity(thousandths) => Box::new(CelQuantity((*thousandths).into())),
            Self::Version(text) if let Ok(version) = text.parse() => Box::new(CelVersion(version)),
            Self::Text(text) | Self::Version(text) => Box::new(CelString::from(text.to_string())),
        }
    }
}

fn map_of<'a>(entries: impl IntoIterator<Item = (&'a str, Box<dyn Val>)>) -> CelMap<'static> {
    let entries: HashMap<_, _> =
        entries.into_iter().map(|(key, value)| (CelMapKey::from(key.to_owned()), value)).collect();
    entries.into()
}

/// The domains of a section, or the names of one domain.
#[derive(Clone, Debug)]
struct WatchedMap {
    section: &'static str,
    domain: Option<Name>,
    entries: Arc<CelMap<'static>>,
    reads: SharedReads,
}

impl WatchedMap {
    fn new<'a>(
        section: &'static str,
        domain: Option<Name>,
        entries: impl IntoIterator<Item = (&'a str, Box<dyn Val>)>,
        reads: &SharedReads,
    ) -> Self {
        Self { section, domain, entries: Arc::new(map_of(entries)), reads: reads.clone() }
    }

    fn note(&self, key: &dyn Val) {
        match self.domain.clone().zip(key.downcast_ref::<CelString<'_>>()) {
            Some((domain, name)) => {
                _ = lock(&self.reads).paths.insert((self.section, domain, name.inner().into()))
            }
            None => _ = self.whole(),
        }
    }

    fn whole(&self) -> &CelMap<'static> {
        lock(&self.reads).is_all = true;
        &self.entries
    }
}

impl Indexer for WatchedMap {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError> {
        let found = Indexer::get(&*self.entries, key).map(|value| CowVal::Owned(value.into_owned()));
        match (&self.domain, key.downcast_ref::<CelString<'_>>()) {
            // An unknown domain is an empty one.
            (None, Some(domain)) => found.or_else(|_| {
                Ok(CowVal::owned(Self::new(self.section, Some(domain.inner().into()), [], &self.reads)))
            }),
            _ => {
                self.note(key);
                found
            }
        }
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError> {
        self.get(key).map(CowVal::into_owned)
    }
}

impl Container for WatchedMap {
    fn contains(&self, key: &dyn Val) -> Result<bool, ExecutionError> {
        self.note(key);
        self.entries.contains(key)
    }
}

impl Sizer for WatchedMap {
    fn size(&self) -> CelInt {
        self.whole().size()
    }
}

impl Iterable for WatchedMap {
    fn iter<'b, 'v>(&'b self) -> Box<dyn traits::Iterator<'b, 'v> + 'b> {
        Iterable::iter(self.whole())
    }
}

impl Val for WatchedMap {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static TYPE: Type = MAP_TYPE;
        &TYPE
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)> {
        Some(self)
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)> {
        Some(self)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        match other.downcast_ref::<Self>() {
            Some(other) => self.whole().equals(other.whole()),
            None => self.whole().equals(other),
        }
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for WatchedMap {}
