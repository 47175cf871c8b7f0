//! Who may submit to a queue.

use posse::Invalid;

use super::{Applicant, EVERYONE, NameForm};

#[derive(Clone, Debug)]
pub(super) enum Acl {
    Everyone,
    Named { users: Vec<String>, groups: Vec<String> },
}

impl Acl {
    /// Reads users, a space, and groups. `None` if that admits nobody.
    pub(super) fn parse(text: &str, warn: &mut dyn FnMut(String)) -> Result<Option<Self>, Invalid> {
        let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
        if groups.contains(' ') || text.split_whitespace().count() > 2 {
            return Err(Invalid::new("expected users, one space and groups, with only commas between names"));
        }
        // Among other names, `*` is only a malformed name.
        if [text.trim(), users, groups].contains(&EVERYONE) {
            return Ok(Some(Self::Everyone));
        }
        let mut names =
            |form: NameForm, list: &str| form.keep(list.split(',').filter(|name| !name.is_empty()), warn);
        let (users, groups) = (names(NameForm::USER_IN_ACL, users), names(NameForm::GROUP_IN_ACL, groups));
        let admits_nobody = users.is_empty() && groups.is_empty();
        Ok((!admits_nobody).then_some(Self::Named { users, groups }))
    }

    pub(super) fn allows(&self, applicant: &Applicant<'_>) -> bool {
        match self {
            Self::Everyone => true,
            Self::Named { users, groups } => {
                users.iter().any(|user| user == applicant.user)
                    || groups.iter().any(|group| applicant.groups.contains(group))
            }
        }
    }
}
