//! The names by which peers refer to each other, to programs and to channels.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One incarnation of a peer. A process that starts without its former state is a new member.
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

/// One start of a program. Each loss of a peer that held part of it begins a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Epoch {
    /// The program.
    pub program: ProgramId,
    /// The version of the mesh state in which it began.
    pub number: u64,
}

/// A one-way channel between two actors, for as long as both stay where they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Unnamed", into = "Unnamed")]
pub struct ChannelId {
    /// The program of both actors.
    pub program: ProgramId,
    /// The actor that sends.
    pub from: u32,
    /// The actor that receives.
    pub to: u32,
    /// The number of the latest move of either, or of the epoch. It only ever rises.
    pub generation: u64,
}

/// A channel on the wire, where the names of its fields would take more than their values.
type Unnamed = (ProgramId, u32, u32, u64);

impl From<Unnamed> for ChannelId {
    fn from((program, from, to, generation): Unnamed) -> Self {
        Self { program, from, to, generation }
    }
}

impl From<ChannelId> for Unnamed {
    fn from(ChannelId { program, from, to, generation }: ChannelId) -> Self {
        (program, from, to, generation)
    }
}

/// The blake3 hash by which a chunk of saved state is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl Digest {
    /// The digest of these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self(*blake3::hash(bytes).as_bytes())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from_bytes(self.0).fmt(f)
    }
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
