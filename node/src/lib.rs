//! The `rete` and `rete-peer` commands: input formats, worker threads, and the mesh.

// Without the peer, some of what it shares with `rete` has no use.
#![cfg_attr(not(feature = "peer"), allow(dead_code, unused_imports))]

pub mod api;
pub mod backup;
pub mod cli;
pub mod client;
pub mod connect;
mod failure;
mod home;
pub mod input;
pub mod output;
#[cfg(feature = "peer")]
pub mod peer;
mod platform;
mod progress;
pub mod run;
pub mod runtime;
pub mod secrets;
mod signals;

pub use failure::Failure;

/// It asks for huge pages, without which a large working memory spends much of its time on page walks.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
