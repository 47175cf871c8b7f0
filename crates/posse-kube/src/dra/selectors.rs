//! What the claims want to know of devices: the answers of their selectors, and the attributes of their constraints.

use std::collections::BTreeMap;

use foldhash::HashMap;
use posse::Name;

use super::cel::{Answer, Expression, Facts, on_deep_stack};
use crate::objects::devices::{CelSelector, DeviceClaim};
use crate::translate::digest;

/// A device has at most 1,024 attributes in the core, and its classes need some.
pub(super) const MAX_QUESTIONS: usize = 768;
const MAX_KEY_BYTES: usize = 400;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Question {
    /// Whether this expression accepts it.
    Selector(Name),
    /// Its value for this attribute.
    Attribute(Name),
}

impl Question {
    pub(super) fn all_of(claim: &DeviceClaim) -> impl Iterator<Item = Self> {
        let devices = &claim.spec.devices;
        let selectors =
            devices.requests.iter().flat_map(|request| request.options()).flat_map(|(_, of)| &of.selectors);
        let attributes =
            devices.constraints.iter().flat_map(|rule| [&rule.match_attribute, &rule.distinct_attribute]);
        let selectors = selectors.map(|selector| Self::Selector(selector.cel.expression.clone()));
        selectors.chain(attributes.flatten().cloned().map(Self::Attribute))
    }
}

/// The attribute of the devices that an expression accepts. Reasons show it, so it is the expression where it can be.
pub(super) fn selector_key(expression: &str) -> Name {
    let line = expression.split_whitespace().collect::<Vec<_>>().join(" ");
    match posse_input::printable(&line, MAX_KEY_BYTES) {
        shown if shown == expression.trim() && !shown.is_empty() => shown.into(),
        shown => format!("{shown} #{:x}", digest(expression)).into(),
    }
}

/// The attribute of the devices of a class.
pub(super) fn class_key(class: &str) -> Name {
    format!("the class {class}").into()
}

#[derive(Default)]
pub(super) struct Questions {
    /// How many claims ask each. One that none asks stays until the devices are next worked out anew.
    askers: BTreeMap<Question, usize>,
    /// Those that the devices have answers to, each with the attribute that holds its answer.
    pub(super) answered: BTreeMap<Question, Name>,
    has_new: bool,
}

impl Questions {
    pub(super) fn add(&mut self, claim: &DeviceClaim) {
        for question in Question::all_of(claim) {
            self.has_new |= !self.answered.contains_key(&question) && !self.askers.contains_key(&question);
            *self.askers.entry(question).or_default() += 1;
        }
    }

    pub(super) fn remove(&mut self, claim: &DeviceClaim) {
        for question in Question::all_of(claim) {
            self.askers.entry(question.clone()).and_modify(|askers| *askers = askers.saturating_sub(1));
            if self.askers.get(&question) == Some(&0) {
                // That may leave room for one that was past the limit.
                self.has_new |= self.askers.len() > MAX_QUESTIONS;
                self.askers.remove(&question);
            }
        }
    }

    /// Takes up the new questions, and drops the idle ones. False if there are no new ones.
    pub(super) fn renew(&mut self) -> bool {
        if !std::mem::take(&mut self.has_new) {
            return false;
        }
        self.answered.retain(|question, _| self.askers.contains_key(question));
        let before = self.answered.len();
        for question in self.askers.keys() {
            if self.answered.len() < MAX_QUESTIONS && !self.answered.contains_key(question) {
                let key = match question {
                    Question::Selector(expression) => selector_key(expression),
                    Question::Attribute(name) => name.clone(),
                };
                self.answered.insert(question.clone(), key);
            }
        }
        self.answered.len() > before
    }
}

/// Compiled expressions, by their text.
#[derive(Default)]
pub(super) struct Expressions(HashMap<Name, (Expression, bool)>);

impl Expressions {
    pub(super) fn accepts(&mut self, text: &Name, device: &Facts) -> Answer {
        let (expression, is_used) =
            self.0.entry(text.clone()).or_insert_with(|| (Expression::compile(text), true));
        *is_used = true;
        expression.accepts(device)
    }

    /// They run in order, and stop at the first that does not accept the device.
    pub(super) fn all_accept(&mut self, selectors: &[CelSelector], device: &Facts) -> Answer {
        let mut answers = selectors.iter().map(|selector| self.accepts(&selector.cel.expression, device));
        answers.find(|answer| *answer != Ok(true)).unwrap_or(Ok(true))
    }

    /// Drops those that have not been used since this was last called.
    pub(super) fn sweep(&mut self) {
        self.0.retain(|_, (_, is_used)| std::mem::take(is_used));
    }
}

impl Drop for Expressions {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            on_deep_stack(|| self.0.clear());
        }
    }
}
