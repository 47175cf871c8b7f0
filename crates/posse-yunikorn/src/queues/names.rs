//! The forms that YuniKorn allows for names. An ACL allows fewer than a request, a limit or a filter does.

use posse_input::printable;

const MAX_QUEUE_NAME_BYTES: usize = 64;

/// A letter or `_`, and then letters, digits and some marks.
#[derive(Clone, Copy)]
pub(crate) struct NameForm {
    kind: &'static str,
    marks: &'static str,
    may_end_in_dollar: bool,
}

impl NameForm {
    pub(crate) const USER: Self = Self { kind: "user", marks: ":#/_.@-", may_end_in_dollar: true };
    pub(super) const GROUP: Self = Self { kind: "group", marks: ":_.-", may_end_in_dollar: false };
    pub(super) const USER_IN_ACL: Self = Self { marks: "_.@-", ..Self::USER };
    pub(super) const GROUP_IN_ACL: Self = Self { marks: "_-", ..Self::GROUP };

    pub(crate) fn check(self, name: &str) -> Result<(), String> {
        let Self { kind, marks, may_end_in_dollar } = self;
        let stem = name.strip_suffix('$').filter(|_| may_end_in_dollar).unwrap_or(name);
        let starts_well = stem.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        if starts_well && stem.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c)) {
            return Ok(());
        }
        Err(format!(
            "the {kind} `{}` is not a letter or _, and then letters, digits and {marks}",
            printable(name, 80)
        ))
    }

    /// The names of a list that have this form. YuniKorn passes over the others, so they are no error.
    pub(super) fn keep<'a>(
        self,
        names: impl Iterator<Item = &'a str>,
        warn: &mut dyn FnMut(String),
    ) -> Vec<String> {
        let has_form = |name: &&str| {
            self.check(name).map_err(|cause| warn(format!("{cause}, so it matches nobody"))).is_ok()
        };
        names.filter(has_form).map(str::to_owned).collect()
    }
}

pub(super) fn check_queue_name(name: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_:#/@-".contains(c);
    if (1..=MAX_QUEUE_NAME_BYTES).contains(&name.len()) && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(format!("the queue name `{}` is not 1 to 64 letters, digits and _:#/@-", printable(name, 80)))
}
