//! The read-only routes.

use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{Method, StatusCode};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use posse::{Name, ScaleUp};
use posse_wire::views::{Explanation, Forecast, Gang, GangPage, NamedQueue, Node, Page, Window};

use crate::openapi::{Api, Operation};
use crate::problem::Problem;
use crate::site::Site;
use crate::{dashboard, feed, lists, metrics};

pub(crate) const HEALTH_CHECKS: [&str; 2] = ["/healthz", "/readyz"];

/// Those that the OpenAPI document describes.
pub fn api() -> Api {
    let plain = |path, summary| Operation::new(Method::GET, path, summary);
    let read = |path, summary| {
        plain(path, summary).query("partition", "Default: `default`, or else the first.", &[])
    };
    let gangs = read("/v1/gangs", "List the gangs, in the order of arrival")
        .paged("Part of the name of the gang, its user, its queue or a queue above that; or `key=value`, a label of a node that it is on.")
        .query("queue", "Only this queue's gangs.", &[])
        .query("user", "Only this user's gangs.", &[])
        .query("node", "Only the gangs that hold room on this node.", &[])
        .query("state", "`waiting` is below the minimum, and `live` has not ended.", &lists::STATES);
    let events = read(
        "/v1/events",
        "Follow the events. Each message is an `Event`; `reset` says that some were missed",
    )
    .query("node", "Only the events of this node and of tasks on it, each with only those tasks.", &[])
    .query(
        "after",
        "The id of the last message that was read, if `Last-Event-ID` does not give it.",
        &[],
    );
    Api::default()
        .route(plain(HEALTH_CHECKS[0], "Fail if a runtime has died").text("text/plain"), healthz)
        .route(
            plain(HEALTH_CHECKS[1], "Fail if the service cannot do its work now").text("text/plain"),
            readyz,
        )
        .route(plain("/metrics", "Read the metrics, for Prometheus").text("text/plain"), metrics::metrics)
        .route(plain("/v1/partitions", "List the partitions").json::<Vec<String>>(200), partitions)
        .route(
            read("/v1/queues", "List the queues")
                .paged("Part of the name of the queue, or of one above it.")
                .json::<Page<NamedQueue>>(200),
            lists::queues,
        )
        .route(
            read("/v1/nodes", "List the nodes, by name")
                .paged("Part of the name, or a label as `key=value`.")
                .json::<Page<Node>>(200),
            lists::nodes,
        )
        .route(read("/v1/nodes/{name}", "Read a node").json::<Node>(200), lists::one_node)
        .route(gangs.json::<GangPage>(200), lists::gangs)
        .route(read("/v1/gangs/{name}", "Read a gang").json::<Gang>(200), lists::one_gang)
        .route(
            read("/v1/gangs/{name}/explanation", "Say why a gang waits").json::<Explanation>(200),
            lists::explanation,
        )
        .route(
            read("/v1/forecast", "Say when each waiting gang will start").json::<Forecast>(200),
            lists::forecast,
        )
        .route(
            read("/v1/scale-up", "Say which nodes would start the waiting gangs").json::<ScaleUp>(200),
            lists::scale_up,
        )
        .route(
            read("/v1/maintenance", "List the maintenance windows").json::<Vec<Window>>(200),
            lists::maintenance,
        )
        .route(events.text("text/event-stream"), feed::events)
}

/// Adds the document and the dashboard.
pub fn finish(api: Api, site: &Site) -> Router {
    site.keep_chronicles();
    let document = Bytes::from(api.document().to_string());
    let not_allowed = Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method");
    api.router
        .route("/openapi.json", get(([(CONTENT_TYPE, "application/json")], document)))
        .merge(dashboard::routes())
        .method_not_allowed_fallback(async || not_allowed)
        .layer(map_response(async |response: Response| {
            ([(X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")], response)
        }))
        .with_state(site.clone())
}

/// Only the health checks and the metrics.
pub fn probes(site: &Site) -> Router {
    let [alive, ready] = HEALTH_CHECKS;
    let routes = Router::new().route(alive, get(healthz)).route(ready, get(readyz));
    routes.route("/metrics", get(metrics::metrics)).with_state(site.clone())
}

async fn partitions(State(site): State<Site>) -> Json<Vec<Name>> {
    Json(site.runtimes().into_iter().map(|(name, _)| name).collect())
}

async fn healthz(State(site): State<Site>) -> Result<&'static str, Problem> {
    site.runtimes().iter().try_for_each(|(_, posse)| posse.metrics().map(drop))?;
    Ok("ok\n")
}

async fn readyz(site: State<Site>) -> Result<&'static str, Problem> {
    match site.trouble() {
        Some(trouble) => Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, trouble)),
        None => healthz(site).await,
    }
}
