//! The commands that talk to a server.

pub(crate) mod args;
pub(crate) mod file;
mod job;
pub(crate) mod maintenance;
mod text;
pub(crate) mod tokens;
pub(crate) mod usage;

use std::path::Path;
use std::time::Duration;

use posse_input::printable;
use posse_wire::client;
use posse_wire::text::MAX_ROWS;
use posse_wire::views::{
    Comparison, Explanation, Forecast, Gang, GangPage, GangRow, NamedQueue, Page, Problem,
};
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::args::{Output, Remote, Server};
use crate::error::Error;
use crate::output::{Worded, show, warn};
use crate::service;

const TIMEOUT: Duration = Duration::from_mins(2);
const MAX_REPLY_BYTES: usize = 1 << 30;

struct Client {
    http: reqwest::Client,
    base: Url,
}

#[derive(Serialize)]
struct Overview {
    states: std::collections::BTreeMap<posse::GangState, usize>,
    gangs: Vec<GangRow>,
    queues: Vec<NamedQueue>,
    #[serde(skip)]
    totals: [usize; 2],
}

#[derive(Serialize)]
struct Submitted {
    nodes: usize,
    gangs: usize,
    /// The first few gangs.
    first: Vec<Gang>,
}

impl Client {
    fn new(Server { server }: &Server) -> Result<Self, Error> {
        let text = if server.contains("://") { server.clone() } else { format!("http://{server}") };
        let base =
            client::parse_url(&text).map_err(|cause| Error::bad_input(format!("--server: {cause}")))?;
        let http = client::builder(&base)
            .timeout(TIMEOUT)
            .build()
            .map_err(|error| Error::failure(client::cause(error)))?;
        Ok(Self { http, base })
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        url.path_segments_mut()
            .iter_mut()
            .for_each(|segments| _ = segments.pop_if_empty().push("v1").extend(path));
        service::token()
            .iter()
            .fold(self.http.request(method, url), |request, token| request.bearer_auth(token.trim()))
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Result<T, Error> {
        self.send(self.request(Method::GET, path).query(query)).await
    }

    async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        self.send(self.request(Method::POST, &[path]).json(body)).await
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        let failed = |cause: String| {
            Error::failure(format!(
                "{}: {}",
                self.base.origin().ascii_serialization(),
                printable(&cause, 2000)
            ))
        };
        let unreachable = |error| {
            failed(format!("{}; start `posse serve`, or name a server with --server", client::cause(error)))
        };
        let response = request.send().await.map_err(unreachable)?;
        let (status, body) =
            (response.status(), client::read_body(response, MAX_REPLY_BYTES).await.map_err(failed)?);
        if status.is_success() {
            return serde_json::from_slice(if status == StatusCode::NO_CONTENT { b"null" } else { &body })
                .map_err(|error| failed(format!("this is not posse's answer: {error}")));
        }
        match serde_json::from_slice::<Problem>(&body) {
            Ok(problem) if status.is_client_error() && status != StatusCode::UNAUTHORIZED => {
                Err(Error::bad_input(printable(&problem.detail, 2000)))
            }
            Ok(problem) => Err(failed(problem.detail)),
            Err(_) => Err(failed(format!("it answered {status}"))),
        }
    }

    /// Text has the first page, and JSON all of them.
    async fn list<T, P: DeserializeOwned>(
        &self,
        path: &str,
        filter: &[(&str, &str)],
        output: Output,
        mut page_of: impl FnMut(P) -> Page<T>,
    ) -> Result<(Vec<T>, usize), Error> {
        let limit = if matches!(output, Output::Text) { MAX_ROWS } else { 1000 }.to_string();
        let (mut items, mut after) = (Vec::new(), String::new());
        loop {
            let page = page_of(
                self.get(&[path], &[filter, &[("limit", &limit), ("after", &after)]].concat()).await?,
            );
            items.extend(page.items);
            match (page.next, output) {
                (Some(next), Output::Json) if next != after => after = next,
                _ => return Ok((items, page.total)),
            }
        }
    }
}

pub(crate) fn status(gang: Option<&str>, Remote { server, output }: &Remote) -> Result<(), Error> {
    let client = Client::new(server)?;
    service::run(async {
        if let Some(gang) = gang {
            return show(*output, &Worded(client.get(&["gangs", gang], &[]).await?, text::gang));
        }
        let mut states = Default::default();
        let (gangs, all_gangs) = client
            .list("gangs", &[("state", "live")], *output, |page: GangPage| {
                states = page.states;
                page.page
            })
            .await?;
        let (queues, all_queues) = client.list("queues", &[], *output, |page| page).await?;
        show(
            *output,
            &Worded(Overview { states, gangs, queues, totals: [all_gangs, all_queues] }, text::overview),
        )
    })
}

pub(crate) fn forecast(Remote { server, output }: &Remote) -> Result<(), Error> {
    let forecast = service::run(Client::new(server)?.get::<Forecast>(&["forecast"], &[]))?;
    show(*output, &Worded(forecast, text::forecast))
}

pub(crate) fn scale_up(Remote { server, output }: &Remote) -> Result<(), Error> {
    let answer = service::run(Client::new(server)?.get::<posse::ScaleUp>(&["scale-up"], &[]))?;
    show(*output, &Worded(answer, posse_wire::views::write_scale_up))
}

pub(crate) fn what_if(question: &impl Serialize, server: &Server) -> Result<Comparison, Error> {
    service::run(Client::new(server)?.post("what-if", question))
}

pub(crate) fn delete(gang: &str, server: &Server) -> Result<(), Error> {
    let client = Client::new(server)?;
    service::run(client.send::<()>(client.request(Method::DELETE, &["gangs", gang])))?;
    crate::output::print(|out| writeln!(out, "{} is deleted, and its name is free.", printable(gang, 80)))
}

pub(crate) fn explain(gang: &str, server: &Server, output: Output) -> Result<(), Error> {
    if Path::new(gang).is_file() && [".toml", ".json"].iter().any(|end| gang.ends_with(end)) {
        return Err(Error::bad_input(format!(
            "name a gang after the file, as in `posse explain {gang} GANG`"
        )));
    }
    let client = Client::new(server)?;
    service::run(async {
        show(output, &Worded(client.get(&["gangs", gang, "explanation"], &[]).await?, text::explanation))
    })
}

/// Posts to one of a gang's actions, and shows the gang.
pub(crate) fn act(
    action: &str,
    args::Target { gang, remote }: &args::Target,
    body: &impl Serialize,
) -> Result<(), Error> {
    let client = Client::new(&remote.server)?;
    let request = client.request(Method::POST, &["gangs", gang, action]).json(body);
    show(remote.output, &Worded(service::run(client.send(request))?, text::gang))
}

pub(crate) fn submit(
    path: Option<&Path>,
    job: &args::Job,
    is_dry_run: bool,
    Remote { server, output }: &Remote,
) -> Result<(), Error> {
    let client = Client::new(server)?;
    let file = path.map_or_else(|| job::to_file(job), |path| Ok(file::read(path)?))?;
    warn(&file.warnings);
    let in_file = |error: Error| match path {
        _ if !error.is_bad_input => error,
        Some(path) => Error::bad_input(format!("{}: {}", path.display(), error.message)),
        None => Error::bad_input(error.message.trim_start_matches("gangs[0].")),
    };
    if file.totals == [0, 0] {
        return Err(in_file(Error::bad_input("it has no node and no gang")));
    }
    service::run(async {
        if is_dry_run {
            if !file.nodes.is_empty() {
                warn(&["a dry run is on the server's nodes, and leaves the file's out".to_owned()]);
            }
            let mut answers: Vec<Explanation> = Vec::new();
            for mut gang in file.gangs {
                gang.remove("count");
                answers.push(client.post("dry-run", &gang).await.map_err(in_file)?);
            }
            return show(
                *output,
                &Worded(answers, |all, f| all.iter().try_for_each(|answer| text::explanation(answer, f))),
            );
        }
        let _: IgnoredAny = client
            .post("batch", &serde_json::json!({"nodes": file.nodes, "gangs": file.gangs}))
            .await
            .map_err(in_file)?;
        let mut first: Vec<Gang> = Vec::new();
        for name in &file.first_gangs {
            first.push(client.get(&["gangs", name], &[]).await?);
        }
        let ended = first.iter().map(|gang| &gang.row).filter(|gang| gang.state.has_ended());
        let hint = |gang: &GangRow| {
            format!(
                "`{}` is {} already; `posse delete` frees its name",
                printable(&gang.name, 80),
                gang.state
            )
        };
        warn(&ended.map(hint).collect::<Vec<_>>());
        show(
            *output,
            &Worded(Submitted { nodes: file.totals[0], gangs: file.totals[1], first }, text::submitted),
        )
    })
}
