//! The scheduler interface in process. `tests/yunikorn` drives it over gRPC.

mod files;
mod gangs;
mod pre_filter;
mod support;
