//! What format version 1 stored in other ways.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::feeders::Place;
use crate::replicas::Holders;
use crate::state::{Checkpoint, Part};

const REMEMBERED: usize = 4096;

/// It remembered a fixed number of senders. Its batches, which name no retention, must be taken or refused just
/// as they were then, or the feeds would get other numbers than its checkpoints know them by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct FirstFeeders(BTreeMap<u64, Feeder>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Feeder {
    next: u64,
    seen: u64,
}

impl FirstFeeders {
    pub fn get(&self, feeder: u64) -> Option<Place> {
        self.0.get(&feeder).map(|it| (it.next, it.seen))
    }

    pub fn insert(&mut self, feeder: u64, (next, seen): Place) {
        self.0.insert(feeder, Feeder { next, seen });
        if self.0.len() > REMEMBERED
            && let Some((&silent, _)) = self.0.iter().min_by_key(|(_, feeder)| feeder.seen)
        {
            self.0.remove(&silent);
        }
    }
}

/// A checkpoint of either version. In the first, each holder had all its parts.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct AnyCheckpoint {
    number: u64,
    feeds: u64,
    drained: bool,
    saved: Vec<Part>,
    waiting: Vec<u64>,
    frontier: Option<bytes::Bytes>,
    can_regroup: bool,
    is_base: bool,
    bytes: u64,
    parts: Vec<Vec<Digest>>,
    holders: Holders,
}

impl From<AnyCheckpoint> for Checkpoint {
    fn from(mut stored: AnyCheckpoint) -> Self {
        for chunks in stored.parts {
            let (bytes, holders) = (std::mem::take(&mut stored.bytes), stored.holders.clone());
            stored.saved.push(Part { chunks, bytes, holders, shard: None });
        }
        let AnyCheckpoint {
            number, feeds, drained, waiting, frontier, can_regroup, is_base, ..
        } = stored;
        Self {
            number,
            feeds,
            drained,
            parts: stored.saved,
            waiting,
            frontier,
            can_regroup,
            is_base,
        }
    }
}
