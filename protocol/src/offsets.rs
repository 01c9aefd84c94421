//! How far the partitions of a program's topics have been stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::state::{Outcome, Refusal};

/// For each subscription by its key, and each of its partitions, the next offset to read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offsets {
    next: BTreeMap<u64, BTreeMap<i32, i64>>,
    /// How often they have moved.
    revision: u64,
}

/// What a batch does to them, in one step with storing its feeds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advance {
    /// The revision that its reader went on from. A former reader's late batch has an old one, and is refused.
    pub from: u64,
    /// Subscriptions, partitions and their new offsets.
    pub to: Vec<(u64, i32, i64)>,
}

impl Offsets {
    /// The partitions of one subscription, each with its next offset.
    pub fn of_topic(&self, key: u64) -> impl Iterator<Item = (i32, i64)> {
        self.next.get(&key).into_iter().flatten().map(|(&partition, &next)| (partition, next))
    }

    /// How often they have moved.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn apply(&mut self, advance: &Advance) -> Outcome {
        if advance.from != self.revision {
            return Err(Refusal::Overtaken);
        }
        advance.to.iter().for_each(|&(key, partition, next)| {
            _ = self.next.entry(key).or_default().insert(partition, next)
        });
        self.revision += 1;
        Ok(())
    }
}
