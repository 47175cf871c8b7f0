//! Turns a checked request into the runtime's changes, and says what has to be stored beside their events.

use std::collections::HashSet;
use std::sync::Arc;

use axum::http::StatusCode;
use posse::{Change, Error, Gang, Invalid, Name, Node, Posse, Time};
use posse_http::extend::Problem;
use posse_input::printable;
use posse_wire::entries::{GangEntry, NodeEntry, names};
use serde_json::Value;

use crate::nodes::{NodeUpdate, Nodes};
use crate::requests::{Applied, Batch, ChangeEntry, Entry};
use crate::store::{Bodies, Note, Store};
use crate::tasks::{Refusal, TaskNews};

/// With each `count` spelled out.
const MAX_BATCH: usize = 200_000;
/// Each copy of an entry stores its body.
const MAX_BATCH_MIB: usize = 256;

/// The list and the index of a batch that an order comes from.
type Place = Option<(&'static str, usize)>;

enum Order {
    Change(ChangeEntry),
    Node(NodeUpdate),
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
    pub(crate) fn node(update: NodeUpdate) -> Self {
        Self(vec![(None, Order::Node(update))])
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
        let nodes = orders.spell_out::<NodeEntry>("nodes", &batch.nodes, &mut bytes, |update, name, _| {
            Order::Node(NodeUpdate { node: update.node.clone().renamed(name), ..*update })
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

    pub(crate) async fn apply(self, posse: &Posse, store: &Store) -> Result<(Bodies, Vec<Note>), Problem> {
        let mut draft = Draft::new(posse, store);
        if self.0.iter().any(|(_, order)| order.is_about_a_node()) {
            draft.nodes = Some(Nodes::new(posse.cluster().await?));
        }
        let mut places = Vec::new();
        for (place, order) in self.0 {
            draft.add(order).map_err(|(status, invalid)| refuse(status, invalid, place))?;
            places.resize(draft.changes.len(), place);
        }
        let Draft { changes, bodies, mut notes, removed, .. } = draft;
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

impl Order {
    fn is_about_a_node(&self) -> bool {
        use ChangeEntry::{Cordon, Uncordon};
        matches!(self, Self::Node(_) | Self::Change(Cordon { .. } | Uncordon { .. }))
    }
}

/// What the orders of one request have come to so far.
struct Draft<'a> {
    posse: &'a Posse,
    news: TaskNews<'a>,
    now: Time,
    /// `None` if no order needs them.
    nodes: Option<Nodes>,
    changes: Vec<Change>,
    bodies: Bodies,
    notes: Vec<Note>,
    removed: HashSet<Name>,
}

impl<'a> Draft<'a> {
    fn new(posse: &'a Posse, store: &'a Store) -> Self {
        Self {
            posse,
            news: TaskNews::new(posse, store),
            now: crate::now(),
            nodes: None,
            changes: Vec::new(),
            bodies: Bodies::default(),
            notes: Vec::new(),
            removed: HashSet::new(),
        }
    }

    fn add(&mut self, order: Order) -> Result<(), Refusal> {
        match order {
            Order::Node(update) => {
                let node = self.nodes.as_mut().map(|nodes| nodes.put(update));
                node.into_iter().for_each(|node| self.put_node(node));
            }
            Order::Gang(gang, body) => {
                // A repeat has to equal the first submission, and so takes its time.
                let name = gang.info().name().clone();
                let known = self.posse.status(&name).ok().filter(|_| !self.removed.contains(&name));
                let arrived = known.map_or(self.now, |status| status.arrived);
                self.bodies.gangs.insert(name, (body, arrived));
                self.changes.push(Change::submit(gang.arrived(arrived)));
            }
            Order::Change(change) => self.change(change)?,
        }
        Ok(())
    }

    fn change(&mut self, change: ChangeEntry) -> Result<(), Refusal> {
        match change {
            ChangeEntry::RemoveNode { node } => {
                self.nodes.iter_mut().for_each(|nodes| nodes.remove(&node));
                self.changes.push(Change::remove_node(node));
            }
            ChangeEntry::Cordon { node } => self.cordon(&node, true)?,
            ChangeEntry::Uncordon { node } => self.cordon(&node, false)?,
            ChangeEntry::RemoveGang { gang } => {
                self.news.note_stop(&gang);
                self.changes.push(Change::stop_and_forget(&gang));
                self.removed.insert(gang);
            }
            ChangeEntry::Cancel { gang } => {
                self.news.note_stop(&gang);
                self.changes.push(Change::stop(self.news.status(&gang)?.name));
            }
            ChangeEntry::Checkpoint { gang } => {
                self.changes.push(Change::checkpoint(self.news.status(&gang)?.name));
                self.notes.push(Note::Checkpoint { gang, time: self.now });
            }
            ChangeEntry::Resize { gang, role, replicas, min } => {
                let min = min.unwrap_or(replicas);
                self.news.note_stop(&gang);
                self.changes.push(Change::stop_replicas(self.news.status(&gang)?.name, &role, replicas, min));
                self.notes.push(Note::Size { gang, role, replicas, min, needs_repair: false });
            }
            ChangeEntry::Finish { gang, task, placement } => {
                self.changes.extend(self.news.finish(&gang, task.as_ref(), placement)?);
            }
            ChangeEntry::Fail { gang, task, placement } => {
                self.changes.extend(self.news.fail(&gang, &task, placement)?);
            }
            ChangeEntry::Release { gang, task, placement } => {
                self.changes.extend(self.news.release(&gang, task.as_ref(), placement)?);
            }
        }
        Ok(())
    }

    fn cordon(&mut self, name: &Name, is_cordoned: bool) -> Result<(), Refusal> {
        let unknown = || Invalid::new(format!("there is no node `{}`", printable(name, 80)));
        let node = self.nodes.as_mut().and_then(|nodes| nodes.cordon(name, is_cordoned));
        self.put_node(node.ok_or_else(|| (StatusCode::NOT_FOUND, unknown()))?);
        Ok(())
    }

    fn put_node(&mut self, node: Node) {
        self.bodies.nodes.insert(node.name().clone(), node.clone());
        self.changes.push(Change::upsert_node(node));
    }
}
