//! The module `posse._native`. The package in `python/posse` is the API.
//!
//! Values cross as the plain lists and dicts of their JSON.

#![cfg(feature = "python")]

mod call;
mod convert;
mod filter;
mod runtime;
mod simulate;

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::call::{Call, next_woken};
    #[pymodule_export]
    use crate::runtime::{Events, Runtime};
    #[pymodule_export]
    use crate::simulate::simulate;
}
