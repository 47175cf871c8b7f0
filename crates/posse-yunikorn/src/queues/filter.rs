//! Whom a placement rule is for.

use posse::Invalid;
use regex::Regex;

use super::file::{self, items};
use super::{Applicant, NameForm, pattern};

/// A list's only entry is a regular expression if it has one of these.
const PATTERN_MARKS: [char; 11] = ['^', '$', '*', '+', '?', '(', ')', '[', '{', '}', '|'];

#[derive(Clone, Debug)]
enum Names {
    Listed(Vec<String>),
    Pattern(Regex),
}

impl Names {
    fn of(written: &[String], form: NameForm, warn: &mut dyn FnMut(String)) -> Result<Self, Invalid> {
        match written {
            [only] if only.contains(PATTERN_MARKS) => pattern::compile(only).map(Self::Pattern),
            [only] => match form.check(only) {
                Ok(()) => Ok(Self::Listed(written.to_vec())),
                Err(cause) => Err(Invalid::new(format!("{cause}; give each name an entry of its own"))),
            },
            _ => Ok(Self::Listed(form.keep(written.iter().map(String::as_str), warn))),
        }
    }

    fn has(&self, name: &str) -> bool {
        match self {
            Self::Listed(names) => names.iter().any(|listed| listed == name),
            Self::Pattern(pattern) => pattern.is_match(name),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Filter {
    denies: bool,
    users: Names,
    groups: Names,
    is_for_all: bool,
}

impl Filter {
    pub(super) fn of(written: &file::Filter, warn: &mut dyn FnMut(String)) -> Result<Self, Invalid> {
        // YuniKorn loads `Deny` and then takes it for `allow`. Neither reading is safe, so it is refused.
        let denies = match written.r#type.as_deref().unwrap_or_default() {
            "deny" => true,
            other if other.is_empty() || other.eq_ignore_ascii_case("allow") => false,
            other => return Err(Invalid::unknown("filter type", other, ["allow", "deny"]).under("type")),
        };
        let (users, groups) = (items(&written.users), items(&written.groups));
        Ok(Self {
            denies,
            is_for_all: users.is_empty() && groups.is_empty(),
            users: Names::of(users, NameForm::USER, warn).map_err(|invalid| invalid.under("users"))?,
            groups: Names::of(groups, NameForm::GROUP, warn).map_err(|invalid| invalid.under("groups"))?,
        })
    }

    pub(super) fn passes(&self, applicant: &Applicant<'_>) -> bool {
        let is_named =
            self.users.has(applicant.user) || applicant.groups.iter().any(|group| self.groups.has(group));
        (self.is_for_all || is_named) != self.denies
    }
}
