//! This peer as a member: the log, its leader, and who lives. All other parts stand on this one.

mod consensus;
pub mod heartbeats;
pub mod joining;
pub mod leader;
mod membership;
pub mod messages;
mod part;
pub mod rejoining;
pub mod replication;
mod service;

pub use part::{Cluster, TICK};
pub use service::start;
