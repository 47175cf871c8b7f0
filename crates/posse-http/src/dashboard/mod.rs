//! The dashboard: one page, and the routes that only it reads.

mod chronicle;
mod details;
mod history;
mod map;
mod past_usage;
mod timeline;
mod usage_chart;

use axum::extract::State;
use axum::http::header::CONTENT_SECURITY_POLICY;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use posse::{Name, Quantity};
use serde::Serialize;

pub(crate) use chronicle::Chronicle;
pub use usage_chart::{StoredUsage, UsageChart};

use crate::site::Site;

const SCRIPT: &str = concat!(
    include_str!("page/text.js"),
    include_str!("page/drawing.js"),
    include_str!("page/patch.js"),
    include_str!("page/address.js"),
    include_str!("page/server.js"),
    include_str!("page/pager.js"),
    include_str!("page/map-layout.js"),
    include_str!("page/map.js"),
    include_str!("page/room.js"),
    include_str!("page/gangs.js"),
    include_str!("page/timeline.js"),
    include_str!("page/queues.js"),
    include_str!("page/usage.js"),
    include_str!("page/details.js"),
    include_str!("page/main.js")
);

pub(crate) fn routes() -> Router<Site> {
    Router::new()
        .route("/", get(async || page()))
        .route("/dashboard/site", get(site))
        .route("/dashboard/map", get(map::map))
        .route("/dashboard/timeline", get(timeline::timeline))
        .route("/dashboard/usage", get(usage_chart::usage))
        // Names go in the query, since a browser would resolve one such as `..` in a path.
        .route("/dashboard/gang", get(details::gang))
        .route("/dashboard/node", get(details::node))
        .route("/dashboard/queue", get(details::queue))
}

pub(crate) fn page() -> Response {
    let (body, style) = (include_str!("page/body.html"), include_str!("page/style.css"));
    let page = posse_wire::page::page("posse", body, style, SCRIPT, &serde_json::Value::Null);
    ([(CONTENT_SECURITY_POLICY, page.policy + "; frame-ancestors 'none'")], Html(page.html)).into_response()
}

#[derive(Serialize)]
struct SiteState {
    partitions: Vec<Name>,
    /// Why the service cannot do its work now.
    trouble: Option<String>,
}

async fn site(State(site): State<Site>) -> Json<SiteState> {
    let partitions = site.runtimes().into_iter().map(|(name, _)| name).collect();
    Json(SiteState { partitions, trouble: site.trouble() })
}

/// The page computes with plain numbers.
fn in_units(amount: Quantity) -> f64 {
    amount.thousandths() as f64 / 1000.0
}
