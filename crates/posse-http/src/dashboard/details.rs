//! One gang, node or queue, with all that its panel shows.

use axum::http::StatusCode;
use posse::{Name, Seconds};
use posse_engine::api::ReservedRoom;
use posse_input::printable;
use posse_wire::views::{self, Explanation, NamedQueue, Window, seconds};
use serde::Serialize;

use super::history::Story;
use crate::lists;
use crate::params::Params;
use crate::problem::{Answer, Problem};
use crate::site::Runtime;

/// The panel lists no more tasks than this, and a gang may have a million.
const MOST_TASKS: usize = 100;

#[derive(Serialize)]
struct GangDetails {
    #[serde(flatten)]
    gang: views::Gang,
    draining_count: usize,
    explanation: Option<Explanation>,
    history: Story,
}

#[derive(Serialize)]
struct NodeDetails {
    #[serde(flatten)]
    node: views::Node,
    /// The gang, and its start if one is in sight.
    reserved_for: Option<(Name, Option<Seconds>)>,
    windows: Vec<Window>,
}

fn name(params: &Params) -> Name {
    params.text("name").unwrap_or_default().into()
}

pub(super) async fn gang(runtime: Runtime, params: Params) -> Answer {
    let (posse, name) = (runtime.posse(), name(&params));
    let read = async {
        let mut gang = lists::gang(posse, &name).await?;
        let draining_count = std::mem::take(&mut gang.draining).len();
        gang.tasks.truncate(MOST_TASKS);
        let explanation = match gang.row.reason {
            Some(_) => Some(Explanation::of(&name, &posse.explain(&name).await?)),
            None => None,
        };
        let history = runtime.chronicle().past().histories.tell(&name);
        Ok(GangDetails { gang, draining_count, explanation, history })
    };
    runtime.tell_or_refuse(read.await).await
}

pub(super) async fn node(runtime: Runtime, params: Params) -> Answer {
    let (posse, name) = (runtime.posse(), name(&params));
    let read = async {
        let (node, occupancy) = (lists::node(posse, &name).await?, posse.occupancy().await?);
        let id = occupancy.cluster.find(&name);
        let is_here = |room: &&ReservedRoom| id.is_some_and(|id| room.nodes.contains(&id));
        let reserved = occupancy.reservations.iter().find(is_here);
        let mut windows = posse.maintenance().await?;
        windows
            .retain(|status| id.is_some_and(|id| status.window.nodes.includes(occupancy.cluster.node(id))));
        Ok(NodeDetails {
            node,
            reserved_for: reserved.map(|room| (room.gang.clone(), room.start.map(seconds))),
            windows: Window::all(windows),
        })
    };
    runtime.tell_or_refuse(read.await).await
}

pub(super) async fn queue(runtime: Runtime, params: Params) -> Answer {
    let (queues, name) = (runtime.posse().queues().await?, name(&params));
    let unknown =
        || Problem::new(StatusCode::NOT_FOUND, format!("there is no queue `{}`", printable(&name, 80)));
    let queue = queues.iter().find(|queue| queue.name == name).ok_or_else(unknown);
    runtime.tell_or_refuse(queue.map(|queue| NamedQueue::of(queue, 0))).await
}
