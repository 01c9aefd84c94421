//! This peer's part of each program: it follows the log, and does what the router says. It also takes input in
//! and fetches output, for clients and connectors alike.

mod backlog;
mod change;
mod checkpoint;
mod following;
mod history;
mod host;
mod hosted;
mod ingest;
mod inspection;
mod journal;
mod leases;
mod lifecycle;
mod links;
pub mod measuring;
pub mod messages;
mod moving;
mod output;
pub mod output_metrics;
mod paging;
mod part;
mod parts;
mod planning;
mod rerun;
mod reshard;
mod saved;
mod saved_output;
mod service;
mod start;
pub mod stats;
mod stopping;
pub mod streams;
mod summaries;
mod supply;
pub mod target;
mod ticks;

pub use change::{DECLINED, PREVIEWED};
pub use part::Jobs;
pub use planning::placed;
pub use reshard::reshard;
pub use saved_output::saved_reports;
pub use service::start;
