//! `posse replay` on a planner's own files, as people save them.

mod jobs;
mod public;
mod slurm;
mod support;
