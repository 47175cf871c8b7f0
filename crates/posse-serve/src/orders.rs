//! Turns a checked request into the runtime's changes, and says what has to be stored beside their events.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use axum::http::StatusCode;
use posse::{Change, Error, Gang, GangStatus, Invalid, Name, Node, PlacedTask, PlacementId, Posse, Time};
use posse_http::extend::Problem;
use posse_input::printable;
use posse_wire::entries::{GangEntry, NodeEntry, names};
use serde_json::Value;

use crate::requests::{Applied, Batch, ChangeEntry, Entry};
use crate::store::{Bodies, Note};

/// With each `count` spelled out.
const MAX_BATCH: usize = 200_000;
/// Each copy of an entry stores its body.
const MAX_BATCH_MIB: usize = 256;

/// The list and the index of a batch that an order comes from.
type Place = Option<(&'static str, usize)>;

enum Order {
    Change(ChangeEntry),
    Node(Node, Arc<str>),
    Gang(Gang, Arc<str>),
}

/// Changes that apply as one.
pub(crate) struct Orders(Vec<(Place, Order)>);

impl From<ChangeEntry> for Orders {
    fn from(change: ChangeEntry) -> Self {
        Self(vec![(None, Order::Change(change))])
    }
}

impl Orders {
    pub(crate) fn node(node: Node, body: &Value) -> Self {
        Self(vec![(None, Order::Node(node, body.to_string().into()))])
    }

    pub(crate) fn gang(gang: Gang, body: &Value) -> Self {
        Self(vec![(None, Order::Gang(gang, body.to_string().into()))])
    }

    pub(crate) fn batch(batch: Batch) -> Result<(Self, Applied), Invalid> {
        let change = |(at, body)| {
            let change = ChangeEntry::read(body).map_err(|invalid| invalid.under_item("changes", at))?;
            Ok((Some(("changes", at)), Order::Change(change)))
        };
        let mut orders = Self(batch.changes.iter().enumerate().map(change).collect::<Result<_, Invalid>>()?);
        let (changes, mut bytes) = (orders.0.len(), 0);
        let nodes =
            orders.spell_out::<NodeEntry>("nodes", &batch.nodes, &mut bytes, |node, name, body| {
                Order::Node(node.clone().renamed(name), body)
            })?;
        let gangs =
            orders.spell_out::<GangEntry>("gangs", &batch.gangs, &mut bytes, |gang, name, body| {
                Order::Gang(gang.clone().renamed(name), body)
            })?;
        Ok((orders, Applied { changes, nodes, gangs }))
    }

    fn spell_out<E: Entry>(
        &mut self,
        key: &'static str,
        bodies: &[Value],
        bytes: &mut usize,
        order: impl Fn(&E::Built, Name, Arc<str>) -> Order,
    ) -> Result<usize, Invalid> {
        let before = self.0.len();
        for (at, body) in bodies.iter().enumerate() {
            let (entry, built) = E::read(body).map_err(|invalid| invalid.under_item(key, at))?;
            let ((name, count), body) = (entry.names(), Arc::<str>::from(body.to_string()));
            let copies = count.unwrap_or(1) as usize;
            *bytes = bytes.saturating_add(copies.saturating_mul(body.len()));
            if self.0.len() + copies > MAX_BATCH || *bytes > MAX_BATCH_MIB << 20 {
                let cause = format!(
                    "with each count spelled out, a batch has at most {MAX_BATCH} entries and {MAX_BATCH_MIB} MiB"
                );
                return Err(Invalid::new(cause).under_item(key, at));
            }
            self.0
                .extend(names(name, count).map(|name| (Some((key, at)), order(&built, name, body.clone()))));
        }
        Ok(self.0.len() - before)
    }

    pub(crate) async fn apply(self, posse: &Posse) -> Result<(Bodies, Vec<Note>), Problem> {
        let now = Time::ZERO + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (mut changes, mut places, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        let (mut bodies, mut removed) = (Bodies::default(), HashSet::new());
        for (place, order) in self.0 {
            match order {
                Order::Node(node, body) => {
                    bodies.nodes.insert(node.name().clone(), body);
                    changes.push(Change::upsert_node(node));
                }
                Order::Gang(gang, body) => {
                    // A repeat has to equal the first submission, and so takes its time.
                    let name = gang.info().name().clone();
                    let known = posse.status(&name).ok().filter(|_| !removed.contains(&name));
                    let arrived = known.map_or(now, |status| status.arrived);
                    bodies.gangs.insert(name, (body, arrived));
                    changes.push(Change::submit(gang.arrived(arrived)));
                }
                Order::Change(change) => {
                    let made = changes_for(&change, posse)
                        .map_err(|(status, invalid)| refuse(status, invalid, place))?;
                    changes.extend(made);
                    match change {
                        ChangeEntry::RemoveGang { gang } => drop(removed.insert(gang)),
                        ChangeEntry::Checkpoint { gang } => notes.push(Note::Checkpoint { gang, time: now }),
                        ChangeEntry::Resize { gang, role, replicas, min } => notes.push(Note::Size {
                            gang,
                            role,
                            replicas,
                            min: min.unwrap_or(replicas),
                            needs_repair: false,
                        }),
                        _ => {}
                    }
                }
            }
            places.resize(changes.len(), place);
        }
        posse.apply(changes).await.map_err(|error| match error {
            Error::Invalid { position, invalid, .. } => {
                refuse(StatusCode::UNPROCESSABLE_ENTITY, invalid, places.get(position).copied().flatten())
            }
            Error::Conflict(gang) => {
                let cause = format!("`{gang}` is taken by a gang with another spec; delete that one first");
                Problem::at(StatusCode::CONFLICT, &Invalid::new(cause).under("name"))
            }
            other => other.into(),
        })?;
        notes.retain(|note| !removed.contains(note.gang()));
        for note in &mut notes {
            if let Note::Size { gang, needs_repair, .. } = note {
                *needs_repair = posse.status(gang).is_ok_and(|status| status.repair_by.is_some());
            }
        }
        Ok((bodies, notes))
    }
}

fn refuse(status: StatusCode, invalid: Invalid, place: Place) -> Problem {
    Problem::at(status, &place.into_iter().fold(invalid, |invalid, (key, at)| invalid.under_item(key, at)))
}

type Refusal = (StatusCode, Invalid);

fn changes_for(change: &ChangeEntry, posse: &Posse) -> Result<Vec<Change>, Refusal> {
    let status =
        |gang: &Name| posse.status(gang).map_err(|error| (StatusCode::NOT_FOUND, Invalid::new(error)));
    Ok(match change {
        ChangeEntry::RemoveNode { node } => vec![Change::remove_node(node)],
        ChangeEntry::RemoveGang { gang } => vec![Change::forget(gang)],
        ChangeEntry::Cancel { gang } => vec![Change::cancel(status(gang)?.name)],
        ChangeEntry::Checkpoint { gang } => vec![Change::checkpoint(status(gang)?.name)],
        ChangeEntry::Resize { gang, role, replicas, min } => {
            vec![Change::resize(status(gang)?.name, role, *replicas, min.unwrap_or(*replicas))]
        }
        ChangeEntry::Finish { gang, task, placement } => {
            let finish = |id| {
                task.as_ref().map_or(Change::finish(gang, id), |task| Change::finish_task(gang, id, task))
            };
            current(&status(gang)?, task.as_ref(), *placement)?.map(finish).into_iter().collect()
        }
        ChangeEntry::Fail { gang, task, placement } => current(&status(gang)?, Some(task), *placement)?
            .map(|id| Change::fail_task(gang, id, task))
            .into_iter()
            .collect(),
        ChangeEntry::Release { gang, task, placement } => {
            let is_meant = |drains: &&PlacedTask| {
                placement.is_none_or(|id| drains.placement().0 == id)
                    && task.as_ref().is_none_or(|name| drains.name() == *name)
            };
            let draining = status(gang)?.draining;
            let meant = draining.iter().filter(is_meant);
            match task {
                Some(task) => {
                    meant.map(|drains| Change::release_task(gang, drains.placement(), task)).collect()
                }
                None => {
                    let placements: std::collections::BTreeSet<_> =
                        meant.map(PlacedTask::placement).collect();
                    placements.into_iter().map(|id| Change::release_evicted(gang, id)).collect()
                }
            }
        }
    })
}

/// The placement that news is about. With none quoted, news of what does not run is refused, unless the gang has ended.
fn current(
    gang: &GangStatus,
    task: Option<&Name>,
    quoted: Option<u64>,
) -> Result<Option<PlacementId>, Refusal> {
    let mut on_nodes = gang.tasks.iter().chain(&gang.draining);
    let found = quoted.map(PlacementId).or_else(|| {
        on_nodes.find(|of| task.is_none_or(|name| of.name() == *name)).map(PlacedTask::placement)
    });
    let refusal = match task {
        _ if found.is_some() || gang.state.has_ended() => return Ok(found),
        Some(task) => {
            Invalid::new(format!("no task `{}` of the gang is on a node", printable(task, 80))).under("task")
        }
        None => Invalid::new("the gang has no task on a node; cancel it instead"),
    };
    Err((StatusCode::CONFLICT, refusal))
}
