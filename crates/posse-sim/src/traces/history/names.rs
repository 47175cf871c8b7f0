//! Names from a log, made fit to tell things apart.

use std::collections::{HashMap, HashSet};

use posse::Name;
use unicode_normalization::UnicodeNormalization;

use super::notes::Notes;

/// A log may use a name many times, and a gang needs its own.
#[derive(Default)]
pub(super) struct UniqueNames {
    taken: HashSet<Name>,
    last_number: HashMap<String, usize>,
}

impl UniqueNames {
    pub(super) fn take(&mut self, wanted: &str, notes: &mut Notes) -> Name {
        let mut name = Name::from(wanted);
        while !self.taken.insert(name.clone()) {
            let number = self.last_number.entry(wanted.to_owned()).or_insert(1);
            *number += 1;
            name = format!("{wanted}#{number}").into();
        }
        if name != wanted {
            notes.job(&name, "Numbered, since an earlier job has the same name");
        }
        name
    }
}

/// People type `Vision` in one row and `vision` in the next, and mean one thing. Systems store accents differently too.
#[derive(Default)]
pub(super) struct Spellings(HashMap<String, Name>);

impl Spellings {
    /// The first spelling of this name that was met.
    pub(super) fn first(&mut self, name: &str) -> Name {
        self.0
            .entry(name.nfkc().flat_map(char::to_lowercase).collect())
            .or_insert_with(|| name.into())
            .clone()
    }
}
