use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use ecow::EcoString;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Invalid, limits};

/// An immutable string that is cheap to clone. It dereferences to `str`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(EcoString);

impl Name {
    /// The name as a string slice.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Names appear in logs, reasons and tables, so they are short and printable.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), Invalid> {
        if self.is_empty() {
            Err(Invalid::new("a name cannot be empty"))
        } else if self.len() > limits::NAME_BYTES {
            Err(Invalid::new(format!("a name has at most {} bytes", limits::NAME_BYTES)))
        } else if self.chars().any(char::is_control) {
            Err(Invalid::new("a name cannot hold control characters"))
        } else {
            Ok(())
        }
    }
}

impl Deref for Name {
    type Target = str;
    #[inline]
    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for Name {
    #[inline]
    fn borrow(&self) -> &str {
        self
    }
}

impl From<&str> for Name {
    #[inline]
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<&String> for Name {
    fn from(text: &String) -> Self {
        Self(text.as_str().into())
    }
}

impl From<&Name> for Name {
    fn from(name: &Name) -> Self {
        name.clone()
    }
}

impl PartialEq<str> for Name {
    #[inline]
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for Name {
    #[inline]
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Scalar { expected: "text", takes_decimals: false })
    }
}

/// Reads a scalar as its text, since people write `rack = 7` and `cpu = 0.5` without quotes.
pub(crate) struct Scalar {
    pub(crate) expected: &'static str,
    /// Off for names: `1.10` would come back as `1.1`.
    pub(crate) takes_decimals: bool,
}

impl Scalar {
    pub(crate) fn parse<'de, D, T>(deserializer: D, expected: &'static str) -> Result<T, D::Error>
    where
        D: Deserializer<'de>,
        T: std::str::FromStr<Err = Invalid>,
    {
        deserializer
            .deserialize_any(Self { expected, takes_decimals: true })?
            .parse()
            .map_err(de::Error::custom)
    }
}

impl de::Visitor<'_> for Scalar {
    type Value = Name;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_str<E>(self, text: &str) -> Result<Name, E> {
        Ok(text.into())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Name, E> {
        Ok(flag.to_string().into())
    }

    fn visit_i64<E>(self, whole: i64) -> Result<Name, E> {
        Ok(whole.to_string().into())
    }

    fn visit_u64<E>(self, whole: u64) -> Result<Name, E> {
        Ok(whole.to_string().into())
    }

    fn visit_f64<E: de::Error>(self, real: f64) -> Result<Name, E> {
        if !self.takes_decimals {
            return Err(E::invalid_type(de::Unexpected::Float(real), &"text in quotes"));
        }
        Ok(format!("{real:?}").into())
    }
}

/// Gives a type that is read from text its JSON Schema.
macro_rules! scalar_schema {
    ($type:ident, $($schema:tt)+) => {
        #[cfg(feature = "schema")]
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($($schema)+)
            }
        }
    };
}
pub(crate) use scalar_schema;

scalar_schema!(Name, { "type": ["string", "integer", "boolean"] });

/// Keys with text values, sorted by key: a node's labels, or a host's annotations.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Vec<(Name, Name)>);

impl<K: Into<Name>, V: Into<Name>> FromIterator<(K, V)> for Labels {
    /// A key that is repeated has its last value.
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut labels = Self::default();
        pairs.into_iter().for_each(|(key, value)| labels.set(key.into(), value.into()));
        labels.0.shrink_to_fit();
        labels
    }
}

impl Labels {
    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&Name> {
        self.0.binary_search_by(|(k, _)| k.as_str().cmp(key)).ok().map(|at| &self.0[at].1)
    }

    /// Every key with its value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Name, &Name)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub(crate) fn to_map(&self) -> std::collections::BTreeMap<Name, Name> {
        self.0.iter().cloned().collect()
    }

    pub(crate) fn set(&mut self, key: Name, value: Name) {
        set_sorted(&mut self.0, key, value);
    }

    pub(crate) fn check(&self, field: &str) -> Result<(), Invalid> {
        limits::at_most(limits::ENTRIES, self.0.len(), field)?;
        self.0.iter().try_for_each(|(key, _)| key.check().map_err(|invalid| invalid.under(key).under(field)))
    }
}

pub(crate) fn set_sorted<V>(entries: &mut Vec<(Name, V)>, key: Name, value: V) {
    match entries.binary_search_by(|(k, _)| k.cmp(&key)) {
        Ok(at) => entries[at].1 = value,
        Err(at) => entries.insert(at, (key, value)),
    }
}
