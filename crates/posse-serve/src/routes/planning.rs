use std::sync::Arc;

use axum::http::StatusCode;
use posse_http::extend::{self, Answer, Api, Problem, Runtime};
use posse_wire::views::{Comparison, Window};
use posse_wire::what_if::WhatIfForm;
use tokio::sync::Semaphore;

use super::{AtDesk, post, schema};
use crate::body::Body;
use crate::requests::{read_action, routed_schema};
use crate::rights::Caller;

/// So many what-ifs may wait for the one that is under way.
const MOST_WAITING: usize = 16;
/// A what-if is given up after so long, so that the next gets its turn.
const LONGEST: std::time::Duration = std::time::Duration::from_secs(100);

/// Each what-if takes a thread and a copy of the record, so they take turns.
struct Turns {
    waiting: Semaphore,
    running: Semaphore,
}

pub(super) fn add(api: Api) -> Api {
    let maintain_about = post("/v1/maintenance", "Add a maintenance window")
        .body(|schemas| routed_schema(schemas, "maintain", ""), true);
    let cancel_about = post("/v1/maintenance/cancel", "Remove maintenance windows")
        .body(|schemas| routed_schema(schemas, "cancel-maintenance", ""), true);
    let what_if_about = post("/v1/what-if", "Say how some changes would move the forecast. Nothing changes")
        .body(schema::<WhatIfForm>, true);
    let turns = Arc::new(Turns { waiting: Semaphore::new(MOST_WAITING + 1), running: Semaphore::new(1) });
    let api = [(maintain_about, "maintain"), (cancel_about, "cancel-maintenance")].into_iter().fold(
        api,
        |api, (about, action)| {
            api.route(
                about.json::<Vec<Window>>(200),
                move |runtime: Runtime, desk: AtDesk, caller: Caller, body: Body| {
                    change_windows(action, runtime, desk, caller, body)
                },
            )
        },
    );
    api.route(what_if_about.json::<Comparison>(200), move |runtime: Runtime, caller: Caller, body: Body| {
        what_if(turns.clone(), runtime, caller, body)
    })
}

async fn change_windows(
    action: &str,
    runtime: Runtime,
    desk: AtDesk,
    caller: Caller,
    mut body: Body,
) -> Answer {
    desk.apply(read_action(&[("action", action)], body.json.take())?, caller).await?;
    extend::maintenance(runtime).await
}

async fn what_if(turns: Arc<Turns>, runtime: Runtime, caller: Caller, body: Body) -> Answer {
    // A plugin's arguments may name files on the server.
    if body.json.get("config").is_some_and(|config| !config.is_null()) {
        caller.require_admin()?;
    }
    let is_busy =
        |_| Problem::new(StatusCode::TOO_MANY_REQUESTS, "too many what-ifs are under way; ask again");
    let _place = turns.waiting.try_acquire().map_err(is_busy)?;
    let _turn = turns.running.acquire().await;
    let build = move || Ok::<_, Problem>(body.decode::<WhatIfForm>()?.build(true)?);
    let question = tokio::task::spawn_blocking(build).await.map_err(|_| posse::Error::Stopped)??;
    let too_long =
        |_| Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("it had no answer within {LONGEST:?}"));
    let comparison =
        tokio::time::timeout(LONGEST, runtime.posse().what_if(question)).await.map_err(too_long)??;
    runtime.tell(Comparison::of(&comparison)).await
}
