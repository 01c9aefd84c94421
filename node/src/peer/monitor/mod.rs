//! What operators see of a mesh.
//!
//! | module | job |
//! | --- | --- |
//! | `events` | what has happened: for the log, and the latest of it for the dashboard |
//! | `readings` | asking every peer how it fares, and the rates between two such readings |
//! | `overview`, `hold` | what the dashboard shows, and what holds a program's clock back |
//! | `trend` | the last hour of each program |
//! | `metrics` | this peer's totals, for Prometheus |
//!
//! Only `trend` has a task, which asks nobody. All else is measured only while somebody asks.

mod events;
mod hold;
mod metrics;
mod overview;
mod readings;
mod trend;

pub use events::{Event, keep_decision, note_decision, note_leader, note_reshard, note_state};
pub use metrics::metrics;
pub use overview::{Overview, overview, status_with_memory};
pub use readings::{PeerStats, peer_stats};
pub use trend::{Point, Sample, sample, samples, trend};

use std::sync::Mutex;

/// What this peer remembers for its operators.
#[derive(Default)]
pub struct Monitor {
    events: Mutex<events::Events>,
    readings: Mutex<readings::Latest>,
    samples: Mutex<trend::Samples>,
}
