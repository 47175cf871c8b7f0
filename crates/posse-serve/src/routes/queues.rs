use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use posse::{Name, Queue};
use posse_http::extend::{Answer, Api, Names, Operation, Problem, Runtime};
use posse_input::printable;
use posse_wire::ChangeForm;

use super::{AtDesk, created, delete, schema};
use crate::body::Body;
use crate::requests::{read_routed, routed_schema};
use crate::rights::Caller;

const QUEUE: &str = "/v1/queues/{name}";

pub(super) fn add(api: Api) -> Api {
    let put_about =
        Operation::new(Method::PUT, QUEUE, "Add a queue, or replace it").body(schema::<Queue>, true);
    let patch_about = Operation::new(Method::PATCH, QUEUE, "Replace some keys of a queue")
        .body(|schemas| routed_schema(schemas, "set-queue", "queue"), true);
    let delete_about =
        Operation::new(Method::DELETE, QUEUE, "Remove a queue that has no children and no live gang");
    api.route(Operation::new(Method::GET, QUEUE, "Read a queue's settings").json::<Queue>(200), get)
        .route(put_about.json::<Queue>(200).json::<Queue>(201), put)
        .route(patch_about.json::<Queue>(200), patch)
        .route(delete_about.answer(204, None), remove)
}

async fn find(runtime: &Runtime, name: &Name) -> Result<Queue, Problem> {
    let unknown =
        || Problem::new(StatusCode::NOT_FOUND, format!("there is no queue `{}`", printable(name, 80)));
    runtime.posse().config().await?.find_queue(name).ok_or_else(unknown)
}

async fn get(runtime: Runtime, names: Names) -> Answer {
    runtime.tell_or_refuse(find(&runtime, &names.get("name")).await).await
}

async fn put(runtime: Runtime, desk: AtDesk, caller: Caller, names: Names, body: Body) -> Answer {
    let queue = names.get("name");
    let status = created(find(&runtime, &queue).await.is_err());
    desk.apply(ChangeForm::PutQueue { queue, spec: body.decode()? }, caller).await?;
    Ok((status, get(runtime, names).await?).into_response())
}

async fn patch(runtime: Runtime, desk: AtDesk, caller: Caller, names: Names, mut body: Body) -> Answer {
    let queue = names.get("name");
    find(&runtime, &queue).await.map(drop)?;
    desk.apply(read_routed("set-queue", "queue", &queue, body.json.take())?, caller).await?;
    get(runtime, names).await
}

async fn remove(runtime: Runtime, desk: AtDesk, caller: Caller, names: Names) -> Answer {
    let queue = names.get("name");
    let found = find(&runtime, &queue).await.map(drop);
    delete(&desk, caller, ChangeForm::RemoveQueue { queue }, found).await
}
