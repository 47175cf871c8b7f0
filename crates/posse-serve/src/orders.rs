//! Turns a checked request into the runtime's changes, and says what has to be stored beside their events.

use std::collections::HashSet;
use std::sync::Arc;

use axum::http::StatusCode;
use posse::{Change, Error, Gang, Invalid, Name, Posse, Serviced, Time, Window};
use posse_http::extend::Problem;
use posse_input::printable;
use posse_model::config::Settings;
use posse_model::forms::{GangForm, NodeForm, names};
use posse_wire::ChangeForm;
use serde_json::Value;

use crate::leases::Leases;
use crate::nodes::{NodeUpdate, Nodes};
use crate::requests::{Applied, Batch, Entry, read_change, stored_gang};
use crate::rights::{Caller, Facts};
use crate::store::{Bodies, Size, Store};
use crate::tasks::{Refusal, TaskNews, unreadable};

/// With each `count` spelled out.
const MAX_BATCH: usize = 200_000;
/// Each copy of an entry stores its body.
const MAX_BATCH_MIB: usize = 256;

/// The list and the index of a batch that an order comes from.
type Place = Option<(&'static str, usize)>;

enum Order {
    Change(ChangeForm),
    Node(NodeUpdate),
    Gang(Gang, Arc<str>),
}

/// Changes that apply as one.
pub(crate) struct Orders(Vec<(Place, Order)>);

impl From<ChangeForm> for Orders {
    fn from(change: ChangeForm) -> Self {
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

    pub(crate) fn batch(mut batch: Batch, caller: &Caller) -> Result<(Self, Applied), Invalid> {
        batch.gangs.iter_mut().for_each(|body| caller.sign(body));
        let change = |(at, body)| {
            let change = read_change(body).map_err(|invalid| invalid.under_item("changes", at))?;
            Ok((Some(("changes", at)), Order::Change(change)))
        };
        let mut orders =
            Self(batch.changes.into_iter().enumerate().map(change).collect::<Result<_, Invalid>>()?);
        let (changes, mut bytes) = (orders.0.len(), 0);
        let nodes = orders.spell_out::<NodeForm>("nodes", &batch.nodes, &mut bytes, |update, name, _| {
            Order::Node(NodeUpdate { node: update.node.clone().renamed(name), ..*update })
        })?;
        let gangs = orders.spell_out::<GangForm>("gangs", &batch.gangs, &mut bytes, |gang, name, body| {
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

    pub(crate) async fn apply(self, caller: &Caller, state: State<'_>) -> Result<Done, Problem> {
        let posse = state.posse;
        let mut draft = Draft::new(caller, state, Nodes::new(posse.cluster().await?, state.leases));
        let mut places = Vec::new();
        for (place, order) in self.0 {
            draft.add(order).map_err(|(status, invalid)| refuse(status, invalid, place))?;
            places.resize(draft.changes.len(), place);
        }
        let Draft { changes, mut done, removed, .. } = draft;
        posse.apply(changes).await.map_err(|error| match error {
            Error::Invalid { position, invalid, .. } => {
                refuse(StatusCode::UNPROCESSABLE_ENTITY, invalid, places.get(position).copied().flatten())
            }
            Error::Conflict(gang) => Problem::at(StatusCode::CONFLICT, &name_is_taken(&gang)),
            other => other.into(),
        })?;
        done.sizes.retain(|size| !removed.contains(&size.gang));
        for size in &mut done.sizes {
            size.needs_repair = posse.status(&size.gang).is_ok_and(|status| status.repair_by.is_some());
        }
        Ok(done)
    }
}

/// What a request is applied to.
#[derive(Clone, Copy)]
pub(crate) struct State<'a> {
    pub(crate) posse: &'a Posse,
    pub(crate) store: &'a Store,
    pub(crate) leases: &'a Leases,
    pub(crate) settings: &'a Settings,
}

/// What has to be stored beside the events of a request.
#[derive(Default)]
pub(crate) struct Done {
    pub(crate) bodies: Bodies,
    pub(crate) sizes: Vec<Size>,
    /// Each node that it has added or removed, in order, with whether it is there after that.
    pub(crate) nodes: Vec<(Name, bool)>,
    pub(crate) has_changed_windows: bool,
}

fn name_is_taken(gang: &str) -> Invalid {
    Invalid::new(format!("`{gang}` is taken by a gang with another spec; delete that one first"))
        .under("name")
}

/// A URL takes these two for steps along its path, so no client could name what is called so.
///
/// Only new names are held to this, since a record may have them from before.
pub(crate) fn check_new_name(name: &str, key: &str) -> Result<(), Refusal> {
    if [".", ".."].contains(&name) {
        let cause = format!("`{name}` cannot be part of a URL's path; choose another name");
        return Err((StatusCode::UNPROCESSABLE_ENTITY, Invalid::new(cause).under(key)));
    }
    Ok(())
}

fn refuse(status: StatusCode, invalid: Invalid, place: Place) -> Problem {
    Problem::at(status, &place.into_iter().fold(invalid, |invalid, (key, at)| invalid.under_item(key, at)))
}

/// What the orders of one request have come to so far.
struct Draft<'a> {
    caller: &'a Caller,
    state: State<'a>,
    news: TaskNews<'a>,
    nodes: Nodes<'a>,
    changes: Vec<Change>,
    done: Done,
    removed: HashSet<Name>,
}

impl<'a> Draft<'a> {
    fn new(caller: &'a Caller, state: State<'a>, nodes: Nodes<'a>) -> Self {
        let news = TaskNews::new(state.posse, state.store);
        Self {
            caller,
            state,
            news,
            nodes,
            changes: Vec::new(),
            done: Done::default(),
            removed: HashSet::new(),
        }
    }

    fn add(&mut self, order: Order) -> Result<(), Refusal> {
        match order {
            Order::Node(update) => {
                let known = self.nodes.get(update.node.name()).or(self.state.leases.lost(update.node.name()));
                self.caller.check_node(&update, known.is_some_and(posse::Node::is_cordoned))?;
                if known.is_none() {
                    check_new_name(update.node.name(), "name")?;
                }
                self.done.nodes.push((update.node.name().clone(), true));
                self.changes.push(Change::upsert_node(self.nodes.put(update)));
                Ok(())
            }
            Order::Gang(gang, body) => self.submit(gang, body),
            Order::Change(change) => {
                let State { posse, store, settings, .. } = self.state;
                let allowed =
                    self.caller.check_change(change, &Facts { posse, store, queues: &settings.queues })?;
                allowed.map_or(Ok(()), |change| self.change(change))
            }
        }
    }

    fn submit(&mut self, gang: Gang, body: Arc<str>) -> Result<(), Refusal> {
        self.caller.check_gang(gang.info())?;
        let name = gang.info().name().clone();
        // A repeat is held against the first body, since edits and defaults have changed the gang since.
        if !self.removed.contains(&name)
            && self.state.posse.status(&name).is_ok()
            && let Some(first) = self.state.store.body_of(&name).map_err(unreadable)?
        {
            let is_repeat = stored_gang(&first, &name).is_ok_and(|first| first == gang);
            return if is_repeat { Ok(()) } else { Err((StatusCode::CONFLICT, name_is_taken(&name))) };
        }
        check_new_name(&name, "name")?;
        let retries = gang.info().retries().unwrap_or(self.state.settings.serve.retries.0);
        self.done.bodies.gangs.insert(name, body);
        self.changes.push(Change::submit(gang.retries(retries)));
        Ok(())
    }

    fn change(&mut self, mut change: ChangeForm) -> Result<(), Refusal> {
        match &mut change {
            ChangeForm::RemoveNode { node } => {
                self.nodes.remove(node);
                self.done.nodes.push((node.clone(), false));
            }
            ChangeForm::Cordon { node } => self.find_node(node).map(|()| self.nodes.cordon(node, true))?,
            ChangeForm::Uncordon { node } => self.find_node(node).map(|()| self.nodes.cordon(node, false))?,
            ChangeForm::Label { node, .. } | ChangeForm::Taint { node, .. } => self.find_node(node)?,
            ChangeForm::Maintain { node, labels, from, until } => {
                node.iter().try_for_each(|node| self.find_node(node))?;
                // A misspelt label would leave the real nodes open.
                if labels.clone().is_some_and(|labels| !self.nodes.has_any(&Serviced::Labels(labels))) {
                    return Err((
                        StatusCode::UNPROCESSABLE_ENTITY,
                        Invalid::new("no node has them all").under("labels"),
                    ));
                }
                let window =
                    Window::new(Serviced::Labels(Default::default()), (*from).into(), (*until).into());
                window
                    .check_ends_after(Time::now())
                    .map_err(|invalid| (StatusCode::UNPROCESSABLE_ENTITY, invalid))?;
                self.done.has_changed_windows = true;
            }
            ChangeForm::CancelMaintenance { .. } => self.done.has_changed_windows = true,
            ChangeForm::PutQueue { queue, .. } if self.state.settings.queues.get(queue).is_none() => {
                check_new_name(queue, "queue")?;
            }
            ChangeForm::RemoveGang { gang, .. } => {
                self.news.note_stop(gang);
                self.removed.insert(gang.clone());
            }
            ChangeForm::Cancel { gang, .. } => self.news.status(gang).map(|_| self.news.note_stop(gang))?,
            ChangeForm::Checkpoint { gang, time } => self.news.status(gang).map(|_| *time = None)?,
            ChangeForm::Edit { gang, .. } | ChangeForm::Hold { gang } | ChangeForm::ReleaseHold { gang } => {
                let state = self.news.status(gang)?.state;
                if state.has_ended() {
                    return Err((
                        StatusCode::CONFLICT,
                        Invalid::new(format!("the gang has ended as {state}")),
                    ));
                }
            }
            ChangeForm::Resize { gang, role, replicas, min, .. } => {
                self.news.status(gang).map(|_| self.news.note_stop(gang))?;
                let (gang, role, replicas) = (gang.clone(), role.clone(), *replicas);
                self.done.sizes.push(Size {
                    gang,
                    role,
                    replicas,
                    min: min.unwrap_or(replicas),
                    needs_repair: false,
                });
            }
            // This is about all that runs, whatever its placements.
            ChangeForm::Fail { gang, task: None, placement: None, .. } => {
                _ = self.news.current(gang, None, None)?
            }
            ChangeForm::Finish { gang, task, placement } | ChangeForm::Fail { gang, task, placement, .. } => {
                let Some(current) = self.news.current(gang, task.as_ref(), *placement)? else {
                    return Ok(());
                };
                *placement = Some(current.0);
            }
            ChangeForm::Release { gang, task, placement } => {
                self.changes.extend(self.news.release(gang, task.as_ref(), *placement)?);
                return Ok(());
            }
            _ => {}
        }
        self.changes.push(change.build(true).map_err(|invalid| (StatusCode::UNPROCESSABLE_ENTITY, invalid))?);
        Ok(())
    }

    fn find_node(&self, name: &Name) -> Result<(), Refusal> {
        let unknown = || Invalid::new(format!("there is no node `{}`", printable(name, 80)));
        self.nodes.get(name).map(drop).ok_or_else(|| (StatusCode::NOT_FOUND, unknown()))
    }
}
