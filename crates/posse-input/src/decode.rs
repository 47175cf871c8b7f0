//! A serde deserializer whose errors keep their path and suggest the nearest key.

use std::fmt::Display;

use serde::Deserialize;
use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Expected, Unexpected, Visitor};
use serde_json::Value;

use crate::invalid::Step;
use crate::tree::{Children, Item, Tree};
use crate::{Invalid, printable};

/// Reads a typed value out of a parsed one.
pub fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, Invalid> {
    T::deserialize(Reader(&Tree::deserialize(value).map_err(Invalid::new)?, 0))
}

/// For a table that someone else has already taken `keys` from: a misspelt key may have meant one of those.
pub fn also_allowing(invalid: Invalid, keys: &[&str]) -> Invalid {
    match (&invalid.path[..], invalid.known_keys) {
        ([Step::Key(name)], Some(own)) => Invalid::unknown("key", name, own.iter().chain(keys)).under(name),
        _ => invalid,
    }
}

impl de::Error for Invalid {
    fn custom<T: Display>(cause: T) -> Self {
        Self::new(cause)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let expected = match expected.to_string().as_str() {
            "u32" => format!("a whole number from 0 to {}", u32::MAX),
            "i32" => format!("a whole number from {} to {}", i32::MIN, i32::MAX),
            "u64" | "usize" => "a whole number, 0 or more".to_owned(),
            "i64" => "a whole number".to_owned(),
            "a sequence" => "a list".to_owned(),
            other if other == "a map" || other.starts_with("struct ") => "a table".to_owned(),
            other => other.to_owned(),
        };
        let found = match found {
            Unexpected::Seq => "a list".to_owned(),
            Unexpected::Map => "a table".to_owned(),
            Unexpected::Unit => "null".to_owned(),
            other => printable(&other.to_string(), 100),
        };
        Self::new(format!("expected {expected}, found {found}"))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_variant(name: &str, choices: &'static [&'static str]) -> Self {
        Self::unknown("value", name, choices)
    }

    fn unknown_field(name: &str, choices: &'static [&'static str]) -> Self {
        let mut invalid = Self::unknown("key", name, choices);
        invalid.known_keys = Some(choices);
        invalid
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(format!("the key `{name}` is missing"))
    }
}

/// Reads the value at one place of a tree.
pub(crate) struct Reader<'de>(pub(crate) &'de Tree, pub(crate) usize);

impl<'de> Reader<'de> {
    fn item(&self) -> Item {
        self.0.item(self.1)
    }

    fn entries(&self) -> Entries<'de> {
        Entries { rest: self.0.children(self.1), key: 0 }
    }
}

/// Programs that write JSON often write 4 as `4.0`.
macro_rules! whole_numbers {
    ($($method:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
            match self.item() {
                Item::Real(real) if real == f64::from(real as i32) => visitor.visit_i64(real as i64),
                _ => self.deserialize_any(visitor),
            }
        }
    )+};
}

impl<'de> Deserializer<'de> for Reader<'de> {
    type Error = Invalid;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        match self.item() {
            Item::Null => visitor.visit_unit(),
            Item::Bool(flag) => visitor.visit_bool(flag),
            Item::Unsigned(number) => visitor.visit_u64(number),
            Item::Signed(number) => visitor.visit_i64(number),
            Item::Real(number) => visitor.visit_f64(number),
            Item::Text { .. } => visitor.visit_borrowed_str(self.0.text(self.1)),
            Item::List { .. } => visitor.visit_seq(Items { rest: self.0.children(self.1), index: 0 }),
            Item::Table { .. } => visitor.visit_map(self.entries()),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        if matches!(self.item(), Item::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Invalid> {
        // Left alone, serde would fill a struct from a list, by position.
        match self.item() {
            Item::List { .. } => Err(de::Error::invalid_type(Unexpected::Seq, &visitor)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Invalid> {
        match self.item() {
            Item::Text { .. } => visitor.visit_enum(BorrowedStrDeserializer::new(self.0.text(self.1))),
            Item::Table { .. } => visitor.visit_enum(de::value::MapAccessDeserializer::new(self.entries())),
            _ => self.deserialize_any(visitor),
        }
    }

    whole_numbers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    whole_numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);

    serde::forward_to_deserialize_any! {
        bool i128 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map identifier ignored_any
    }
}

struct Items<'de> {
    rest: Children<'de>,
    index: usize,
}

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = Invalid;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Invalid> {
        let Some(item) = self.rest.next() else { return Ok(None) };
        self.index += 1;
        seed.deserialize(Reader(self.rest.tree, item))
            .map(Some)
            .map_err(|invalid| invalid.at_index(self.index - 1))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rest.clone().count())
    }
}

struct Entries<'de> {
    rest: Children<'de>,
    /// The place of the latest key.
    key: usize,
}

impl<'de> de::MapAccess<'de> for Entries<'de> {
    type Error = Invalid;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Invalid> {
        let Some(place) = self.rest.next() else { return Ok(None) };
        self.key = place;
        let key = self.rest.tree.text(place);
        seed.deserialize(BorrowedStrDeserializer::new(key))
            .map(Some)
            .map_err(|invalid: Invalid| invalid.under(key))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Invalid> {
        let (value, tree) =
            (self.rest.next().ok_or_else(|| Invalid::new("a value has no key"))?, self.rest.tree);
        seed.deserialize(Reader(tree, value)).map_err(|invalid| invalid.under(tree.text(self.key)))
    }
}
