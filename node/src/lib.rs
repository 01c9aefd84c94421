//! The `rete` and `rete-peer` commands: input formats, worker threads, and the mesh.

pub mod cli;
mod failure;
pub mod input;
pub mod run;
pub mod runtime;

pub use failure::Failure;
