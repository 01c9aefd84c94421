//! FIFO, exactly-once delivery over a network that loses, repeats and reorders.
//!
//! A [`Sender`] cuts payloads into numbered segments and keeps each until the [`Receiver`] has
//! confirmed it. Of a payload that may be lost, it sends a substitute in place of a missing segment.
//!
//! Silence alone never causes a resend, because a busy receiver is silent too. Every transmission
//! has a rising *serial* number, and a confirmation repeats the highest serial seen. A segment is sent again
//! only when a later serial has arrived and it has not. When confirmations stay away, the sender
//! spends a serial on an empty probe, with exponential back-off, to get that evidence. Only on a channel
//! that has lately lost a segment does it send the oldest ones again at once.

mod receiver;
mod sender;

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use receiver::Receiver;
pub use sender::Sender;

/// The most payload bytes in one segment.
pub const MAX_SEGMENT: usize = 128 << 10;
/// The most bytes in one payload.
pub const MAX_PAYLOAD: usize = 1 << 30;
/// The most bytes that a sender keeps. The program's credit holds it far below this.
pub const MAX_BACKLOG: usize = 2 << 30;
/// The most segments in flight past the first unconfirmed one, which is included.
pub const WINDOW_SEGMENTS: usize = 1024;
/// The most bytes in those segments.
pub const WINDOW_BYTES: usize = 4 << 20;
/// How long a sender waits for a confirmation before it probes. Each further wait is half
/// as long again.
pub const FIRST_PROBE: Duration = Duration::from_millis(10);
/// The first wait on a peer that has seen no loss lately. Confirmations then have time to share a write.
pub const PATIENT_PROBE: Duration = Duration::from_millis(200);

/// The longest wait between probes.
pub const LONGEST_PROBE: Duration = Duration::from_secs(1);

/// What a channel carries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payload {
    /// A message between actors.
    Data(Bytes),
    /// Nothing follows until the move with this number is committed or aborted.
    Marker(u64),
}

/// What the bytes of a [`Segment`] are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// Part of a [`Payload::Data`].
    Data,
    /// What to deliver in place of the whole payload that this segment belonged to.
    Substitute,
    /// Empty: the segment is a [`Payload::Marker`].
    Marker(u64),
}

/// What the two ends of a channel say to each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Unnamed", into = "Unnamed")]
pub enum Packet {
    /// Part of a payload, from the sender.
    Segment(Segment),
    /// A request for a confirmation, from the sender. It holds its serial.
    Probe(u64),
    /// What has arrived, from the receiver.
    Confirmation(Confirmation),
}

/// A packet on the wire, without the names of its fields.
#[derive(Serialize, Deserialize)]
enum Unnamed {
    S(u64, u64, bool, Content, Bytes),
    P(u64),
    C(u64, Vec<Range<u64>>, u64),
}

impl From<Unnamed> for Packet {
    fn from(packet: Unnamed) -> Self {
        match packet {
            Unnamed::S(sequence, serial, last, content, bytes) => {
                Self::Segment(Segment { sequence, serial, last, content, bytes })
            }
            Unnamed::P(serial) => Self::Probe(serial),
            Unnamed::C(next, ahead, serial) => {
                Self::Confirmation(Confirmation { next, ahead, serial })
            }
        }
    }
}

impl From<Packet> for Unnamed {
    fn from(packet: Packet) -> Self {
        match packet {
            Packet::Segment(it) => Self::S(it.sequence, it.serial, it.last, it.content, it.bytes),
            Packet::Probe(serial) => Self::P(serial),
            Packet::Confirmation(it) => Self::C(it.next, it.ahead, it.serial),
        }
    }
}

impl Packet {
    /// Roughly the bytes that this takes on the wire or in memory, for the limits of queues.
    pub fn weight(&self) -> usize {
        const ENVELOPE: usize = 96;
        ENVELOPE
            + match self {
                Self::Segment(segment) => segment.bytes.len(),
                Self::Probe(_) => 0,
                Self::Confirmation(confirmation) => 32 * confirmation.ahead.len(),
            }
    }
}

/// Up to [`MAX_SEGMENT`] bytes of one payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Its place in the channel, from 0.
    pub sequence: u64,
    /// The number of this transmission, from 1. A resend has a new serial.
    pub serial: u64,
    /// Whether the payload ends here.
    pub last: bool,
    /// What its bytes are.
    pub content: Content,
    /// The data.
    pub bytes: Bytes,
}

/// All that a receiver has, so any one confirmation makes up for the loss of earlier ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Confirmation {
    /// Every segment before this one has arrived.
    pub next: u64,
    /// Later segments that have arrived too.
    pub ahead: Vec<Range<u64>>,
    /// The highest serial that has arrived.
    pub serial: u64,
}

/// A limit was passed. The channel cannot keep its promise, so its program must end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChannelError {
    /// One payload is over [`MAX_PAYLOAD`].
    #[error(
        "one message between actors is over {} MiB; make each step assert or print less",
        MAX_PAYLOAD >> 20
    )]
    Payload,
    /// The sender would keep more than [`MAX_BACKLOG`].
    #[error(
        "over {} MiB wait to go from one actor to another; make each step assert or print less",
        MAX_BACKLOG >> 20
    )]
    Backlog,
}
