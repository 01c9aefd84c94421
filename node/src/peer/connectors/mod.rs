//! The subscriptions and sinks of deployed programs. One peer holds a program's subscriptions to MQTT, one each of
//! its sinks, and several share its partitions of Kafka. When such a peer goes, another goes on from what the log says.

mod holding;
mod inputs;
mod kafka;
mod logged;
mod set;
mod sinks;
mod status;
mod unsubscribes;

pub use holding::run;
pub use logged::{identity, key, settings};
pub use status::statuses;
