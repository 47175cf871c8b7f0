use axum::http::Method;
use axum::response::IntoResponse;
use posse::Name;
use posse_http::extend::{self, Answer, Api, Names, Operation, Problem, Runtime};
use posse_model::forms::GangForm;
use posse_wire::{ChangeForm, views};

use super::{AtDesk, created, delete, no_content, post, unnamed};
use crate::body::Body;
use crate::orders::Orders;
use crate::requests::{named, read_routed, routed_schema};
use crate::rights::Caller;

const GANG: &str = "/v1/gangs/{name}";
const DRY_RUN_NAME: &str = "dry-run";

/// Adds a route for each action, at the gang's path followed by that action.
macro_rules! actions {
    ($api:ident, $($action:literal: $summary:literal),+) => {$(
        let about = post(concat!("/v1/gangs/{name}/", $action), $summary)
            .body(|schemas| routed_schema(schemas, $action, "gang"), $action == "resize")
            .json::<views::Gang>(200);
        let about = if $action == "release" { about.answer(204, None) } else { about };
        $api = $api.route(about, |runtime: Runtime, desk: AtDesk, caller: Caller, names: Names, body: Body| {
            act($action, runtime, desk, caller, names.get("name"), body)
        });
    )+};
}

pub(super) fn add(api: Api) -> Api {
    let put_about = Operation::new(Method::PUT, GANG, "Submit a gang. An equal one again changes nothing")
        .body(unnamed::<GangForm>, true);
    let delete_about = Operation::new(
        Method::DELETE,
        GANG,
        "Cancel a gang if it is live, and free its name. Its tasks drain",
    );
    let spec_about = Operation::new(
        Method::GET,
        "/v1/gangs/{name}/spec",
        "Read a gang's spec as it is now, with its annotations",
    );
    let dry_run_about = post("/v1/dry-run", "Say where a gang would go, and whom it would evict")
        .body(unnamed::<GangForm>, true);
    let mut api = api
        .route(put_about.json::<views::Gang>(200).json::<views::Gang>(201), put)
        .route(delete_about.answer(204, None), remove)
        .route(spec_about.json::<GangForm>(200), spec)
        .route(dry_run_about.json::<views::Explanation>(200), dry_run);
    actions!(
        api,
        "cancel": "End a gang as cancelled. Its tasks drain",
        "checkpoint": "Say that a gang has saved its work",
        "edit": "Change a gang in place",
        "hold": "Keep a gang from starting",
        "release-hold": "End a hold",
        "finish": "Say that a gang, or one of its tasks, has ended well",
        "fail": "Say that a task, or all of a gang's, has failed",
        "release": "Confirm that draining tasks have stopped",
        "resize": "Change a role's size"
    );
    api
}

async fn act(
    action: &str,
    runtime: Runtime,
    desk: AtDesk,
    caller: Caller,
    name: Name,
    mut body: Body,
) -> Answer {
    desk.apply(read_routed(action, "gang", &name, body.json.take())?, caller).await?;
    // The tasks were those of a deleted gang.
    if action == "release" && runtime.posse().status(&name).is_err() {
        return no_content();
    }
    runtime.tell_or_refuse(extend::gang(runtime.posse(), &name).await).await
}

async fn put(runtime: Runtime, desk: AtDesk, caller: Caller, names: Names, mut body: Body) -> Answer {
    let name = names.get("name");
    caller.sign(&mut body.json);
    let (gang, json) = named::<GangForm>(&name, body.json.take())?;
    let status = created(runtime.posse().status(&name).is_err());
    desk.apply(Orders::gang(gang, &json), caller).await?;
    Ok((status, runtime.tell_or_refuse(extend::gang(runtime.posse(), &name).await).await?).into_response())
}

async fn remove(runtime: Runtime, desk: AtDesk, caller: Caller, names: Names) -> Answer {
    let gang = names.get("name");
    let found = runtime.posse().status(&gang).map(drop).map_err(Problem::from);
    delete(&desk, caller, ChangeForm::RemoveGang { gang, drain: None }, found).await
}

/// It can be submitted again as it is.
async fn spec(runtime: Runtime, caller: Caller, names: Names) -> Answer {
    let (name, posse) = (names.get("name"), runtime.posse());
    let read = async {
        let (gang, status) = (posse.spec(&name).await?, posse.status(&name)?);
        caller.require_spec_reader(gang.info().user(), &status)?;
        let mut form = GangForm::of(&gang)?;
        form.arrived = None;
        if std::mem::take(&mut form.freed_after_grace) {
            form.grace = None;
        }
        Ok(form)
    };
    runtime.tell_or_refuse(read.await).await
}

async fn dry_run(runtime: Runtime, caller: Caller, mut body: Body) -> Answer {
    let stated = body.json.get("name").and_then(|name| posse_input::decode(name).ok());
    let name = stated.unwrap_or(Name::from(DRY_RUN_NAME));
    caller.sign(&mut body.json);
    let (gang, _) = named::<GangForm>(&name, body.json.take())?;
    runtime.tell(views::Explanation::of(&name, &runtime.posse().dry_run(gang).await?)).await
}
