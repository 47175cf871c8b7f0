//! The waiting gangs. Equal demands make a class, whatever their queues, and in it equal claimants make a lane.
//!
//! A class that finds no room sleeps until something could help it, and so does a lane that meets a limit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use posse_model::{Entitlement, Name, Time};
use slotmap::SlotMap;

use super::turns::{KeyReader, Turns};
use crate::api::Reason;
use crate::backoff::Backoff;
use crate::ids::GangId;
use crate::index::ShapeId;
use crate::plugins::PluginId;
use crate::queue::Turn;
use crate::quota::{Accounts, Amounts, Payer, QueueId};
use crate::search::demand::Demand;

slotmap::new_key_type! {
    pub(crate) struct ClassId;
    pub(crate) struct LaneId;
}

/// What a sleeper waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Trigger {
    /// Nodes that gain room for this shape. See [`Line::gain`].
    Room(ShapeId),
    /// A queue whose limits may leave more.
    Relief(QueueId),
    /// The barrier of its queue, once that is no longer ahead of it. This is never fired for all at once.
    Barrier,
    /// Any task or node that comes, goes or changes.
    AnyChange,
    /// News from a plugin that it is parked on. Its wait for verdicts goes on afterwards.
    News(PluginId),
    /// A plugin that drops its answers.
    Invalidation(PluginId),
    /// The reservation, when it moves or ends.
    Reservation,
    NextRound,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sleeper {
    Class(ClassId),
    Lane(LaneId),
}

/// What a class and a lane both have for sleeping.
#[derive(Default)]
pub(crate) struct Sleep {
    /// Empty while it is awake.
    triggers: Vec<Trigger>,
    pub(crate) backoff: Backoff,
    pub(crate) has_alarm: bool,
}

pub(crate) struct Class {
    pub(crate) demand: Arc<Demand>,
    sleep: Sleep,
    lanes: usize,
    awake_lanes: usize,
    /// The lanes that came to their turn while it slept, and so left the turns.
    parked: BTreeSet<LaneId>,
    /// The tick from which verdicts are fresh enough for it.
    pub(crate) since: u64,
    pub(crate) is_gathering: bool,
    has_slept: bool,
    /// While it sleeps: the room, in tasks, that has to come free before it could fit.
    pub(crate) lack: u64,
    /// Set while it sleeps because a plugin failed on it. Searching again, even to explain, would break the plugin.
    pub(crate) failure: Option<Box<Reason>>,
    /// Whether no empty domain could hold it, and for which state of the nodes that holds.
    pub(crate) too_large: (u64, bool),
    /// The least that it costs, once that has been needed.
    pub(crate) least: Option<Amounts>,
}

impl Class {
    pub(crate) fn is_awake(&self) -> bool {
        self.sleep.triggers.is_empty()
    }

    pub(crate) fn parked(&self) -> usize {
        self.parked.len()
    }
}

/// Gangs of one class that are equal in this meet the same limits, victims and reservation.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct LaneKey {
    pub(crate) payer: Payer,
    pub(crate) priority: i32,
    /// When it is expected to end, if it runs; otherwise its estimate, counted from zero.
    pub(crate) end: Option<Time>,
    pub(crate) evicts: bool,
    pub(crate) entitlement: Entitlement,
}

pub(crate) struct Lane {
    pub(crate) class: ClassId,
    pub(crate) key: LaneKey,
    pub(crate) errands: Errands,
    /// Whether it gets a turn even while it or its class sleeps.
    pub(crate) is_roused: bool,
    members: BTreeMap<Turn, GangId>,
    sleep: Sleep,
    /// The turn at which it stands in the turns, if it does.
    listed: Option<Turn>,
    /// The turn at which it stands behind a barrier, if it does.
    barred: Option<Turn>,
}

impl Lane {
    pub(crate) fn first(&self) -> Option<GangId> {
        self.members.first_key_value().map(|(_, gang)| *gang)
    }

    pub(crate) fn first_turn(&self) -> Option<&Turn> {
        self.members.keys().next()
    }

    pub(crate) fn gangs(&self) -> impl Iterator<Item = GangId> {
        self.members.values().copied()
    }
}

#[derive(Default)]
pub(crate) struct Line {
    pub(crate) classes: SlotMap<ClassId, Class>,
    pub(crate) lanes: SlotMap<LaneId, Lane>,
    by_demand: HashMap<Arc<Demand>, ClassId>,
    by_key: HashMap<(ClassId, LaneKey), LaneId>,
    /// For minimums, which come first, and for extra replicas.
    turns: [Turns; 2],
    /// For each of the two, the awake lanes of awake classes.
    ready: [usize; 2],
    roused: [usize; 2],
    /// How many gangs have joined so far.
    pub(crate) joins: u64,
    /// No gang in line arrived earlier, or has a higher priority.
    pub(crate) oldest: Time,
    pub(crate) top_priority: i32,
    /// Whether a gang in line may have an entitlement that holds even while no queue is above its share.
    pub(crate) has_other_entitlements: bool,
    sleepers: HashMap<Trigger, BTreeSet<Sleeper>>,
    barred: BTreeMap<(QueueId, Turn), LaneId>,
    /// Classes that woke since their verdicts were last asked for. Their parked lanes wait for [`Line::unpark`].
    pub(crate) woken: Vec<ClassId>,
}

impl Line {
    pub(crate) fn new(accounts: &Accounts) -> Self {
        Self {
            turns: [Turns::new(accounts), Turns::new(accounts)],
            oldest: Time::from_millis(u64::MAX),
            top_priority: i32::MIN,
            ..Self::default()
        }
    }

    pub(crate) fn has_minimums(&self) -> bool {
        self.ready[0] > 0
    }

    /// Whether any gang but the lane's first is ready to grow.
    pub(crate) fn is_growth_contested(&self, lane: LaneId) -> bool {
        self.ready[1] > 1 || self.lanes[lane].members.len() > 1
    }

    /// The gangs that have their minimum.
    pub(crate) fn growing(&self) -> impl Iterator<Item = GangId> {
        let lanes = self.lanes.values().filter(|lane| self.classes[lane.class].demand.is_growth);
        lanes.flat_map(|lane| lane.members.values().copied())
    }

    /// The lane whose turn it is. A class is not taken out of the turns when it falls asleep, since it may have
    /// a lane in every queue. Its lanes leave one by one, if their turn comes while some other lane is ready.
    pub(crate) fn head(&mut self, reader: &mut KeyReader<'_>) -> Option<LaneId> {
        for phase in 0..2 {
            while self.ready[phase] + self.roused[phase] > 0
                && let Some(id) = self.turns[phase].head(reader)
            {
                let class = &mut self.classes[self.lanes[id].class];
                if class.is_awake() || self.lanes[id].is_roused {
                    return Some(id);
                }
                class.parked.insert(id);
                self.relist(id);
            }
        }
        None
    }

    pub(crate) fn set_roused(&mut self, id: LaneId, is_roused: bool) {
        let lane = &mut self.lanes[id];
        let is_roused = is_roused && lane.barred.is_none();
        if std::mem::replace(&mut lane.is_roused, is_roused) != is_roused {
            let count = &mut self.roused[usize::from(self.classes[lane.class].demand.is_growth)];
            *count = if is_roused { *count + 1 } else { *count - 1 };
            self.relist(id);
        }
    }

    /// Whether a class that has just woken should be checked for hope before its lanes get their turns.
    pub(crate) fn is_doubtful(&self, id: ClassId) -> bool {
        let class = &self.classes[id];
        class.has_slept && class.demand.owner.is_none() && !class.demand.parts.is_empty()
    }

    pub(crate) fn begin_round(&mut self) {
        self.turns.iter_mut().for_each(Turns::begin_round);
    }

    pub(crate) fn unpark(&mut self, id: ClassId) {
        std::mem::take(&mut self.classes[id].parked).into_iter().for_each(|lane| self.relist(lane));
    }

    #[inline]
    pub(crate) fn touch(&mut self, queue: QueueId, user: Option<&Name>) {
        self.turns.iter_mut().for_each(|turns| turns.touch(queue, user));
    }

    /// A gang that joins a sleeping class or lane sleeps too, without being tried.
    pub(crate) fn join(
        &mut self,
        gang: GangId,
        turn: Turn,
        demand: Demand,
        key: LaneKey,
        tick: u64,
    ) -> LaneId {
        (self.joins, self.oldest) = (self.joins + 1, self.oldest.min(turn.arrival.0));
        self.top_priority = self.top_priority.max(key.priority);
        self.has_other_entitlements |= key.entitlement != Entitlement::Share;
        let class = self.by_demand.get(&demand).copied().unwrap_or_else(|| {
            let (demand, (sleep, lanes, awake_lanes, parked, since, is_gathering, has_slept, failure)) =
                (Arc::new(demand), Default::default());
            let class = Class {
                demand: demand.clone(),
                sleep,
                lanes,
                awake_lanes,
                parked,
                since,
                is_gathering,
                has_slept,
                failure,
                lack: 0,
                too_large: (0, false),
                least: None,
            };
            *self.by_demand.entry(demand).or_insert(self.classes.insert(class))
        });
        let id = *self.by_key.entry((class, key.clone())).or_insert_with(|| {
            self.lanes.insert(Lane {
                class,
                key,
                errands: Errands::default(),
                is_roused: false,
                members: BTreeMap::new(),
                sleep: Sleep::default(),
                listed: None,
                barred: None,
            })
        });
        if self.lanes[id].members.is_empty() {
            self.classes[class].lanes += 1;
            self.count_lane_awake(class, tick);
            if !self.classes[class].is_awake() {
                self.classes[class].parked.insert(id);
            }
        }
        self.lanes[id].members.insert(turn, gang);
        self.unbar_if_changed(id, tick);
        self.relist(id);
        id
    }

    pub(crate) fn leave(&mut self, id: LaneId, turn: &Turn, tick: u64) {
        self.lanes[id].members.remove(turn);
        self.unbar_if_changed(id, tick);
        self.relist(id);
        let Some(class) = Some(self.lanes[id].class).filter(|_| self.lanes[id].members.is_empty()) else {
            return;
        };
        self.set_roused(id, false);
        if !self.unsubscribe(Sleeper::Lane(id)) {
            self.count_lane_asleep(class);
        }
        self.lanes.remove(id).map(|lane| self.by_key.remove(&(class, lane.key)));
        self.classes[class].parked.remove(&id);
        self.classes[class].lanes -= 1;
        if self.classes[class].lanes == 0 {
            self.unsubscribe(Sleeper::Class(class));
            self.classes.remove(class).map(|class| self.by_demand.remove(&class.demand));
        }
    }

    /// Puts a lane to sleep if its first gang is behind the barrier.
    pub(crate) fn bar(&mut self, id: LaneId, barrier: &Turn) -> bool {
        let lane = &mut self.lanes[id];
        let Some(turn) = lane.members.keys().next().filter(|turn| *turn > barrier) else { return false };
        lane.barred = Some(turn.clone());
        self.barred.insert((lane.key.payer.queue, turn.clone()), id);
        self.set_roused(id, false);
        self.sleep(Sleeper::Lane(id), vec![Trigger::Barrier]);
        true
    }

    /// Wakes the lanes of a queue that are not behind its new barrier.
    pub(crate) fn move_barrier(&mut self, queue: QueueId, barrier: Option<&Turn>, tick: u64) {
        let is_free =
            |(of, turn): &(QueueId, Turn)| *of == queue && barrier.is_none_or(|barrier| turn <= barrier);
        let freed = self.barred.range((queue, Turn::default())..).take_while(|(place, _)| is_free(place));
        freed.map(|(_, id)| *id).collect::<Vec<_>>().into_iter().for_each(|id| self.unbar(id, tick));
    }

    #[inline]
    fn unbar_if_changed(&mut self, id: LaneId, tick: u64) {
        let lane = &self.lanes[id];
        if lane.barred.is_some() && lane.barred.as_ref() != lane.members.keys().next() {
            self.unbar(id, tick);
        }
    }

    fn unbar(&mut self, id: LaneId, tick: u64) {
        let lane = &mut self.lanes[id];
        lane.barred.take().map(|turn| self.barred.remove(&(lane.key.payer.queue, turn)));
        self.wake(Sleeper::Lane(id), tick);
    }

    pub(crate) fn sleep_of(&mut self, sleeper: Sleeper) -> Option<&mut Sleep> {
        match sleeper {
            Sleeper::Class(id) => self.classes.get_mut(id).map(|class| &mut class.sleep),
            Sleeper::Lane(id) => self.lanes.get_mut(id).map(|lane| &mut lane.sleep),
        }
    }

    /// Puts it to sleep until one of at least one trigger. If it sleeps already, those are added.
    pub(crate) fn sleep(&mut self, sleeper: Sleeper, mut triggers: Vec<Trigger>) {
        triggers.retain(|trigger| self.sleepers.entry(*trigger).or_default().insert(sleeper));
        let Some(sleep) = self.sleep_of(sleeper) else { return };
        let was_awake = sleep.triggers.is_empty();
        sleep.triggers.append(&mut triggers);
        match sleeper {
            _ if !was_awake => {}
            Sleeper::Class(id) => {
                let class = &mut self.classes[id];
                self.ready[usize::from(class.demand.is_growth)] -= class.awake_lanes;
                class.has_slept = true;
            }
            Sleeper::Lane(id) => {
                self.count_lane_asleep(self.lanes[id].class);
                self.relist(id);
            }
        }
    }

    #[inline]
    pub(crate) fn fire(&mut self, trigger: Trigger, tick: u64) {
        self.sleepers.remove(&trigger).into_iter().flatten().for_each(|sleeper| self.wake(sleeper, tick));
    }

    /// Wakes those that wait for room for a shape, but for classes that lack more than has come.
    pub(crate) fn gain(&mut self, shape: ShapeId, tasks: u64, tick: u64) {
        let has_enough = |sleeper: &Sleeper| match sleeper {
            Sleeper::Class(id) => {
                let lack = &mut self.classes[*id].lack;
                *lack = lack.saturating_sub(tasks);
                *lack == 0
            }
            Sleeper::Lane(_) => true,
        };
        let sleepers = self.sleepers.get(&Trigger::Room(shape)).into_iter().flatten().copied();
        sleepers
            .filter(has_enough)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|sleeper| self.wake(sleeper, tick));
    }

    pub(crate) fn wake(&mut self, sleeper: Sleeper, tick: u64) {
        match sleeper {
            _ if !self.unsubscribe(sleeper) => {}
            Sleeper::Class(id) => {
                let class = &mut self.classes[id];
                self.ready[usize::from(class.demand.is_growth)] += class.awake_lanes;
                class.failure = None;
                self.renew(id, tick);
            }
            Sleeper::Lane(id) => {
                self.count_lane_awake(self.lanes[id].class, tick);
                self.relist(id);
            }
        }
    }

    /// After a pause, verdicts from before it are not fresh enough for anyone.
    pub(crate) fn renew_awake(&mut self, tick: u64) {
        for (id, class) in self.classes.iter_mut().filter(|(_, class)| class.is_awake()) {
            class.since = tick;
            self.woken.push(id);
        }
    }

    pub(crate) fn is_waiting_for(&self, trigger: Trigger) -> bool {
        self.sleepers.contains_key(&trigger)
    }

    pub(crate) fn sleeping_shapes(&self) -> impl Iterator<Item = ShapeId> {
        let shape = |trigger: &Trigger| if let Trigger::Room(shape) = trigger { Some(*shape) } else { None };
        self.sleepers.keys().filter_map(shape)
    }

    fn renew(&mut self, id: ClassId, tick: u64) {
        let class = &mut self.classes[id];
        if !class.is_gathering {
            class.since = tick;
        }
        self.woken.push(id);
    }

    fn count_lane_awake(&mut self, id: ClassId, tick: u64) {
        let class = &mut self.classes[id];
        class.awake_lanes += 1;
        if class.is_awake() {
            self.ready[usize::from(class.demand.is_growth)] += 1;
            if class.awake_lanes == 1 {
                self.renew(id, tick);
            }
        }
    }

    fn count_lane_asleep(&mut self, id: ClassId) {
        let class = &mut self.classes[id];
        class.awake_lanes -= 1;
        self.ready[usize::from(class.demand.is_growth)] -= usize::from(class.is_awake());
    }

    /// False if it was not asleep.
    fn unsubscribe(&mut self, sleeper: Sleeper) -> bool {
        let triggers =
            self.sleep_of(sleeper).map(|sleep| std::mem::take(&mut sleep.triggers)).unwrap_or_default();
        for trigger in &triggers {
            if self
                .sleepers
                .get_mut(trigger)
                .is_some_and(|sleepers| sleepers.remove(&sleeper) && sleepers.is_empty())
            {
                self.sleepers.remove(trigger);
            }
        }
        !triggers.is_empty()
    }

    /// Puts a lane where it belongs in the turns, or takes it out.
    fn relist(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id];
        let class = &self.classes[lane.class];
        let is_listed = lane.is_roused || (lane.sleep.triggers.is_empty() && !class.parked.contains(&id));
        let turn = lane.members.keys().next().filter(|_| is_listed);
        if turn != lane.listed.as_ref() {
            let before = std::mem::replace(&mut lane.listed, turn.cloned());
            let turns = &mut self.turns[usize::from(class.demand.is_growth)];
            turns.shift(id, lane.key.payer.queue, lane.key.payer.user.as_ref(), before, turn.cloned());
        }
    }
}
/// What a lane has been roused for, and what came of it before.
#[derive(Default)]
pub(crate) struct Errands {
    pub(crate) evicts: bool,
    pub(crate) tried: Option<(u64, u64)>,
    pub(crate) rests_until: Time,
    /// It gets no reservation before this time.
    pub(crate) reserves_from: Time,
    /// The tick at which it asked for a reservation's verdicts, if those are late.
    pub(crate) reserving_since: Option<u64>,
}
