//! The subscriptions and sinks of deployed programs. One peer holds the subscriptions of a program, and one each of
//! its sinks. When that peer goes, another goes on from what the log says.

mod holding;
mod inputs;
mod logged;
mod set;
mod sinks;
mod status;
mod unsubscribes;

pub use holding::run;
pub use logged::{identity, key, settings};
pub use status::statuses;
