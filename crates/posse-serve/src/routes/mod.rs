//! The routes that only a service has.

mod gangs;
mod nodes;
mod planning;
mod queues;
mod tokens;
mod usage;

use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use axum::{Extension, Json, Router};
use posse_http::Site;
use posse_http::extend::{self, Answer, Operation, Problem};
use posse_wire::ChangeForm;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

use crate::body::{Body, Budget};
use crate::desk::{Desk, Write};
use crate::orders::Orders;
use crate::requests::{Applied, Batch, Entry};
use crate::rights::Caller;

type AtDesk = Extension<Desk>;

pub(crate) fn router(site: &Site, desk: Desk) -> Router {
    let batch_about =
        post("/v1/batch", "Apply many changes as one").body(schema::<Batch>, true).json::<Applied>(200);
    let api = extend::api()
        .route(batch_about, batch)
        .route(post("/v1/reload", "Read the configuration file again").answer(204, None), reload);
    let api = [nodes::add, gangs::add, queues::add, tokens::add, usage::add, planning::add]
        .iter()
        .fold(api, |api, add| add(api));
    let stored_usage = Extension(usage::for_dashboard(desk.clone()));
    extend::finish(api, site).layer(stored_usage).layer(Extension(desk)).layer(Extension(Budget::default()))
}

fn post(path: &'static str, summary: &'static str) -> Operation {
    Operation::new(Method::POST, path, summary)
}

fn schema<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Schema {
    schemas.subschema_for::<T>()
}

/// An entry whose name may be left out, and that stands for itself alone.
fn unnamed<E: Entry>(schemas: &mut SchemaGenerator) -> Schema {
    let mut schema = E::json_schema(schemas);
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|key| key != "name");
    }
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.retain(|key, _| !["count", "at", "duration"].contains(&key.as_str()));
    }
    schema
}

fn created(is_new: bool) -> StatusCode {
    if is_new { StatusCode::CREATED } else { StatusCode::OK }
}

fn no_content() -> Answer {
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// Even what was not found goes by the keeper, since its removal by another request may not be stored yet.
async fn delete(desk: &Desk, caller: Caller, change: ChangeForm, found: Result<(), Problem>) -> Answer {
    desk.apply(change, caller).await.and(found).and_then(|()| no_content())
}

async fn batch(desk: AtDesk, caller: Caller, body: Body) -> Answer {
    let spell_out = move || Ok::<_, Problem>((Orders::batch(body.decode()?, &caller)?, caller));
    let ((orders, applied), caller) =
        tokio::task::spawn_blocking(spell_out).await.map_err(|_| posse::Error::Stopped)??;
    desk.apply(orders, caller).await?;
    Ok(Json(applied).into_response())
}

async fn reload(desk: AtDesk, caller: Caller) -> Answer {
    caller.require_admin()?;
    desk.write(Write::Reload).await.and_then(|()| no_content())
}
