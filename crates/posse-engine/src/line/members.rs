//! The gangs of one lane. Where the first would run for too long, the turn goes to the first that is short enough.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::ids::GangId;
use crate::queue::Turn;

#[derive(Default)]
pub(super) struct Members {
    /// Each with its estimate, unless it runs or has none.
    by_turn: BTreeMap<Turn, (GangId, Option<Duration>)>,
    /// Made when it is first needed.
    by_estimate: Option<BTreeSet<(Duration, Turn)>>,
    /// While longer gangs are passed over: the longest estimate that will do, and the first turn that has one.
    shortened: Option<(Duration, Turn)>,
}

impl Members {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.by_turn.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_turn.is_empty()
    }

    pub(super) fn gangs(&self) -> impl Iterator<Item = GangId> {
        self.by_turn.values().map(|(gang, _)| *gang)
    }

    #[inline]
    pub(super) fn earliest(&self) -> Option<(&Turn, GangId)> {
        self.by_turn.first_key_value().map(|(turn, (gang, _))| (turn, *gang))
    }

    #[inline]
    pub(super) fn first(&self) -> Option<(&Turn, GangId)> {
        match &self.shortened {
            Some((_, turn)) => Some((turn, self.by_turn.get(turn)?.0)),
            None => self.earliest(),
        }
    }

    /// A newcomer ends the passing over.
    #[inline]
    pub(super) fn insert(&mut self, turn: Turn, gang: GangId, estimate: Option<Duration>) {
        self.by_estimate
            .iter_mut()
            .for_each(|index| index.extend(estimate.map(|estimate| (estimate, turn.clone()))));
        self.by_turn.insert(turn, (gang, estimate));
        self.shortened = None;
    }

    /// Returns its estimate.
    #[inline]
    pub(super) fn remove(&mut self, turn: &Turn) -> Option<Duration> {
        let estimate = self.by_turn.remove(turn).and_then(|(_, estimate)| estimate);
        if let (Some(estimate), Some(index)) = (estimate, &mut self.by_estimate) {
            index.remove(&(estimate, turn.clone()));
        }
        if let Some((longest, _)) = self.shortened.take_if(|(_, first)| first == turn) {
            self.shorten(longest, turn.clone());
        }
        estimate
    }

    /// Passes over the gangs with a longer estimate. All those before `from` have one. False if no gang is left.
    pub(super) fn shorten(&mut self, longest: Duration, from: Turn) -> bool {
        let with_estimates =
            self.by_turn.iter().filter_map(|(turn, (_, estimate))| Some(((*estimate)?, turn.clone())));
        let index = self.by_estimate.get_or_insert_with(|| with_estimates.collect());
        // If many are short, the walk in turn soon finds one. If few are, the walk over those soon ends.
        let (mut short, mut earliest_short) =
            (index.iter().take_while(|(estimate, _)| *estimate <= longest), None);
        for (turn, (_, estimate)) in self.by_turn.range(from..) {
            if estimate.is_some_and(|estimate| estimate <= longest) {
                earliest_short = Some(turn);
                break;
            }
            let Some((_, turn)) = short.next() else { break };
            earliest_short = Some(earliest_short.map_or(turn, |earliest| turn.min(earliest)));
        }
        self.shortened = earliest_short.map(|turn| (longest, turn.clone()));
        self.shortened.is_some()
    }

    pub(super) fn stop_passing_over(&mut self) {
        self.shortened = None;
    }
}
