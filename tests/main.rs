//! posse as a host sees it. This crate uses only the public API, so its plugins are anyone else's.

mod brute_force;
mod cases;
mod explanations;
mod gangs;
mod handle;
mod input;
mod plugin_failures;
mod plugin_jobs;
mod scenarios;
mod search;
mod support;
mod traces;
