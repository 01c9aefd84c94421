//! What operators see of a mesh.
//!
//! | module | job |
//! | --- | --- |
//! | `status` | the mesh as this peer sees it |
//! | `events` | what has happened: for the log, and the latest of it for the dashboard |
//! | `readings`, `rates` | asking every peer how it fares, and the rates between two such readings |
//! | `overview`, `hold` | what the dashboard shows, and what holds a program's clock back |
//! | `trend` | the last hour of each program |
//! | `metrics` | this peer's totals, for Prometheus |
//!
//! Only `events` and `trend` have tasks, which ask nobody. All else is measured only while somebody asks.

mod events;
mod hold;
mod metrics;
mod overview;
mod part;
mod rates;
mod readings;
mod status;
mod trend;

pub use events::EventLog;
pub use metrics::metrics;
pub use overview::{Overview, overview, status_with_memory};
pub use part::Monitor;
pub use status::{fresh_status, status};
pub use trend::Point;
