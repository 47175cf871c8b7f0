use axum::Json;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use posse::Name;
use posse_http::extend::{Answer, Api, Names, Operation, Problem, Scope, digest, new_token};
use posse_input::printable;
use schemars::JsonSchema;
use serde::Serialize;

use super::{AtDesk, no_content, schema};
use crate::body::Body;
use crate::desk::{Desk, Write};
use crate::orders::check_new_name;
use crate::rights::Caller;

const TOKEN: &str = "/v1/tokens/{name}";

/// A token's name and scope.
#[derive(Serialize, JsonSchema)]
struct NamedToken {
    name: String,
    access: Scope,
}

/// A token that was just made. It is not shown again.
#[derive(Serialize, JsonSchema)]
struct NewToken {
    token: String,
}

pub(super) fn add(api: Api) -> Api {
    let put_about = Operation::new(Method::PUT, TOKEN, "Make a token. It replaces any other of this name");
    api.route(Operation::new(Method::GET, "/v1/tokens", "List the tokens").json::<Vec<NamedToken>>(200), list)
        .route(put_about.body(schema::<Scope>, true).json::<NewToken>(200), put)
        .route(Operation::new(Method::DELETE, TOKEN, "Revoke a token").answer(204, None), revoke)
}

async fn all(desk: &Desk) -> Result<Vec<NamedToken>, Problem> {
    let stored = desk.read(|store, _| store.tokens()).await?;
    Ok(stored.into_iter().map(|(name, _, access)| NamedToken { name, access }).collect())
}

async fn list(desk: AtDesk, caller: Caller) -> Answer {
    caller.require_admin()?;
    Ok(Json(all(&desk).await?).into_response())
}

async fn put(desk: AtDesk, caller: Caller, names: Names, body: Body) -> Answer {
    caller.require_admin()?;
    if !caller.has_token {
        let cause = "this server asks for no token, so a scope would limit nobody; start it with POSSE_TOKEN";
        return Err(Problem::new(StatusCode::CONFLICT, cause));
    }
    let (name, scope, token): (Name, Scope, _) = (names.get("name"), body.decode()?, new_token());
    let owner = match &scope {
        Scope::User { user, .. } => Some(("user", user)),
        Scope::Node { node } => Some(("node", node)),
        Scope::Read {} | Scope::Admin {} => None,
    };
    for (key, name) in owner.into_iter().chain([("name", &name)]) {
        name.check().map_err(|invalid| invalid.under(key))?;
    }
    if all(&desk).await?.iter().all(|token| token.name != *name) {
        check_new_name(&name, "name").map_err(|(status, invalid)| Problem::at(status, &invalid))?;
    }
    desk.write(Write::Token(name, Some((digest(&token), scope)))).await?;
    Ok(Json(NewToken { token }).into_response())
}

async fn revoke(desk: AtDesk, caller: Caller, names: Names) -> Answer {
    caller.require_admin()?;
    let name = names.get("name");
    if all(&desk).await?.iter().all(|token| token.name != *name) {
        return Err(Problem::new(
            StatusCode::NOT_FOUND,
            format!("there is no token `{}`", printable(&name, 80)),
        ));
    }
    desk.write(Write::Token(name, None)).await.and_then(|()| no_content())
}
