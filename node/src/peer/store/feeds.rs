//! The feeds beside the log that this peer has in memory: copies that it keeps for the mesh, and the parts that
//! were sent ahead for its actors.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use rete_protocol::ProgramId;
use rete_protocol::replicas::Blob;
use serde::{Deserialize, Serialize};

use super::blobs::Chunk;
use crate::peer::lock::lock;

/// What a feed is known by before it is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FeedName {
    pub(super) program: ProgramId,
    pub(super) version: u64,
    id: u64,
}

/// Parts of a feed, by their numbers.
pub type Parts = BTreeMap<u64, Bytes>;

#[derive(Default)]
pub struct FeedStore(pub(super) Mutex<BTreeMap<FeedName, Entry>>);

#[derive(Default)]
pub struct Entry {
    pub whole: Option<Chunk>,
    pub parts: Option<Parts>,
    /// Whether this peer keeps `whole` as a holder would.
    is_kept: bool,
    pub(super) has_file: bool,
    pub(super) was_in_log: bool,
    /// Since when it has been seen outside the log.
    pub(super) orphaned: Option<Duration>,
}

impl FeedName {
    pub fn of(program: ProgramId, blob: &Blob) -> Self {
        Self { program, version: blob.version, id: blob.id }
    }

    pub(super) fn file(self) -> String {
        format!("feed-{:x}-{:x}-{:x}", self.program.0, self.version, self.id)
    }

    pub(super) fn of_file(name: &str) -> Option<Self> {
        let numbers =
            name.strip_prefix("feed-")?.split('-').map(|it| u64::from_str_radix(it, 16).ok());
        let [program, version, id] = numbers.collect::<Option<Vec<_>>>()?[..] else { return None };
        Some(Self { program: ProgramId(program), version, id })
    }
}

impl Entry {
    /// Takes a sound copy. If the one that is kept differs, it is damaged, and has to be written again.
    pub fn replace_whole(&mut self, chunk: Chunk) {
        self.is_kept &= self.whole.as_ref().is_some_and(|it| it.digest == chunk.digest);
        self.whole = Some(chunk);
    }
}

impl FeedStore {
    pub fn with<T>(&self, name: FeedName, action: impl FnOnce(&mut Entry) -> T) -> T {
        action(lock(&self.0).entry(name).or_default())
    }

    /// The whole of a feed, if it is here and undamaged.
    pub fn whole(&self, program: ProgramId, blob: &Blob) -> Option<Chunk> {
        lock(&self.0)
            .get(&FeedName::of(program, blob))?
            .whole
            .clone()
            .filter(|it| it.digest == blob.digest)
    }

    pub(super) fn keeps(&self, program: ProgramId, blob: &Blob) -> bool {
        let is_kept = lock(&self.0).get(&FeedName::of(program, blob)).is_some_and(|it| it.is_kept);
        is_kept && self.whole(program, blob).is_some()
    }

    pub(super) fn add_copy(&self, name: FeedName, chunk: Chunk) {
        self.with(name, |entry| {
            (entry.whole, entry.is_kept, entry.has_file) = (Some(chunk), true, true)
        });
    }
}
