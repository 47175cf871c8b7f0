//! What one node offers a gang's main tasks as its victims go, by size, age and priority alone.

use foldhash::HashMap;
use posse_model::cluster::{Column, NodeRoom, PlacedTask, Seat};
use posse_model::spec::TaskKey;
use posse_model::{Needs, NodeId, Time};
use smallvec::SmallVec;

use super::candidates::Reach;
use super::units::SpareTasks;
use super::usable_nodes::UsableNodes;
use crate::decide::EvictionRules;
use crate::ids::GangId;
use crate::state::{GangRecord, Severity};
use crate::trial::Trial;

/// Room for more tasks on a node, and the work lost for each. Work is a part of the cluster, times milliseconds.
pub(super) struct Offer {
    pub(super) severity: Severity,
    pub(super) work: f32,
    pub(super) tasks: u32,
    pub(super) node: NodeId,
}

/// How large the tasks with equal needs are.
struct TaskSize {
    /// What one holds of the resources that the main task asks for.
    held: NodeRoom,
    /// The most main tasks that it stands in the way of, in any one of those resources.
    in_main_tasks: f32,
    /// Its part of the cluster.
    share: f32,
}

/// What follows for each task from the rest of its gang.
#[derive(Clone, Copy)]
struct GangLoss {
    /// The tasks from this one on are taken to be its extra replicas.
    first_extra: Option<TaskKey>,
    /// All its work, which it loses if it goes whole.
    work: f32,
    /// How many tasks of its minimum are on nodes that are of use, and how many main tasks they stand in the way of.
    useful: u32,
    room: f32,
}

impl GangLoss {
    /// The part of the loss that one task bears. Where little room is lacking, a few tasks bear all of it.
    fn borne_by_one(self, lacking: u32) -> f32 {
        let part = (self.room / lacking as f32).max(1.0) / self.useful.max(1) as f32;
        self.work * part.min(1.0)
    }
}

/// The resource by which nodes are bounded: the devices, or else that of which the main task asks for the largest part.
struct MainResource<'a> {
    column: Column<'a>,
    is_devices: bool,
    /// What a main task asks for, in thousandths and as a part of the cluster.
    amount: f32,
    share: f32,
}

pub(super) struct OfferReader<'a> {
    trial: &'a Trial<'a>,
    usable: &'a UsableNodes<'a>,
    reach: &'a Reach,
    rules: EvictionRules,
    takes_whole: bool,
    main: MainResource<'a>,
    sizes: HashMap<*const Needs, TaskSize>,
    /// For the gangs of several tasks that have been met.
    losses: HashMap<GangId, GangLoss>,
}

impl<'a> OfferReader<'a> {
    /// `None` if the main task asks for nothing, or for named devices, of which equal tasks do not hold the same.
    pub(super) fn new(
        trial: &'a Trial<'a>,
        usable: &'a UsableNodes<'a>,
        reach: &'a Reach,
        rules: EvictionRules,
        takes_whole: bool,
    ) -> Option<Self> {
        let share = |(name, amount): (&_, posse_model::Quantity)| {
            trial.accounts.part_of_total(posse_model::Name::as_str(name), amount.thousandths().into())
        };
        let largest = || usable.requests.iter().max_by(|a, b| share(*a).total_cmp(&share(*b)));
        let devices = usable.requests.devices();
        let (name, amount) = devices.or_else(largest).filter(|_| !usable.footprint.seeks_named_devices())?;
        let main = MainResource {
            column: trial.nodes.store.column(name),
            is_devices: devices.is_some(),
            amount: amount.thousandths() as f32,
            share: share((name, amount)) as f32,
        };
        let (sizes, losses) = (HashMap::default(), HashMap::default());
        Some(Self { trial, usable, reach, rules, takes_whole, main, sizes, losses })
    }

    /// How many main tasks a node holds now, and the best that it could offer. It reads none of the node's tasks.
    #[inline]
    pub(super) fn bound(&self, node: NodeId) -> (u32, Option<Offer>) {
        let (nodes, main) = (&self.trial.nodes, &self.main);
        let in_tasks = |amount: posse_model::Quantity| amount.thousandths() as f32 / main.amount;
        let (free, capacity) = (in_tasks(main.column.free(node)), in_tasks(main.column.capacity(node)));
        let idle = if free >= 1.0 { nodes.store.slots(node, &self.usable.footprint) } else { 0 };
        let victims = nodes.victim_bounds.of(node, &nodes.store, self.trial.gangs);
        let needs_every_device = main.is_devices && capacity == 1.0 && free < 1.0;
        let (severity, start) = match needs_every_device {
            true => (victims.highest_on_devices.max(victims.lowest), victims.mean_start()),
            false => (victims.lowest, victims.latest_start),
        };
        // Rounding must not lose a task.
        let tasks = ((capacity * (1.0 + f32::EPSILON * 4.0)) as u32).saturating_sub(idle);
        let work = ((idle + 1) as f32 - free).max(0.0) * main.share * self.age(start);
        let has_victims = severity < Severity::HIGHEST && tasks > 0;
        (idle, has_victims.then_some(Offer { severity, work, tasks, node }))
    }

    /// Adds what a node offers as its tasks go, cheapest first, to a domain that lacks room for `lacking` tasks.
    pub(super) fn add_offers(&mut self, node: NodeId, lacking: u32, offers: &mut Vec<Offer>) {
        let (trial, main_task) = (self.trial, &self.usable.footprint);
        let tasks = trial.nodes.store.tasks_on(node);
        trial.count_examined(tasks.len() / 4);
        let mut victims: SmallVec<[_; 8]> = tasks
            .iter()
            .filter_map(|task| Some((self.cost(trial.gangs.running(task)?, task, lacking)?, task)))
            .collect();
        victims.sort_unstable_by_key(|((severity, work, sequence), task)| {
            (*severity, work.to_bits(), *sequence, Seat::of(task).key)
        });
        let mut free = trial.nodes.store.pooled_room(node, [main_task]);
        let (mut room, mut lost) = (free.slots(main_task), 0.0);
        // Room that is not needed must not make a large victim look cheap.
        let enough = room.saturating_add(lacking);
        for ((severity, work, _), task) in victims {
            free.give_all(&self.size_of(task).held);
            lost += work;
            if free.holds(main_task, room + 1) {
                let tasks = free.slots(main_task).min(enough) - room;
                offers.push(Offer { severity, work: lost / tasks as f32, tasks, node });
                (room, lost) = (room + tasks, 0.0);
            }
            if room >= enough {
                break;
            }
        }
    }

    /// A task's severity and lost work, and its gang's sequence number. `None` if it may not go.
    fn cost(&mut self, gang: &GangRecord, task: &PlacedTask, lacking: u32) -> Option<(Severity, f32, u64)> {
        let (key, priority) = (Seat::of(task).key, self.reach.candidate(self.trial, gang)?.priority.into());
        let (_, since) = gang.task_state(key).running()?;
        let own_work = self.size_of(task).share * self.age(since.max(gang.checkpoint()));
        let loss = (gang.running_count() > 1).then(|| self.loss_of(gang));
        let is_whole = loss.is_none_or(|loss| loss.first_extra.is_none_or(|first| key < first));
        let work = loss.filter(|_| is_whole).map_or(own_work, |loss| loss.borne_by_one(lacking));
        let may_go = self.rules.evictable_from(since) <= self.trial.now && (self.takes_whole || !is_whole);
        may_go.then_some((
            Severity { reluctance: task.reluctance(), is_whole, priority },
            work,
            gang.sequence,
        ))
    }

    fn loss_of(&mut self, gang: &GangRecord) -> GangLoss {
        if let Some(known) = self.losses.get(&gang.id) {
            return *known;
        }
        let cores = (gang.running_count() - SpareTasks::of(gang).most()) as usize;
        let (mut work, mut useful, mut room) = (0.0, 0_u32, 0.0);
        for (at, (task, since)) in gang.running_since().enumerate() {
            let TaskSize { share, in_main_tasks, .. } = *self.size_of(task);
            work += share * self.age(since.max(gang.checkpoint()));
            // The tasks whose room is of use bear the loss.
            if at < cores && self.usable.nodes.contains(Seat::of(task).node) {
                (useful, room) = (useful + 1, room + in_main_tasks);
            }
        }
        let loss = GangLoss {
            first_extra: gang.running().nth(cores).map(|task| Seat::of(task).key),
            work,
            useful,
            room,
        };
        *self.losses.entry(gang.id).or_insert(loss)
    }

    fn size_of(&mut self, task: &PlacedTask) -> &TaskSize {
        let (trial, usable) = (self.trial, self.usable);
        self.sizes.entry(task.needs()).or_insert_with(|| {
            let (store, requests) = (&trial.nodes.store, task.uses());
            let mut held = store.pooled_room(Seat::of(task).node, [&usable.footprint]).emptied();
            held.give(&store.placed_footprint(task), task.devices());
            let ratios = usable
                .requests
                .iter()
                .map(|(name, asked)| requests.get(name).thousandths() as f32 / asked.thousandths() as f32);
            let share = trial.accounts.dominant_share(requests) as f32;
            TaskSize { held, in_main_tasks: ratios.fold(0.0, f32::max), share }
        })
    }

    /// The millisecond keeps work that was saved just now from making every victim free.
    #[inline]
    fn age(&self, start: Time) -> f32 {
        (self.trial.now.as_millis().saturating_sub(start.as_millis()) + 1) as f32
    }
}
