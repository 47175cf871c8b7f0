//! Admits gangs on their stated resources, so that a host knows when to create their tasks.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use posse_model::{Name, Quantity, Resources};

use crate::api::GangState;
use crate::queue::Turn;
use crate::record::entry::Entry;
use crate::record::{GangId, Record};

/// Admission holds no room, and never keeps a gang with tasks from starting.
#[derive(Default)]
pub(super) struct Admission {
    waiting: BTreeMap<Turn, GangId>,
    /// Admitted gangs that have not started. What they stated is not offered to the next.
    admitted: HashSet<GangId>,
    /// The resource that each waiting gang lacked when it was last looked at.
    pub(super) lacking: HashMap<GangId, Name>,
    /// The position in the journal of gains, and the number admitted, when they were last looked at.
    seen: Option<(u64, usize)>,
}

impl Admission {
    /// A gang that was admitted and has lost all its tasks has its claim again.
    pub(super) fn join(&mut self, turn: &Turn, gang: GangId, entry: &Entry) {
        if entry.awaits_admission() {
            self.waiting.insert(turn.clone(), gang);
            self.seen = None;
        } else if entry.state() == GangState::Admitted && self.admitted.insert(gang) {
            self.seen = None;
        }
    }

    pub(super) fn leave(&mut self, turn: &Turn) {
        if let Some(gang) = self.waiting.remove(turn) {
            self.lacking.remove(&gang);
        }
    }

    pub(super) fn run(&mut self, record: &mut Record) {
        self.admitted
            .retain(|gang| record.gangs.get(*gang).is_some_and(|entry| entry.state() == GangState::Admitted));
        if record.is_paused
            || self.waiting.is_empty()
            || self.seen == Some((record.board.gains.position(), self.admitted.len()))
        {
            return;
        }
        let mut left: HashMap<Name, i128> = HashMap::default();
        for (turn, gang) in std::mem::take(&mut self.waiting) {
            let stated = stated(record, gang);
            let lacks = |(name, amount): &(&Name, Quantity)| {
                *left.entry((*name).clone()).or_insert_with(|| self.unclaimed(record, name))
                    < amount.thousandths().into()
            };
            if let Some((resource, _)) = stated.iter().find(lacks) {
                self.lacking.insert(gang, resource.clone());
                self.waiting.insert(turn, gang);
                continue;
            }
            stated.iter().for_each(|(name, amount)| {
                *left.entry(name.clone()).or_default() -= i128::from(amount.thousandths())
            });
            self.lacking.remove(&gang);
            self.admitted.insert(gang);
            record.admit(gang);
        }
        self.seen = Some((record.board.gains.position(), self.admitted.len()));
    }

    fn unclaimed(&self, record: &Record, resource: &str) -> i128 {
        let (store, column) = (&record.board.store, record.board.store.column(resource));
        let free: i128 =
            store.uncordoned().iter().map(|node| i128::from(column.free(node).thousandths())).sum();
        free - self
            .admitted
            .iter()
            .map(|gang| i128::from(stated(record, *gang).get(resource).thousandths()))
            .sum::<i128>()
    }
}

fn stated(record: &Record, gang: GangId) -> Resources {
    record.gangs[gang].spec.info.stated_resources().cloned().unwrap_or_default()
}
