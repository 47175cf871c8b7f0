//! Lifts victims one after another, until the ordinary search finds a placement.

use std::borrow::Cow;
use std::cmp::Reverse;

use foldhash::HashSet;
use posse_model::NodeSet;
use posse_model::cluster::PlacedTask;

use super::doubts::Suspects;
use super::units::Victims;
use crate::decide::Seeker;
use crate::search::limits::LimitedSearch;
use crate::trial::Trial;

/// With no more victims than this, a placement is searched for without each in turn.
const VICTIMS_SECOND_GUESSED: usize = 16;

/// A trial in which the first victims of an order are gone.
pub(crate) struct Lifting<'a> {
    pub(crate) trial: Trial<'a>,
    pub(super) seeker: Seeker<'a>,
    pub(super) victims: &'a Victims,
    suspects: &'a Suspects,
    order: Vec<u32>,
    /// How many victims of the order are lifted.
    count: usize,
}

impl<'a> Lifting<'a> {
    pub(crate) fn new(
        trial: &'a mut Trial<'_>,
        seeker: Seeker<'a>,
        victims: &'a Victims,
        suspects: &'a Suspects,
        order: Vec<u32>,
    ) -> Self {
        Self { trial: trial.nested(), seeker, victims, suspects, order, count: 0 }
    }

    pub(crate) fn lifted(&self) -> &[u32] {
        &self.order[..self.count]
    }

    /// Leaves the first so many victims lifted.
    pub(crate) fn lift_to(&mut self, count: usize) {
        while self.count < count {
            let victim = &self.victims[self.order[self.count]];
            self.trial.lift(victim.gang, &victim.tasks);
            self.count += 1;
        }
        while self.count > count {
            self.count -= 1;
            let victim = &self.victims[self.order[self.count]];
            self.trial.put_back(victim.gang, &victim.tasks);
        }
    }

    /// A placement with the first so many victims gone. A node is open once all its suspects are.
    pub(crate) fn place_without(&mut self, count: usize) -> Option<Vec<PlacedTask>> {
        self.lift_to(count);
        let mut demand = Cow::Borrowed(self.seeker.demand);
        if !self.suspects.is_empty() {
            let gone: HashSet<u32> = self.lifted().iter().copied().collect();
            let open = self
                .suspects
                .iter()
                .filter(|(_, suspects)| suspects.iter().all(|victim| gone.contains(victim)));
            let open: NodeSet = open.map(|(node, _)| *node).collect();
            for part in &mut demand.to_mut().parts {
                part.shape = self.trial.shapes.widened(part.shape, &open, &self.trial.nodes);
            }
        }
        let request = Seeker { demand: &demand, ..self.seeker }.request();
        LimitedSearch::new(&mut self.trial, request, Some(self.seeker.payer)).run().ok()
    }

    /// A placement with as few of the first victims gone as will do, and at least `fewest`. They stay lifted.
    ///
    /// If there is none, the last attempt has lifted them all.
    pub(crate) fn place_with_fewest(&mut self, fewest: usize) -> Option<Vec<PlacedTask>> {
        let (mut low, mut stride) = (fewest, 1);
        let (mut high, mut found) = loop {
            if low > self.order.len() {
                return None;
            }
            let count = self.order.len().min(low + stride - 1);
            match self.place_without(count) {
                Some(tasks) => break (count, tasks),
                None => (low, stride) = (count + 1, stride * 2),
            }
        };
        while low < high {
            let middle = low.midpoint(high);
            match self.place_without(middle) {
                Some(tasks) => (high, found) = (middle, tasks),
                None => low = middle + 1,
            }
        }
        self.lift_to(high);
        Some(found)
    }

    /// A victim that one placement needs may be spared by another. The dearest are tried first.
    pub(super) fn try_without_each(&mut self, mut tasks: Vec<PlacedTask>) -> Vec<PlacedTask> {
        self.order.truncate(self.count);
        if !(2..=VICTIMS_SECOND_GUESSED).contains(&self.count) {
            return tasks;
        }
        let mut dearest = self.order.clone();
        dearest.sort_by_key(|victim| Reverse(self.victims[*victim].cost));
        for victim in dearest {
            let core = self.victims[victim].family.end - 1;
            let goes_with_core = victim != core && self.victims[core].is_core && self.order.contains(&core);
            if self.order.len() == 1 || goes_with_core {
                continue;
            }
            self.order.retain(|other| *other != victim);
            self.order.push(victim);
            match self.place_without(self.order.len() - 1) {
                Some(found) => {
                    tasks = found;
                    self.order.pop();
                }
                None => self.lift_to(self.order.len()),
            }
        }
        tasks
    }
}
