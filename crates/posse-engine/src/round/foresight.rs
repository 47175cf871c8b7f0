//! What an explanation says beyond idle room: victims, the place in line and the expected start.

use super::takeover::Applicant;
use super::{Allocator, Waiter};
use crate::api::{Explanation, NoEviction, Outcome};
use crate::ids::GangId;
use crate::index::Readiness;
use crate::state::Record;
use crate::state::gang::GangRecord;

impl Allocator {
    /// Adds whom a gang that finds no idle room would evict, or why it may not.
    pub(super) fn add_victims(
        &mut self,
        record: &mut Record,
        seeker: &Applicant<'_>,
        explanation: &mut Explanation,
    ) {
        let powers = self.settings.eviction;
        let found = match seeker.gang {
            _ if !powers.preempts && !powers.reclaims => Err(Some(NoEviction::Off)),
            _ if !seeker
                .imagined
                .unwrap_or_else(|| &record.gangs[seeker.gang.unwrap_or_default()])
                .spec
                .info
                .evicts() =>
            {
                Err(Some(NoEviction::OptedOut))
            }
            Some(gang) if record.gangs[gang].wait().is_some() => Err(Some(NoEviction::Draining)),
            Some(gang) if self.chains.has_given_up(gang, record) => Err(Some(NoEviction::InVain)),
            _ => {
                let wants = seeker.imagined.map(|entry| record.wants(entry)).unwrap_or_default();
                self.with_stage(record, seeker, |mut evictor| {
                    evictor.trial.want(seeker.payer.queue, wants);
                    evictor.search().ok_or(evictor.findings.obstacle)
                })
            }
        };
        match found {
            Ok(takeover) => {
                (explanation.victims, explanation.outcome) =
                    (takeover.ousting.victims(), Outcome::Evicts(takeover.tasks))
            }
            Err(obstacle) => explanation.no_eviction = obstacle,
        }
    }

    /// Adds when a gang that waits for its minimum should start. False while that waits for verdicts.
    pub(super) fn add_start(
        &mut self,
        record: &mut Record,
        gang: Option<GangId>,
        imagined: Option<&GangRecord>,
        since: u64,
        explanation: &mut Explanation,
    ) -> bool {
        if let Some(hold) = self.backfill.hold.as_ref().filter(|hold| Some(hold.gang) == gang) {
            explanation.expected_start = hold.room.start;
            return true;
        }
        match self.foresee(record, gang, imagined, since) {
            Ok((found, _)) => explanation.expected_start = found.and_then(|room| room.start),
            Err(Readiness::Waiting(plugin)) => return !self.plugins.is_worth_waiting_for(plugin, record.now),
            Err(_) => {}
        }
        true
    }

    /// A gang's place, from 1, among those of its queue that wait for their minimum.
    pub(super) fn place_in_line(&self, record: &Record, gang: GangId) -> Option<usize> {
        let (entry, turn) = (&record.gangs[gang], self.waiters.get(&gang)?.turn.as_ref()?);
        let is_ahead = |(other, waiter): &(&GangId, &Waiter)| {
            waiter.turn.as_ref().is_some_and(|theirs| theirs < turn)
                && record.gangs.get(**other).is_some_and(|other| {
                    other.is_below_minimum() && other.spec.info.queue() == entry.spec.info.queue()
                })
        };
        entry.is_below_minimum().then(|| 1 + self.waiters.iter().filter(is_ahead).count())
    }
}
