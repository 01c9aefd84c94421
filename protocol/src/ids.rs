//! The names by which peers refer to each other, to programs and to channels.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One life of a peer. A process that starts without its former state is a new member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(pub u64);

impl MemberId {
    /// The id of the peer with this public identity. Deriving it means that an authenticated
    /// connection also proves which member is speaking.
    pub fn of(identity: &[u8]) -> Self {
        Self(hash64(&[identity]))
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A deployed program. Ids rise and are never used again, unlike names.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ProgramId(pub u64);

/// A one-way channel between two actors. It names no peer, so it stays valid if an actor moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ChannelId {
    /// The program of both actors.
    pub program: ProgramId,
    /// The actor that sends.
    pub from: u32,
    /// The actor that receives.
    pub to: u32,
}

/// The first 64 bits of the blake3 hash of the concatenated parts.
pub(crate) fn hash64(parts: &[&[u8]]) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part);
    }
    let mut first = [0; 8];
    hasher.finalize_xof().fill(&mut first);
    u64::from_be_bytes(first)
}
