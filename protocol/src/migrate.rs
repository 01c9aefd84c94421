//! The senders of format version 1.
//!
//! It remembered a fixed number of them. Its batches, which name no retention, must be taken or refused just
//! as they were then, or the feeds would get other numbers than its checkpoints know them by.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::feeders::Place;

const REMEMBERED: usize = 4096;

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
