//! One placement rule: how it is read, and the queue that it gives.

use posse::Invalid;
use posse_input::printable;

use super::file::{self, items};
use super::filter::Filter;
use super::names::check_queue_name;
use super::{Applicant, QueueTree, ROOT, upward};

const MAX_DEPTH: usize = 32;
const BELOW_ROOT: &str = "root.";

#[derive(Clone, Debug)]
enum Source {
    Provided,
    User,
    Fixed(String),
    Tag(String),
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    source: Source,
    creates: bool,
    parent: Option<Box<Rule>>,
    filter: Option<Filter>,
}

impl Rule {
    /// The rule of a partition that lists none.
    pub(super) const PROVIDED: Self =
        Self { source: Source::Provided, creates: false, parent: None, filter: None };

    pub(super) fn of(written: &file::Rule, warn: &mut dyn FnMut(String)) -> Result<Self, Invalid> {
        let value = || written.value.clone().filter(|value| !value.is_empty());
        let value = || value().ok_or_else(|| Invalid::new("this rule needs one").under("value"));
        let source = match written.name.to_lowercase().as_str() {
            "provided" => Source::Provided,
            "user" => Source::User,
            "fixed" => Source::Fixed(value()?.to_ascii_lowercase()),
            "tag" => Source::Tag(value()?),
            other => {
                return Err(
                    Invalid::unknown("rule", other, ["provided", "user", "fixed", "tag"]).under("name")
                );
            }
        };
        if let Source::Fixed(queue) = &source {
            check_fixed_value(queue, written.parent.is_some())
                .map_err(|cause| Invalid::new(cause).under("value"))?;
        }
        let parent = written.parent.as_deref().map(|parent| Self::of(parent, warn));
        let parent = parent.transpose().map_err(|invalid| invalid.under("parent"))?;
        let filter = written.filter.as_ref().map(|filter| Filter::of(filter, warn));
        let filter = filter.transpose().map_err(|invalid| invalid.under("filter"))?;
        Ok(Self { source, creates: written.create, parent: parent.map(Box::new), filter })
    }

    /// `None` if the rule has nothing to say. An error rejects the application.
    pub(super) fn path(&self, applicant: &Applicant<'_>, tree: &QueueTree) -> Result<Option<String>, String> {
        let (name, is_full_path) = match &self.source {
            Source::Provided => (applicant.queue, applicant.queue.starts_with(BELOW_ROOT)),
            // A user's name is never a path, or one could choose any queue by it.
            Source::User => (applicant.user, false),
            Source::Fixed(queue) => (queue.as_str(), queue.starts_with(ROOT)),
            Source::Tag(key) => {
                applicant.tag(key).map_or(("", false), |tag| (tag, tag.starts_with(BELOW_ROOT)))
            }
        };
        if name.is_empty() || self.filter.as_ref().is_some_and(|filter| !filter.passes(applicant)) {
            return Ok(None);
        }
        let keeps_dots = is_full_path || matches!(self.source, Source::Fixed(_));
        let name = if keeps_dots { name.to_owned() } else { name.replace('.', "_dot_") };
        name.split('.').try_for_each(check_queue_name)?;
        let mut path = name.to_ascii_lowercase();
        if !is_full_path {
            let Some(parent) = self.parent_path(applicant, tree)? else { return Ok(None) };
            path = format!("{parent}.{path}");
        }
        if upward(&path).count() > MAX_DEPTH {
            return Err(format!("a queue is at most {MAX_DEPTH} deep"));
        }
        Ok(Some(path).filter(|path| self.creates || tree.queues.contains_key(path.as_str())))
    }

    fn parent_path(&self, applicant: &Applicant<'_>, tree: &QueueTree) -> Result<Option<String>, String> {
        let Some(rule) = &self.parent else { return Ok(Some(ROOT.to_owned())) };
        let Some(path) = rule.path(applicant, tree)? else { return Ok(None) };
        // YuniKorn takes a parent rule's `root` for the name of a queue under the root.
        let path = if path == ROOT { format!("{BELOW_ROOT}{ROOT}") } else { path };
        if tree.queues.get(path.as_str()).is_some_and(|queue| !queue.is_parent) {
            return Err(format!("a parent rule gives the leaf queue {path}"));
        }
        Ok(Some(path))
    }
}

fn check_fixed_value(queue: &str, has_parent: bool) -> Result<(), String> {
    queue.split('.').try_for_each(check_queue_name)?;
    let shown = printable(queue, 80);
    if !queue.starts_with(ROOT) {
        Ok(())
    } else if has_parent {
        Err(format!("`{shown}` starts with `root`, so it is a full path, and the rule cannot have a parent"))
    } else if queue != ROOT && !queue.starts_with(BELOW_ROOT) {
        Err(format!("`{shown}` starts with `root`, so it is taken for a full path; write `root.{shown}`"))
    } else {
        Ok(())
    }
}

/// Refuses a rule whose `fixed` parts lead to a queue that it could never use. `top` are the queues under the root.
pub(super) fn check_destination(rule: &file::Rule, top: &[file::Queue]) -> Result<(), Invalid> {
    let mut chain: Vec<&file::Rule> =
        std::iter::successors(Some(rule), |rule| rule.parent.as_deref()).collect();
    chain.reverse();
    let fixed = chain.iter().take_while(|rule| rule.name == "fixed");
    let values: Vec<String> =
        fixed.map(|rule| rule.value.clone().unwrap_or_default().to_ascii_lowercase()).collect();
    if values.is_empty() {
        return Ok(());
    }
    let mut names = values.iter().flat_map(|value| value.split('.')).peekable();
    names.next_if_eq(&ROOT);

    // YuniKorn goes by the file as written: it does not fold capitals here, and it needs `parent: true`.
    let (mut path, mut is_parent, mut children) = (ROOT.to_owned(), true, top);
    for name in names {
        if children.is_empty() && !is_parent {
            return Err(Invalid::new(format!("it needs a queue under {path}, which is a leaf")));
        }
        path = format!("{path}.{name}");
        match children.iter().find(|child| child.name == name) {
            Some(child) => (is_parent, children) = (child.parent, items(&child.queues)),
            None if rule.create => return Ok(()),
            None => {
                let cause = format!(
                    "the file has no queue {path} in small letters, and the rule has no `create: true`"
                );
                return Err(Invalid::new(cause));
            }
        }
    }
    let needs_parent = values.len() < chain.len();
    match (needs_parent, is_parent) {
        (true, false) => {
            Err(Invalid::new(format!("it puts queues under {path}, which needs `parent: true`")))
        }
        (false, true) => Err(Invalid::new(format!("it gives {path}, which is not a leaf"))),
        _ => Ok(()),
    }
}
