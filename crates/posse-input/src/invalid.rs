use std::convert::Infallible;
use std::fmt::{self, Display, Write};

const MAX_QUOTED_BYTES: usize = 80;
const MAX_LISTED_CHOICES: usize = 16;
const MIN_SIMILARITY: f64 = 0.5;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Key(String),
    Index(usize),
}

/// A value that posse refuses: which field it is in, and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Invalid {
    pub(crate) path: Vec<Step>,
    cause: String,
    /// The keys that would have been right, if the cause is an unknown one.
    pub(crate) known_keys: Option<&'static [&'static str]>,
}

impl Invalid {
    /// A refusal that is not yet tied to a field.
    pub fn new(cause: impl Display) -> Self {
        Self { path: Vec::new(), cause: cause.to_string(), known_keys: None }
    }

    /// Refuses an unknown `name`, and offers the nearest of `choices`, or else all of them.
    pub fn unknown<S: AsRef<str>>(what: &str, name: &str, choices: impl IntoIterator<Item = S>) -> Self {
        Self::new(format!(
            "unknown {what} `{}`; {}",
            printable(name, MAX_QUOTED_BYTES),
            advice(name, choices)
        ))
    }

    /// Places the refusal inside the field `key`.
    #[must_use]
    pub fn under(mut self, key: &str) -> Self {
        self.path.insert(0, Step::Key(key.to_owned()));
        self
    }

    /// Places the refusal inside item `index` of the list `key`.
    #[must_use]
    pub fn under_item(self, key: &str, index: usize) -> Self {
        self.at_index(index).under(key)
    }

    /// The same fault, seen from inside the table or list that its field starts with.
    #[must_use]
    pub fn inside(mut self) -> Self {
        self.path.drain(..self.path.len().min(1));
        self
    }

    pub(crate) fn at_index(mut self, index: usize) -> Self {
        self.path.insert(0, Step::Index(index));
        self
    }

    /// The field, such as `roles[0].requests.gpu`. Empty if the value as a whole is at fault.
    pub fn field(&self) -> String {
        let mut field = String::new();
        for step in &self.path {
            let dot = if field.is_empty() { "" } else { "." };
            let _ = match step {
                Step::Key(key) => write!(field, "{dot}{}", printable(key, MAX_QUOTED_BYTES)),
                Step::Index(index) => write!(field, "[{index}]"),
            };
        }
        field
    }

    /// What is wrong, with a suggestion where there is one.
    pub fn cause(&self) -> &str {
        &self.cause
    }
}

impl Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.field())?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Invalid {}

impl From<Infallible> for Invalid {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}

/// The nearest of `choices` to an unknown name, or else all of them.
pub fn advice<S: AsRef<str>>(name: &str, choices: impl IntoIterator<Item = S>) -> String {
    let name = printable(name, MAX_QUOTED_BYTES);
    let choices: Vec<String> = choices.into_iter().map(|c| printable(c.as_ref(), MAX_QUOTED_BYTES)).collect();
    let similarity = |choice: &str| {
        // So `gpu` is nearer to `nvidia.com/gpu` than to `cpu`.
        if choice.rsplit_once('/').is_some_and(|(_, last)| last == name) {
            return (1.0, 0.0);
        }
        let folded = strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &choice.to_lowercase());
        (folded, strsim::normalized_damerau_levenshtein(&name, choice))
    };
    let nearest = choices
        .iter()
        .map(|choice| (similarity(choice), choice))
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .filter(|((folded, _), _)| *folded >= MIN_SIMILARITY);
    match nearest {
        Some((_, choice)) => format!("did you mean `{choice}`?"),
        None if choices.is_empty() => "there are none".to_owned(),
        None => {
            let listed = choices[..choices.len().min(MAX_LISTED_CHOICES)].join("`, `");
            let more = if choices.len() > MAX_LISTED_CHOICES { " and more" } else { "" };
            format!("the choices are `{listed}`{more}")
        }
    }
}

/// Someone else's text made safe for one line of output: at most `max_bytes`, and no control characters.
pub fn printable(text: &str, max_bytes: usize) -> String {
    const ELLIPSIS: &str = "...";
    let mut shown = String::new();
    for c in text.chars() {
        shown.push(if c.is_control() { ' ' } else { c });
        if shown.len() > max_bytes {
            shown.truncate(shown.floor_char_boundary(max_bytes.saturating_sub(ELLIPSIS.len())));
            return shown + ELLIPSIS;
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_name_gets_the_nearest_choice_or_all_of_them() {
        for (name, advice) in [
            ("rak", "did you mean `rack`?"),
            ("IB", "did you mean `ib`?"),
            ("zone", "the choices are `ib`, `rack`"),
        ] {
            let cause = format!("unknown level `{name}`; {advice}");
            assert_eq!(Invalid::unknown("level", name, ["ib", "rack"]).cause(), cause);
        }
    }

    #[test]
    fn printable_text_is_bounded_and_has_no_control_characters() {
        assert_eq!(printable("a\u{1b}[2J\nb", 20), "a [2J b");
        assert_eq!(printable("ééééé", 8), "éé...");
    }
}
