//! The arguments of one plugin or action. What no conversion takes is judged by the catalog.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::catalog::Known;
use super::warnings::{Warnings, quoted};
use super::yaml::Entry;

pub(super) struct Arguments<'a> {
    pub(super) known: &'static Known,
    pub(super) left: BTreeMap<String, String>,
    pub(super) warnings: &'a mut Warnings,
}

impl<'a> Arguments<'a> {
    pub(super) fn new(entry: &Entry, known: &'static Known, warnings: &'a mut Warnings) -> Self {
        Self { known, left: entry.arguments.clone(), warnings }
    }

    /// Like Volcano, goes on without a value that cannot be read.
    pub(super) fn take_parsed<T: FromStr>(&mut self, key: &str, expected: &str) -> Option<T> {
        let value = self.left.remove(key)?;
        let parsed = value.trim().parse().ok();
        if parsed.is_none() {
            self.warn(key, &format!("is ignored: {} is not {expected}", quoted(&value)));
        }
        parsed
    }

    pub(super) fn take_weight(&mut self, key: &str, default: u32) -> u32 {
        self.take_parsed(key, "a whole number from 0 to 4294967295").unwrap_or(default)
    }

    pub(super) fn warn(&mut self, key: &str, what: &str) {
        self.warnings.add(format!("argument {} of `{}` {what}", quoted(key), self.known.name));
    }

    /// Values are not shown, since an extender's address may hold a password.
    pub(super) fn warn_of_the_rest(mut self) {
        let rules =
            self.known.arguments.split_whitespace().map(|rule| rule.split_once('=').unwrap_or((rule, "")));
        for (key, value) in std::mem::take(&mut self.left) {
            let covers =
                |name: &str| name.strip_suffix('*').map_or(name == key, |start| key.starts_with(start));
            match rules.clone().find(|(name, _)| covers(name)) {
                Some((_, "")) => self.warn(&key, "has no equivalent"),
                Some((_, posse)) if value.trim().eq_ignore_ascii_case(posse) => {}
                Some((_, posse)) => self.warn(&key, &format!("has no equivalent, except at `{posse}`")),
                None => {
                    let names = rules.clone().map(|(name, _)| name);
                    self.warnings.unknown("argument", &key, &format!(" of `{}`", self.known.name), names);
                }
            }
        }
    }
}
