//! Kafka, as a source and as a sink, on librdkafka.

#[cfg(feature = "kafka")]
mod client;
#[cfg(feature = "kafka")]
mod fetcher;
#[cfg(feature = "kafka")]
mod lanes;
#[cfg(feature = "kafka")]
mod producer;
#[cfg(feature = "kafka")]
mod source;
mod topic;

pub use topic::{PASSWORD_VARIABLE, Topic};

#[cfg(feature = "kafka")]
pub use {producer::Producer, source::Consumer};
