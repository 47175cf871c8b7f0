//! Who may submit to a queue, and whom a placement rule is for.

use posse::Invalid;
use regex::{Regex, RegexBuilder};

use super::file::{self, items};
use super::{Applicant, EVERYONE};

const MAX_REGEX_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub(super) struct Acl {
    users: Vec<String>,
    groups: Vec<String>,
}

impl Acl {
    /// Users, a space, and groups.
    pub(super) fn parse(text: &str) -> Result<Self, Invalid> {
        let names = |list: &str| list.split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect();
        match text.trim_end().split(' ').collect::<Vec<_>>()[..] {
            [users] => Ok(Self { users: names(users), groups: Vec::new() }),
            [users, groups] => Ok(Self { users: names(users), groups: names(groups) }),
            _ => Err(Invalid::new("expected users, one space and groups, with only commas between names")),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.users.is_empty() && self.groups.is_empty()
    }

    pub(super) fn allows(&self, applicant: &Applicant<'_>) -> bool {
        self.users.iter().any(|user| user == EVERYONE || user == applicant.user)
            || self.groups.iter().any(|group| group == EVERYONE || applicant.groups.contains(group))
    }
}

#[derive(Clone, Debug)]
enum Names {
    Listed(Vec<String>),
    Pattern(Regex),
}

impl Names {
    fn of(names: &[String]) -> Result<Self, Invalid> {
        match names {
            [pattern] if pattern.contains(['^', '$', '*', '+', '?', '(', '[', '{', '|', '\\']) => {
                RegexBuilder::new(pattern)
                    .size_limit(MAX_REGEX_BYTES)
                    .build()
                    .map(Self::Pattern)
                    .map_err(Invalid::new)
            }
            _ => Ok(Self::Listed(names.to_vec())),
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
    pub(super) fn of(written: &file::Filter) -> Result<Self, Invalid> {
        let denies = match written.r#type.as_deref().unwrap_or_default().to_lowercase().as_str() {
            "" | "allow" => false,
            "deny" => true,
            other => return Err(Invalid::unknown("filter type", other, ["allow", "deny"]).under("type")),
        };
        let (users, groups) = (items(&written.users), items(&written.groups));
        Ok(Self {
            denies,
            is_for_all: users.is_empty() && groups.is_empty(),
            users: Names::of(users).map_err(|invalid| invalid.under("users"))?,
            groups: Names::of(groups).map_err(|invalid| invalid.under("groups"))?,
        })
    }

    pub(super) fn passes(&self, applicant: &Applicant<'_>) -> bool {
        let is_named =
            self.users.has(applicant.user) || applicant.groups.iter().any(|group| self.groups.has(group));
        (self.is_for_all || is_named) != self.denies
    }
}
