//! What a program remembers of each sender, so that a batch which is sent again is stored once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const MINUTE: i64 = 60_000_000_000;
/// The most entries for each [`Retention`]. No new sender is taken while there are as many.
pub const MAX_FEEDERS: usize = 1 << 22;

/// For how long after its latest batch a sender is remembered, at least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retention {
    /// Five minutes, for a request that only the peers themselves can repeat.
    #[serde(rename = "Brief")]
    Short,
    /// An hour.
    Long,
}

impl Retention {
    fn nanos(self) -> i64 {
        MINUTE * if self == Self::Short { 5 } else { 60 }
    }
}

/// A sender's own number for its next feed, and where the input ended after its last.
pub(crate) type Place = (u64, u64);

/// The senders of one [`Retention`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Feeders {
    /// Those of each minute, with the `age` at which that began. A copy of the replicated state shares them.
    minutes: VecDeque<(i64, Arc<BTreeMap<u64, Place>>)>,
    /// Time as the batches tell it. One moves it by a minute at most, as a peer's clock may be wrong.
    age: i64,
    latest_arrival: i64,
    /// Whether any sender has been forgotten.
    pub has_forgotten: bool,
}

impl Feeders {
    pub fn get(&self, feeder: u64) -> Option<Place> {
        self.minutes.iter().rev().find_map(|(_, senders)| senders.get(&feeder).copied())
    }

    pub fn len(&self) -> usize {
        self.minutes.iter().map(|(_, senders)| senders.len()).sum()
    }

    /// Lets the time of a batch pass, and forgets the senders whose retention is over.
    pub fn pass(&mut self, arrived: i64, retention: Retention) {
        let step = arrived.saturating_sub(self.latest_arrival);
        self.age += step.clamp(0, MINUTE);
        // A clock that was far ahead must not keep it full for ever.
        if step > 0 || self.len() >= MAX_FEEDERS {
            self.latest_arrival = arrived;
        }
        let oldest = self.age - retention.nanos() - MINUTE;
        while self.minutes.pop_front_if(|(began, _)| *began < oldest).is_some() {
            self.has_forgotten = true;
        }
    }

    pub fn insert(&mut self, feeder: u64, place: Place) {
        if self.minutes.back().is_none_or(|(began, _)| self.age - began >= MINUTE) {
            self.minutes.push_back((self.age, Arc::default()));
        }
        self.minutes
            .back_mut()
            .into_iter()
            .for_each(|(_, senders)| _ = Arc::make_mut(senders).insert(feeder, place));
    }
}
