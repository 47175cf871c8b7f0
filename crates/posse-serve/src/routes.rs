//! The routes that change something.

use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use axum::{Extension, Json, Router};
use posse::Name;
use posse_http::Site;
use posse_http::extend::{self, Answer, Names, Operation, Problem, Runtime};
use posse_wire::entries::{GangEntry, NodeEntry};
use posse_wire::views;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::body::{Body, Budget};
use crate::keeper::{Desk, Request};
use crate::orders::Orders;
use crate::requests::{Applied, Batch, ChangeEntry, Entry, Failure, NODE_STATUS_KEYS, Size, Tasks, named};

type AtDesk = Extension<Desk>;

const NODE: &str = "/v1/nodes/{name}";
const GANG: &str = "/v1/gangs/{name}";
const DRY_RUN_NAME: &str = "dry-run";

pub(crate) fn router(site: &Site, desk: Desk) -> Router {
    let post = |path, summary| Operation::new(Method::POST, path, summary);
    let put_node_about =
        Operation::new(Method::PUT, NODE, "Add a node, or replace it").body(node_schema, true);
    let put_gang_about =
        Operation::new(Method::PUT, GANG, "Submit a gang. An equal one again changes nothing")
            .body(unnamed::<GangEntry>, true);
    let mut api = extend::api()
        .route(put_node_about.json::<views::Node>(200).json::<views::Node>(201), put_node)
        .route(put_gang_about.json::<views::Gang>(200).json::<views::Gang>(201), put_gang)
        .route(
            Operation::new(Method::DELETE, NODE, "Remove a node. Its gangs are repaired").answer(204, None),
            delete_node,
        )
        .route(
            Operation::new(
                Method::DELETE,
                GANG,
                "Cancel a gang if it is live, and free its name. Its tasks drain",
            )
            .answer(204, None),
            delete_gang,
        )
        .route(
            post("/v1/batch", "Apply many changes as one").body(schema::<Batch>, true).json::<Applied>(200),
            batch,
        )
        .route(
            post("/v1/dry-run", "Say where a gang would go, and whom it would evict")
                .body(unnamed::<GangEntry>, true)
                .json::<views::Explanation>(200),
            dry_run,
        )
        .route(post("/v1/reload", "Read the configuration file again").answer(204, None), reload);

    for (path, summary, is_cordoned) in [
        ("/v1/nodes/{name}/cordon", "Keep new tasks off a node", true),
        ("/v1/nodes/{name}/uncordon", "Let a node take tasks again", false),
    ] {
        let handler =
            move |runtime: Runtime, desk: AtDesk, names: Names| cordon(runtime, desk, names, is_cordoned);
        api = api.route(post(path, summary).json::<views::Node>(200), handler);
    }
    let release_about = post("/v1/gangs/{name}/release", "Confirm that draining tasks have stopped")
        .body(schema::<Tasks>, false);
    api = api.route(release_about.json::<views::Gang>(200).answer(204, None), release);

    type Read = fn(Name, &Body) -> Result<ChangeEntry, Problem>;
    let actions: [(Operation, Read); 5] = [
        (post("/v1/gangs/{name}/cancel", "End a gang as cancelled. Its tasks drain"), |gang, _| {
            Ok(ChangeEntry::Cancel { gang })
        }),
        (post("/v1/gangs/{name}/checkpoint", "Say that a gang has saved its work"), |gang, _| {
            Ok(ChangeEntry::Checkpoint { gang })
        }),
        (
            post("/v1/gangs/{name}/finish", "Say that a gang, or one of its tasks, has ended well")
                .body(schema::<Tasks>, false),
            |gang, body| {
                body.decode().map(|Tasks { task, placement }| ChangeEntry::Finish { gang, task, placement })
            },
        ),
        (
            post("/v1/gangs/{name}/fail", "Have a task that failed placed again")
                .body(schema::<Failure>, true),
            |gang, body| {
                body.decode().map(|Failure { task, placement }| ChangeEntry::Fail { gang, task, placement })
            },
        ),
        (post("/v1/gangs/{name}/resize", "Change a role's size").body(schema::<Size>, true), |gang, body| {
            body.decode().map(|Size { role, replicas, min }| ChangeEntry::Resize {
                gang,
                role,
                replicas,
                min,
            })
        }),
    ];
    for (operation, read) in actions {
        api = api.route(
            operation.json::<views::Gang>(200),
            move |runtime: Runtime, desk: AtDesk, names: Names, body: Body| async move {
                let name = names.get("name");
                desk.ask(Request::Apply(read(name.clone(), &body)?.into())).await?;
                runtime.tell_or_refuse(extend::gang(runtime.posse(), &name).await).await
            },
        );
    }
    extend::finish(api, site).layer(Extension(desk)).layer(Extension(Budget::default()))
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

fn node_schema(schemas: &mut SchemaGenerator) -> Schema {
    let mut schema = unnamed::<NodeEntry>(schemas);
    schema.insert("required".into(), json!(["resources"]));
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        let cordoned = json!({"type": "boolean", "description": "Left out, a cordon stays as it is."});
        properties.insert("cordoned".into(), cordoned);
        let passed_over =
            json!({"description": "It is passed over, so that a node's answer can be sent back."});
        properties.extend(NODE_STATUS_KEYS.map(|key| (key.to_owned(), passed_over.clone())));
    }
    schema
}

fn created(is_new: bool) -> StatusCode {
    if is_new { StatusCode::CREATED } else { StatusCode::OK }
}

async fn put_node(runtime: Runtime, desk: AtDesk, names: Names, mut body: Body) -> Answer {
    let name = names.get("name");
    let (update, _) = named::<NodeEntry>(&name, body.json.take())?;
    let status = created(runtime.posse().cluster().await?.find(&name).is_none());
    desk.ask(Request::Apply(Orders::node(update))).await?;
    Ok((status, runtime.tell_or_refuse(extend::node(runtime.posse(), &name).await).await?).into_response())
}

async fn cordon(runtime: Runtime, desk: AtDesk, names: Names, is_cordoned: bool) -> Answer {
    let (name, node) = (names.get("name"), names.get("name"));
    let change = if is_cordoned { ChangeEntry::Cordon { node } } else { ChangeEntry::Uncordon { node } };
    desk.ask(Request::Apply(change.into())).await?;
    runtime.tell_or_refuse(extend::node(runtime.posse(), &name).await).await
}

async fn release(runtime: Runtime, desk: AtDesk, names: Names, body: Body) -> Answer {
    let (name, Tasks { task, placement }) = (names.get("name"), body.decode()?);
    desk.ask(Request::Apply(ChangeEntry::Release { gang: name.clone(), task, placement }.into())).await?;
    // The tasks were those of a deleted gang.
    if runtime.posse().status(&name).is_err() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    runtime.tell_or_refuse(extend::gang(runtime.posse(), &name).await).await
}

async fn put_gang(runtime: Runtime, desk: AtDesk, names: Names, mut body: Body) -> Answer {
    let name = names.get("name");
    let (gang, json) = named::<GangEntry>(&name, body.json.take())?;
    let status = created(runtime.posse().status(&name).is_err());
    desk.ask(Request::Apply(Orders::gang(gang, &json))).await?;
    Ok((status, runtime.tell_or_refuse(extend::gang(runtime.posse(), &name).await).await?).into_response())
}

async fn delete_node(runtime: Runtime, desk: AtDesk, names: Names) -> Answer {
    let node = names.get("name");
    let found = extend::node(runtime.posse(), &node).await.map(drop);
    delete(&desk, ChangeEntry::RemoveNode { node }, found).await
}

async fn delete_gang(runtime: Runtime, desk: AtDesk, names: Names) -> Answer {
    let gang = names.get("name");
    let found = runtime.posse().status(&gang).map(drop).map_err(Problem::from);
    delete(&desk, ChangeEntry::RemoveGang { gang }, found).await
}

/// Even what was not found goes by the keeper, since its removal by another request may not be stored yet.
async fn delete(desk: &Desk, change: ChangeEntry, found: Result<(), Problem>) -> Answer {
    desk.ask(Request::Apply(change.into())).await.and(found)?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn batch(desk: AtDesk, body: Body) -> Answer {
    let spell_out = move || Ok::<_, Problem>(Orders::batch(body.decode()?)?);
    let (orders, applied) =
        tokio::task::spawn_blocking(spell_out).await.map_err(|_| posse::Error::Stopped)??;
    desk.ask(Request::Apply(orders)).await?;
    Ok(Json(applied).into_response())
}

async fn dry_run(runtime: Runtime, mut body: Body) -> Answer {
    let name = body
        .json
        .get("name")
        .and_then(|name| posse_input::decode(name).ok())
        .unwrap_or(Name::from(DRY_RUN_NAME));
    let (gang, _) = named::<GangEntry>(&name, body.json.take())?;
    runtime.tell(views::Explanation::of(&name, &runtime.posse().dry_run(gang).await?)).await
}

async fn reload(desk: AtDesk) -> Answer {
    desk.ask(Request::Reload).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
