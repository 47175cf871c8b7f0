//! A parsed file, as one flat list of items. That takes a fraction of the memory of nested lists and strings.

use std::fmt;
use std::ops::Range;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::invalid::Step;

/// Items in one page. One list of all would be copied whenever it had to grow, and take twice the memory meanwhile.
const PAGE: usize = 1 << 14;

/// A key or a value.
#[derive(Clone, Copy)]
pub(crate) enum Item {
    Null,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Real(f64),
    /// Where it is in the tree's text.
    Text {
        start: usize,
        length: u32,
    },
    /// With the place after its last item.
    List {
        end: usize,
    },
    /// The same. Each key is followed by its value, in the order in which they were written.
    Table {
        end: usize,
    },
}

/// The root is at place 0.
#[derive(Default)]
pub(crate) struct Tree {
    pages: Vec<Vec<Item>>,
    len: usize,
    text: String,
    /// Where each item is written, if the syntax would need another parse to tell.
    pub(crate) spans: Vec<Range<usize>>,
}

/// Where a path leads, or else the deepest part of it that is there.
pub(crate) struct Found {
    /// The place of the key, or of the list's item.
    pub(crate) start: usize,
    /// The place of the value, if the whole path is there and that is no list or table.
    pub(crate) plain_value: Option<usize>,
}

impl Tree {
    #[inline]
    pub(crate) fn item(&self, at: usize) -> Item {
        self.pages[at / PAGE][at % PAGE]
    }

    /// Empty unless the item is text.
    #[inline]
    pub(crate) fn text(&self, at: usize) -> &str {
        if let Item::Text { start, length } = self.item(at) {
            &self.text[start..][..length as usize]
        } else {
            ""
        }
    }

    /// The place after an item and all that is in it.
    #[inline]
    pub(crate) fn end_of(&self, at: usize) -> usize {
        if let Item::List { end } | Item::Table { end } = self.item(at) { end } else { at + 1 }
    }

    /// The places of what a list or a table holds.
    pub(crate) fn children(&self, at: usize) -> Children<'_> {
        Children { tree: self, next: at + 1, end: self.end_of(at) }
    }

    /// `None` if not even the first step is there.
    pub(crate) fn find(&self, path: &[Step]) -> Option<Found> {
        let (mut start, mut value) = (None, 0);
        for step in path {
            let next = match (step, self.item(value)) {
                (Step::Index(index), Item::List { .. }) => {
                    self.children(value).nth(*index).map(|at| (at, at))
                }
                (Step::Key(key), Item::Table { .. }) => {
                    self.children(value).step_by(2).find(|at| key == self.text(*at)).map(|at| (at, at + 1))
                }
                _ => None,
            };
            let Some(next) = next else { return start.map(|start| Found { start, plain_value: None }) };
            (start, value) = (Some(next.0), next.1);
        }
        let is_plain = !matches!(self.item(value), Item::List { .. } | Item::Table { .. });
        Some(Found { start: start?, plain_value: is_plain.then_some(value) })
    }

    /// The place of a key that its table has had before.
    #[cfg(feature = "json")]
    pub(crate) fn repeated_key(&self) -> Option<usize> {
        let mut tables = (0..self.len).filter(|at| matches!(self.item(*at), Item::Table { .. }));
        let mut keys = std::collections::HashSet::new();
        tables.find_map(|table| {
            // Clearing takes time in the capacity, which one large table would leave for all others.
            keys.clear();
            keys.shrink_to(16);
            self.children(table).step_by(2).find(|key| !keys.insert(self.text(*key)))
        })
    }

    pub(crate) fn push(&mut self, item: Item) {
        match self.pages.last_mut() {
            Some(page) if page.len() < PAGE => page.push(item),
            _ => self.pages.push(vec![item]),
        }
        self.len += 1;
    }

    pub(crate) fn push_text(&mut self, text: &str) {
        let text = &text[..text.floor_char_boundary(u32::MAX as usize)];
        self.push(Item::Text { start: self.text.len(), length: text.len() as u32 });
        self.text.push_str(text);
    }

    /// Adds a list or a table, with all that `fill` adds.
    pub(crate) fn nest<E>(
        &mut self,
        with_end: fn(usize) -> Item,
        fill: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        let at = self.len;
        self.push(Item::Null);
        fill(self)?;
        self.pages[at / PAGE][at % PAGE] = with_end(self.len);
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct Children<'a> {
    pub(crate) tree: &'a Tree,
    next: usize,
    end: usize,
}

impl Iterator for Children<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let at = Some(self.next).filter(|at| *at < self.end)?;
        self.next = self.tree.end_of(at);
        Some(at)
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut tree = Self::default();
        Appender(&mut tree).deserialize(deserializer).map(|()| tree)
    }
}

/// Adds one value to a tree.
struct Appender<'a>(&'a mut Tree);

impl Appender<'_> {
    fn add<E>(self, item: Item) -> Result<(), E> {
        self.0.push(item);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Appender<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Appender<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.add(Item::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<(), E> {
        self.add(Item::Bool(flag))
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.add(Item::Unsigned(number))
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.add(u64::try_from(number).map_or(Item::Signed(number), Item::Unsigned))
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.add(Item::Real(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.0.push_text(text);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let fill = |tree: &mut Tree| {
            while list.next_element_seed(Appender(tree))?.is_some() {}
            Ok(())
        };
        self.0.nest(|end| Item::List { end }, fill)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<(), A::Error> {
        let fill = |tree: &mut Tree| {
            while table.next_key_seed(Appender(tree))?.is_some() {
                table.next_value_seed(Appender(tree))?;
            }
            Ok(())
        };
        self.0.nest(|end| Item::Table { end }, fill)
    }
}
