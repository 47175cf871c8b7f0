//! posse as a host sees it. This crate uses only the public API, so its plugins are anyone else's.

mod admission;
mod backfill;
mod brute_force;
mod cases;
mod draining;
mod eviction;
mod explanations;
mod fairshare;
mod gangs;
mod handle;
mod input;
mod neighbours;
mod observing;
mod orders;
mod packing;
mod plugin_failures;
mod plugin_jobs;
mod pools;
mod queues;
mod recount;
mod reload;
mod repair;
mod scenarios;
mod search;
mod support;
mod traces;
