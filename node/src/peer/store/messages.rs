//! What peers ask of each other about feeds and checkpoints.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use rete_protocol::{Digest, Epoch, MemberId};
use serde::{Deserialize, Serialize};

use super::feeds::{FeedName, Parts};
use crate::peer::net::rpc::{Lane, Message, TRANSFER_TIMEOUT};

/// Send the length of this chunk, and some of its bytes from this offset.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadRange(pub Digest, pub u64);

impl Message for ReadRange {
    type Reply = (u64, Bytes);
    const NAME: &str = "range";

    fn lane(&self) -> Lane {
        Lane::Bulk
    }

    fn reply_payloads((_, bytes): &mut Self::Reply) -> Vec<&mut Bytes> {
        vec![bytes]
    }
}

/// Keep a copy of these feeds.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeepFeeds(pub Vec<(FeedName, Bytes)>);

impl Message for KeepFeeds {
    type Reply = ();
    const NAME: &str = "keep-feeds";

    fn lane(&self) -> Lane {
        Lane::Input
    }

    fn payloads(&mut self) -> Vec<&mut Bytes> {
        self.0.iter_mut().map(|(_, bytes)| bytes).collect()
    }
}

/// Your actors will want these parts of feeds.
#[derive(Clone, Serialize, Deserialize)]
pub struct FeedParts(pub Vec<(FeedName, Parts)>);

impl Message for FeedParts {
    type Reply = ();
    const NAME: &str = "feed-parts";

    fn lane(&self) -> Lane {
        Lane::Input
    }

    fn payloads(&mut self) -> Vec<&mut Bytes> {
        self.0.iter_mut().flat_map(|(_, parts)| parts.values_mut()).collect()
    }
}

/// Keep these parts of the checkpoint with this number.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeepParts {
    pub epoch: Epoch,
    pub number: u64,
    /// Each has its actor, its chunks and the peer that has them.
    pub parts: Vec<(u32, Vec<Digest>, MemberId)>,
    pub pace: Pace,
}

/// How a checkpoint is copied.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pace {
    /// At once, as something waits for it.
    Fast,
    /// With pauses, beside a program that runs.
    Slow,
}

impl Message for KeepParts {
    type Reply = ();
    const NAME: &str = "keep-parts";

    fn patience(&self) -> Duration {
        TRANSFER_TIMEOUT
    }
}

/// Keep those of these chunks that you have, for the backup or restore with this ticket.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pin(pub u64, pub Vec<Digest>);

impl Message for Pin {
    type Reply = ();
    const NAME: &str = "pin";
}

/// Keep this chunk for the restore with this ticket.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stash(pub u64, pub Bytes);

impl Message for Stash {
    type Reply = ();
    const NAME: &str = "stash";

    fn lane(&self) -> Lane {
        Lane::Bulk
    }

    fn payloads(&mut self) -> Vec<&mut Bytes> {
        vec![&mut self.1]
    }
}

/// Which chunks do you keep for it?
#[derive(Clone, Serialize, Deserialize)]
pub struct Pinned(pub u64);

impl Message for Pinned {
    type Reply = BTreeSet<Digest>;
    const NAME: &str = "pinned";
}

/// The backup with this ticket is over.
#[derive(Clone, Serialize, Deserialize)]
pub struct Unpin(pub u64);

impl Message for Unpin {
    type Reply = ();
    const NAME: &str = "unpin";
}
