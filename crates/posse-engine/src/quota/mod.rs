//! The queue tree, with what each queue uses, wants, claims and deserves. All amounts are exact thousandths.

mod amounts;
mod balance;
mod eviction;
mod givers;
#[cfg(debug_assertions)]
mod invariants;
mod limits;
mod shares;
mod status;
mod totals;
mod warnings;
mod water;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use posse_model::config::{QueueSettings, QueueState, Settings};
use posse_model::{GangInfo, Name};

pub(crate) use amounts::{Amounts, Dimension, Dimensions, Lot, least};
pub(crate) use givers::Givers;
pub(crate) use limits::{Breach, IdleRoom};

use crate::ids::GangId;
use balance::{Balance, Sums};
pub(crate) use totals::NodeAmounts;
use totals::Totals;

/// A queue's place in the tree. It holds until the accounts are next counted anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QueueId(pub(crate) usize);

impl QueueId {
    pub(crate) const ROOT: Self = Self(0);
}

pub(crate) type Side = smallvec::SmallVec<[QueueId; 8]>;

/// Whoever a gang's tasks are charged to. Equal payers meet equal limits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Payer {
    pub(crate) queue: QueueId,
    pub(crate) user: Option<Name>,
    group: Option<Name>,
    /// Whether other queues cannot evict the work.
    pub(crate) is_pinned: bool,
    /// Whether it would be one more running gang.
    pub(crate) starts: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum UserOrGroup {
    User(Name),
    Group(Name),
}

/// What one user or group runs in a queue and below it.
#[derive(Debug, Default, PartialEq)]
struct MemberUsage {
    usage: Amounts,
    running: u32,
}

/// What an amount is posted as.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Posting {
    /// What named devices have turned out to count as, above what their tasks wanted.
    Surplus,
    Want,
    Usage,
    /// Quota that is held for a gang without tasks. It counts as usage, and takes no node's room.
    Booking,
}

pub(crate) struct Account {
    /// Empty for the root.
    pub(crate) name: Name,
    pub(crate) parent: Option<QueueId>,
    pub(crate) children: Vec<QueueId>,
    pub(crate) settings: Arc<QueueSettings>,
    /// By dimension.
    balances: Vec<Balance>,
    /// What each user and group runs. Kept only where a limit or a queue order needs it.
    tallies: BTreeMap<UserOrGroup, MemberUsage>,
    /// A leaf's running gangs that are preemptible, by priority.
    pub(crate) evictable: BTreeSet<Listed>,
    /// Those of them that have more tasks than their minimum.
    pub(crate) elastic: BTreeSet<Listed>,
    /// How many of them do not run on GPUs.
    without_gpus: u32,
    gangs: u32,
    running: u32,
    /// Whether it or an ancestor sets any limit.
    has_limits: bool,
    /// The sum of the weights of its children that have gangs.
    busy_weights: u64,
    /// Goes up whenever what its children deserve changes.
    division: u64,
    is_changed: bool,
    is_relieved: bool,
}

pub(crate) struct Accounts {
    /// Parents come before their children.
    queues: Vec<Account>,
    by_name: HashMap<Name, QueueId>,
    pub(crate) dimensions: Dimensions,
    totals: Totals,
    has_guarantees: bool,
    /// Whether the users of a leaf take turns.
    pub(crate) splits_users: bool,
    bookings: usize,
    /// Number of running gangs that may be evicted, by priority, over all leaves.
    evictable_priorities: BTreeMap<i32, u32>,
    /// How many of them have more tasks than their minimum.
    elastic_gangs: usize,
    /// Goes up with anything that could change what the limits leave.
    pub(crate) version: u64,

    changed: Vec<(QueueId, Option<Name>)>,
    relieved: Vec<QueueId>,
}

impl std::ops::Index<QueueId> for Accounts {
    type Output = Account;
    #[inline]
    fn index(&self, id: QueueId) -> &Account {
        &self.queues[id.0]
    }
}

impl Account {
    fn new(name: Name, parent: Option<QueueId>, settings: Arc<QueueSettings>) -> Self {
        let has_limits =
            !(settings.capability.is_empty() && settings.users.is_empty() && settings.groups.is_empty())
                || settings.max_running.is_some()
                || settings.state != QueueState::Open;
        Self {
            name,
            parent,
            children: Vec::new(),
            settings,
            balances: Vec::new(),
            tallies: BTreeMap::new(),
            evictable: BTreeSet::new(),
            elastic: BTreeSet::new(),
            without_gpus: 0,
            gangs: 0,
            running: 0,
            has_limits,
            busy_weights: 0,
            division: 0,
            is_changed: false,
            is_relieved: false,
        }
    }

    #[inline]
    fn find(&self, dimension: Dimension) -> Result<usize, usize> {
        // Without pools, most accounts have every dimension.
        if self.balances.get(dimension.index()).is_some_and(|balance| balance.dimension == dimension) {
            return Ok(dimension.index());
        }
        self.balances.binary_search_by_key(&dimension, |balance| balance.dimension)
    }

    #[inline]
    fn balance(&self, dimension: Dimension) -> Option<&Balance> {
        self.find(dimension).ok().map(|at| &self.balances[at])
    }

    #[inline]
    fn balance_mut(&mut self, dimension: Dimension) -> &mut Balance {
        let at = self.find(dimension).unwrap_or_else(|at| {
            self.balances.insert(at, Balance::new(dimension));
            at
        });
        &mut self.balances[at]
    }
}

impl Accounts {
    /// The accounts of a cluster with no nodes and no gangs, whose nodes will have these resources.
    pub(crate) fn new(settings: &Settings, resources: Vec<Name>, splits_users: bool) -> Self {
        let mut accounts = Self {
            queues: vec![Account::new(Name::default(), None, Arc::default())],
            by_name: HashMap::default(),
            dimensions: Dimensions::new(resources, settings),
            totals: Totals::default(),
            has_guarantees: false,
            splits_users,
            bookings: 0,
            evictable_priorities: BTreeMap::new(),
            elastic_gangs: 0,
            version: 0,

            changed: Vec::new(),
            relieved: Vec::new(),
        };
        accounts.count_cluster_resources(settings);
        let mut children: HashMap<Name, Vec<_>> = HashMap::default();
        for (name, queue) in settings.queues.iter() {
            children.entry(queue.parent.clone().unwrap_or_default()).or_default().push((name, queue));
        }
        for parent in (0..=settings.queues.iter().len()).map(QueueId) {
            let siblings = children.remove(&accounts[parent].name).unwrap_or_default();

            for (name, queue) in siblings {
                accounts.open(
                    Account::new(name.clone(), Some(parent), queue.clone()),
                    parent,
                    children.contains_key(name),
                );
            }
        }
        accounts
    }

    fn open(&mut self, mut account: Account, parent: QueueId, is_parent: bool) {
        let (id, settings) = (QueueId(self.queues.len()), account.settings.clone());
        account.has_limits |= self[parent].has_limits;
        self.by_name.insert(account.name.clone(), id);
        self.queues[parent.0].children.push(id);
        self.queues.push(account);
        self.note_change(id);
        for name in
            settings.guarantee.keys().chain(settings.deserved.keys()).chain(settings.capability.keys())
        {
            let Some(dimension) = self.dimensions.find(name) else { continue };
            self.adjust(id, dimension, |balance| balance.set_quotas(&settings, name, is_parent));
            self.has_guarantees |= self.queues[id.0].balance_mut(dimension).entitled > 0;
        }
    }

    /// Every queue but the root, parents first.
    pub(crate) fn ids(&self) -> impl ExactSizeIterator<Item = QueueId> + use<> {
        (1..self.queues.len()).map(QueueId)
    }

    #[inline]
    pub(crate) fn find(&self, queue: &str) -> Option<QueueId> {
        self.by_name.get(queue).copied()
    }

    /// Whether the turn can go to more than one queue or user.
    #[inline]
    pub(crate) fn has_contenders(&self) -> bool {
        self.queues.len() > 2 || self.splits_users
    }

    #[inline]
    pub(crate) fn has_guarantees(&self) -> bool {
        self.has_guarantees
    }

    /// A leaf and its ancestors, below the one that it has in common with another leaf.
    pub(crate) fn side(&self, leaf: QueueId, other: QueueId) -> Side {
        // Parents come before their children, so the later of two queues is no ancestor of the other.
        let (mut side, mut own, mut other) = (Side::new(), leaf, other);
        while own != other {
            if own > other {
                side.push(own);
                own = self[own].parent.unwrap_or(QueueId::ROOT);
            } else {
                other = self[other].parent.unwrap_or(QueueId::ROOT);
            }
        }
        side
    }

    /// A queue and its ancestors, the root last.
    #[inline]
    pub(crate) fn path(&self, queue: QueueId) -> impl Iterator<Item = QueueId> {
        std::iter::successors(Some(queue), |queue| self[*queue].parent)
    }

    /// `None` if the gang's queue is not in the tree.
    #[inline]
    pub(crate) fn payer(&self, gang: &GangInfo, starts: bool) -> Option<Payer> {
        let queue = self.find(gang.queue())?;
        let is_pinned = !(gang.is_preemptible() && self[queue].settings.reclaimable);
        Some(Payer { queue, user: gang.user().cloned(), group: gang.group().cloned(), is_pinned, starts })
    }

    /// Adds amounts to a payer's queue, or with a negative sign takes them off.
    pub(crate) fn post(&mut self, payer: &Payer, posting: Posting, amounts: &Amounts, sign: i128) {
        for (dimension, amount) in amounts.known().map(|(dimension, amount)| (dimension, amount * sign)) {
            let used = Sums::used(amount, payer.is_pinned);
            let sums = match posting {
                Posting::Want | Posting::Surplus => Sums { ceiling: amount, ..Sums::ZERO },
                Posting::Usage => used,
                Posting::Booking => Sums { booked: amount, ..used },
            };
            self.adjust(payer.queue, dimension, |balance| balance.below.add(sums, Sums::ZERO));
        }
        if posting == Posting::Booking {
            self.bookings = self.bookings.wrapping_add_signed(sign as isize);
        }
        if posting == Posting::Want {
            self.version += 1;
            self.count_gang(payer.queue, sign as i32);
            self.note_change(payer.queue);
        } else if posting != Posting::Surplus {
            self.tally(payer, sign, |tally| {
                amounts.known().for_each(|(of, amount)| tally.usage.add(of, amount * sign))
            });
        }
    }

    fn count_gang(&mut self, queue: QueueId, sign: i32) {
        let mut weight = 0;
        self.each_on_path(queue, |account| {
            account.busy_weights = account.busy_weights.wrapping_add_signed(weight);
            let was_busy = account.gangs > 0;
            account.gangs = account.gangs.wrapping_add_signed(sign);
            weight =
                (i64::from(account.gangs > 0) - i64::from(was_busy)) * i64::from(account.settings.weight);
        });
    }

    /// Counts one running gang more, or one fewer.
    pub(crate) fn post_running(&mut self, payer: &Payer, sign: i32) {
        self.each_on_path(payer.queue, |account| account.running = account.running.wrapping_add_signed(sign));
        self.tally(payer, sign.into(), |tally| tally.running = tally.running.wrapping_add_signed(sign));
    }

    /// A queue, or a user in it, whose figures changed since it was last taken.
    #[inline]
    pub(crate) fn take_changed(&mut self) -> Option<(QueueId, Option<Name>)> {
        self.changed.pop().inspect(|(queue, user)| self.queues[queue.0].is_changed &= user.is_some())
    }

    /// A queue whose limits may leave more than when it was last taken.
    #[inline]
    pub(crate) fn take_relieved(&mut self) -> Option<QueueId> {
        self.relieved.pop().inspect(|queue| self.queues[queue.0].is_relieved = false)
    }

    /// Changes one balance, and passes on to each ancestor what that changes for it.
    #[inline]
    fn adjust(&mut self, queue: QueueId, dimension: Dimension, change: impl FnOnce(&mut Balance)) {
        let balance = self.queues[queue.0].balance_mut(dimension);
        let before = balance.outward();
        change(balance);
        let (mut before, mut after, mut deserved, mut at) =
            (before, balance.outward(), balance.deserved, queue);
        while let Some(parent) = self[at].parent {
            let balance = self.queues[parent.0].balance_mut(dimension);
            balance.is_stale |= before.moves_share(after, deserved);
            if parent == QueueId::ROOT {
                return balance.below.add(after, before);
            }
            let old = balance.outward();
            balance.below.add(after, before);
            (before, after, deserved, at) = (old, balance.outward(), balance.deserved, parent);
        }
    }

    /// Changes the figures of a payer's user and group, in each queue that keeps them. Returns the user's name.
    fn change_tallies(&mut self, payer: &Payer, change: impl Fn(&mut MemberUsage)) -> Option<Name> {
        let user = payer.user.clone().or_else(|| self.splits_users.then(Name::default));
        if user.is_none() && payer.group.is_none() {
            return None;
        }
        let splits_users = self.splits_users;
        self.each_on_path(payer.queue, |account| {
            let has_users =
                !account.settings.users.is_empty() || (splits_users && account.children.is_empty());
            let user = user.as_ref().filter(|_| has_users).cloned().map(UserOrGroup::User);
            let group = payer.group.as_ref().filter(|_| !account.settings.groups.is_empty());
            for member in user.into_iter().chain(group.cloned().map(UserOrGroup::Group)) {
                let tally = account.tallies.entry(member.clone()).or_default();
                change(tally);
                if tally.running == 0 && tally.usage.is_empty() {
                    account.tallies.remove(&member);
                }
            }
        });
        user
    }

    fn tally(&mut self, payer: &Payer, sign: i128, change: impl Fn(&mut MemberUsage)) {
        let entry = (payer.queue, self.change_tallies(payer, change));
        self.version += 1;
        self.note_change(payer.queue);
        if self.splits_users && self.changed.last() != Some(&entry) {
            self.changed.push(entry);
        }
        if sign < 0 {
            self.note_relief(payer.queue);
        }
    }

    #[inline]
    fn each_on_path(&mut self, queue: QueueId, mut visit: impl FnMut(&mut Account)) {
        let mut next = Some(queue);
        while let Some(queue) = next {
            visit(&mut self.queues[queue.0]);
            next = self[queue].parent;
        }
    }

    #[inline]
    fn note_change(&mut self, mut queue: QueueId) {
        while let Some(parent) = self[queue].parent {
            if !std::mem::replace(&mut self.queues[queue.0].is_changed, true) {
                self.changed.push((queue, None));
            }
            queue = parent;
        }
    }

    #[inline]
    fn note_relief(&mut self, queue: QueueId) {
        let mut next = Some(queue);
        while let Some(queue) = next {
            if !std::mem::replace(&mut self.queues[queue.0].is_relieved, true) {
                self.relieved.push(queue);
            }
            next = self[queue].parent;
        }
    }
}

/// A gang with its priority and its place in the order of submission, by which it sorts.
pub(crate) type Listed = (i32, u64, GangId);
