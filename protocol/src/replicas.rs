//! Which members keep the data that lies beside the log: large feeds, and the parts of checkpoints.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::ids::hash64;
use crate::state::MeshState;
use crate::{Digest, MemberId};

/// How many members keep each piece of data, if there are so many. A mesh survives one loss fewer.
pub const COPIES: usize = 3;

/// The members that have a copy.
pub type Holders = BTreeSet<MemberId>;

/// A feed as the log has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum StoredFeed {
    /// Its bytes, as they are hardly more than a description would be.
    Inline(Bytes),
    /// Its description.
    Beside(Blob),
}

/// The description of a feed that lies beside the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    /// Tells it from all others, even from one with the same bytes.
    pub id: u64,
    /// The version of the mesh state before its copies were made; see [`MeshState::fence`].
    pub version: u64,
    /// Its hash.
    pub digest: Digest,
    /// Its length.
    pub bytes: usize,
    /// Whether parts of it were sent to the actors that need them.
    pub is_cut: bool,
    /// Who keeps it.
    pub holders: Holders,
}

impl StoredFeed {
    /// The length of the feed.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Beside(blob) => blob.bytes,
        }
    }

    /// Roughly what it takes in the log.
    pub fn weight(&self) -> usize {
        self.blob().map_or(self.bytes(), |_| 160)
    }

    /// Its description, if it lies beside the log.
    pub fn blob(&self) -> Option<&Blob> {
        if let Self::Beside(blob) = self { Some(blob) } else { None }
    }
}

/// The members that keep copies, in the order in which they are asked to keep the data that `seed` stands for.
/// Those of `first` lead, and the others follow by rendezvous hashing.
pub fn candidates(state: &MeshState, seed: u64, first: &[MemberId]) -> Vec<MemberId> {
    let working = state.members.iter().filter(|it| it.keeps_copies());
    let mut members = Vec::from_iter(working.map(|it| it.profile.id));
    members.sort_by_cached_key(|id| {
        (!first.contains(id), hash64(&[&seed.to_le_bytes(), &id.0.to_le_bytes()]))
    });
    members
}

/// Whether these copies outlast all losses that a mesh with these voters goes on through.
pub fn is_safe(holders: &Holders, voters: &[MemberId]) -> bool {
    match voters {
        [only] => holders.contains(only),
        _ => holders.len() >= COPIES.min(voters.len() / 2 + 1),
    }
}

/// The members that are to make a copy, because too few of its holders take work.
pub fn successors(state: &MeshState, seed: u64, holders: &Holders) -> Vec<MemberId> {
    let keeping = holders.iter().filter_map(|&id| state.member(id)).filter(|it| it.keeps_copies());
    let missing = COPIES.saturating_sub(keeping.count());
    let others = (missing > 0).then(|| candidates(state, seed, &[])).into_iter().flatten();
    others.filter(|id| !holders.contains(id)).take(missing).collect()
}
