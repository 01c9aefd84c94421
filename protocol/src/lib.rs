//! Wire messages and protocol state machines of a rete mesh.
//!
//! Nothing here opens a socket, reads a clock or understands a rule. Time comes in as `now`, a
//! [`Duration`](std::time::Duration) since any fixed instant; `handle_*` methods take input and
//! `poll_*` methods drain output. A real peer and a simulator can therefore run the same code.
//!
//! | module | job |
//! | --- | --- |
//! | [`frame`] | versioned, length-prefixed CBOR on a byte stream |
//! | [`channel`] | FIFO, exactly-once delivery from one actor to another |
//! | [`exchange`] | all the channels of one peer, multiplexed by destination |
//! | [`state`] | what the mesh agrees on, and the commands that change it |
//! | [`liveness`] | heartbeats, and which peers seem to be gone |
//! | [`ring`] | the first placement of actors |
//! | [`voters`] | which members vote |

pub mod channel;
mod counters;
pub mod exchange;
pub mod frame;
mod ids;
pub mod liveness;
pub mod ring;
pub mod state;
pub mod voters;

pub use counters::Counters;
pub use ids::{ChannelId, MemberId, ProgramId};
