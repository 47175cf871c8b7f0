//! Finds what is wrong with a batch before any of it is applied.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use posse_input::printable;
use posse_model::cluster::DeviceAsk;
use posse_model::config::{Config, Settings};
use posse_model::spec::{Caps, Edit, GangSpec};
use posse_model::{Invalid, Name, Needs, Node, TaskInfo, limits};

use crate::api::change::{Arrival, ChangeKind, FOREIGN_TASK, GangChange, QueueChange};
use crate::api::{Change, Running};
use crate::state::events::MAX_PLACEMENT_ID;
use crate::state::setup::{Leaves, check_home, check_names, leaves};
use crate::state::{Record, Setup};

/// A window has no name, so a refusal calls it this.
const MAINTENANCE: &str = "maintenance";

/// Why a batch was refused.
#[derive(Debug)]
pub enum Refusal {
    /// The change at this position is bad. The name is that of its node, gang, task or queue.
    Invalid(usize, Name, Invalid),
    /// A gang of this name exists and is not equal.
    Conflict(Name),
    /// No gang of this name exists.
    UnknownGang(Name),
}

/// Makes the checks that need no record, and offers each task's needs to `share`.
pub fn prepare_changes(
    changes: &mut [Change],
    mut share: impl FnMut(&mut Arc<Needs>),
) -> Result<(), Refusal> {
    changes.iter_mut().enumerate().try_for_each(|(at, Change(change))| {
        let (name, checked) = match change {
            ChangeKind::PutNode(node) => (node.name(), node.check()),
            ChangeKind::AdoptEnded(spec, state) if !state.has_ended() => {
                (spec.info.name(), Err(Invalid::new("expected finished, cancelled or failed").under("state")))
            }
            ChangeKind::Maintain(window) => {
                return window.check().map_err(|invalid| Refusal::Invalid(at, MAINTENANCE.into(), invalid));
            }
            ChangeKind::EditNode(name, edit) => (&*name, edit.apply_to(Node::new("node")).check()),
            ChangeKind::Submit(spec, _) | ChangeKind::AdoptEnded(spec, _) => {
                Arc::make_mut(spec).each_needs(&mut share);
                (spec.info.name(), spec.check())
            }
            ChangeKind::PutForeign(foreign) => {
                foreign.0.each_needs(&mut share);
                let needs = foreign.0.task(FOREIGN_TASK).needs().check();
                (foreign.0.info.name(), needs.and_then(|()| foreign.0.check()))
            }
            ChangeKind::Gang(name, GangChange::Edit(edit, _)) => {
                edit.each_needs(&mut share);
                (&*name, Ok(()))
            }

            _ => return Ok(()),
        };
        checked.map_err(|invalid| Refusal::Invalid(at, name.clone(), invalid))
    })
}

struct Draft {
    submitted: Arc<GangSpec>,
    spec: Arc<GangSpec>,
    has_ended: bool,
    /// The position of the latest edit, if the edited spec has not been checked yet.
    unchecked_edit: Option<usize>,
}

/// The queues as a batch leaves them.
pub(super) struct Tree {
    pub(super) config: Config,
    pub(super) leaves: Leaves,
}

/// The record as the earlier changes of the batch would leave it.
struct Overlay<'a> {
    record: &'a Record,
    config: &'a Config,
    leaves: &'a Leaves,
    /// Gangs that the batch is sure to end.
    ending: HashSet<&'a str>,

    gangs: HashMap<&'a str, Option<Draft>>,
    new_resources: HashSet<&'a str>,
    new_windows: usize,
}

/// `None` if the batch leaves the queues as they are.
pub(super) fn tree_after(setup: &mut Setup, changes: &[Change]) -> Result<Option<Tree>, Refusal> {
    let mut config = None;
    for (at, Change(change)) in changes.iter().enumerate() {
        let ChangeKind::Queue(name, change) = change else { continue };
        let queues = &mut Settings::of_mut(config.get_or_insert_with(|| setup.config.clone())).queues;
        match change {
            QueueChange::Put(queue) => queues.put(name.clone(), (**queue).clone()),
            QueueChange::SetKeys(keys) => {
                let unknown =
                    || Invalid::unknown("queue", name, queues.iter().map(|(name, _)| name)).under("queue");
                let queue = queues.get(name).ok_or_else(|| Refusal::Invalid(at, name.clone(), unknown()))?;
                queues.put(name.clone(), keys.apply_to((**queue).clone().into()));
            }
            QueueChange::Remove => queues.remove(name),
        }
    }
    let Some(config) = config.filter(|config| *config != setup.config) else { return Ok(None) };
    let queues = &Settings::of(&config).queues;
    let named = setup.policies.check_named_queues(queues);
    let leaves = queues.check().and(named).and_then(|()| leaves(queues, &mut setup.policies.catalog));
    Ok(Some(Tree { leaves: leaves.map_err(|invalid| blame_queue(changes, invalid))?, config }))
}

pub(super) fn check(record: &Record, changes: &[Change], tree: Option<&Tree>) -> Result<(), Refusal> {
    let (config, leaves) =
        tree.map_or((&record.setup.config, &record.setup.leaves), |tree| (&tree.config, &tree.leaves));
    let mut overlay = Overlay {
        record,
        config,
        leaves,
        ending: HashSet::default(),

        gangs: HashMap::default(),
        new_resources: HashSet::default(),
        new_windows: 0,
    };
    changes.iter().enumerate().try_for_each(|(at, change)| overlay.check(at, &change.0))?;
    if tree.is_some() {
        for gang in record.gangs.live().filter(|gang| !overlay.ending.contains(gang.name().as_str())) {
            let draft = overlay.gangs.get(gang.name().as_str()).and_then(Option::as_ref);
            check_home(draft.map_or(&gang.spec, |draft| &draft.spec), &Settings::of(config).queues, leaves)
                .map_err(|invalid| blame_queue(changes, invalid))?;
        }
    }
    // Checking a spec takes time in its size, so a run of edits is checked once.
    let drafts = overlay.gangs.values_mut().flatten();
    let refusals =
        drafts.filter_map(|draft| Some((draft.unchecked_edit?, draft.check(&record.setup.config).err()?)));
    refusals.min_by_key(|(at, _)| *at).map_or(Ok(()), |(_, refusal)| Err(refusal))
}

/// Lays a fault of the tree on the last change to the queue that it names, or else to any queue.
fn blame_queue(changes: &[Change], invalid: Invalid) -> Refusal {
    let queues = changes.iter().enumerate().filter_map(|(at, change)| match &change.0 {
        ChangeKind::Queue(name, _) => Some((at, name.clone())),
        _ => None,
    });
    let field = invalid.field() + ".";
    let is_named = |name: &str| field.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
    let (at, name) = queues.max_by_key(|(at, name)| (is_named(name), *at)).unwrap_or_default();
    Refusal::Invalid(at, name, invalid.under("queues"))
}

impl Draft {
    fn task(&self, name: &str, may_have_left: bool) -> Result<TaskInfo, Invalid> {
        let unknown =
            || Invalid::new(format!("the gang has no task `{}`", printable(name, 80))).under("task");
        let key = if may_have_left { self.spec.find_former_task(name) } else { self.spec.find_task(name) };
        key.map(|key| self.spec.task(key)).ok_or_else(unknown)
    }

    fn check(&mut self, config: &Config) -> Result<(), Refusal> {
        let Some(at) = self.unchecked_edit.take() else { return Ok(()) };
        self.spec
            .check()
            .and_then(|()| self.spec.check_levels(config))
            .map_err(|invalid| Refusal::Invalid(at, self.spec.info.name().clone(), invalid))
    }
}

impl<'a> Overlay<'a> {
    fn check(&mut self, at: usize, change: &'a ChangeKind) -> Result<(), Refusal> {
        let refuse = |name: &Name, invalid| Refusal::Invalid(at, name.clone(), invalid);
        match change {
            ChangeKind::PutNode(node) => {
                self.put_node(node).map_err(|invalid| refuse(node.name(), invalid))?
            }

            ChangeKind::Submit(spec, _) | ChangeKind::AdoptEnded(spec, _) => {
                let has_ended = matches!(change, ChangeKind::AdoptEnded(..));
                let accepted = match change {
                    ChangeKind::Submit(_, arrival) => self.accept(spec, *arrival),
                    _ => Ok(spec.clone()),
                };
                match (accepted, self.gang(spec.info.name())) {
                    (_, Some(draft)) if draft.submitted != *spec => {
                        return Err(Refusal::Conflict(spec.info.name().clone()));
                    }
                    (_, Some(_)) => {}
                    (Err(invalid), _) => return Err(refuse(spec.info.name(), invalid)),
                    (Ok(accepted), vacant) => {
                        *vacant = Some(Draft {
                            submitted: spec.clone(),
                            spec: accepted,
                            has_ended,
                            unchecked_edit: None,
                        });
                    }
                }
            }
            ChangeKind::Gang(name, change) => self.change_gang(at, name, change)?,
            ChangeKind::PutForeign(foreign) => {
                let (spec, running) = &**foreign;
                let ask = DeviceAsk::of(spec.task(FOREIGN_TASK).needs().plain_requests());
                check_running(ask, running).map_err(|invalid| refuse(spec.info.name(), invalid))?;
            }
            ChangeKind::Invalidate(plugin)
                if !self.record.setup.policies.plugin_names.contains(plugin)
                    && !self.leaves.values().any(|orders| orders.has(plugin)) =>
            {
                return Err(refuse(
                    plugin,
                    Invalid::unknown("plugin", plugin, &self.record.setup.policies.plugin_names),
                ));
            }
            ChangeKind::Clock(_) if !self.record.has_manual_clock => {
                return Err(refuse(&"clock".into(), Invalid::new("only a manual clock can be advanced")));
            }
            ChangeKind::Maintain(_) => {
                self.new_windows += 1;
                if self.record.nodes.maintenance.len() + self.new_windows > limits::WINDOWS {
                    let cause = format!("there would be over {} windows", limits::WINDOWS);
                    return Err(refuse(&MAINTENANCE.into(), Invalid::new(cause)));
                }
            }
            ChangeKind::EditNode(..)
            | ChangeKind::CancelMaintenance(_)
            | ChangeKind::RemoveNode(_)
            | ChangeKind::RemoveForeign(_)
            | ChangeKind::Budget(..)
            | ChangeKind::Queue(..)
            | ChangeKind::Invalidate(_)
            | ChangeKind::Pause(_)
            | ChangeKind::Clock(_) => {}
        }
        Ok(())
    }

    /// A gang as its queue takes it.
    fn accept(&mut self, submitted: &'a Arc<GangSpec>, arrival: Arrival) -> Result<Arc<GangSpec>, Invalid> {
        check_names(submitted, self.config, self.leaves)?;
        for name in submitted.info.after().iter().filter(|_| arrival == Arrival::New) {
            if self.gang(name).is_none() {
                let cause = format!("there is no gang `{}`; submit that one first", printable(name, 80));
                return Err(Invalid::new(cause).under("after"));
            }
        }
        let (mut spec, caps) = (submitted.clone(), self.caps(submitted.info.queue()));
        if caps != Caps::default() {
            super::gangs::take_caps(Arc::make_mut(&mut spec), &caps, arrival)?;
        }
        Ok(spec)
    }

    fn caps(&self, queue: &str) -> Caps {
        if std::ptr::eq(self.config, &self.record.setup.config) {
            self.record.setup.caps(queue)
        } else {
            Settings::of(self.config).queues.caps(queue)
        }
    }

    fn put_node(&mut self, node: &'a Node) -> Result<(), Invalid> {
        let store = &self.record.nodes.store;

        self.new_resources.extend(
            node.resources()
                .iter()
                .map(|(name, _)| name.as_str())
                .filter(|name| store.resource(name).is_none()),
        );
        if store.resource_count() + self.new_resources.len() > limits::RESOURCE_NAMES {
            return Err(Invalid::new(format!(
                "a cluster has at most {} resource names",
                limits::RESOURCE_NAMES
            ))
            .under("resources"));
        }
        Ok(())
    }

    fn change_gang(&mut self, at: usize, name: &'a Name, change: &GangChange) -> Result<(), Refusal> {
        if matches!(change, GangChange::Cancel(_) | GangChange::Forget(_))
            && !std::ptr::eq(self.leaves, &self.record.setup.leaves)
        {
            self.ending.insert(name);
        }
        if matches!(
            change,
            GangChange::Cancel(_)
                | GangChange::Finish(_)
                | GangChange::Tasks(_)
                | GangChange::AdoptProgress(_)
                | GangChange::Checkpoint(_)
                | GangChange::AdoptEviction(_)
                | GangChange::TimeRepair(_)
        ) {
            return Ok(());
        }
        let (config, leaves) = (self.config, self.leaves);
        let refuse = |invalid| Refusal::Invalid(at, name.clone(), invalid);
        let caps = match change {
            GangChange::Edit(edit, _) => {
                let own = self.gang(name).as_ref().map(|draft| draft.spec.info.queue().clone());
                edit.queue().or(own.as_ref()).map(|queue| self.caps(queue)).unwrap_or_default()
            }
            _ => Caps::default(),
        };
        let task_state = self.gang(name);
        match (change, task_state.as_mut()) {
            (GangChange::Forget(_), _) => task_state.take().map_or(Ok(()), |mut draft| draft.check(config)),
            (GangChange::Edit(edit, _), None) if matches!(**edit, Edit::Remove(_)) => Ok(()),
            (_, None) => Err(Refusal::UnknownGang(name.clone())),
            (GangChange::Edit(edit, _), Some(draft)) if !draft.has_ended => {
                draft.unchecked_edit = Some(at);
                let spec = Arc::make_mut(&mut draft.spec);
                spec.edit(edit).and_then(|_| spec.cap_after(edit, &caps)).map_err(refuse)?;
                if edit.queue().is_some() {
                    check_names(spec, config, leaves).map_err(refuse)
                } else {
                    Ok(())
                }
            }
            (GangChange::AdoptFinished(task, _), Some(draft)) if !draft.has_ended => {
                draft.task(task, false).map(drop).map_err(refuse)
            }
            (GangChange::Adopt(adoption), Some(draft)) if !draft.has_ended || adoption.1.is_stopped => {
                let (task, running) = &**adoption;
                let task = draft.task(task, running.is_stopped).map_err(refuse)?;
                task.needs().check().map_err(refuse)?;
                check_running(DeviceAsk::of(task.needs().plain_requests()), running).map_err(refuse)
            }
            _ => Ok(()),
        }
    }

    fn gang(&mut self, name: &'a str) -> &mut Option<Draft> {
        self.gangs.entry(name).or_insert_with(|| {
            let gang = &self.record.gangs[self.record.gangs.find(name)?];
            let submitted = gang.submitted.as_ref().unwrap_or(&gang.spec).clone();
            Some(Draft {
                submitted,
                spec: gang.spec.clone(),
                has_ended: gang.has_ended(),
                unchecked_edit: None,
            })
        })
    }
}

fn check_running(ask: DeviceAsk, running: &Running) -> Result<(), Invalid> {
    let Running { devices, placement, .. } = running;
    let count = ask.count_and_share().0 as usize;
    let distinct: HashSet<u16> = devices.iter().copied().collect();
    if !devices.is_empty() && (devices.len() != count || distinct.len() != count) {
        return Err(Invalid::new(format!("the task uses {count} distinct devices")).under("devices"));
    }
    if running.grants.as_ref().is_some_and(|grants| grants.len() > limits::DEVICES_PER_NODE as usize) {
        return Err(Invalid::new(format!("a task has at most {}", limits::DEVICES_PER_NODE)).under("grants"));
    }
    if placement.is_some_and(|id| id.0 > MAX_PLACEMENT_ID) {
        return Err(Invalid::new(format!("a placement id is at most {MAX_PLACEMENT_ID}")).under("placement"));
    }
    Ok(())
}
