//! posse counts tasks by tag, so each distinct selector of pods is a tag that the pods which it matches have.

use foldhash::{HashMap, HashSet};
use posse::{Labels, Name};

use super::digest;
use crate::objects::{LabelSelector, Meta, PodTerm, SpreadConstraint};

#[derive(Clone, Debug, PartialEq, Hash)]
struct Term {
    namespaces: Vec<Name>,
    namespace_selector: Option<LabelSelector>,
    labels: Option<LabelSelector>,
}

/// The pods that match all of some terms.
#[derive(Clone, Debug, PartialEq, Hash)]
pub(crate) struct PodSelector {
    terms: Vec<Term>,
    counts_terminating: bool,
}

impl PodSelector {
    /// `owner` is the pod that has the terms.
    pub(super) fn of_terms(terms: &[PodTerm], owner: &Meta) -> Self {
        let term = |term: &PodTerm| {
            let is_local = term.namespaces.is_empty() && term.namespace_selector.is_none();
            Term {
                namespaces: if is_local { vec![owner.namespace.clone()] } else { term.namespaces.clone() },
                namespace_selector: term.namespace_selector.clone(),
                labels: term.label_selector.clone(),
            }
        };
        Self { terms: terms.iter().map(term).collect(), counts_terminating: true }
    }

    pub(super) fn of_spread(spread: &SpreadConstraint, owner: &Meta) -> Self {
        let own = |key| Some(posse::Requirement::one_of(key, [owner.labels.get(key)?]));
        let mut labels = spread.label_selector.clone();
        let keys = spread.match_label_keys.iter().map(Name::as_str);
        labels.iter_mut().for_each(|labels| labels.0.extend(keys.clone().filter_map(own)));
        // To a spread, an empty selector matches nothing.
        let labels = labels.filter(|labels| !labels.0.is_empty());
        let term = Term { namespaces: vec![owner.namespace.clone()], namespace_selector: None, labels };
        Self { terms: vec![term], counts_terminating: false }
    }

    /// The one namespace whose pods it can match, if there is only one.
    fn namespace(&self) -> Option<Name> {
        let term =
            self.terms.iter().find(|term| term.namespaces.len() == 1 && term.namespace_selector.is_none())?;
        term.namespaces.first().cloned()
    }

    pub(crate) fn tag(&self) -> Name {
        format!("{:016x}", digest(self)).into()
    }

    pub(crate) fn matches(&self, pod: &Meta, namespaces: &HashMap<Name, Labels>) -> bool {
        let matches = |term: &Term| {
            let is_selected = |selector: &LabelSelector| {
                selector.matches(namespaces.get(&pod.namespace).unwrap_or(&Labels::default()))
            };
            (term.namespaces.contains(&pod.namespace)
                || term.namespace_selector.as_ref().is_some_and(is_selected))
                && term.labels.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
        };
        (self.counts_terminating || pod.deleted_by.is_none()) && self.terms.iter().all(matches)
    }
}

/// The selectors in use.
#[derive(Default)]
pub(crate) struct Tags {
    /// By tag, each with how many pods use it.
    selectors: HashMap<Name, (PodSelector, u32)>,
    /// The tags that a pod of a namespace may have. Under `None` are those that a pod of any may.
    by_namespace: HashMap<Option<Name>, HashSet<Name>>,
}

impl Tags {
    /// True if no other pod uses the selector, so that those which it matches may lack its tag.
    pub(crate) fn take_up(&mut self, tag: Name, selector: &PodSelector) -> bool {
        let (_, users) = self.selectors.entry(tag.clone()).or_insert_with(|| {
            self.by_namespace.entry(selector.namespace()).or_default().insert(tag);
            (selector.clone(), 0)
        });
        *users += 1;
        *users == 1
    }

    pub(crate) fn give_up(&mut self, tag: &Name) {
        let Some((selector, users)) = self.selectors.get_mut(tag) else { return };
        *users -= 1;
        if *users == 0 {
            let namespace = selector.namespace();
            self.selectors.remove(tag);
            if self.by_namespace.get_mut(&namespace).is_some_and(|tags| tags.remove(tag) && tags.is_empty()) {
                self.by_namespace.remove(&namespace);
            }
        }
    }

    pub(super) fn of<'a>(
        &'a self,
        pod: &'a Meta,
        namespaces: &'a HashMap<Name, Labels>,
    ) -> impl Iterator<Item = &'a Name> {
        let possible =
            [None, Some(pod.namespace.clone())].into_iter().filter_map(|of| self.by_namespace.get(&of));
        possible
            .flatten()
            .filter(|tag| self.selectors.get(*tag).is_some_and(|(of, _)| of.matches(pod, namespaces)))
    }
}
