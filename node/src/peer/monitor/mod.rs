//! What operators see of a mesh.
//!
//! | module | job |
//! | --- | --- |
//! | `events` | what has happened: for the log, and the latest of it for the dashboard |
//! | `readings` | asking every peer how it fares, and the rates between two such readings |
//! | `overview`, `hold` | what the dashboard shows, and what holds a program's clock back |
//! | `metrics` | this peer's totals, for Prometheus |
//!
//! Nothing here has a task or a timer. Peers are measured only while somebody asks.

mod events;
mod hold;
mod metrics;
mod overview;
mod readings;

pub use events::{note_decision, note_leader, note_reshard, note_state};
pub use metrics::metrics;
pub use overview::{Overview, overview, status_with_memory};
pub use readings::{PeerStats, peer_stats};

use std::sync::Mutex;

/// What this peer remembers for its operators.
#[derive(Default)]
pub struct Monitor {
    events: Mutex<events::Events>,
    readings: Mutex<readings::Latest>,
}
