//! Whether a gang fits now. The search for the fewest nodes asks this again and again, so it puts nothing in words.

use posse_model::cluster::{PlacedTask, PlacementId};
use posse_plugin::host::Purpose;

use super::{Examinee, Inquiry};
use crate::decide::{Blocked, Precedence, Seeker, idle};
use crate::ids::GangId;
use crate::index::Readiness;
use crate::search::demand::demand_of;
use crate::state::{ClaimKind, GangRecord, charges};

/// What a turn would find in idle room.
#[derive(Debug)]
pub enum Fit {
    /// Room for these tasks.
    Fits(Vec<PlacedTask>),
    /// Too little room.
    NoRoom,
    /// A limit that rises with the cluster.
    NoQuota,
    /// The same, for what a gang has stated before it has its tasks.
    NoAdmission,
    /// Something that no node would change.
    Barred,
}

impl Inquiry<'_> {
    /// The reservations of the gangs in `later` do not count.
    pub(crate) fn fit(&mut self, Examinee { gang, ranks, refusals }: Examinee<'_>, later: &[GangId]) -> Fit {
        let payer = self.trial.accounts.payer(&gang.spec.info, !gang.is_running());
        let found = demand_of(&mut self.trial, gang, ranks, Purpose::Allocation).ok();
        let (Some(payer), Some((demand, picks))) = (payer, found) else { return Fit::Barred };
        self.shapes.extend(demand.parts.iter().map(|part| part.shape));
        match demand.gather_verdicts(&mut self.trial, self.freshness) {
            Readiness::Ready | Readiness::ReadyInPart => {}
            Readiness::Failed(..) => return Fit::Barred,
            Readiness::Waiting(plugin) => {
                self.wait_for(plugin);
                return Fit::Barred;
            }
        }
        let (placement, precedence) = (PlacementId(0), Precedence::AheadOf(later));
        let seeker =
            Seeker { gang, payer: &payer, demand: &demand, picks: &picks, refusals, placement, precedence };
        match idle::place(&mut self.trial.nested(), seeker, u32::MAX) {
            Ok(placement) => Fit::Fits(placement.tasks),
            Err(Blocked::Shortage(shortage)) if !shortage.is_for_all && !shortage.limiting.is_empty() => {
                Fit::NoQuota
            }
            Err(_) => Fit::NoRoom,
        }
    }

    /// Whether a limit that more nodes would not raise stops a gang's minimum.
    pub(crate) fn is_capped(&mut self, gang: &GangRecord) -> bool {
        let payer = self.trial.accounts.payer(&gang.spec.info, !gang.is_running());
        let is_booked = self.trial.claims.has(gang.id, ClaimKind::Booking);
        let Some(payer) = payer.filter(|payer| self.trial.accounts.is_limited(payer) && !is_booked) else {
            return false;
        };
        let demand = demand_of(&mut self.trial, gang, None, Purpose::Allocation).ok();
        let (shapes, accounts) = (&*self.trial.shapes, &*self.trial.accounts);
        let mut ask =
            demand.map(|(demand, _)| demand.least(shapes, &accounts.dimensions)).unwrap_or_default();
        if gang.lacks_tasks() {
            ask.raise_to(&charges::stated(gang, accounts));
        }
        accounts.is_capped(&payer, &ask)
    }
}
