//! MQTT, as a source and as a sink.

pub mod broker;
mod filters;
mod listen;
mod publisher;
mod session;
mod wire;

pub use filters::TopicFilter;
pub use publisher::Publisher;
pub use session::{Owner, Session};
