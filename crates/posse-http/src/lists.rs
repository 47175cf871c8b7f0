//! Queues, gangs and nodes: in pages, and one by one.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use foldhash::{HashMap, HashSet};
use posse::{GangState, GangSummary, Invalid, Name, Posse};
use posse_input::printable;
use posse_wire::views::{self, GangPage, GangRow, NamedQueue, Page};

use crate::params::{Names, Params, refuse};
use crate::problem::{Answer, Problem};
use crate::search::Search;
use crate::site::Runtime;

pub(crate) const STATES: [&str; 8] =
    ["pending", "admitted", "running", "finished", "cancelled", "failed", "waiting", "live"];
/// A gang may start to wait between the question for its reason and the reading of its status.
const TRIES: usize = 3;

/// The first `limit` items past a key. Keys do not move as items come and go, so no item is skipped or repeated.
fn page_after<T, K: Ord>(
    mut items: Vec<T>,
    key: impl Fn(&T) -> K,
    after: Option<K>,
    limit: usize,
    cursor: impl Fn(&T) -> String,
) -> Page<T> {
    let total = items.len();
    items.retain(|item| after.as_ref().is_none_or(|after| key(item) > *after));
    let has_more = items.len() > limit;
    if has_more {
        items.select_nth_unstable_by_key(limit, &key);
        items.truncate(limit);
    }
    items.sort_unstable_by_key(&key);
    Page { next: items.last().filter(|_| has_more).map(cursor), items, total }
}

fn bad_cursor() -> Problem {
    refuse("after", Invalid::new("expected the `next` of an earlier page"))
}

pub(crate) async fn queues(runtime: Runtime, params: Params) -> Answer {
    let (queues, limit) = (runtime.posse().queues().await?, params.limit()?);
    let search = Search::of(&params)?.map(|search| search.among(&queues));
    let mut depths: HashMap<&Name, usize> = HashMap::default();
    for queue in &queues {
        let above = queue.parent.as_ref().and_then(|parent| depths.get(parent));
        depths.insert(&queue.name, above.map_or(0, |depth| depth + 1));
    }
    let place = |name| queues.iter().position(|queue| queue.name == name).ok_or_else(bad_cursor);
    let after = params.text("after").map(place).transpose()?;
    let is_found = |at: &usize| search.as_ref().is_none_or(|search| search.finds_queue(&queues[*at].name));
    let places = (0..queues.len()).filter(is_found).collect();
    let Page { items, total, next } =
        page_after(places, |at| *at, after, limit, |at| queues[*at].name.to_string());
    let items = items.into_iter().map(|at| NamedQueue::of(&queues[at], depths[&queues[at].name])).collect();
    runtime.tell(Page { items, total, next }).await
}

pub(crate) async fn nodes(runtime: Runtime, params: Params) -> Answer {
    let page = runtime.read_large(move |posse| {
        let (cluster, search) = (posse.cluster().wait()?, Search::of(&params)?);
        let name = |node: &_| cluster.node(*node).name().as_str();
        let is_found = |node: &_| search.as_ref().is_none_or(|search| search.finds_node(cluster.node(*node)));
        let nodes = cluster.nodes().iter().filter(is_found).collect();
        let Page { items, total, next } =
            page_after(nodes, name, params.text("after"), params.limit()?, |node| name(node).to_owned());
        Ok(Page {
            items: items.into_iter().map(|node| views::Node::of(&cluster, node)).collect(),
            total,
            next,
        })
    });
    runtime.tell(page.await?).await
}

pub(crate) async fn gangs(runtime: Runtime, params: Params) -> Answer {
    runtime.tell(runtime.read_large(move |posse| list_gangs(posse, &params)).await?).await
}

fn list_gangs(posse: &Posse, params: &Params) -> Result<GangPage, Problem> {
    let is_in_state: fn(&GangSummary) -> bool = match params.text("state") {
        None => |_| true,
        Some("pending") => |gang| gang.state == GangState::Pending,
        Some("admitted") => |gang| gang.state == GangState::Admitted,
        Some("running") => |gang| gang.state == GangState::Running,
        Some("finished") => |gang| gang.state == GangState::Finished,
        Some("cancelled") => |gang| gang.state == GangState::Cancelled,
        Some("failed") => |gang| gang.state == GangState::Failed,
        Some("waiting") => |gang| gang.is_waiting,
        Some("live") => |gang| !gang.state.has_ended(),
        Some(other) => return Err(refuse("state", Invalid::unknown("state", other, STATES))),
    };
    let read_cursor = |text: &str| {
        text.split_once('.')
            .and_then(|(millis, name)| Some((millis.parse().ok()?, name.into())))
            .ok_or_else(bad_cursor)
    };
    let after: Option<(u64, Name)> = params.text("after").map(read_cursor).transpose()?;
    let (search, queue, user) =
        (Search::with_queues(params, posse)?, params.text("queue"), params.text("user"));
    let on_found_nodes = match search.as_ref().filter(|search| search.is_for_a_label()) {
        Some(search) => search.gangs_on_nodes(&posse.cluster().wait()?),
        None => HashSet::default(),
    };
    let (mut gangs, mut states) = (posse.gangs()?, BTreeMap::new());
    let all_waiting = gangs.iter().filter(|gang| gang.is_waiting).count();
    let on_node = params.text("node").map(|node| gangs_on(posse, node)).transpose()?;
    gangs.retain(|gang| {
        *states.entry(gang.state).or_default() += 1;
        is_in_state(gang)
            && queue.is_none_or(|queue| gang.info.queue() == queue)
            && user.is_none_or(|user| gang.info.user().is_some_and(|own| own == user))
            && on_node.as_ref().is_none_or(|names| names.contains_key(gang.info.name()))
            && search.as_ref().is_none_or(|search| {
                search.finds_gang(&gang.info) || on_found_nodes.contains(gang.info.name())
            })
    });
    let key = |gang: &GangSummary| (gang.arrived.as_millis(), gang.info.name().clone());
    let cursor = |gang: &GangSummary| format!("{}.{}", gang.arrived.as_millis(), gang.info.name());
    let Page { items, total, next } = page_after(gangs, key, after, params.limit()?, cursor);
    let waiting: Vec<&Name> =
        items.iter().filter(|gang| gang.is_waiting).map(|gang| gang.info.name()).collect();
    let reasons = if waiting.is_empty() { Vec::new() } else { posse.reasons_of(waiting).wait()? };
    let reasons: HashMap<_, _> = reasons.into_iter().collect();
    let statuses = items.iter().filter_map(|gang| posse.status(gang.info.name()).ok());
    let mut items: Vec<GangRow> =
        statuses.map(|status| GangRow::of(&status, reasons.get(&status.name))).collect();
    if !reasons.is_empty() {
        let forecast = posse.recent_forecast().wait()?;
        items.iter_mut().for_each(|row| row.foresee(forecast.as_deref()));
    }
    Ok(GangPage { page: Page { items, total, next }, states, waiting: all_waiting })
}

fn gangs_on(posse: &Posse, node: &str) -> Result<BTreeMap<Name, usize>, Problem> {
    let cluster = posse.cluster().wait()?;
    Ok(views::count_by_gang(cluster.find(node).map_or(&[], |node| cluster.tasks_on(node))))
}

/// A gang's status with its reason. The question for that is answered after a round, so a new gang has had its turn.
pub async fn gang(posse: &Posse, name: &Name) -> Result<views::Gang, Problem> {
    let (mut status, mut reason) = (posse.status(name)?, None);
    for _ in 0..TRIES {
        if status.is_waiting && reason.is_none() {
            reason = posse.reasons_of([name]).await?.pop().map(|(_, reason)| reason);
            status = posse.status(name)?;
        }
    }
    Ok(views::Gang::of(&status, reason.as_ref()))
}

/// A node with what is on it.
pub async fn node(posse: &Posse, name: &str) -> Result<views::Node, Problem> {
    let cluster = posse.cluster().await?;
    let unknown =
        || Problem::new(StatusCode::NOT_FOUND, format!("there is no node `{}`", printable(name, 80)));
    cluster.find(name).map(|node| views::Node::of(&cluster, node)).ok_or_else(unknown)
}

pub(crate) async fn one_gang(runtime: Runtime, names: Names) -> Answer {
    let read = async {
        let mut gang = gang(runtime.posse(), &names.get("name")).await?;
        if gang.row.reason.is_some() {
            gang.row.foresee(runtime.posse().recent_forecast().await?.as_deref());
        }
        Ok(gang)
    };
    runtime.tell_or_refuse(read.await).await
}

pub(crate) async fn forecast(runtime: Runtime) -> Answer {
    let not_yet = || {
        Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "no forecast is ready; ask again. If this lasts, the log has the cause",
        )
    };
    let forecast = runtime.posse().recent_forecast().await?.ok_or_else(not_yet)?;
    runtime.tell(runtime.read_large(move |_| Ok(views::Forecast::of(&forecast))).await?).await
}

pub(crate) async fn scale_up(runtime: Runtime) -> Answer {
    runtime.tell(runtime.in_turn(runtime.posse().scale_up().into_future()).await?).await
}

/// The windows that have not ended.
pub async fn maintenance(runtime: Runtime) -> Answer {
    runtime.tell(views::Window::all(runtime.posse().maintenance().await?)).await
}

pub(crate) async fn one_node(runtime: Runtime, names: Names) -> Answer {
    runtime.tell_or_refuse(node(runtime.posse(), &names.get("name")).await).await
}

pub(crate) async fn explanation(runtime: Runtime, names: Names) -> Answer {
    let name = names.get("name");
    let explanation = runtime.posse().explain(&name).await.map_err(Problem::from);
    runtime.tell_or_refuse(explanation.map(|of| views::Explanation::of(&name, &of))).await
}
