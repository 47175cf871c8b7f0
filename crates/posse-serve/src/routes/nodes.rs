use std::sync::Arc;

use axum::Json;
use axum::http::Method;
use axum::response::IntoResponse;
use posse_http::extend::{self, Answer, Api, Names, Operation, Runtime};
use posse_model::forms::NodeForm;
use posse_wire::{ChangeForm, views};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};

use super::{AtDesk, created, delete, no_content, post, schema, unnamed};
use crate::body::Body;
use crate::desk::Write;
use crate::leases::{LeaseStatus, Renewal, TaskRun};
use crate::orders::Orders;
use crate::requests::{NODE_STATUS_KEYS, named};
use crate::rights::Caller;

const NODE: &str = "/v1/nodes/{name}";
const LEASE: &str = "/v1/nodes/{name}/lease";

/// What an agent has to do.
#[derive(Serialize, JsonSchema)]
struct Work {
    /// False while the node runs a task whose room has been given up. It then takes no new work.
    ready: bool,
    /// The tasks that should run on the node.
    run: Vec<Assignment>,
    /// The tasks to stop, and then to release.
    stop: Vec<TaskRun>,
}

/// A task that should run.
#[derive(Serialize, JsonSchema)]
struct Assignment {
    gang: posse::Name,
    task: posse::Name,
    placement: u64,
    role: posse::Name,
    /// Its place in that role, from 0.
    index: u32,
    /// The indices of its devices.
    devices: Vec<u16>,
    /// Its named devices.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    grants: Vec<posse::Grant>,
}

pub(super) fn add(api: Api) -> Api {
    let put_about = Operation::new(Method::PUT, NODE, "Add a node, or replace it").body(node_schema, true);
    let renew_about =
        Operation::new(Method::PUT, LEASE, "Take or renew a node's lease, and learn what to run and stop");
    let mut api = api
        .route(put_about.json::<views::Node>(200).json::<views::Node>(201), put)
        .route(
            Operation::new(Method::DELETE, NODE, "Remove a node. Its gangs are repaired").answer(204, None),
            remove,
        )
        .route(renew_about.body(schema::<Renewal>, true).json::<Work>(200), renew)
        .route(
            Operation::new(Method::DELETE, LEASE, "Let a node do without a lease").answer(204, None),
            end_lease,
        )
        .route(
            Operation::new(Method::GET, "/v1/leases", "List the leases").json::<Vec<LeaseStatus>>(200),
            leases,
        );
    for (path, summary, is_cordoned) in [
        ("/v1/nodes/{name}/cordon", "Keep new tasks off a node", true),
        ("/v1/nodes/{name}/uncordon", "Let a node take tasks again", false),
    ] {
        let handler = move |runtime: Runtime, desk: AtDesk, caller: Caller, names: Names| {
            cordon(runtime, desk, caller, names, is_cordoned)
        };
        api = api.route(post(path, summary).json::<views::Node>(200), handler);
    }
    api
}

fn node_schema(schemas: &mut SchemaGenerator) -> Schema {
    let mut schema = unnamed::<NodeForm>(schemas);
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

async fn put(runtime: Runtime, desk: AtDesk, caller: Caller, names: Names, mut body: Body) -> Answer {
    let name = names.get("name");
    let (update, _) = named::<NodeForm>(&name, body.json.take())?;
    let status = created(runtime.posse().cluster().await?.find(&name).is_none());
    desk.apply(Orders::node(update), caller).await?;
    Ok((status, runtime.tell_or_refuse(extend::node(runtime.posse(), &name).await).await?).into_response())
}

async fn cordon(runtime: Runtime, desk: AtDesk, caller: Caller, names: Names, is_cordoned: bool) -> Answer {
    let (name, node) = (names.get("name"), names.get("name"));
    desk.apply(if is_cordoned { ChangeForm::Cordon { node } } else { ChangeForm::Uncordon { node } }, caller)
        .await?;
    runtime.tell_or_refuse(extend::node(runtime.posse(), &name).await).await
}

async fn remove(runtime: Runtime, desk: AtDesk, caller: Caller, names: Names) -> Answer {
    let (node, name) = (names.get("name"), names.get("name"));
    let is_lost = desk.read(move |_, leases| Ok(leases.lost(&name).is_some())).await?;
    let found = if is_lost { Ok(()) } else { extend::node(runtime.posse(), &node).await.map(drop) };
    delete(&desk, caller, ChangeForm::RemoveNode { node }, found).await
}

async fn renew(desk: AtDesk, caller: Caller, names: Names, body: Body) -> Answer {
    let node = names.get("name");
    caller.require_node(&node)?;
    let renewal: Arc<Renewal> = body.decode()?;
    renewal.check()?;
    desk.write(Write::Lease(node.clone(), Some(renewal.clone()))).await?;
    let tasks = desk.read(move |store, _| store.tasks_on(&node)).await?;
    let strays = renewal.strays(&tasks);
    let mut work = Work { ready: strays.is_empty(), run: Vec::new(), stop: strays };
    for stored in tasks {
        let TaskRun { gang, task, placement } = TaskRun::of(&stored);
        if stored.is_draining {
            work.stop.push(TaskRun { gang, task, placement });
        } else {
            let (devices, grants) = stored.devices.split();
            work.run.push(Assignment {
                gang,
                task,
                placement,
                role: stored.role,
                index: stored.index,
                devices,
                grants,
            });
        }
    }
    Ok(Json(work).into_response())
}

async fn end_lease(desk: AtDesk, caller: Caller, names: Names) -> Answer {
    // It makes the node ready, whatever runs there.
    caller.require_admin()?;
    desk.write(Write::Lease(names.get("name"), None)).await.and_then(|()| no_content())
}

async fn leases(desk: AtDesk) -> Answer {
    Ok(Json(desk.read(|_, leases| Ok(leases.statuses(tokio::time::Instant::now()))).await?).into_response())
}
