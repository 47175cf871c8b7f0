//! `posse maintain`.

use std::fmt::Formatter;

use posse::{Invalid, Seconds, Time};
use posse_wire::period::{parse_future, parse_start};

use posse_wire::views::Window;
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::Client;
use super::args::pair;
use crate::args::Remote;
use crate::error::Error;
use crate::output::{Worded, show};
use crate::service;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// A node, labels such as rack=r1,ib=a, or * for all nodes. Without it, the windows are listed
    nodes: Option<String>,
    /// When the window begins: 2027-03-02T08:00 (UTC), or 2h for two hours from now [default: now]
    #[arg(long, value_name = "TIME", requires = "nodes")]
    from: Option<String>,
    /// When the nodes take tasks again
    #[arg(long, value_name = "TIME", requires = "nodes")]
    to: Option<String>,
    /// Remove the windows of that node or of just those labels: all, or those that overlap the time
    #[arg(long, requires = "nodes")]
    cancel: bool,
    #[command(flatten)]
    remote: Remote,
}

/// A table with a `node` or with `labels`.
pub(crate) fn nodes(text: &str) -> Result<Value, Invalid> {
    if text == "*" {
        return Ok(json!({"labels": {}}));
    }
    if !text.contains('=') {
        return Ok(json!({"node": text}));
    }
    let mut labels = Map::new();
    for label in text.split(',') {
        let (key, value) = pair(label).map_err(Invalid::new)?;
        if labels.insert(key.trim().to_owned(), json!(value.trim())).is_some() {
            return Err(Invalid::new(format!(
                "the label `{}` is given twice; add a window for each value",
                key.trim()
            )));
        }
    }
    Ok(json!({"labels": labels}))
}

pub(crate) fn run(Args { nodes: named, from, to, cancel, remote }: &Args) -> Result<(), Error> {
    let (client, now) = (Client::new(&remote.server)?, Time::now());
    let read = |flag: &str, text: &Option<String>| {
        let parse = if *cancel { parse_future } else { parse_start };
        let time = text.as_deref().map(|text| parse(text, now).map(Seconds::from)).transpose();
        time.map_err(|invalid| Error::bad_input(format!("--{flag}: {invalid}")))
    };
    let request = match named {
        None => client.request(Method::GET, &["maintenance"]),
        Some(_) if to.is_none() && !cancel => {
            return Err(Error::bad_input("say when the window ends, with --to"));
        }
        Some(named) => {
            let mut body = nodes(named).map_err(Error::bad_input)?;
            body["from"] = json!(read("from", from)?.unwrap_or(now.into()));
            body["until"] = json!(read("to", to)?);
            let path: &[&str] = if *cancel { &["maintenance", "cancel"] } else { &["maintenance"] };
            client.request(Method::POST, path).json(&body)
        }
    };
    let send = |request| service::run(client.send::<Vec<Window>>(request));
    let before = cancel.then(|| send(client.request(Method::GET, &["maintenance"]))).transpose()?;
    let windows = send(request)?;
    if before.is_some_and(|before| before.len() == windows.len()) {
        return Err(Error::bad_input("no such window is there; `posse maintain` lists them"));
    }
    let write = |windows: &Vec<Window>, f: &mut Formatter<'_>| match windows[..] {
        [] => writeln!(f, "No maintenance window is left."),
        _ => Window::write_all(windows, Time::now(), f),
    };
    show(remote.output, &Worded(windows, write))
}
