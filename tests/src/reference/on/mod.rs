//! Event patterns: `on`, its expression, and the detection of it.

mod expression;
mod occurrence;
mod pairing;
mod parse;
mod pass;
mod queues;
mod watch;

pub use parse::On;
pub use watch::Watch;
