//! What a search for victims asks of the accounts.

use posse_model::Resources;

use super::balance::Sums;
use super::{Accounts, Amounts, Breach, Dimension, IdleRoom, Payer, QueueId};

impl Accounts {
    /// Lists a running gang that may be evicted, or takes it off the list.
    pub(crate) fn set_evictable(&mut self, queue: QueueId, gang: super::Listed, is_evictable: bool) {
        let (priority, ..) = gang;
        let (evictable, count) =
            (&mut self.queues[queue.0].evictable, self.evictable_priorities.entry(priority).or_default());
        if is_evictable {
            *count += u32::from(evictable.insert(gang));
        } else {
            *count -= u32::from(evictable.remove(&gang));
        }
        if *count == 0 {
            self.evictable_priorities.remove(&priority);
        }
    }

    /// Lists an evictable gang that has more tasks than its minimum, or takes it off that list.
    pub(crate) fn set_elastic(&mut self, queue: QueueId, gang: super::Listed, is_elastic: bool) {
        let elastic = &mut self.queues[queue.0].elastic;
        if is_elastic {
            self.elastic_gangs += usize::from(elastic.insert(gang));
        } else {
            self.elastic_gangs -= usize::from(elastic.remove(&gang));
        }
        self.version += 1;
    }

    /// Changes a leaf's count of evictable gangs that do not run on GPUs.
    pub(crate) fn post_without_gpus(&mut self, queue: QueueId, gangs: i32) {
        let count = &mut self.queues[queue.0].without_gpus;
        *count = count.wrapping_add_signed(gangs);
    }

    /// Whether a resource may be a main one of a leaf's evictable gangs. A share takes a gang only for such a resource.
    #[inline]
    pub(crate) fn may_be_main_in(&self, leaf: QueueId, dimension: Dimension) -> bool {
        self[leaf].without_gpus > 0 || self.dimensions.is_gpu(dimension)
    }

    pub(crate) fn has_elastic_gangs(&self) -> bool {
        self.elastic_gangs > 0
    }

    /// The lowest priority of any running gang that may be evicted.
    pub(crate) fn lowest_evictable(&self) -> Option<i32> {
        self.evictable_priorities.keys().next().copied()
    }

    /// The leaves that have work which other queues could evict.
    pub(crate) fn reclaimable_leaves(&self) -> impl Iterator<Item = QueueId> {
        self.ids().filter(|queue| !self[*queue].evictable.is_empty() && self[*queue].settings.reclaimable)
    }

    /// How much more a queue uses than it deserves.
    #[inline]
    pub(crate) fn excess(&self, queue: QueueId, dimension: Dimension) -> i128 {
        self[queue].balance(dimension).map_or(0, |balance| balance.below.usage - balance.deserved)
    }

    /// How much more a queue uses than it is guaranteed.
    pub(crate) fn above_guarantee(&self, queue: QueueId, dimension: Dimension) -> i128 {
        self[queue].balance(dimension).map_or(0, |balance| balance.below.usage - balance.entitled)
    }

    /// Whether some of `ask` is guaranteed on a path, and all such amounts fit the nearest guarantee of their resource.
    pub(crate) fn is_guaranteed(&self, path: &[QueueId], ask: &Amounts) -> bool {
        let fits = |(dimension, amount): (Dimension, i128)| {
            let mut balances = path.iter().filter_map(|queue| self[*queue].balance(dimension));
            let nearest = balances.find(|balance| balance.entitled > 0)?;
            Some(nearest.below.usage + amount <= nearest.entitled)
        };
        let mut verdicts = ask.iter().filter_map(fits).peekable();
        verdicts.peek().is_some() && verdicts.all(|fits| fits)
    }

    /// Whether a queue has a guarantee of one of the `main` resources, and with `more` is within all its guarantees of them.
    pub(crate) fn is_covered(
        &self,
        queue: QueueId,
        main: &Amounts,
        more: impl Fn(Dimension) -> i128,
    ) -> bool {
        let guarantee = |of: Dimension| self[queue].balance(of).filter(|balance| balance.entitled > 0);
        // Tasks in pools that are guaranteed are judged by those alone, whatever the queue borrows in other pools.
        let is_judged_by_pools = |whole: Dimension| {
            let mut parts =
                main.iter().map(|(of, _)| of).filter(|of| self.dimensions.is_part(*of, whole)).peekable();
            parts.peek().is_some() && parts.all(|part| guarantee(part).is_some())
        };
        let guaranteed =
            || main.iter().map(|(of, _)| of).filter(|of| !is_judged_by_pools(*of)).filter_map(guarantee);
        guaranteed().next().is_some()
            && guaranteed().all(|balance| balance.below.usage + more(balance.dimension) <= balance.entitled)
    }

    /// Whether one of these queues would be covered with new tasks that cost `ask`.
    pub(crate) fn ends_covered(&self, side: &[QueueId], ask: &Amounts) -> bool {
        if !self.has_guarantees {
            return false;
        }
        let main = self.dimensions.main(ask);
        side.iter().any(|queue| self.is_covered(*queue, &main, |of| ask.get(of)))
    }

    /// The part of `ask` that is of cluster resources which are too scarce for it.
    pub(crate) fn scarce_cluster_resources(&self, ask: &Amounts) -> Amounts {
        let mut scarce = ask.clone();
        scarce.retain(|of| {
            self.dimensions.is_cluster_resource(of) && self.excess(QueueId::ROOT, of) + ask.get(of) > 0
        });
        scarce
    }

    /// Whether a queue has any guarantee or stated share.
    pub(crate) fn has_guarantee(&self, queue: QueueId) -> bool {
        self[queue].balances.iter().any(|balance| balance.entitled > 0)
    }

    /// How much of a resource is neither used nor guaranteed, so that using it borrows nobody's guarantee.
    pub(crate) fn unpromised(&self, dimension: Dimension) -> i128 {
        self.total(dimension) - self.used_or_guaranteed(QueueId::ROOT, dimension)
    }

    fn used_or_guaranteed(&self, queue: QueueId, dimension: Dimension) -> i128 {
        let Some(balance) = self[queue].balance(dimension) else { return 0 };
        let below: i128 =
            self[queue].children.iter().map(|child| self.used_or_guaranteed(*child, dimension)).sum();
        below.max(balance.below.usage).max(balance.entitled)
    }

    /// Whether a queue or an ancestor uses less than some guarantee.
    pub(crate) fn has_unused_guarantee(&self, queue: QueueId) -> bool {
        self.has_guarantees
            && self.path(queue).flat_map(|queue| &self[queue].balances).any(|of| of.below.usage < of.entitled)
    }

    /// The largest part of the cluster that these requests take of any resource.
    pub(crate) fn dominant_share(&self, requests: &Resources) -> f64 {
        requests
            .iter()
            .map(|(name, amount)| self.part_of_total(name, amount.thousandths().into()))
            .fold(0.0, f64::max)
    }

    /// The part of the cluster that so many thousandths of a resource are.
    #[inline]
    pub(crate) fn part_of_total(&self, resource: &str, amount: i128) -> f64 {
        let total = self.dimensions.find(resource).map_or(0, |dimension| self.total(dimension));
        amount.max(0) as f64 / total.max(amount).max(1) as f64
    }

    /// What keeps a payer from starting or from using `ask` more.
    pub(crate) fn refusal(&self, payer: &Payer, ask: &Amounts, room: IdleRoom) -> Option<Breach> {
        self.start_breach(payer).or_else(|| self.breach(payer, ask, room))
    }

    /// Changes usage and the count of running gangs for a trial. Nobody hears of it, and the trial undoes it.
    pub(crate) fn shift_usage(&mut self, payer: &Payer, amounts: &Amounts, sign: i128, gangs: i32) {
        for (dimension, amount) in amounts.known() {
            let sums = Sums::used(amount * sign, payer.is_pinned);
            self.adjust(payer.queue, dimension, |balance| balance.below.add(sums, Sums::ZERO));
        }
        self.each_on_path(payer.queue, |account| {
            account.running = account.running.wrapping_add_signed(gangs)
        });
        self.change_tallies(payer, |tally| {
            amounts.known().for_each(|(of, amount)| tally.usage.add(of, amount * sign));
            tally.running = tally.running.wrapping_add_signed(gangs);
        });
    }

    /// Changes what a leaf wants, for a trial.
    pub(crate) fn shift_want(&mut self, queue: QueueId, amounts: &Amounts, sign: i128) {
        for (dimension, amount) in amounts.known() {
            self.adjust(queue, dimension, |balance| balance.below.ceiling += amount * sign);
        }
    }

    /// Changes the totals, for a trial.
    pub(crate) fn shift_total(&mut self, amounts: &Amounts, sign: i128) {
        for (dimension, amount) in amounts.known() {
            let root = self.queues[QueueId::ROOT.0].balance_mut(dimension);
            (root.deserved, root.is_stale) = (root.deserved + amount * sign, true);
        }
    }
}
