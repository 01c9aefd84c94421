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
//! | [`chaos`] | faults on purpose, on those channels |
//! | [`router`] | messages between actors wherever they are, and the protocol that moves one |
//! | [`state`] | what the mesh agrees on, and the commands that change it |
//! | [`replicated`] | that state together with the input of each program |
//! | [`replicas`] | which members keep the data that lies beside the log |
//! | [`balance`] | which actors should move, which shards should split or merge, and why |
//! | [`liveness`] | heartbeats, and which peers seem to be gone |
//! | [`ring`] | the first placement of actors |
//! | [`voters`] | which members vote |

pub mod balance;
pub mod bookmarks;
pub mod channel;
pub mod chaos;
mod counters;
pub mod exchange;
pub mod feeders;
pub mod frame;
mod ids;
pub mod liveness;
mod migrate;
pub mod offsets;
pub mod replicas;
pub mod replicated;
pub mod ring;
pub mod router;
pub mod state;
pub mod voters;

pub use counters::Counters;
pub use ids::{ChannelId, Digest, Epoch, MemberId, ProgramId};

/// A mistake that the simulator plants, to show that its checks would find it.
///
/// Without the feature `planted-bugs` it has no variants, and the code of the mistakes is not compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// Predecessors go on sending to an actor that is moving.
    #[cfg(feature = "planted-bugs")]
    NoBuffering,
    /// A receiver delivers a segment that it has delivered before.
    #[cfg(feature = "planted-bugs")]
    NoDuplicateCheck,
    /// A receiver delivers a message, and so its frontier, before an earlier one that is late.
    #[cfg(feature = "planted-bugs")]
    FrontierOvertakes,
    /// A feed is acknowledged while its only copy is in the memory of the peer that took it.
    #[cfg(feature = "planted-bugs")]
    EarlyAcknowledgement,
    /// After a split or a merge, a shard lacks the state of some of its key groups.
    #[cfg(feature = "planted-bugs")]
    LostKeyGroups,
    /// After a split or a merge, a shard also has the state of key groups that another owns.
    #[cfg(feature = "planted-bugs")]
    DoubledKeyGroups,
}
