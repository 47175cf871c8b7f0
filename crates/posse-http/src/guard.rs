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
use crate::tokens::{Grant, Scope, Tokens};

/// The server's own token, if it has one, and the others.
pub(crate) type Keys = (Option<Arc<str>>, Tokens);

pub(crate) async fn guard(State((own, others)): State<Keys>, mut request: Request, next: Next) -> Response {
    let grant = own.as_deref().and_then(|own| grant(own, &others, &request));
    if let Some(refusal) = refusal(own.is_some(), grant.is_some(), &request) {
        return refusal;
    }
    grant.map(|grant| request.extensions_mut().insert(grant));
    next.run(request).await
}

fn grant(own: &str, others: &Tokens, request: &Request) -> Option<Grant> {
    let (scheme, offered) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let offered = scheme.eq_ignore_ascii_case("bearer").then_some(offered.trim())?;
    let is_own = bool::from(offered.as_bytes().ct_eq(own.as_bytes()));
    if is_own { Some(Grant { scope: Scope::Admin {}, lasts: None }) } else { others.grant(offered) }
}

fn refusal(needs_token: bool, has_token: bool, request: &Request) -> Option<Response> {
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
    if !needs_token {
        // A page can have its own name resolve to this machine, and is then of the same origin.
        return host
            .filter(|host| !is_loopback(host))
            .and_then(|_| forbid("without POSSE_TOKEN, the Host has to be localhost or a loopback address"));
    }
    if has_token {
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
