//! Which queue an application goes in.

use std::collections::BTreeMap;

use posse::{Invalid, Name};
use posse_input::printable;
use serde::Deserialize;

use super::access::Filter;
use super::{Origin, Queue, QueueTree, ROOT, file, parent_of, upward};
use crate::amounts::Amounts;

pub(super) const RECOVERY_QUEUE: &str = "root.@recovery@";
const DEFAULT_QUEUE: &str = "root.default";
const MAX_NAME_BYTES: usize = 64;
const MAX_DEPTH: usize = 32;
/// posse's limit.
const MAX_QUEUES: usize = 100_000;

pub(crate) struct Applicant<'a> {
    pub(crate) user: &'a str,
    pub(crate) groups: &'a [String],
    /// The one that it asks for.
    pub(crate) queue: &'a str,
    pub(crate) tags: &'a BTreeMap<String, String>,
    /// Whether it runs already, and so has to go somewhere.
    pub(crate) is_forced: bool,
}

impl Applicant<'_> {
    fn tag(&self, key: &str) -> Option<&str> {
        self.tags.iter().find(|(other, _)| other.eq_ignore_ascii_case(key)).map(|(_, value)| value.as_str())
    }

    /// A tag that holds a resource as JSON. As in YuniKorn, a bad one is the same as none.
    fn amounts(&self, key: &str) -> Option<Amounts> {
        #[derive(Deserialize)]
        struct Resource {
            resources: BTreeMap<String, Quantity>,
        }
        #[derive(Deserialize)]
        struct Quantity {
            #[serde(default)]
            value: i64,
        }
        let resource: Resource = serde_json::from_str(self.tag(key)?).ok()?;
        let amounts: Amounts =
            resource.resources.into_iter().map(|(name, amount)| (name, amount.value)).collect();
        let is_valid = |(name, amount): (&String, &i64)| crate::amounts::quantity(name, *amount).is_ok();
        (amounts.iter().all(is_valid) && amounts.values().any(|amount| *amount > 0)).then_some(amounts)
    }
}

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

pub(super) fn check_name(name: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_:#/@-".contains(c);
    match (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(is_allowed) {
        true => Ok(()),
        false => {
            Err(format!("the queue name `{}` is not 1 to 64 letters, digits and _:#/@-", printable(name, 80)))
        }
    }
}

impl Rule {
    pub(super) fn of(written: &file::Rule) -> Result<Self, Invalid> {
        let value = || written.value.clone().filter(|value| !value.is_empty());
        let value = || value().ok_or_else(|| Invalid::new("this rule needs one").under("value"));
        let source = match written.name.to_lowercase().as_str() {
            "provided" => Source::Provided,
            "user" => Source::User,
            "fixed" => Source::Fixed(value()?),
            "tag" => Source::Tag(value()?),
            other => {
                return Err(
                    Invalid::unknown("rule", other, ["provided", "user", "fixed", "tag"]).under("name")
                );
            }
        };
        let parent =
            written.parent.as_deref().map(Self::of).transpose().map_err(|invalid| invalid.under("parent"))?;
        let filter =
            written.filter.as_ref().map(Filter::of).transpose().map_err(|invalid| invalid.under("filter"))?;
        Ok(Self { source, creates: written.create, parent: parent.map(Box::new), filter })
    }

    /// `None` if the rule has nothing to say. An error rejects the application.
    fn path(&self, applicant: &Applicant<'_>, tree: &QueueTree) -> Result<Option<String>, String> {
        let name = match &self.source {
            Source::Provided => applicant.queue,
            Source::User => applicant.user,
            Source::Fixed(queue) => queue,
            Source::Tag(key) => applicant.tag(key).unwrap_or_default(),
        };
        if name.is_empty() || self.filter.as_ref().is_some_and(|filter| !filter.passes(applicant)) {
            return Ok(None);
        }
        let (name, is_fixed) = (name.to_lowercase(), matches!(self.source, Source::Fixed(_)));
        // A user's name is never a path, or one could choose any queue by it.
        let path = if (name.starts_with("root.") && !matches!(self.source, Source::User))
            || (is_fixed && name == ROOT)
        {
            name
        } else {
            let parent =
                self.parent.as_ref().map_or(Ok(Some(ROOT.to_owned())), |rule| rule.path(applicant, tree))?;
            let Some(parent) = parent else { return Ok(None) };
            if tree.queues.get(parent.as_str()).is_some_and(|queue| !queue.is_parent) {
                return Err(format!("a parent rule gives the leaf queue {parent}"));
            }
            format!("{parent}.{}", if is_fixed { name } else { name.replace('.', "_dot_") })
        };
        path.split('.').try_for_each(check_name)?;
        if upward(&path).count() > MAX_DEPTH {
            return Err(format!("a queue is at most {MAX_DEPTH} deep"));
        }
        Ok(Some(path).filter(|path| self.creates || tree.queues.contains_key(path.as_str())))
    }
}

impl QueueTree {
    /// The leaf, which may have yet to be made. The error says what each rule came to.
    pub(crate) fn place(&self, applicant: &Applicant<'_>) -> Result<Name, String> {
        let provided = [Rule { source: Source::Provided, creates: false, parent: None, filter: None }];
        let mut refusal = None;
        for rule in if self.rules.is_empty() { &provided } else { &self.rules[..] } {
            let path = match rule.path(applicant, self) {
                Err(_) if applicant.is_forced => None,
                path => path?,
            };
            match path.map(|path| self.admits(&path, applicant).map(|()| path)) {
                Some(Ok(path)) => return Ok(path.into()),
                Some(Err(cause)) => drop(refusal.get_or_insert(cause)),
                None => {}
            }
        }
        if applicant.is_forced {
            return Ok(RECOVERY_QUEUE.into());
        }
        if self.queues.contains_key(DEFAULT_QUEUE) && self.admits(DEFAULT_QUEUE, applicant).is_ok() {
            return Ok(DEFAULT_QUEUE.into());
        }
        let asked = printable(applicant.queue, 80);
        Err(refusal.unwrap_or_else(|| {
            format!("no placement rule gives a queue that exists or may be made; it asked for `{asked}`")
        }))
    }

    fn admits(&self, path: &str, applicant: &Applicant<'_>) -> Result<(), String> {
        let Some((nearest, queue)) = self.path(path).next() else {
            return Err(format!("there is no queue {path}"));
        };
        if upward(path).any(|above| above == RECOVERY_QUEUE) {
            Err(format!("the queue {RECOVERY_QUEUE} is only for applications that are forced"))
        } else if queue.is_parent == (nearest == path) {
            Err(format!("{nearest} is {} queue", if queue.is_parent { "not a leaf" } else { "a leaf" }))
        } else if queue.origin == Origin::Draining {
            Err(format!("the queue {nearest} is draining"))
        } else if !self.path(path).flat_map(|(_, queue)| &queue.acls).any(|acl| acl.allows(applicant)) {
            Err(format!("no ACL lets {} submit to the queue {path}", applicant.user))
        } else {
            Ok(())
        }
    }

    /// Makes a leaf and its missing parents, and returns their paths.
    pub(crate) fn create(&mut self, leaf: &str, applicant: &Applicant<'_>) -> Result<Vec<Name>, String> {
        let missing: Vec<Name> =
            upward(leaf).take_while(|path| !self.queues.contains_key(*path)).map(Name::from).collect();
        if missing.is_empty() {
            return Ok(missing);
        }
        let template = parent_of(leaf)
            .and_then(|parent| self.path(parent).find_map(|(_, queue)| queue.template.clone()));
        let (mut quota, properties) =
            template.filter(|_| leaf != RECOVERY_QUEUE).map(|template| *template).unwrap_or_default();
        if leaf != RECOVERY_QUEUE {
            quota.limit.max = applicant.amounts("namespace.resourcequota").unwrap_or(quota.limit.max);
            quota.guaranteed = applicant.amounts("namespace.resourceguaranteed").unwrap_or(quota.guaranteed);
            let applications =
                applicant.tag("namespace.resourcemaxapps").and_then(|count| count.parse().ok());
            quota.limit.applications = applications.unwrap_or(quota.limit.applications);
        }
        let parent = Queue { is_parent: true, origin: Origin::Rule, ..Queue::default() };
        self.queues.extend(missing.iter().map(|path| (path.clone(), parent.clone())));
        let mut queue = Queue { is_parent: false, quota, properties, ..parent };
        self.queues.insert(leaf.into(), queue.clone());
        // The check reads the whole tree.
        let is_plain = queue.quota.guaranteed.is_empty() && queue.quota.limit.max.is_empty();
        if (!is_plain || self.queues.len() >= MAX_QUEUES)
            && let Err(cause) = self.check()
        {
            // A template hands out its guarantee any number of times, and the parent has only so much.
            queue.quota.guaranteed.clear();
            self.queues.insert(leaf.into(), queue);
            self.check().inspect_err(|_| drop(self.prune(leaf)))?;
            tracing::warn!(queue = leaf, "it gets no guarantee: {cause}");
        }
        Ok(missing)
    }

    /// Checks a new file's tree. Queues that rules have made give up their guarantees, if the file leaves none for them.
    pub(crate) fn check_inherited(&mut self) -> Result<(), String> {
        self.check().or_else(|cause| {
            let made = self.queues.values_mut().filter(|queue| queue.origin != Origin::File);
            made.for_each(|queue| queue.quota.guaranteed.clear());
            self.check()
                .inspect(|()| tracing::warn!("queues that the file does not list get no guarantee: {cause}"))
        })
    }
}
