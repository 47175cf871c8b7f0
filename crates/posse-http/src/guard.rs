//! Who may ask: the token, and what keeps other sites' pages out.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{ACCEPT, AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use crate::dashboard;
use crate::problem::Problem;
use crate::routes::HEALTH_CHECKS;

pub(crate) async fn guard(State(token): State<Option<Arc<str>>>, request: Request, next: Next) -> Response {
    match refusal(token.as_deref(), &request) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    }
}

fn refusal(token: Option<&str>, request: &Request) -> Option<Response> {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let (path, host, is_read) =
        (request.uri().path(), header(HOST.as_str()), [Method::GET, Method::HEAD].contains(request.method()));
    let forbid = |cause: &str| Some(Problem::new(StatusCode::FORBIDDEN, cause).into_response());
    if is_read && HEALTH_CHECKS.contains(&path) {
        return None;
    }
    let is_from_elsewhere = match header("sec-fetch-site") {
        Some(site) => !["same-origin", "none"].contains(&site),
        None => false,
    } || header(ORIGIN.as_str())
        .is_some_and(|origin| host.is_none() || origin.split_once("://").map(|(_, of)| of) != host);
    if is_from_elsewhere && !is_read {
        return forbid("a page of another origin cannot change anything");
    }
    let Some(token) = token else {
        // A page can have its own name resolve to this machine, and is then of the same origin.
        return host
            .filter(|host| !is_loopback(host))
            .and_then(|_| forbid("without POSSE_TOKEN, the Host has to be localhost or a loopback address"));
    };
    let offered = header(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    if offered.is_some_and(|(scheme, offered)| {
        scheme.eq_ignore_ascii_case("bearer") && bool::from(offered.trim().as_bytes().ct_eq(token.as_bytes()))
    }) {
        return None;
    }
    // A browser sends no token when it opens a page. The page holds no data, and asks for one.
    let body = match is_read
        && path == "/"
        && header(ACCEPT.as_str()).is_some_and(|kinds| kinds.contains("text/html"))
    {
        true => dashboard::page(),
        false => Problem::new(
            StatusCode::UNAUTHORIZED,
            "this needs the server's token: set POSSE_TOKEN for the posse command, or send `Authorization: Bearer TOKEN`",
        )
        .into_response(),
    };
    Some((StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], body).into_response())
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
