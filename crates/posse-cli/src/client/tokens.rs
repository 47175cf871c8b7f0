//! `posse token`.

use posse_wire::text::table;
use reqwest::Method;
use serde_json::{Value, json};

use super::Client;
use super::args::{Scope, Token};
use crate::error::Error;
use crate::output::{Worded, print, show};
use crate::service;

pub(crate) fn run(command: Token) -> Result<(), Error> {
    match command {
        Token::Create { name, scope, group, queue, server } => {
            let body = match scope {
                Scope { user: Some(user), .. } => {
                    json!({"scope": "user", "user": user, "group": group, "queues": queue})
                }
                Scope { node: Some(node), .. } => json!({"scope": "node", "node": node}),
                Scope { admin, read, .. } => json!({"scope": if admin && !read { "admin" } else { "read" }}),
            };
            let client = Client::new(&server)?;
            let made: Value =
                service::run(client.send(client.request(Method::PUT, &["tokens", &name]).json(&body)))?;
            print(|out| writeln!(out, "{}", made["token"].as_str().unwrap_or_default()))
        }
        Token::List(remote) => {
            let tokens: Vec<Value> = service::run(Client::new(&remote.server)?.get(&["tokens"], &[]))?;
            show(
                remote.output,
                &Worded(tokens, |tokens, f| {
                    table(f, ["TOKEN", "SCOPE", "FOR", "GROUP", "QUEUES"], tokens.iter().map(row))
                }),
            )
        }
        Token::Revoke { name, server } => {
            let client = Client::new(&server)?;
            service::run(client.send(client.request(Method::DELETE, &["tokens", &name])))
        }
    }
}

fn row(token: &Value) -> [String; 5] {
    let (access, text) = (&token["access"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    let queues: Vec<String> = access["queues"].as_array().into_iter().flatten().map(text).collect();
    let owner = text(&access["user"]) + &text(&access["node"]);
    [text(&token["name"]), text(&access["scope"]), owner, text(&access["group"]), queues.join(", ")]
}
