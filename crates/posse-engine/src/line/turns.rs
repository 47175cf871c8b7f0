//! Whose turn it is: from the root down, the child with the lowest key, and in a leaf the first lane.
//!
//! Keys are read only where two children contend, and again only when they may have changed.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;
use posse_model::cluster::Cluster;
use posse_model::{Name, Time};
use slotmap::SlotMap;
use smallvec::SmallVec;

use super::lane::LaneId;
use crate::plugins::Plugins;
use crate::queue::Turn;
use crate::quota::{Accounts, QueueId};

slotmap::new_key_type! {
    struct PartyId;
}

/// Placing pinned work moves every sibling's share, and dividing the shares takes time in the number of siblings. So
/// within a round, the shares stand for one more turn for each so many siblings.
const CONTENDERS_PER_RESPITE: usize = 32;

/// Reads the keys that the queue orders give to queues and users.
pub(super) struct KeyReader<'a> {
    pub(super) accounts: &'a mut Accounts,
    pub(super) plugins: &'a mut Plugins,
    pub(super) cluster: &'a Cluster,
}

/// Everything but a party's own figures that its key depends on.
type KeyStamp = (u64, u64, u64);

impl KeyReader<'_> {
    /// Makes the shares of a party's children current. Users are held against the share of their queue.
    fn stamp(&mut self, queue: QueueId) -> KeyStamp {
        let account = &self.accounts[queue];
        let divider = account.parent.filter(|_| account.children.is_empty()).unwrap_or(queue);
        (self.accounts.divide(divider), self.accounts.totals_version(), self.plugins.turn_epoch)
    }

    /// With the time until which it holds.
    fn key(&mut self, party: &Party) -> (TurnKey, Option<Time>) {
        let (keys, until) = self
            .accounts
            .show(party.queue, party.user.as_ref(), |who| self.plugins.queue_keys(self.cluster, who));
        ((Reverse(self.accounts[party.queue].settings.priority), keys), until)
    }
}

type TurnKey = (Reverse<i32>, SmallVec<[i64; 2]>);

/// A party's place among its siblings.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Bid {
    key: TurnKey,
    /// The arrival of the gang that it would place. It is looked up only when keys tie, and until then sorts first.
    arrival: Option<(Time, u64)>,
    party: PartyId,
}

/// A queue, or one user in a leaf.
struct Party {
    queue: QueueId,
    user: Option<Name>,
    parent: Option<PartyId>,
    lanes: BTreeSet<(Turn, LaneId)>,
    /// The children that have lanes at or below them.
    bids: BTreeSet<Bid>,
    /// The children whose bids are out of date. Some may have no bid any more.
    outdated: Vec<PartyId>,
    stamp: Option<KeyStamp>,
    /// When the first of its children's keys expires.
    until: Option<Time>,
    /// The round in which its children's shares were last made current, and for how many more turns they will do.
    respite: (u64, usize),
    bid: Option<Bid>,
    is_outdated: bool,
}

impl Party {
    fn new(queue: QueueId, user: Option<Name>, parent: Option<PartyId>) -> Self {
        Self {
            queue,
            user,
            parent,
            lanes: BTreeSet::new(),
            bids: BTreeSet::new(),
            outdated: Vec::new(),
            stamp: None,
            until: None,
            respite: (0, 0),
            bid: None,
            is_outdated: false,
        }
    }
}

#[derive(Default)]
pub(super) struct Turns {
    parties: SlotMap<PartyId, Party>,
    /// By queue.
    queues: Vec<PartyId>,
    users: HashMap<(QueueId, Name), PartyId>,
    splits_users: bool,
    round: u64,
}

impl Turns {
    pub(super) fn new(accounts: &Accounts) -> Self {
        Self { splits_users: accounts.splits_users, ..Self::of_queues(accounts) }
    }

    /// Turns in which the users of a leaf are not told apart.
    pub(super) fn of_queues(accounts: &Accounts) -> Self {
        let mut turns = Self::default();
        for queue in [QueueId::ROOT].into_iter().chain(accounts.ids()) {
            let parent = accounts[queue].parent.map(|parent| turns.queues[parent.0]);
            turns.queues.push(turns.parties.insert(Party::new(queue, None, parent)));
        }
        turns
    }

    pub(super) fn begin_round(&mut self) {
        self.round += 1;
    }

    /// Takes a lane out at one turn, and puts it in at another.
    pub(super) fn shift(
        &mut self,
        lane: LaneId,
        queue: QueueId,
        user: Option<&Name>,
        from: Option<Turn>,
        to: Option<Turn>,
    ) {
        let mut id = self.queues[queue.0];
        if self.splits_users {
            let user = user.cloned().unwrap_or_default();
            let party = Party::new(queue, Some(user.clone()), Some(id));
            id = *self.users.entry((queue, user)).or_insert_with(|| self.parties.insert(party));
        }
        let lanes = &mut self.parties[id].lanes;
        from.map(|turn| lanes.remove(&(turn, lane)));
        lanes.extend(to.map(|turn| (turn, lane)));
        while let Some(parent) = self.parties[id].parent {
            let party = &mut self.parties[id];
            if party.lanes.is_empty() && party.bids.is_empty() {
                self.set_bid(id, parent, None);
                if let Some(user) = self.parties[id].user.take() {
                    self.users.remove(&(queue, user));
                    self.parties.remove(id);
                }
            } else {
                if party.bid.is_none() {
                    self.set_bid(id, parent, Some(Bid { key: TurnKey::default(), arrival: None, party: id }));
                }
                self.outdate(id);
            }
            id = parent;
        }
    }

    /// Notes that the figures of a queue, or of a user in it, have changed.
    #[inline]
    pub(super) fn touch(&mut self, queue: QueueId, user: Option<&Name>) {
        let party = match user {
            Some(user) => self.users.get(&(queue, user.clone())).copied(),
            None => Some(self.queues[queue.0]),
        };
        if let Some(party) = party.filter(|party| self.parties[*party].bid.is_some()) {
            self.outdate(party);
        }
    }

    /// The lanes of each queue or user, in turn.
    pub(super) fn by_party(&self) -> impl Iterator<Item = impl Iterator<Item = LaneId>> {
        self.parties.values().map(|party| party.lanes.iter().map(|(_, lane)| *lane))
    }

    pub(super) fn head(&mut self, reader: &mut KeyReader<'_>) -> Option<LaneId> {
        self.head_of(self.queues[QueueId::ROOT.0], reader).map(|(lane, _)| lane)
    }

    fn head_of(&mut self, id: PartyId, reader: &mut KeyReader<'_>) -> Option<(LaneId, (Time, u64))> {
        if let Some((turn, lane)) = self.parties[id].lanes.first() {
            return Some((*lane, turn.arrival));
        }
        if self.parties[id].bids.len() > 1 {
            self.renew_bids(id, reader);
        }
        loop {
            let first = self.parties[id].bids.first()?.clone();
            let (lane, arrival) = self.head_of(first.party, reader)?;
            let is_tied = self.parties[id].bids.iter().nth(1).is_some_and(|second| second.key == first.key);
            if is_tied {
                self.set_bid(first.party, id, Some(Bid { arrival: Some(arrival), ..first }));
            }
            if self.parties[id].bids.first().is_some_and(|bid| bid.party == first.party) {
                return Some((lane, arrival));
            }
        }
    }

    fn renew_bids(&mut self, id: PartyId, reader: &mut KeyReader<'_>) {
        let party = &mut self.parties[id];
        let mut outdated = std::mem::take(&mut party.outdated);
        match party.respite {
            (round, turns @ 1..) if round == self.round => party.respite = (round, turns - 1),
            _ => {
                let stamp = reader.stamp(party.queue);
                let has_expired = party.until.take_if(|until| *until <= reader.plugins.now).is_some();
                if party.stamp.replace(stamp) != Some(stamp) || has_expired {
                    outdated.extend(party.bids.iter().map(|bid| bid.party));
                    outdated.sort_unstable();
                    outdated.dedup();
                }
                party.respite = (self.round, party.bids.len() / CONTENDERS_PER_RESPITE);
            }
        }
        for child in outdated.drain(..) {
            let Some(party) = self.parties.get_mut(child) else { continue };
            party.is_outdated = false;
            if party.bid.is_some() {
                let (key, until) = reader.key(party);
                self.set_bid(child, id, Some(Bid { key, arrival: None, party: child }));
                let earliest = &mut self.parties[id].until;
                *earliest = until.into_iter().chain(*earliest).min();
            }
        }
        self.parties[id].outdated = outdated;
    }

    fn set_bid(&mut self, id: PartyId, parent: PartyId, bid: Option<Bid>) {
        if self.parties[id].bid != bid {
            let before = std::mem::replace(&mut self.parties[id].bid, bid.clone());
            let bids = &mut self.parties[parent].bids;
            before.map(|before| bids.remove(&before));
            bids.extend(bid);
        }
    }

    fn outdate(&mut self, id: PartyId) {
        let party = &mut self.parties[id];
        let Some(parent) = party.parent else { return };
        if std::mem::replace(&mut party.is_outdated, true) {
            return;
        }
        let mut outdated = std::mem::take(&mut self.parties[parent].outdated);
        // Users come and go, and where they never contend nothing else would empty the list.
        if outdated.len() == outdated.capacity() {
            outdated.retain(|child| self.parties.contains_key(*child));
            outdated.reserve(outdated.len());
        }
        outdated.push(id);
        self.parties[parent].outdated = outdated;
    }
}
