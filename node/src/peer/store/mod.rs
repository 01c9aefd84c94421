//! The data that lies beside the log: large feeds and checkpoints, each on three peers.

pub mod blobs;
mod checkpoint_copies;
mod checkpoints;
mod feed_copies;
mod feeds;
mod fetching;
pub mod messages;
mod part;
mod pins;
mod service;
mod stalls;

pub use blobs::Chunk;
pub use checkpoints::{MAX_PENDING, number_of, seed};
pub use feed_copies::keep as keep_feeds;
pub use feeds::{FeedName, Parts};
pub use part::Store;
pub use service::start;
