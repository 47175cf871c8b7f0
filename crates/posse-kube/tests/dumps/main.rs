//! What the scheduler makes of a cluster's objects, through the same code that runs against an API server.

mod devices;
mod filters;
mod gangs;
mod input;
mod support;
