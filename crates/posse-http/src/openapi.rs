//! Each route is declared once, for the router and for the OpenAPI document.

use axum::Router;
use axum::extract::Request;
use axum::handler::Handler;
use axum::http::Method;
use axum::middleware::{Next, from_fn};
use axum::routing::{MethodFilter, on};
use posse_wire::views;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::params::{DEFAULT_LIMIT, MAX_LIMIT, Params};
use crate::problem::{self, Problem};
use crate::site::Site;

/// Gives a type's schema.
pub type Describe = fn(&mut SchemaGenerator) -> Schema;

/// One method of one path.
#[must_use]
pub struct Operation {
    method: Method,
    path: &'static str,
    summary: &'static str,
    query: Vec<(&'static str, &'static str, Value)>,
    /// With whether it is required.
    body: Option<(Describe, bool)>,
    /// Each status, with its media type and schema unless it has no content.
    answers: Vec<(u16, Option<(&'static str, Describe)>)>,
}

impl Operation {
    /// One with no parameter but those in its path.
    pub fn new(method: Method, path: &'static str, summary: &'static str) -> Self {
        Self { method, path, summary, query: Vec::new(), body: None, answers: Vec::new() }
    }

    /// Gives it a JSON body.
    pub fn body(self, describe: Describe, is_required: bool) -> Self {
        Self { body: Some((describe, is_required)), ..self }
    }

    /// Adds an answer in JSON.
    pub fn json<T: JsonSchema>(self, status: u16) -> Self {
        self.answer(status, Some(("application/json", SchemaGenerator::subschema_for::<T>)))
    }

    /// Adds an answer of any kind.
    pub fn answer(mut self, status: u16, content: Option<(&'static str, Describe)>) -> Self {
        self.answers.push((status, content));
        self
    }

    pub(crate) fn text(self, media_type: &'static str) -> Self {
        self.answer(200, Some((media_type, SchemaGenerator::subschema_for::<String>)))
    }

    /// Gives it a query parameter.
    pub fn query(mut self, name: &'static str, about: &'static str, choices: &[&str]) -> Self {
        let schema = if choices.is_empty() {
            json!({"type": "string"})
        } else {
            json!({"type": "string", "enum": choices})
        };
        self.query.push((name, about, schema));
        self
    }

    pub(crate) fn paged(mut self, search: &'static str) -> Self {
        let limit = json!({"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": DEFAULT_LIMIT});
        self.query.push(("limit", "The most items on the page.", limit));
        self.query("after", "The `next` of the page before.", &[]).query("search", search, &[])
    }

    fn describe(&self, schemas: &mut SchemaGenerator) -> Value {
        let in_path = self.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let in_path = in_path.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string", "minLength": 1}}));
        let in_query = self.query.iter().map(|(name, about, schema)| json!({"name": name, "in": "query", "description": about, "schema": schema}));
        let mut content =
            |media_type: &str, describe: Describe| json!({media_type: {"schema": describe(schemas)}});
        let refusal = content(problem::MEDIA_TYPE, SchemaGenerator::subschema_for::<views::Problem>);
        let mut operation = json!({
            "summary": self.summary,
            "parameters": in_path.chain(in_query).collect::<Value>(),
            "responses": {"default": {"description": "A refusal.", "content": refusal}},
        });
        for (status, answer) in &self.answers {
            let response = &mut operation["responses"][status.to_string()];
            response["description"] = if *status == 201 { "Created." } else { "Done." }.into();
            answer.inspect(|(media_type, describe)| response["content"] = content(media_type, *describe));
        }
        if let Some((describe, is_required)) = self.body {
            operation["requestBody"] =
                json!({"required": is_required, "content": content("application/json", describe)});
        }
        operation
    }
}

/// Routes, with what is said of them.
#[derive(Default)]
#[must_use]
pub struct Api {
    pub(crate) router: Router<Site>,
    operations: Vec<Operation>,
}

impl Api {
    /// Adds a route. Under `/v1` it refuses a query parameter that it does not declare.
    pub fn route<T: 'static>(mut self, operation: Operation, handler: impl Handler<T, Site>) -> Self {
        let mut route =
            on(MethodFilter::try_from(operation.method.clone()).unwrap_or(MethodFilter::GET), handler);
        if operation.path.starts_with("/v1") {
            let known: Vec<&str> = operation.query.iter().map(|(name, ..)| *name).collect();
            route = route.route_layer(from_fn(move |params: Params, request: Request, next: Next| {
                let checked = params.check(&known);
                async { Ok::<_, Problem>(next.run(checked.map(|()| request)?).await) }
            }));
        }
        self.router = self.router.route(operation.path, route);
        self.operations.push(operation);
        self
    }

    pub(crate) fn document(&self) -> Value {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        let (mut schemas, mut paths) = (settings.into_generator(), json!({}));
        for operation in &self.operations {
            paths[operation.path][operation.method.as_str().to_lowercase()] =
                operation.describe(&mut schemas);
        }
        // No route's own schema can name what an event stream carries.
        schemas.subschema_for::<views::Event>();
        json!({
            "openapi": "3.1.0",
            "info": {"title": "posse", "version": env!("CARGO_PKG_VERSION")},
            "servers": [{"url": "."}],
            "security": [{}, {"token": []}],
            "paths": paths,
            "components": {
                "schemas": schemas.take_definitions(true),
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": "If POSSE_TOKEN is set: that, or a token with a scope."}},
            },
        })
    }
}
