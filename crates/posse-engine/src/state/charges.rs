//! Keeps the queues' accounts in step with the gangs and the nodes.

use std::time::Duration;

use posse_model::cluster::PlacedTask;
use posse_model::config::{PoolId, Settings};
use posse_model::{NodeId, Time};
use smallvec::SmallVec;

use super::Record;
use super::gang::{GangRecord, TaskPhase};
use crate::api::EventKind;
use crate::ids::GangId;
use crate::quota::{Accounts, Amounts, Payer, Posting};

impl Record {
    /// `None` while the accounts wait to be counted anew, since nothing needs posting then.
    #[inline]
    fn payer(&self, id: GangId) -> Option<Payer> {
        self.accounts.payer(&self.gangs[id].spec.info, false).filter(|_| !self.needs_recount)
    }

    /// Charges tasks to their gang's queue, each in the pool of its node; with a negative sign, refunds them.
    pub(super) fn charge(&mut self, id: GangId, tasks: &[PlacedTask], sign: i128) {
        if let Some(payer) = self.payer(id).filter(|_| !tasks.is_empty()) {
            let cost = self.nodes.cost(tasks, &self.accounts.dimensions);
            self.accounts.post(&payer, Posting::Usage, &cost, sign);
        }
    }

    /// Counts a gang as running or not, whichever it now is.
    pub(super) fn count_running(&mut self, id: GangId) {
        let entry = &mut self.gangs[id];
        let runs = entry.is_running() || entry.promise.is_some() || entry.is_booked;
        let (is_evictable, priority) =
            (entry.is_running() && entry.spec.info.is_preemptible(), entry.spec.info.priority());
        let did_run = std::mem::replace(&mut entry.counts_as_running, runs);
        let was_evictable = std::mem::replace(&mut entry.counts_as_evictable, is_evictable);
        if (did_run, was_evictable) != (runs, is_evictable)
            && let Some(payer) = self.payer(id)
        {
            self.accounts.post_running(&payer, i32::from(runs) - i32::from(did_run));
            self.accounts.set_evictable(payer.queue, priority, id, is_evictable);
        }
    }

    /// Takes a gang's wants off the accounts before the host changes it. They go back on when the batch ends.
    pub(super) fn uncount_wants(&mut self, id: GangId) {
        if std::mem::take(&mut self.gangs[id].are_wants_counted) {
            self.post_wants(id, -1);
            self.uncounted.push(id);
        }
    }

    fn count_wants(&mut self, id: GangId) {
        if let Some(entry) = self.gangs.get_mut(id).filter(|entry| entry.ended.is_none()) {
            entry.are_wants_counted = true;
            self.post_wants(id, 1);
        }
    }

    fn post_wants(&mut self, id: GangId, sign: i128) {
        if let Some(payer) = self.payer(id) {
            self.accounts.post(&payer, Posting::Want, &self.wants(&self.gangs[id]), sign);
        }
    }

    pub(crate) fn wants(&self, entry: &GangRecord) -> Amounts {
        let (pools, mut wants) = (&self.nodes.pools.config, Amounts::default());
        for (_, needs, tasks) in entry.lots(|phase| phase != TaskPhase::Finished) {
            let allowed: SmallVec<[PoolId; 8]> =
                pools.ids().skip(1).filter(|pool| pools.allows(*pool, needs)).collect();
            self.accounts.dimensions.charge(&mut wants, needs.requests(), tasks, &allowed);
        }
        wants.raise_to(&self.stated(entry));
        wants
    }

    /// What a gang said that its minimum will need.
    pub(crate) fn stated(&self, entry: &GangRecord) -> Amounts {
        let mut amounts = Amounts::default();
        if let Some(stated) = entry.spec.info.stated_resources() {
            self.accounts.dimensions.charge(&mut amounts, stated, 1, &[]);
        }
        amounts
    }

    /// Admits a gang that waits for its tasks. With `hold`, what it stated is kept for it so long.
    pub(crate) fn admit(&mut self, id: GangId, hold: Option<Duration>) {
        self.gangs[id].was_admitted = true;
        if let Some(until) = hold.map(|hold| self.now + hold) {
            self.bookings.insert(id, until);
            self.lapses.insert((until, self.gangs[id].sequence), id);
            self.gangs[id].is_booked = true;
            self.post_booking(id, 1);
        }
        if self.is_followed(id) {
            self.tell_queue(id);
        }
        self.mark_dirty(id);
        self.announce(EventKind::Admitted { gang: self.gangs[id].spec.info.name().clone() });
    }

    /// Gives back the quota that is held for a gang, if any is.
    #[inline]
    pub(crate) fn unbook(&mut self, id: GangId) {
        if std::mem::take(&mut self.gangs[id].is_booked) {
            let sequence = self.gangs[id].sequence;
            self.bookings.remove(&id).map(|until| self.lapses.remove(&(until, sequence)));
            self.post_booking(id, -1);
            self.mark_dirty(id);
        }
    }

    /// Ends the next booking whose time is up, and returns its gang.
    pub(crate) fn lapse(&mut self) -> Option<GangId> {
        let (_, id) = self.lapses.first_key_value().filter(|((until, _), _)| *until <= self.now)?;
        let id = *id;
        self.unbook(id);
        self.announce(EventKind::HoldLapsed { gang: self.gangs[id].spec.info.name().clone() });
        Some(id)
    }

    pub(crate) fn next_lapse(&self) -> Option<Time> {
        self.lapses.first_key_value().map(|((until, _), _)| *until)
    }

    fn post_booking(&mut self, id: GangId, sign: i128) {
        if let Some(payer) = self.payer(id) {
            let stated = self.stated(&self.gangs[id]);
            self.accounts.post(&payer, Posting::Booking, &stated, sign);
        }
        self.count_running(id);
    }

    /// Brings the accounts up to date at the end of a batch.
    pub(super) fn close_accounts(&mut self) {
        let is_reconfigured = std::mem::take(&mut self.needs_recount);
        if is_reconfigured {
            self.recount();
        }
        let mut uncounted = std::mem::take(&mut self.uncounted);
        uncounted.drain(..).for_each(|id| self.count_wants(id));
        self.uncounted = uncounted;
        self.count_nodes();
        if self.accounts.has_new_warnings() || is_reconfigured {
            let warnings = self.accounts.warnings().into_iter();
            let warnings =
                warnings.map(|(queue, text)| (self.accounts[queue].name.clone(), text.to_string()));
            let warnings: Vec<_> = warnings.chain(self.order_warnings()).collect();
            for (queue, warning) in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
                tracing::warn!(%queue, "{warning}");
            }
            self.warnings = warnings;
        }
    }

    /// Counts again the nodes that may add something else to the totals than they did.
    pub(crate) fn count_nodes(&mut self) {
        let mut nodes: Vec<NodeId> = std::mem::take(&mut self.nodes.to_count);
        nodes.sort_unstable();
        nodes.dedup();
        for node in nodes {
            self.accounts.count_node(node, &self.nodes.amounts(node, &self.accounts.dimensions));
        }
    }

    /// Queues, pools and resource names seldom change, so they start the accounts over.
    fn recount(&mut self) {
        let resources = self.nodes.store.resource_names();
        let version = self.accounts.version;
        self.accounts = Accounts::new(Settings::of(&self.config), resources, self.policies.orders_users);
        self.accounts.version = version + 1;
        self.epoch += 1;
        self.uncounted.clear();
        self.nodes.to_count = self.nodes.store.nodes().iter().collect();
        let live: Vec<GangId> =
            self.gangs.iter().filter(|(_, entry)| entry.ended.is_none()).map(|(id, _)| id).collect();
        for id in live {
            let entry = &mut self.gangs[id];
            (entry.counts_as_running, entry.counts_as_evictable) = (false, false);
            let tasks: SmallVec<[PlacedTask; 2]> = entry.charged().cloned().collect();
            self.count_wants(id);
            self.charge(id, &tasks, 1);
            self.count_running(id);
            if self.gangs[id].is_booked {
                self.post_booking(id, 1);
            }
        }
    }
}
