//! Every class and lane: which are asleep, what they wait for, and which has the turn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use posse_model::{Name, Time};
use slotmap::SlotMap;

use super::lane::{Class, ClassId, Lane, LaneId, LaneKey, Sleep, Sleeper};
use super::leaders::{LaneFacts, Leaders};
use super::turns::{KeyReader, Turns};
use crate::decide::Help;
use crate::ids::GangId;
use crate::index::ShapeId;
use crate::plugins::PluginId;
use crate::queue::Turn;
use crate::quota::{Accounts, QueueId};
use crate::search::demand::Demand;

/// The phases of the turns, in their order.
const REPAIRS: usize = 0;
const MINIMUMS: usize = 1;
const GROWTH: usize = 2;

#[inline]
fn phase(demand: &Demand) -> usize {
    if demand.is_growth {
        GROWTH
    } else if demand.is_repair {
        REPAIRS
    } else {
        MINIMUMS
    }
}

/// What happens when an alarm rings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Alarm {
    Wake(Sleeper),
    /// A plugin that has failed may be asked again.
    AskAgain(PluginId),
    /// A gang that plugins have refused, or failed on, is filed again.
    Retry(GangId),

    /// Time alone has changed whom a gang may evict.
    Change,
    /// In a restored copy: the original expected a gang to have waited long enough for a reservation.
    Pass,
    /// An allowance is no longer overdrawn.
    Allowance,
}

#[derive(Default)]
pub(crate) struct Lanes {
    pub(crate) classes: SlotMap<ClassId, Class>,
    pub(crate) lanes: SlotMap<LaneId, Lane>,
    by_demand: HashMap<Arc<Demand>, ClassId>,
    by_key: HashMap<(ClassId, LaneKey), LaneId>,
    /// For each phase.
    turns: [Turns; 3],
    /// The same with only the lanes that have an extra turn, so that no sleeping lane is met on the way to those.
    extra_only: [Turns; 3],
    /// For each phase, the number of awake lanes of awake classes.
    ready: [usize; 3],
    /// For each phase, the number of lanes with an extra turn.
    extra_turns: [usize; 3],

    /// Goes up with each round and each placement, to tell how fresh a verdict is.
    pub(crate) tick: u64,
    pub(super) alarms: BTreeSet<(Time, Alarm)>,
    sleepers: HashMap<Help, BTreeSet<Sleeper>>,
    barred: BTreeMap<(QueueId, Turn), LaneId>,
    /// Classes that woke since their verdicts were last asked for. Their unlisted lanes wait for [`Lanes::list_lanes_of`].
    pub(crate) woken: Vec<ClassId>,
    /// Lanes that the roster has to sort again, as when their earliest gang has changed. Some may have gone.
    pub(super) changed: Vec<LaneId>,
    leaders: Leaders,
}

impl Lanes {
    /// Drops every lane, since queue ids and dimensions have lost their meaning.
    pub(super) fn start_over(&mut self, accounts: &Accounts) {
        let mut alarms = std::mem::take(&mut self.alarms);
        alarms.retain(|(_, alarm)| !matches!(alarm, Alarm::Wake(_)));
        *self = Self {
            turns: std::array::from_fn(|_| Turns::new(accounts)),
            extra_only: std::array::from_fn(|_| Turns::new(accounts)),
            tick: self.tick,
            alarms,
            ..Self::default()
        };
    }

    pub(crate) fn has_minimums(&self) -> bool {
        self.ready[REPAIRS] + self.ready[MINIMUMS] > 0
    }

    pub(crate) fn has_growth(&self) -> bool {
        self.ready[GROWTH] > 0
    }

    pub(crate) fn has_repairs(&self) -> bool {
        self.ready[REPAIRS] + self.extra_turns[REPAIRS] > 0
    }

    /// Whether any gang but the lane's first is ready to grow.
    pub(crate) fn is_growth_contested(&self, lane: LaneId) -> bool {
        self.ready[GROWTH] > 1 || self.lanes[lane].members.len() > 1
    }

    /// Whether a lane would get a turn to look for idle room, were it first.
    pub(super) fn is_ready(&self, id: LaneId) -> bool {
        let lane = &self.lanes[id];
        lane.sleep.helps.is_empty() && self.classes[lane.class].is_awake()
    }

    /// In each queue, the first lane of minimums that is ready.
    pub(super) fn first_minimums(&self) -> impl Iterator<Item = LaneId> {
        self.turns[MINIMUMS].by_party().filter_map(|mut lanes| lanes.find(|lane| self.is_ready(*lane)))
    }

    /// The gangs that have their minimum.
    pub(super) fn growing(&self) -> impl Iterator<Item = GangId> {
        let lanes = self.lanes.values().filter(|lane| self.classes[lane.class].demand.is_growth);
        lanes.flat_map(|lane| lane.members.gangs())
    }

    /// The lane whose turn it is. A class is not taken out of the turns when it falls asleep, since it may have
    /// a lane in every queue. Its lanes leave one by one, if their turn comes while some other lane is ready.
    pub(super) fn head(&mut self, reader: &mut KeyReader<'_>) -> Option<LaneId> {
        for phase in REPAIRS..=GROWTH {
            if self.ready[phase] == 0 && self.extra_turns[phase] > 0 {
                return self.extra_only[phase].head(reader);
            }
            while self.ready[phase] > 0
                && let Some(id) = self.turns[phase].head(reader)
            {
                let class = &mut self.classes[self.lanes[id].class];
                if class.is_awake() || self.lanes[id].has_extra_turn {
                    return Some(id);
                }
                class.unlisted.insert(id);
                self.relist(id);
            }
        }
        None
    }

    pub(crate) fn set_extra_turn(&mut self, id: LaneId, has_extra_turn: bool) {
        let lane = &mut self.lanes[id];
        let has_extra_turn = has_extra_turn && lane.barred.is_none();
        if std::mem::replace(&mut lane.has_extra_turn, has_extra_turn) != has_extra_turn {
            let count = &mut self.extra_turns[phase(&self.classes[lane.class].demand)];
            *count = if has_extra_turn { *count + 1 } else { *count - 1 };
            self.relist(id);
        }
    }

    pub(crate) fn begin_round(&mut self) {
        self.turns.iter_mut().chain(&mut self.extra_only).for_each(Turns::begin_round);
    }

    pub(crate) fn list_lanes_of(&mut self, id: ClassId) {
        std::mem::take(&mut self.classes[id].unlisted).into_iter().for_each(|lane| self.relist(lane));
    }

    #[inline]
    pub(crate) fn touch(&mut self, queue: QueueId, user: Option<&Name>) {
        self.turns.iter_mut().for_each(|turns| turns.touch(queue, user));
        let in_use = self.extra_only.iter_mut().zip(self.extra_turns).filter(|(_, lanes)| *lanes > 0);
        in_use.for_each(|(turns, _)| turns.touch(queue, user));
    }

    /// A gang that joins a sleeping class or lane sleeps too, without being tried.
    pub(super) fn join(
        &mut self,
        (gang, estimate): (GangId, Option<Duration>),
        turn: Turn,
        demand: Demand,
        key: LaneKey,
    ) -> LaneId {
        let class = self.by_demand.get(&demand).copied().unwrap_or_else(|| {
            let demand = Arc::new(demand);
            let class = self.classes.insert(Class::new(demand.clone()));
            self.by_demand.insert(demand, class);
            class
        });
        let id = *self
            .by_key
            .entry((class, key.clone()))
            .or_insert_with(|| self.lanes.insert(Lane::new(class, key)));
        if self.lanes[id].members.is_empty() {
            self.classes[class].lanes += 1;
            self.count_lane_awake(class);
            if !self.classes[class].is_awake() {
                self.classes[class].unlisted.insert(id);
            }
        }
        if self.lanes[id].earliest().is_none_or(|(earliest, _)| turn < *earliest) {
            self.note_changed(id);
        }
        self.lanes[id].members.insert(turn, gang, estimate);
        self.part_from_leaders(id);
        self.classes[class].count_estimate(&self.lanes[id].key, estimate, 1);
        self.unbar_if_changed(id);
        self.relist(id);
        id
    }

    #[inline]
    fn note_changed(&mut self, id: LaneId) {
        if self.changed.last() != Some(&id) {
            self.changed.push(id);
        }
    }

    /// Has a lane that found no idle room sleep behind one that is ahead of it and no larger. False if there is none.
    pub(super) fn follow_leader(
        &mut self,
        id: LaneId,
        facts_of: impl FnOnce(&Self) -> Option<LaneFacts>,
    ) -> bool {
        if !self.leaders.knows(id) {
            let Some(facts) = facts_of(self) else { return false };
            self.leaders.add(id, facts);
        }
        let has_leader = self.leaders.find_leader(id);
        if has_leader {
            self.sleep(Sleeper::Lane(id), vec![Help::Leader]);
        }
        has_leader
    }

    /// The lane neither leads nor follows any more, until it next finds no room.
    #[inline]
    pub(super) fn part_from_leaders(&mut self, id: LaneId) {
        for follower in self.leaders.remove(id) {
            if self.lanes[follower].barred.is_none() {
                self.wake(Sleeper::Lane(follower));
            }
        }
    }

    pub(super) fn leave(&mut self, id: LaneId, turn: &Turn) {
        if self.lanes[id].earliest().is_some_and(|(earliest, _)| earliest == turn) {
            self.note_changed(id);
        }
        self.part_from_leaders(id);
        let lane = &mut self.lanes[id];
        let estimate = lane.members.remove(turn);
        self.classes[lane.class].count_estimate(&lane.key, estimate, -1);
        self.unbar_if_changed(id);
        self.relist(id);
        if !self.lanes[id].members.is_empty() {
            return;
        }
        let class = self.lanes[id].class;
        self.set_extra_turn(id, false);
        self.unsubscribe(Sleeper::Victims(id));
        self.unsubscribe(Sleeper::Longer(id));
        if !self.unsubscribe(Sleeper::Lane(id)) {
            self.count_lane_asleep(class);
        }
        self.lanes.remove(id).map(|lane| self.by_key.remove(&(class, lane.key)));
        self.classes[class].unlisted.remove(&id);
        self.classes[class].lanes -= 1;
        if self.classes[class].lanes == 0 {
            self.unsubscribe(Sleeper::Class(class));
            self.classes.remove(class).map(|class| self.by_demand.remove(&class.demand));
        }
    }

    /// Puts a lane to sleep if its first gang is behind the barrier.
    pub(super) fn bar(&mut self, id: LaneId, barrier: &Turn) -> bool {
        let lane = &mut self.lanes[id];
        let Some((turn, _)) = lane.members.earliest().filter(|(turn, _)| *turn > barrier) else {
            return false;
        };
        lane.barred = Some(turn.clone());
        self.barred.insert((lane.key.payer.queue, turn.clone()), id);
        self.set_extra_turn(id, false);
        self.sleep(Sleeper::Lane(id), vec![Help::Barrier]);
        true
    }

    /// Gives a lane's turn to its first gang with at most this estimate, until one of `helps` comes. False if it has none
    /// before its queue's barrier.
    pub(super) fn pass_over_longer(
        &mut self,
        id: LaneId,
        longest: Duration,
        barrier: Option<&Turn>,
        helps: Vec<Help>,
    ) -> bool {
        let lane = &mut self.lanes[id];
        let Some(from) = lane.first_turn().cloned() else { return false };
        let has_one = lane.members.shorten(longest, from)
            && barrier.is_none_or(|barrier| lane.first_turn() <= Some(barrier));
        if has_one {
            self.sleep(Sleeper::Longer(id), helps);
            self.relist(id);
        } else {
            self.stop_passing_over(id);
        }
        has_one
    }

    #[inline]
    pub(crate) fn stop_passing_over(&mut self, id: LaneId) {
        self.unsubscribe(Sleeper::Longer(id));
        self.lanes[id].members.stop_passing_over();
        self.relist(id);
    }

    /// Wakes the lanes of a queue that are not behind its new barrier.
    pub(super) fn move_barrier(&mut self, queue: QueueId, barrier: Option<&Turn>) {
        let is_free =
            |(of, turn): &(QueueId, Turn)| *of == queue && barrier.is_none_or(|barrier| turn <= barrier);
        let freed = self.barred.range((queue, Turn::default())..).take_while(|(place, _)| is_free(place));
        freed.map(|(_, id)| *id).collect::<Vec<_>>().into_iter().for_each(|id| self.unbar(id));
        // A short gang in a lane of longer ones may be on the other side of it now.
        self.wake_all(Help::Reservation);
    }

    #[inline]
    fn unbar_if_changed(&mut self, id: LaneId) {
        let lane = &self.lanes[id];
        if lane.barred.is_some() && lane.barred.as_ref() != lane.earliest().map(|(turn, _)| turn) {
            self.unbar(id);
        }
    }

    fn unbar(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id];
        lane.barred.take().map(|turn| self.barred.remove(&(lane.key.payer.queue, turn)));
        self.note_changed(id);
        self.wake(Sleeper::Lane(id));
    }

    pub(super) fn sleep_of(&mut self, sleeper: Sleeper) -> Option<&mut Sleep> {
        match sleeper {
            Sleeper::Class(id) => self.classes.get_mut(id).map(|class| &mut class.sleep),
            Sleeper::Lane(id) => self.lanes.get_mut(id).map(|lane| &mut lane.sleep),
            Sleeper::Longer(id) => self.lanes.get_mut(id).map(|lane| &mut lane.longer_sleep),
            Sleeper::Victims(id) => self.lanes.get_mut(id).map(|lane| &mut lane.victims_sleep),
        }
    }

    /// Has it sleep until any one of `helps` comes, which must not be empty. If it sleeps already, they are added.
    pub(super) fn sleep(&mut self, sleeper: Sleeper, mut helps: Vec<Help>) {
        helps.retain(|help| self.sleepers.entry(*help).or_default().insert(sleeper));
        let Some(sleep) = self.sleep_of(sleeper) else { return };
        let was_awake = sleep.helps.is_empty();
        sleep.helps.append(&mut helps);
        match sleeper {
            _ if !was_awake => {}
            Sleeper::Victims(_) | Sleeper::Longer(_) => {}
            Sleeper::Class(id) => {
                let class = &mut self.classes[id];
                self.ready[phase(&class.demand)] -= class.awake_lanes;
                class.has_slept = true;
            }
            Sleeper::Lane(id) => {
                self.count_lane_asleep(self.lanes[id].class);
                self.relist(id);
            }
        }
    }

    #[inline]
    pub(crate) fn wake_all(&mut self, help: Help) {
        if self.is_waiting_for(help) {
            self.sleepers.remove(&help).into_iter().flatten().for_each(|sleeper| self.wake(sleeper));
        }
    }

    /// Wakes those that wait for room for a shape, but for classes that lack more than has come.
    pub(super) fn gain(&mut self, shape: ShapeId, tasks: u64) {
        let has_enough = |sleeper: &Sleeper| match sleeper {
            Sleeper::Class(id) => {
                let lack = &mut self.classes[*id].lack;
                *lack = lack.saturating_sub(tasks);
                *lack == 0
            }
            Sleeper::Lane(_) | Sleeper::Victims(_) | Sleeper::Longer(_) => true,
        };
        let sleepers = self.sleepers.get(&Help::Room(shape)).into_iter().flatten().copied();
        sleepers.filter(has_enough).collect::<Vec<_>>().into_iter().for_each(|sleeper| self.wake(sleeper));
    }

    pub(super) fn wake(&mut self, sleeper: Sleeper) {
        match sleeper {
            _ if !self.unsubscribe(sleeper) => {}
            // The next review sees whether it is worth a turn.
            Sleeper::Victims(_) => {}
            Sleeper::Longer(id) => self.stop_passing_over(id),
            Sleeper::Class(id) => {
                let class = &mut self.classes[id];
                self.ready[phase(&class.demand)] += class.awake_lanes;
                class.failure = None;
                self.renew(id);
            }
            Sleeper::Lane(id) => {
                self.count_lane_awake(self.lanes[id].class);
                self.relist(id);
            }
        }
    }

    /// After a pause, verdicts from before it are not fresh enough for anyone.
    pub(crate) fn renew_awake(&mut self) {
        for (id, class) in self.classes.iter_mut().filter(|(_, class)| class.is_awake()) {
            class.since = self.tick;
            self.woken.push(id);
        }
    }

    pub(crate) fn is_waiting_for(&self, help: Help) -> bool {
        self.sleepers.contains_key(&help)
    }

    pub(super) fn sleepers_for(&self, help: Help) -> usize {
        self.sleepers.get(&help).map_or(0, BTreeSet::len)
    }

    fn renew(&mut self, id: ClassId) {
        let class = &mut self.classes[id];
        if !class.is_gathering {
            class.since = self.tick;
        }
        self.woken.push(id);
    }

    fn count_lane_awake(&mut self, id: ClassId) {
        let class = &mut self.classes[id];
        class.awake_lanes += 1;
        if class.is_awake() {
            self.ready[phase(&class.demand)] += 1;
            if class.awake_lanes == 1 {
                self.renew(id);
            }
        }
    }

    fn count_lane_asleep(&mut self, id: ClassId) {
        let class = &mut self.classes[id];
        class.awake_lanes -= 1;
        self.ready[phase(&class.demand)] -= usize::from(class.is_awake());
    }

    /// False if it was not asleep.
    fn unsubscribe(&mut self, sleeper: Sleeper) -> bool {
        let helps = self.sleep_of(sleeper).map(|sleep| std::mem::take(&mut sleep.helps)).unwrap_or_default();
        for help in &helps {
            if self
                .sleepers
                .get_mut(help)
                .is_some_and(|sleepers| sleepers.remove(&sleeper) && sleepers.is_empty())
            {
                self.sleepers.remove(help);
            }
        }
        !helps.is_empty()
    }

    /// Puts a lane where it belongs in the turns, or takes it out.
    fn relist(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id];
        let class = &self.classes[lane.class];
        let is_listed = lane.has_extra_turn || (lane.sleep.helps.is_empty() && !class.unlisted.contains(&id));
        let (first, payer) = (lane.members.first().map(|(turn, _)| turn), &lane.key.payer);
        let lists = [
            (&mut self.turns, &mut lane.listed, is_listed),
            (&mut self.extra_only, &mut lane.listed_as_extra, lane.has_extra_turn),
        ];
        for (turns, listed, belongs) in lists {
            let turn = first.filter(|_| belongs);
            if turn != listed.as_ref() {
                let before = std::mem::replace(listed, turn.cloned());
                turns[phase(&class.demand)].shift(
                    id,
                    payer.queue,
                    payer.user.as_ref(),
                    before,
                    turn.cloned(),
                );
            }
        }
    }
}
