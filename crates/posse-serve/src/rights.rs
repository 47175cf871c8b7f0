//! What a request's token allows.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use posse::{GangStatus, Invalid, Name, Posse};
use posse_http::extend::{Grant, Problem, Scope};
use posse_input::printable;
use posse_model::config::{DEFAULT_QUEUE, Queues};
use posse_wire::ChangeForm;
use serde_json::Value;

use crate::nodes::NodeUpdate;
use crate::store::Store;
use crate::tasks::{Refusal, unreadable};

/// Who sends a request. Where the server asks for no token, everyone is the admin.
#[derive(Clone)]
pub(crate) struct Caller {
    scope: Scope,
    pub(crate) has_token: bool,
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let scope = parts.extensions.get::<Grant>().map(|grant| grant.scope.clone());
        Ok(Self { has_token: scope.is_some(), scope: scope.unwrap_or(Scope::Admin {}) })
    }
}

/// What a change is checked against.
pub(crate) struct Facts<'a> {
    pub(crate) posse: &'a Posse,
    pub(crate) store: &'a Store,
    pub(crate) queues: &'a Queues,
}

fn forbidden(cause: impl std::fmt::Display) -> Refusal {
    (StatusCode::FORBIDDEN, Invalid::new(cause))
}

fn as_problem((status, invalid): Refusal) -> Problem {
    Problem::at(status, &invalid)
}

impl Caller {
    fn out_of_scope(&self) -> Refusal {
        forbidden(match &self.scope {
            Scope::User { user, .. } => {
                format!("this token acts only for the gangs of the user `{}`", printable(user, 80))
            }
            Scope::Node { node } => {
                format!("this token acts only for the node `{}` and the tasks on it", printable(node, 80))
            }
            _ => "this token only reads".to_owned(),
        })
    }

    fn require(&self, is_allowed: bool) -> Result<(), Refusal> {
        if is_allowed || self.scope == (Scope::Admin {}) { Ok(()) } else { Err(self.out_of_scope()) }
    }

    fn is_node(&self, name: &str) -> bool {
        matches!(&self.scope, Scope::Node { node } if node == name)
    }

    pub(crate) fn require_admin(&self) -> Result<(), Problem> {
        self.require(false).map_err(as_problem)
    }

    pub(crate) fn require_node(&self, name: &str) -> Result<(), Problem> {
        self.require(self.is_node(name)).map_err(as_problem)
    }

    /// A spec may hold a command or a secret, so users and nodes read only their own.
    pub(crate) fn require_spec_reader(&self, owner: Option<&Name>, gang: &GangStatus) -> Result<(), Problem> {
        let is_allowed = match &self.scope {
            Scope::User { user, .. } => owner == Some(user),
            Scope::Node { node } => gang.tasks.iter().chain(&gang.draining).any(|task| task.node() == node),
            Scope::Read {} | Scope::Admin {} => true,
        };
        self.require(is_allowed).map_err(as_problem)
    }

    /// Gives a gang's body the token's user, group and only queue, where it leaves them out.
    pub(crate) fn sign(&self, body: &mut Value) {
        if let (Scope::User { user, group, queues }, Some(keys)) = (&self.scope, body.as_object_mut()) {
            let only_queue = queues.first().filter(|_| queues.len() == 1);
            for (key, name) in [("user", Some(user)), ("group", group.as_ref()), ("queue", only_queue)] {
                if let Some(name) = name.filter(|_| keys.get(key).is_none_or(Value::is_null)) {
                    keys.insert(key.to_owned(), name.as_str().into());
                }
            }
        }
    }

    pub(crate) fn check_gang(&self, gang: &posse::GangInfo) -> Result<(), Refusal> {
        let Scope::User { user, group, .. } = &self.scope else { return self.require(false) };
        for (key, is_own) in [("user", gang.user() == Some(user)), ("group", gang.group() == group.as_ref())]
        {
            if !is_own {
                return Err((
                    StatusCode::FORBIDDEN,
                    Invalid::new("it is not this token's; leave it out").under(key),
                ));
            }
        }
        self.check_queue(gang.queue())
    }

    fn check_queue(&self, queue: &Name) -> Result<(), Refusal> {
        match &self.scope {
            Scope::User { queues, .. } if !queues.is_empty() && !queues.contains(queue) => {
                let hint = if queue == DEFAULT_QUEUE { "name one of" } else { "it uses only" };
                let names = printable(&queues.iter().map(Name::as_str).collect::<Vec<_>>().join("`, `"), 400);
                let cause =
                    format!("this token cannot use the queue `{}`; {hint} `{names}`", printable(queue, 80));
                Err((StatusCode::FORBIDDEN, Invalid::new(cause).under("queue")))
            }
            _ => Ok(()),
        }
    }

    /// An agent may cordon its node, and may not undo a cordon.
    pub(crate) fn check_node(&self, update: &NodeUpdate, is_cordoned: bool) -> Result<(), Refusal> {
        let uncordons = is_cordoned && update.states_cordon && !update.node.is_cordoned();
        self.require(self.is_node(update.node.name()) && !uncordons)
    }

    /// Returns the change as it may be made: `None` for an agent's late news, which changes nothing.
    pub(crate) fn check_change(
        &self,
        change: ChangeForm,
        facts: &Facts<'_>,
    ) -> Result<Option<ChangeForm>, Refusal> {
        match &self.scope {
            Scope::User { user, .. } => self.check_users_change(user, &change, facts).map(|()| Some(change)),
            Scope::Node { node } => self.check_nodes_change(node, change, facts),
            Scope::Read {} | Scope::Admin {} => self.require(false).map(|()| Some(change)),
        }
    }

    fn check_users_change(&self, user: &Name, change: &ChangeForm, facts: &Facts<'_>) -> Result<(), Refusal> {
        use ChangeForm::{
            Cancel, Checkpoint, Edit, Fail, Finish, Hold, Release, ReleaseHold, RemoveGang, Resize,
        };
        let (Cancel { gang, .. }
        | RemoveGang { gang, .. }
        | Resize { gang, .. }
        | Edit { gang, .. }
        | Hold { gang }
        | ReleaseHold { gang }
        | Checkpoint { gang, .. }
        | Finish { gang, .. }
        | Fail { gang, .. }
        | Release { gang, .. }) = change
        else {
            return Err(self.out_of_scope());
        };
        let status = facts.posse.status(gang).ok();
        self.require(status.as_ref().is_none_or(|status| status.info.user() == Some(user)))?;
        // News under this name also reaches the tasks of deleted gangs that had it.
        if let Finish { placement, .. } | Fail { placement, .. } | Release { placement, .. } = change {
            let is_any = placement.is_none() && matches!(change, Release { .. });
            let mut deleted = facts.store.deleted_tasks(gang).map_err(unreadable)?;
            deleted.retain(|(task, _)| is_any || *placement == Some(task.placement.0));
            self.require(deleted.iter().all(|(_, owner)| owner.as_deref() == Some(user)))?;
        }
        let (Edit { queue, time_limit, .. }, Some(status)) = (change, status) else { return Ok(()) };
        queue.iter().try_for_each(|queue| self.check_queue(queue))?;
        // A gang got its room as one of its queue, and for its time limit.
        let has_room = !(status.tasks.is_empty() && status.promised.is_empty());
        if has_room && queue.as_ref().is_some_and(|queue| queue != status.info.queue()) {
            return Err(forbidden("only an admin moves a gang that runs to another queue"));
        }
        let is_longer =
            |new: posse::Seconds| new.0.is_zero() || status.info.time_limit().is_some_and(|old| old < new.0);
        if has_room
            && facts.queues.caps(status.info.queue()).limits_time()
            && time_limit.is_some_and(is_longer)
        {
            return Err(forbidden("in this queue, only an admin extends the time limit of a gang that runs"));
        }
        Ok(())
    }

    fn check_nodes_change(
        &self,
        own: &Name,
        mut change: ChangeForm,
        facts: &Facts<'_>,
    ) -> Result<Option<ChangeForm>, Refusal> {
        use ChangeForm::{Checkpoint, Cordon, Fail, Finish, Label, Release, RemoveNode};
        let own_tasks = || facts.store.tasks_on(own).map_err(unreadable);
        match &mut change {
            Cordon { node } | Label { node, .. } | RemoveNode { node } => self.require(node == own)?,
            Checkpoint { gang, .. } => self.require(own_tasks()?.iter().any(|task| task.gang == *gang))?,
            Finish { gang, task: Some(name), placement }
            | Fail { gang, task: Some(name), placement, .. }
            | Release { gang, task: Some(name), placement } => {
                let is_quoted = |id: posse::PlacementId| placement.is_none_or(|quoted| quoted == id.0);
                let is_meant = |task: &crate::store::StoredTask| {
                    task.gang == *gang && task.name() == *name && is_quoted(task.placement)
                };
                let Some(task) = own_tasks()?.into_iter().find(is_meant) else {
                    let elsewhere = facts
                        .posse
                        .status(gang)
                        .into_iter()
                        .flat_map(|status| [status.tasks, status.draining]);
                    let is_elsewhere =
                        elsewhere.flatten().any(|task| task.name() == *name && is_quoted(task.placement()));
                    return self.require(!is_elsewhere).map(|()| None);
                };
                *placement = Some(task.placement.0);
            }
            _ => return Err(self.out_of_scope()),
        }
        Ok(Some(change))
    }
}
