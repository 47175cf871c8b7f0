//! Fills an empty record from a saved one. It announces nothing, since nothing has happened.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use posse_input::printable;
use posse_model::cluster::{DeviceAsk, PlacedTask, Seat, Store};
use posse_model::config::Config;
use posse_model::spec::{GangSpec, TaskKey, TaskSpec};
use posse_model::{Grants, Invalid, Name, Needs, NodeId, Time, limits};

use super::{
    SavedClaim, SavedForeign, SavedGang, SavedRecord, SavedReservation, SavedStart, SavedTask, SavedTerms,
};
use crate::api::{Change, Running};
use crate::ids::{ClaimId, GangId};
use crate::state::claims::{Claim, Drain, Promise, Terms};
use crate::state::events::MAX_PLACEMENT_ID;
use crate::state::pools::PoolMap;
use crate::state::setup::check_names;
use crate::state::{
    ClaimKind, GangRecord, Life, Record, Reservation, Start, TaskState, changes, charges, deadlines,
    maintenance, prepare_changes,
};

impl SavedRecord {
    /// `record` is new, and has `loaded` with the saved edits of queues. Each task's needs are offered to `share`.
    pub(crate) fn read_into(
        self,
        record: &mut Record,
        loaded: Config,
        share: &mut dyn FnMut(&mut Arc<Needs>),
    ) -> Result<(), Invalid> {
        self.layout.check().map_err(|invalid| invalid.under("layout"))?;
        if self.next_placement.max(self.next_event) > MAX_PLACEMENT_ID {
            return Err(Invalid::new("it is too high").under("next_placement"));
        }
        let downtime = record.now - self.time;
        record.advance(self.time);
        record.is_paused |= self.is_paused;
        record.setup.loaded = loaded;
        record.setup.hosts_queues = self.hosts_queues;
        let settings = record.setup.settings().clone();
        record.setup.hosts_queues.retain(|name| settings.queues.get(name).is_some());
        record.nodes.largest.extend(self.largest.into_iter().map(|(name, amount)| (name, amount.max(0))));
        record.nodes.restore(Store::from_layout(&settings.topology.levels, &self.layout));
        record.nodes.pools = PoolMap::new(settings.pools, &record.nodes.store);
        record.nodes.set_cluster_resources(settings.resources.into_keys().collect());
        self.budgets.into_iter().for_each(|(name, left)| record.nodes.store.set_budget(name, Some(left)));

        each("maintenance", self.maintenance, |window| {
            window.check().map(|()| maintenance::add(record, window))
        })?;
        maintenance::follow_clock(record);

        let mut reader = Reader { record, ids: HashMap::default(), downtime, share };
        each("foreign", self.foreign, |foreign| reader.add_foreign(foreign))?;
        reader.record.outbox.events.take();
        reader.record.outbox.events.go_on_from(self.next_event, self.next_placement);
        reader.record.charges.needs_recount = true;
        each("gangs", self.gangs, |gang| reader.add_gang(gang))?;
        let (reservations, claims): (Vec<_>, Vec<_>) =
            self.claims.into_iter().partition(|claim| matches!(claim.terms, SavedTerms::Reservation(_)));
        each("claims", claims, |claim| reader.add_claim(claim))?;
        each("ended", self.ended, |number| reader.add_ended(number))?;
        each("chains", self.chains.evictions, |(victim, taker)| {
            let (victim, taker) = (reader.find(victim)?, reader.find(taker)?);
            reader.record.chains.evicted_by.entry(victim).or_default().insert(taker);
            Ok(())
        })?;
        each("chains", self.chains.takeovers, |(taker, placed, count)| {
            reader.find(taker).map(|taker| _ = reader.record.chains.takeovers.insert(taker, (placed, count)))
        })?;
        each("takers", self.takers, |taker| {
            reader.find(taker).map(|id| reader.record.outbox.takers.push_back(id))
        })?;
        reader.finish_gangs()?;
        // The accounts outdate the reservations when they start over.
        each("claims", reservations, |claim| reader.add_claim(claim))?;
        record.reserving = self.reserving;
        record.nodes.surprises = record.claims.has_reservations().then(Vec::new);
        Ok(())
    }
}

fn each<T>(key: &str, items: Vec<T>, mut read: impl FnMut(T) -> Result<(), Invalid>) -> Result<(), Invalid> {
    items
        .into_iter()
        .enumerate()
        .try_for_each(|(at, item)| read(item).map_err(|invalid| invalid.under_item(key, at)))
}

fn require(holds: bool, cause: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(cause)) }
}

struct Reader<'a> {
    record: &'a mut Record,
    /// By number.
    ids: HashMap<u64, GangId>,
    /// The host could neither stop nor repair anything for so long, so those times are extended by as much.
    downtime: Duration,
    share: &'a mut dyn FnMut(&mut Arc<Needs>),
}

impl Reader<'_> {
    fn find(&self, number: u64) -> Result<GangId, Invalid> {
        self.ids.get(&number).copied().ok_or_else(|| Invalid::new(format!("no gang has the number {number}")))
    }

    fn add_foreign(&mut self, SavedForeign { task, stops_by }: SavedForeign) -> Result<(), Invalid> {
        let place = task.place();
        let task = TaskSpec::from(place.named.ok_or_else(|| Invalid::new("the key `named` is missing"))?);
        let running = Running { grants: place.grants, ..Running::on(place.node).devices(place.devices) };
        let running =
            stops_by.into_iter().fold(running, |running, time| running.stops_by(time + self.downtime));
        let mut changes =
            [Change::upsert_foreign(&task.name, task.own_needs().cloned().unwrap_or_default(), running)];
        let applied =
            prepare_changes(&mut changes, &mut *self.share).and_then(|()| self.record.apply(changes.into()));
        applied.map_err(|_| Invalid::new("its needs, its node or its devices are not valid"))
    }

    fn add_gang(&mut self, saved: SavedGang) -> Result<(), Invalid> {
        let mut spec = Arc::unwrap_or_clone(saved.spec.0);
        spec.check().map_err(|invalid| invalid.under("spec"))?;
        spec.each_needs(&mut self.share);
        for (role, vacant) in &saved.vacant {
            let named = spec.roles.get_mut(usize::from(*role)).and_then(|role| role.named.as_deref_mut());
            let moved = named.and_then(|named| named.around(vacant).map(|moved| *named = moved));
            require(moved.is_some(), "`vacant` does not fit its tasks")?;
        }
        let mut gang = GangRecord::new(GangId::default(), Arc::new(spec), saved.number, saved.arrived);
        (gang.arrived, gang.life, gang.allocations) = (saved.arrived, saved.life, saved.allocations);
        gang.submitted = saved.submitted.map(|spec| spec.0);
        gang.last_placed = saved.last_placed.unwrap_or(u64::MAX);
        let has_counts = saved.holds_in_vain > 0 || !saved.moved.is_empty();
        if has_counts || saved.evicted.is_some() || saved.checkpoint.max(saved.safe_until) > Time::ZERO {
            let history = gang.history.get_or_insert_default();
            (history.holds_in_vain, history.moved) = (saved.holds_in_vain, saved.moved);
            (history.checkpoint, history.safe_until) = (saved.checkpoint, saved.safe_until);
            history.evicted = saved.evicted.map(|evicted| *evicted);
        }
        gang.set_progress(saved.progress);
        if gang.failures().is_some() {
            // Its claim says this.
            gang.failures_mut().retry_at = None;
        }
        if !gang.has_ended() {
            check_names(&gang.spec, &self.record.setup.config, &self.record.setup.leaves).map_err(
                |invalid| {
                    Invalid::new(format!(
                        "the gang `{}` has not ended, and does not fit this configuration: {invalid}",
                        printable(gang.name(), 80)
                    ))
                },
            )?;
        }
        require(gang.life == Life::Started || saved.running.is_empty(), "it runs, and has not started")?;
        require(!matches!(gang.life, Life::Ended { state, .. } if !state.has_ended()), "it has not ended")?;
        require(!gang.has_ended() || saved.finished.is_empty(), "it has ended, and has tasks")?;
        for (role, index, placement) in saved.finished {
            set_state(&mut gang, TaskKey { role, index }, TaskState::Finished(placement))?;
        }
        for (task, since) in saved.running {
            let task = self.read_task(&gang.spec, &task, false)?;
            self.record.nodes.add_task(&task);
            set_state(&mut gang, Seat::of(&task).key, TaskState::Running(task, since))?;
        }
        require(gang.run_started.is_some() || !gang.is_running(), "it runs, and has no start")?;
        let id = self.record.gangs.restore(gang).ok_or_else(|| Invalid::new("its name is repeated"))?;
        require(self.ids.insert(saved.number, id).is_none(), "its number is repeated")
    }

    fn find_node(&self, name: &Name) -> Result<NodeId, Invalid> {
        let unknown = || Invalid::new(format!("there is no node `{}`", printable(name, 80)));
        self.record.nodes.store.find(name).ok_or_else(unknown)
    }

    fn read_reservation(
        &self,
        saved: SavedReservation,
        tasks: Vec<PlacedTask>,
    ) -> Result<Reservation, Invalid> {
        let start = match saved.start {
            SavedStart::At(time) => Start::At(time),
            SavedStart::After(numbers, hold) => Start::After(
                numbers.into_iter().map(|number| self.find(number)).collect::<Result<_, _>>()?,
                hold,
            ),
        };
        require(!tasks.is_empty(), "a reservation has no tasks")?;
        let spare =
            saved.spare.map(|names| names.iter().map(|name| self.find_node(name)).collect()).transpose()?;
        Ok(Reservation {
            spare,
            validity: saved.validity,
            is_first: saved.is_first,
            ..Reservation::new(start, tasks)
        })
    }

    fn read_task(
        &self,
        spec: &GangSpec,
        saved: &SavedTask,
        may_have_left: bool,
    ) -> Result<PlacedTask, Invalid> {
        let place = saved.place();
        let key = TaskKey { role: place.role, index: place.index };
        let is_known = usize::from(key.role) < spec.roles.len() && key.index < limits::TASKS_PER_GANG;
        require(is_known && (may_have_left || has_task(spec, key)), "its gang has no such task")?;
        let named = place.named.filter(|_| may_have_left).map(TaskSpec::from);
        let task = if may_have_left { spec.task_as(key, named.as_ref()) } else { spec.task(key) };
        task.needs().check()?;
        let node = self.find_node(&place.node)?;
        let (count, _) = DeviceAsk::of(task.needs().plain_requests()).count_and_share();
        let may_have_none = place.grants.is_some() || self.record.nodes.store.has_named_devices();
        require(
            place.devices.len() == count as usize || (place.devices.is_empty() && may_have_none),
            "a task does not have the devices that it asks for",
        )?;
        require(place.placement < self.record.outbox.events.fresh_placement(), "a placement is too high")?;
        let (node_name, devices, placement) = (place.node, place.devices.into(), place.placement);
        let grants = place.grants.map(|grants| Arc::new(Grants::new(grants, task.needs())));
        Ok(PlacedTask::from(Seat {
            task,
            key,
            node,
            node_name,
            devices,
            grants,
            placement,
            is_foreign: false,
        }))
    }

    fn add_claim(&mut self, saved: SavedClaim) -> Result<(), Invalid> {
        let (id, downtime) = (self.find(saved.gang)?, self.downtime);
        let (spec, later) = (self.record.gangs[id].spec.clone(), |time: Time| time + downtime);
        let mut tasks = saved
            .tasks
            .iter()
            .map(|task| self.read_task(&spec, task, true))
            .collect::<Result<Vec<_>, _>>()?;
        let mut until = saved.until.map(later);
        let terms = match saved.terms {
            SavedTerms::Booking => Terms::Booking,
            SavedTerms::Takeover { placement } => Terms::Takeover { placement, victims: 0 },
            SavedTerms::Promise { drains_by, is_unsettled } => {
                let gang = &self.record.gangs[id];
                let waits = |task: &PlacedTask| {
                    let key = Seat::of(task).key;
                    has_task(&spec, key) && matches!(gang.task_state(key), TaskState::Pending)
                };
                // Such a promise is not kept as it is, and its gang is searched for again.
                let is_unsettled = is_unsettled || !tasks.iter().all(waits);
                Terms::Promise(Promise {
                    evictions: Vec::new(),
                    drains_by: drains_by.map(later),
                    is_unsettled,
                    made_at: 0,
                })
            }
            SavedTerms::Drain { is_stopped, overdue, taker } => {
                let taker =
                    taker.map(|(taker, waits)| self.await_victims(taker, waits, tasks.len())).transpose()?;
                Terms::Drain(Drain { is_stopped, overdue: later(overdue), taker })
            }
            SavedTerms::Repair { is_extended } => Terms::Repair { is_extended },
            SavedTerms::BackOff => {
                until = saved.until;
                self.record.gangs[id].failures_mut().retry_at = until;
                Terms::BackOff
            }
            SavedTerms::Reservation(reservation) => {
                until = saved.until;
                Terms::Reservation(Box::new(self.read_reservation(reservation, std::mem::take(&mut tasks))?))
            }
        };
        tasks.iter().for_each(|task| self.record.nodes.add_task(task));
        let (gang, claims) = (&self.record.gangs[id], &self.record.claims);
        let claim = Claim::new(Some(gang), terms, until).holding(tasks);
        let (holds_tasks, ends) = (!claim.tasks.is_empty(), until.is_some());
        let is_sound = match claim.kind() {
            ClaimKind::Drain => holds_tasks,
            kind if claims.has(id, kind) => false,
            _ if gang.has_ended() => false,
            ClaimKind::Reservation => claims.reservation_count() < limits::RESERVATIONS,
            ClaimKind::Booking => !holds_tasks && gang.life == Life::Admitted,
            ClaimKind::Repair => !holds_tasks && gang.needs_repair(),
            ClaimKind::Takeover | ClaimKind::TimeLimit => !holds_tasks && ends,
            ClaimKind::Promise => claims
                .victim_wait(id)
                .zip(claim.tasks.first())
                .is_some_and(|(wait, task)| wait.placement == task.placement()),
            ClaimKind::BackOff => ends,
        };
        require(is_sound, "its gang cannot have such a claim")?;
        self.record.claims.add(claim);
        Ok(())
    }

    /// Returns the taker with its takeover. One that has ended has an id which no claim has.
    fn await_victims(&mut self, taker: u64, waits: bool, tasks: usize) -> Result<(GangId, ClaimId), Invalid> {
        let (taker, claims) = (self.find(taker)?, &mut self.record.claims);
        let takeover = claims.find(taker, ClaimKind::Takeover).filter(|_| waits).unwrap_or_default();
        if let Some(Terms::Takeover { victims, .. }) = claims.terms_mut(takeover) {
            *victims += tasks as u32;
        }
        Ok((taker, takeover))
    }

    fn add_ended(&mut self, number: Option<u64>) -> Result<(), Invalid> {
        let id = number.map(|number| self.find(number)).transpose()?;
        require(id.is_none_or(|id| self.record.gangs[id].has_ended()), "that gang has not ended")?;
        self.record.gangs.ended.push_back(id.unwrap_or_default());
        Ok(())
    }

    /// Works out all that follows from the gangs and their claims.
    fn finish_gangs(&mut self) -> Result<(), Invalid> {
        let record = &mut *self.record;
        let mut ids: Vec<(u64, GangId)> = self.ids.iter().map(|(number, id)| (*number, *id)).collect();
        ids.sort_unstable();
        for (_, id) in ids {
            let gang = &record.gangs[id];
            require(
                gang.life != Life::Forgotten || record.claims.has(id, ClaimKind::Drain),
                "a forgotten gang has no tasks",
            )?;
            record.outbox.statuses.add(id);
            if gang.has_ended() {
                continue;
            }
            record.outbox.queues.changed.add(id);
            record.gangs.list_end(id);
            deadlines::settle_time_limit(record, id);
            changes::follow_earlier_gangs(record, id);
        }

        charges::close_batch(record);
        Ok(())
    }
}

fn has_task(spec: &GangSpec, key: TaskKey) -> bool {
    spec.roles.get(usize::from(key.role)).is_some_and(|role| match role.named {
        Some(_) => spec.named_task(key).is_some(),
        None => key.index < role.tasks(),
    })
}

fn set_state(gang: &mut GangRecord, key: TaskKey, state: TaskState) -> Result<(), Invalid> {
    let waits = has_task(&gang.spec, key) && matches!(gang.task_state(key), TaskState::Pending);
    require(waits, "a task is repeated, or its gang has no such task")?;
    gang.set_task_state(key, state);
    Ok(())
}
