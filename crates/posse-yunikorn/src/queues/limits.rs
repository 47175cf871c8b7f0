//! A queue's `limits` on users and groups.

use std::collections::BTreeMap;

use posse::{Invalid, Name};

use super::file::{self, items};
use super::quotas::{check_within, read_amounts};
use super::{EVERYONE, Limit, NameForm};

/// The limits of one queue on users, or on groups.
#[derive(Clone, Debug, Default)]
pub(crate) struct Limits {
    by_name: BTreeMap<Name, Limit>,
    /// In the order written.
    names: Vec<Name>,
}

impl Limits {
    /// The limit that names a user or group, or else that of `*`.
    pub(crate) fn find(&self, name: &str) -> Option<(&Name, &Limit)> {
        self.by_name.get_key_value(name).or_else(|| self.by_name.get_key_value(EVERYONE))
    }

    /// In the order written, so `*` is the last.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Name, &Limit)> {
        self.names.iter().map(|name| (name, &self.by_name[name]))
    }

    fn add(&mut self, name: &str, form: NameForm, limit: &Limit) -> Result<(), Invalid> {
        if name != EVERYONE {
            form.check(name).map_err(Invalid::new)?;
        }
        if self.by_name.contains_key(name) {
            return Err(Invalid::new(format!("`{name}` has a limit in this queue already")));
        }
        if self.by_name.contains_key(EVERYONE) {
            return Err(Invalid::new(format!("`{name}` comes after `*`, which has to be the last")));
        }
        self.by_name.insert(name.into(), limit.clone());
        self.names.push(name.into());
        Ok(())
    }

    /// Refuses a limit that allows more than those of the queues above, which come nearest first.
    pub(super) fn check_below(&self, above: &[(&str, &Self)]) -> Result<(), Invalid> {
        for (name, own) in self.iter() {
            let all_for = |name| {
                above.iter().filter_map(move |(path, limits)| Some((name, *path, limits.by_name.get(name)?)))
            };
            let is_named_above = all_for(name.as_str()).next().is_some();
            for (theirs, path, limit) in all_for(if is_named_above { name.as_str() } else { EVERYONE }) {
                let bound = format!("the limit for `{theirs}` in {path}");
                let refuse = |cause: String| Invalid::new(format!("for `{name}`, {cause}"));
                check_within(&own.max, &limit.max, &bound).map_err(refuse)?;
                if limit.applications > 0 && !(1..=limit.applications).contains(&own.applications) {
                    let most = limit.applications;
                    return Err(refuse(format!(
                        "maxapplications has to be from 1 to {most}, as {bound} is {most}"
                    )));
                }
            }
        }
        Ok(())
    }
}

/// Reads a queue's limits on users and on groups. `own` is what the whole queue may use.
pub(super) fn read(written: &[file::Limit], own: &Limit) -> Result<(Limits, Limits), Invalid> {
    let (mut users, mut groups) = (Limits::default(), Limits::default());
    for (at, entry) in written.iter().enumerate() {
        add_entry(entry, own, &mut users, &mut groups).map_err(|invalid| invalid.under_item("limits", at))?;
    }
    Ok((users, groups))
}

fn add_entry(
    entry: &file::Limit,
    own: &Limit,
    users: &mut Limits,
    groups: &mut Limits,
) -> Result<(), Invalid> {
    let limit = Limit {
        max: read_amounts(&entry.maxresources, "maxresources")?,
        applications: entry.maxapplications,
    };
    let names_nobody = items(&entry.users).is_empty() && items(&entry.groups).is_empty();
    if names_nobody || (limit.max.is_empty() && limit.applications == 0) {
        return Err(Invalid::new("a limit needs users or groups, and maxresources or maxapplications"));
    }
    if !limit.max.is_empty() && limit.max.values().all(|amount| *amount == 0) {
        return Err(Invalid::new("at least one amount has to be above 0").under("maxresources"));
    }
    check_within(&limit.max, &own.max, "the queue's max")
        .map_err(|cause| Invalid::new(cause).under("maxresources"))?;
    if own.applications > 0 && limit.applications > own.applications {
        let cause = format!("{} is above the queue's {}", limit.applications, own.applications);
        return Err(Invalid::new(cause).under("maxapplications"));
    }
    for user in items(&entry.users) {
        users.add(user, NameForm::USER, &limit).map_err(|invalid| invalid.under("users"))?;
    }
    for group in items(&entry.groups) {
        groups.add(group, NameForm::GROUP, &limit).map_err(|invalid| invalid.under("groups"))?;
    }
    if groups.names == [EVERYONE] {
        return Err(Invalid::new("`*` stands for all other groups, so a named group has to come before it")
            .under("groups"));
    }
    Ok(())
}
