//! How much more a payer may use, and which limit says so.

use posse_model::config::{LimitSettings, QueueState};
use posse_model::{Name, Resources};

use super::amounts::total;
use super::balance::{Balance, Sums, UNLIMITED};
use super::{Account, Accounts, Amounts, Dimension, MemberUsage, Payer, QueueId, UserOrGroup};
use crate::api::{Excess, LimitKind, Reason};

/// Stands for the balance of a queue that has never had a resource.
static NO_BALANCE: Balance = Balance::new(Dimension::UNKNOWN);

/// A limit that is in the way.
#[derive(Clone, Debug)]
pub(crate) struct Breach {
    /// The limit can give way only when this queue's usage falls, or the cluster grows.
    pub(crate) queue: QueueId,
    kind: LimitKind,
    member: Option<UserOrGroup>,
    pub(crate) dimension: Dimension,
    pub(crate) needed: i128,
    pub(crate) left: i128,
}

/// Whether the room on the nodes counts as a limit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IdleRoom {
    /// An ask for more than the cluster has idle is refused too.
    Counts,
    /// It is left to the search that follows, which explains it better, and whose failure holds for every queue.
    IsSearched,
}

impl Account {
    fn member_limits(
        &self,
        payer: &Payer,
    ) -> impl Iterator<Item = (UserOrGroup, &LimitSettings, Option<&MemberUsage>)> {
        let settings = &self.settings;
        let limit = |limits, name: &Option<Name>, member: fn(Name) -> UserOrGroup| {
            let name = name.as_ref()?;
            let (limit, member) = (LimitSettings::find(limits, name)?, member(name.clone()));
            let tally = self.tallies.get(&member);
            Some((member, limit, tally))
        };
        let user = limit(&settings.users, &payer.user, UserOrGroup::User);
        user.into_iter().chain(limit(&settings.groups, &payer.group, UserOrGroup::Group))
    }
}

impl Payer {
    /// Preemptible work of no user or group.
    pub(super) fn plain(queue: QueueId) -> Self {
        Self { queue, user: None, group: None, is_pinned: false, starts: false }
    }
}

impl Accounts {
    /// Whether anything but the room on the nodes could stop the payer.
    #[inline]
    pub(crate) fn is_limited(&self, payer: &Payer) -> bool {
        self[payer.queue].has_limits
            || self.has_guarantees
            || self.bookings > 0
            || self.dimensions.has_cluster_resources()
    }

    /// Maps all payers that only the cluster's total limits to one, so that they can share an answer.
    pub(crate) fn plainest(&self, payer: Payer) -> Payer {
        if self[payer.queue].has_limits || self.has_guarantees { payer } else { Payer::plain(QueueId::ROOT) }
    }

    /// What keeps the payer from starting one more gang, whatever its size.
    pub(crate) fn start_breach(&self, payer: &Payer) -> Option<Breach> {
        if !payer.starts {
            return None;
        }
        self.path(payer.queue).take_while(|queue| self[*queue].has_limits).find_map(|queue| {
            let account = &self[queue];
            let breach = |kind, member| Breach {
                queue,
                kind,
                member,
                dimension: Dimension::UNKNOWN,
                needed: 0,
                left: 0,
            };
            if account.settings.state != QueueState::Open {
                return Some(breach(LimitKind::Closed, None));
            }
            let members = account.member_limits(payer).map(|(member, limit, tally)| {
                (Some(member), limit.max_running, tally.map_or(0, |tally| tally.running))
            });
            let mut counts =
                [(None, account.settings.max_running, account.running)].into_iter().chain(members);
            let (member, ..) = counts.find(|(_, most, running)| most.is_some_and(|most| *running >= most))?;
            Some(breach(LimitKind::MaxRunning, member))
        })
    }

    /// The first limit that using `ask` more would break.
    pub(crate) fn breach(&self, payer: &Payer, ask: &Amounts, room: IdleRoom) -> Option<Breach> {
        ask.iter().find_map(|(dimension, needed)| {
            let is_left_to_search = room == IdleRoom::IsSearched && needed > self.idle(dimension);
            Some(self.tightest(payer, dimension, needed, !is_left_to_search))
                .filter(|tightest| tightest.left < needed)
        })
    }

    /// The limit that leaves the least of a resource, if that is less than the nodes have free.
    pub(crate) fn scarcity(&self, payer: &Payer, dimension: Dimension) -> Option<Breach> {
        Some(self.tightest(payer, dimension, 0, true)).filter(|tightest| tightest.left < self.idle(dimension))
    }

    /// How much more of a resource the limits allow.
    #[inline]
    pub(crate) fn headroom(&self, payer: &Payer, dimension: Dimension) -> i128 {
        self.tightest(payer, dimension, 0, true).left
    }

    /// Whether a limit that more nodes would not raise refuses `ask`.
    pub(crate) fn is_capped(&self, payer: &Payer, ask: &Amounts) -> bool {
        self.start_breach(payer).is_some()
            || ask.iter().any(|(dimension, needed)| {
                let is_count = self.dimensions.is_cluster_resource(dimension);
                let tightest = self.tightest(payer, dimension, needed, is_count);
                tightest.left < needed && (is_count || tightest.queue != QueueId::ROOT)
            })
    }

    /// Whether no nodes could hold this much, whatever the limits.
    pub(crate) fn exceeds_idle(&self, ask: &Amounts) -> bool {
        ask.iter().any(|(dimension, amount)| amount > self.idle(dimension))
    }

    /// Why no wait would help, if `ask` has more of a cluster resource than there is.
    pub(crate) fn beyond_count(&self, payer: &Payer, ask: &Amounts) -> Option<Reason> {
        let is_beyond = |(of, needed): &(Dimension, i128)| {
            self.dimensions.is_cluster_resource(*of) && *needed > self.totals.counts.get(*of)
        };
        let (dimension, needed) = ask.iter().find(is_beyond)?;
        let breach = Breach {
            queue: QueueId::ROOT,
            kind: LimitKind::Total,
            member: None,
            dimension,
            needed,
            left: self.headroom(payer, dimension),
        };
        Some(self.reason(&breach, payer, None))
    }

    /// What the nodes have free. They never run out of a cluster resource, so only its limit stops a search.
    fn idle(&self, dimension: Dimension) -> i128 {
        if self.dimensions.is_cluster_resource(dimension) {
            return UNLIMITED;
        }
        let root = self[QueueId::ROOT].balance(dimension);
        root.map_or(0, |root| root.deserved - (root.below.usage - root.below.booked))
    }

    fn tightest(&self, payer: &Payer, dimension: Dimension, needed: i128, counts_root: bool) -> Breach {
        let (queue, kind) = (QueueId::ROOT, LimitKind::Total);
        let mut tightest = Breach { queue, kind, member: None, dimension, needed, left: UNLIMITED };
        let mut offer = |left: i128, queue, kind, member| {
            if left.max(0) < tightest.left {
                tightest = Breach { queue, kind, member, dimension, needed, left: left.max(0) };
            }
        };
        // `reserve` is the guarantee that the queues on the path so far hold and do not use. The queues above them
        // already count it as taken, so the payer may use it whatever they have left.
        let (mut reserve, mut pinned_reserve) = (0, 0);
        for queue in self.path(payer.queue) {
            let account = &self[queue];
            let balance = account.balance(dimension).unwrap_or(&NO_BALANCE);
            let Sums { usage, pinned, claim, pinned_claim, .. } = &balance.below;
            reserve += (balance.held - claim).max(0);
            pinned_reserve += (balance.guarantee - pinned_claim).max(0);
            let (limit, kind) = match queue {
                QueueId::ROOT => (balance.deserved, LimitKind::Total),
                _ => (balance.capability, LimitKind::Capability),
            };
            let counts = limit < UNLIMITED && (counts_root || queue != QueueId::ROOT);
            if counts {
                offer(limit - usage, queue, kind, None);
                offer(
                    reserve + (limit - balance.held.max(*claim)).max(0),
                    queue,
                    LimitKind::Guarantees,
                    None,
                );
            }
            // Pinned work may not borrow a guarantee even if evictions free the room. So this limit is named also where
            // the search would otherwise report a lack of room.
            if payer.is_pinned && (counts || (limit < UNLIMITED && needed <= limit - pinned)) {
                let claimed = balance.guarantee.max(*pinned_claim);
                offer(pinned_reserve + (limit - claimed).max(0), queue, LimitKind::Guarantees, None);
            }
            if payer.user.is_none() && payer.group.is_none() {
                continue;
            }
            for (member, limit, tally) in account.member_limits(payer) {
                if let Some(limit) =
                    self.dimensions.name(dimension).and_then(|name| limit.capability.get(name))
                {
                    let usage = tally.map_or(0, |tally| tally.usage.get(dimension));
                    offer(
                        i128::from(limit.thousandths()) - usage,
                        queue,
                        LimitKind::Capability,
                        Some(member),
                    );
                }
            }
        }
        tightest
    }

    /// Puts a breach in words. `requests` supply the name of a resource that no node has had.
    pub(crate) fn reason(&self, breach: &Breach, payer: &Payer, requests: Option<&Resources>) -> Reason {
        let mut names = requests.into_iter().flat_map(|requests| requests.iter()).map(|(name, _)| name);
        let unknown = names.find(|name| self.dimensions.find(name).is_none()).filter(|_| breach.needed > 0);
        let is_own = matches!(breach.kind, LimitKind::Guarantees | LimitKind::Total);
        let (user, group) = match breach.member.clone() {
            Some(UserOrGroup::User(user)) => (Some(user), None),
            Some(UserOrGroup::Group(group)) => (None, Some(group)),
            None => (None, None),
        };
        Reason::QueueLimit(Box::new(Excess {
            limit: breach.kind,
            queue: self[if is_own { payer.queue } else { breach.queue }].name.clone(),
            user,
            group,
            is_pinned: payer.is_pinned,
            is_capped: false,
            resource: self.dimensions.name(breach.dimension).or(unknown).cloned(),
            needed: total(breach.needed),
            left: total(breach.left),
            count: self
                .dimensions
                .is_cluster_resource(breach.dimension)
                .then(|| total(self.totals.counts.get(breach.dimension))),
        }))
    }
}
