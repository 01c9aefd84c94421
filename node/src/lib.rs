//! The `rete` and `rete-peer` commands: input formats, worker threads, and the mesh.

pub mod cli;
pub mod client;
mod failure;
pub mod input;
pub mod peer;
pub mod run;
pub mod runtime;

pub use failure::Failure;
