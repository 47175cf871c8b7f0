//! The waiting gangs, in classes of equal demand. A class that failed sleeps until something could help it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use slotmap::SlotMap;

use crate::api::Reason;
use crate::backoff::Backoff;
use crate::demand::Demand;
use crate::plugins::PluginId;
use crate::queue::Turn;
use crate::record::GangId;
use crate::shapes::ShapeId;

slotmap::new_key_type! {
    pub(super) struct ClassId;
}

/// What a sleeping class waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Trigger {
    /// A node that gains room for this shape.
    Room(ShapeId),
    /// Any task or node that comes, goes or changes.
    AnyChange,
    /// News from a plugin that it is parked on. Its wait for verdicts goes on afterwards.
    News(PluginId),
    /// A plugin that drops its answers.
    Invalidation(PluginId),
    NextRound,
}

pub(super) struct Class {
    pub(super) demand: Arc<Demand>,
    members: BTreeMap<Turn, GangId>,
    /// Empty while it is awake.
    triggers: Vec<Trigger>,
    /// The tick from which verdicts are fresh enough for it.
    pub(super) since: u64,
    pub(super) is_gathering: bool,
    pub(super) backoff: Backoff,
    pub(super) has_alarm: bool,
    /// Set while it sleeps because a plugin failed on it. Searching again, even to explain, would break the plugin.
    pub(super) failure: Option<Box<Reason>>,
}

impl Class {
    /// Minimums come before anyone's extra replicas.
    fn place_in_line(&self, id: ClassId) -> Option<(bool, Turn, ClassId)> {
        let (turn, _) = self.members.first_key_value().filter(|_| self.triggers.is_empty())?;
        Some((self.demand.is_growth, turn.clone(), id))
    }

    pub(super) fn first(&self) -> Option<GangId> {
        self.members.first_key_value().map(|(_, gang)| *gang)
    }
}

#[derive(Default)]
pub(super) struct Line {
    pub(super) classes: SlotMap<ClassId, Class>,
    by_demand: HashMap<Arc<Demand>, ClassId>,
    awake: BTreeSet<(bool, Turn, ClassId)>,
    sleepers: HashMap<Trigger, HashSet<ClassId>>,
    /// Classes that woke since their verdicts were last asked for.
    pub(super) woken: Vec<ClassId>,
}

impl Line {
    pub(super) fn head(&self) -> Option<ClassId> {
        self.awake.first().map(|(.., id)| *id)
    }

    /// A gang that joins a sleeping class sleeps too, without being tried.
    pub(super) fn join(&mut self, gang: GangId, turn: Turn, demand: Demand, tick: u64) -> ClassId {
        let id = self.by_demand.get(&demand).copied().unwrap_or_else(|| {
            let (demand, (members, triggers, backoff)) = (Arc::new(demand), Default::default());
            let class = Class {
                demand: demand.clone(),
                members,
                triggers,
                since: tick,
                is_gathering: false,
                backoff,
                has_alarm: false,
                failure: None,
            };
            let id = self.classes.insert(class);
            self.by_demand.insert(demand, id);
            self.woken.push(id);
            id
        });
        if self.classes[id].members.first_key_value().is_some_and(|(first, _)| *first < turn) {
            self.classes[id].members.insert(turn, gang);
        } else {
            self.reorder(id, |class| class.members.insert(turn, gang));
        }
        id
    }

    pub(super) fn leave(&mut self, id: ClassId, turn: &Turn) {
        self.reorder(id, |class| class.members.remove(turn));
        if self.classes[id].members.is_empty() {
            self.unsubscribe(id);
            if let Some(class) = self.classes.remove(id) {
                self.by_demand.remove(&class.demand);
            }
        }
    }

    pub(super) fn sleep(&mut self, id: ClassId, triggers: Vec<Trigger>) {
        for trigger in &triggers {
            self.sleepers.entry(*trigger).or_default().insert(id);
        }
        self.reorder(id, |class| class.triggers = triggers);
    }

    pub(super) fn fire(&mut self, trigger: Trigger, tick: u64) {
        self.sleepers.remove(&trigger).into_iter().flatten().for_each(|id| self.wake(id, tick));
    }

    pub(super) fn wake(&mut self, id: ClassId, tick: u64) {
        if self.classes.get(id).is_none_or(|class| class.triggers.is_empty()) {
            return;
        }
        self.unsubscribe(id);
        let class = &mut self.classes[id];
        class.failure = None;
        if !class.is_gathering {
            class.since = tick;
        }
        self.awake.extend(class.place_in_line(id));
        self.woken.push(id);
    }

    /// After a pause, verdicts from before it are not fresh enough for anyone.
    pub(super) fn renew_awake(&mut self, tick: u64) {
        for (.., id) in &self.awake {
            self.classes[*id].since = tick;
            self.woken.push(*id);
        }
    }

    pub(super) fn is_waiting_for(&self, trigger: Trigger) -> bool {
        self.sleepers.contains_key(&trigger)
    }

    pub(super) fn sleeping_shapes(&self) -> impl Iterator<Item = ShapeId> {
        self.sleepers
            .keys()
            .filter_map(|trigger| if let Trigger::Room(shape) = trigger { Some(*shape) } else { None })
    }

    fn unsubscribe(&mut self, id: ClassId) {
        for trigger in self.classes[id].triggers.drain(..) {
            if self
                .sleepers
                .get_mut(&trigger)
                .is_some_and(|sleepers| sleepers.remove(&id) && sleepers.is_empty())
            {
                self.sleepers.remove(&trigger);
            }
        }
    }

    fn reorder<T>(&mut self, id: ClassId, change: impl FnOnce(&mut Class) -> T) {
        let class = &mut self.classes[id];
        if let Some(place) = class.place_in_line(id) {
            self.awake.remove(&place);
        }
        change(class);
        self.awake.extend(class.place_in_line(id));
    }
}
