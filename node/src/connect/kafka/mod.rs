//! Kafka, as a source and as a sink, on librdkafka.

mod client;
mod fetcher;
mod lanes;
mod producer;
mod source;
mod topic;

pub use producer::Producer;
pub use source::Consumer;
pub use topic::{PASSWORD_VARIABLE, Topic};
