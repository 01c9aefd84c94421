//! Consensus: openraft replicates the commands that change the [`ReplicatedState`](rete_protocol::replicated::ReplicatedState).

mod contents;
mod files;
mod log;
mod machine;
mod network;
mod node;
mod types;

pub use files::create as create_log;
pub use machine::{Applied, Raft};
pub use node::{maintain, start};
