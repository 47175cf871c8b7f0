//! An application's user, and the groups of one whose request lists none.

use std::time::Duration;

use foldhash::HashMap;
use posse::Time;
use tokio::task::JoinHandle;

use crate::queues::NameForm;
use crate::si::UserGroupInformation;

const GROUPS_KEPT_FOR: Duration = Duration::from_mins(5);
const FAILURE_KEPT_FOR: Duration = Duration::from_secs(30);
const LOOKUP_DEADLINE: Duration = Duration::from_secs(5);
/// Whose an application is that is forced, and has no user or no groups.
const NOBODY: &str = "nobody";
const NO_GROUP: &str = "nogroup";

/// The error is the reason for a rejection.
type Groups = Result<Vec<String>, String>;

/// Where a user's groups come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Resolver {
    /// There is one, which is named after the user.
    OwnName,
    /// The operating system has them.
    System,
    /// posse cannot look them up. Any guess could let the user past a limit, so each lookup fails.
    Unsupported,
}

/// The groups that users were last seen to have.
#[derive(Default)]
pub(crate) struct Directory {
    /// Each with the time at which it no longer holds.
    known: HashMap<String, (Groups, Time)>,
    next_sweep: Time,
    /// A lookup that missed its deadline. While it hangs, no other is started.
    overdue: Option<JoinHandle<Groups>>,
}

impl Directory {
    /// The user of a request, with at least one group. The error is the reason for a rejection.
    pub(crate) async fn identify(
        &mut self,
        stated: Option<&UserGroupInformation>,
        is_forced: bool,
        resolver: Resolver,
        now: Time,
    ) -> Result<UserGroupInformation, String> {
        if self.next_sweep <= now {
            self.known.retain(|_, (_, until)| now < *until);
            self.next_sweep = now + GROUPS_KEPT_FOR;
        }
        let (user, mut groups) = match stated.filter(|stated| !stated.user.is_empty()) {
            Some(stated) => (stated.user.clone(), stated.groups.clone()),
            None if is_forced => (NOBODY.to_owned(), vec![NO_GROUP.to_owned()]),
            None => return Err("it has no user".to_owned()),
        };
        if groups.is_empty() {
            match self.groups_of(&user, resolver, now).await {
                // As in YuniKorn, the form of a name matters only where the resolver has not vouched for it.
                Ok(groups) => return Ok(UserGroupInformation { user, groups }),
                Err(_) if is_forced => groups.push(NO_GROUP.to_owned()),
                Err(cause) => {
                    return Err(format!("it lists no groups, and those of `{user}` are unknown: {cause}"));
                }
            }
        }
        NameForm::USER.check(&user)?;
        self.known.insert(user.clone(), (Ok(groups.clone()), now + GROUPS_KEPT_FOR));
        Ok(UserGroupInformation { user, groups })
    }

    async fn groups_of(&mut self, user: &str, resolver: Resolver, now: Time) -> Groups {
        if let Some((groups, _)) = self.known.get(user).filter(|(_, until)| now < *until) {
            return groups.clone();
        }
        let groups = match resolver {
            Resolver::OwnName => return Ok(vec![user.to_owned()]),
            Resolver::Unsupported => return Err("posse does not have this usergroupresolver".to_owned()),
            Resolver::System => self.ask_system(user.to_owned()).await,
        };
        let until = now + if groups.is_ok() { GROUPS_KEPT_FOR } else { FAILURE_KEPT_FOR };
        self.known.insert(user.to_owned(), (groups.clone(), until));
        groups
    }

    async fn ask_system(&mut self, user: String) -> Groups {
        if self.overdue.as_ref().is_none_or(JoinHandle::is_finished) {
            let mut lookup = tokio::task::spawn_blocking(move || system_groups(&user));
            match tokio::time::timeout(LOOKUP_DEADLINE, &mut lookup).await {
                Ok(groups) => return groups.map_err(|error| error.to_string())?,
                Err(_) => self.overdue = Some(lookup),
            }
        }
        Err("the system does not answer".to_owned())
    }
}

#[cfg(target_os = "linux")]
fn system_groups(name: &str) -> Groups {
    use nix::unistd::{Gid, Group, User, getgrouplist};

    let user =
        User::from_name(name).map_err(|error| error.to_string())?.ok_or("the system has no such user")?;
    let name = std::ffi::CString::new(name).map_err(|error| error.to_string())?;
    let ids = getgrouplist(&name, user.gid).map_err(|error| error.to_string())?;
    let name_of =
        |id: Gid| Group::from_gid(id).ok().flatten().map_or_else(|| id.to_string(), |group| group.name);
    Ok(ids.into_iter().map(name_of).collect())
}

#[cfg(not(target_os = "linux"))]
fn system_groups(_: &str) -> Groups {
    Err("posse looks groups up only on Linux".to_owned())
}
