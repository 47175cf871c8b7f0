//! The dashboard: one page, which reads the other routes.

use axum::http::header::CONTENT_SECURITY_POLICY;
use axum::response::{Html, IntoResponse, Response};

const SCRIPT: &str = concat!(
    include_str!("map.js"),
    include_str!("queues.js"),
    include_str!("gangs.js"),
    include_str!("main.js")
);

pub(crate) fn page() -> Response {
    let page = posse_wire::page::page(
        "posse",
        include_str!("body.html"),
        include_str!("style.css"),
        SCRIPT,
        &serde_json::Value::Null,
    );
    ([(CONTENT_SECURITY_POLICY, page.policy + "; frame-ancestors 'none'")], Html(page.html)).into_response()
}
