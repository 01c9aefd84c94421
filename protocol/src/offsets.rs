//! How far the partitions of a program's topics have been stored, and how far in event time their readers have come.
//!
//! Several peers may each read some of the partitions. The gate takes them all as one source, which has come as far as
//! the slowest reader.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::state::{Outcome, Refusal};

/// The time before every other.
const NO_TIME: i64 = i64::MIN;

/// One of the readers that share the partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reader {
    /// Its number, from 0.
    pub index: u32,
    /// How many there are.
    pub count: u32,
}

impl Reader {
    /// The most readers of one program.
    pub const MOST: u32 = 16;
    /// The one that reads all.
    pub const ONLY: Self = Self { index: 0, count: 1 };

    /// Whether it reads this partition of the subscription with this key.
    pub fn reads(self, key: u64, partition: i32) -> bool {
        (key % u64::from(self.count) + u64::from(partition.unsigned_abs())) % u64::from(self.count)
            == u64::from(self.index)
    }
}

/// A subscription's key, and a partition of its topic.
pub type Partition = (u64, i32);

/// Where the partitions and their readers stand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offsets {
    /// The next offset to read, by subscription and partition.
    next: BTreeMap<u64, BTreeMap<i32, i64>>,
    /// For each reader, the time up to which it has stored the events of its partitions.
    #[serde(default)]
    watermarks: Vec<i64>,
    /// The greatest of those that there has been, and the greatest [`Advance::horizon`].
    #[serde(default)]
    latest: Option<i64>,
    #[serde(default)]
    told: Option<i64>,
}

/// What a batch does to them, in one step with storing its feeds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advance {
    /// For each partition, the offset that its reader went on from, and the new one. The batch is refused unless the
    /// first is still the stored one, so no record counts twice whoever else reads it.
    pub offsets: Vec<(Partition, Option<i64>, i64)>,
    /// Whose batch it is.
    pub reader: Reader,
    /// How far that reader has come with it.
    pub watermark: i64,
    /// How far it tells the gate that all have come.
    pub horizon: i64,
}

impl Offsets {
    /// The partitions of one subscription, each with its next offset.
    pub fn of_topic(&self, key: u64) -> impl Iterator<Item = (i32, i64)> {
        self.next.get(&key).into_iter().flatten().map(|(&partition, &next)| (partition, next))
    }

    /// The next offset of one partition.
    pub fn get(&self, (key, partition): Partition) -> Option<i64> {
        self.next.get(&key)?.get(&partition).copied()
    }

    /// The time that the slowest reader has reached.
    pub fn slowest(&self) -> i64 {
        self.watermarks.iter().copied().min().unwrap_or(NO_TIME)
    }

    /// The time that the fastest has reached.
    pub fn latest(&self) -> i64 {
        self.latest.unwrap_or(NO_TIME)
    }

    /// Among another number of readers, the partitions were dealt otherwise, so only the slowest says anything.
    fn watermarks_among(&self, count: u32) -> Vec<i64> {
        match self.watermarks.len() == count as usize {
            true => self.watermarks.clone(),
            false => vec![self.slowest(); count as usize],
        }
    }

    /// The time that one reader has reached.
    pub fn watermark(&self, reader: Reader) -> i64 {
        self.watermarks_among(reader.count)[reader.index as usize]
    }

    /// The time that all will have reached once `reader` has reached `watermark`.
    pub fn horizon(&self, reader: Reader, watermark: i64) -> i64 {
        let mut all = self.watermarks_among(reader.count);
        all[reader.index as usize] = watermark.max(all[reader.index as usize]);
        all.into_iter().min().unwrap_or(NO_TIME)
    }

    /// The time to which `reader` is to go on, if it can, even without records. Others wait for that. Batches that
    /// cross leave it to the first reader to tell that all have come equally far.
    pub fn goal(&self, reader: Reader) -> Option<i64> {
        let is_untold =
            reader.index == 0 && self.slowest() == self.latest() && self.told < self.latest;
        self.latest.filter(|&latest| self.watermark(reader) < latest || is_untold)
    }

    pub(crate) fn apply(&mut self, advance: &Advance) -> Outcome {
        let &Advance { ref offsets, reader, watermark, horizon } = advance;
        if offsets.iter().any(|&(partition, from, _)| self.get(partition) != from) {
            return Err(Refusal::Overtaken);
        }
        for &((key, partition), _, next) in offsets {
            self.next.entry(key).or_default().insert(partition, next);
        }
        self.watermarks = self.watermarks_among(reader.count);
        self.watermarks
            .get_mut(reader.index as usize)
            .into_iter()
            .for_each(|it| *it = watermark.max(*it));
        (self.latest, self.told) = (self.latest.max(Some(watermark)), self.told.max(Some(horizon)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_partition_has_one_reader() {
        for count in 1..=Reader::MOST {
            for partition in 0..40 {
                let reads = |&index: &u32| Reader { index, count }.reads(u64::MAX, partition);
                assert_eq!((0..count).filter(reads).count(), 1);
            }
        }
    }

    #[test]
    fn the_horizon_is_that_of_the_slowest_reader_however_the_partitions_are_dealt() {
        let ([a, b], mut offsets) =
            ([0, 1].map(|index| Reader { index, count: 2 }), Offsets::default());
        let advance = |offsets: &Offsets, reader: Reader, from, watermark| Advance {
            offsets: vec![((7, reader.index as i32), from, watermark)],
            reader,
            watermark,
            horizon: offsets.horizon(reader, watermark),
        };
        // Each is made before the other is stored.
        let crossing = [advance(&offsets, a, None, 9), advance(&offsets, b, None, 9)];
        crossing
            .iter()
            .for_each(|it| assert_eq!((it.horizon, offsets.apply(it)), (NO_TIME, Ok(()))));
        assert_eq!([a, b].map(|it| offsets.goal(it)), [Some(9), None]);
        assert_eq!(offsets.apply(&crossing[0]), Err(Refusal::Overtaken));

        offsets.apply(&advance(&offsets, a, Some(9), 20)).unwrap();
        assert_eq!([a, b].map(|it| offsets.goal(it)), [None, Some(20)]);
        assert_eq!(
            [offsets.horizon(a, 30), offsets.horizon(b, 15), offsets.horizon(b, 30)],
            [9, 15, 20]
        );
        assert_eq!(offsets.watermark(Reader { index: 0, count: 3 }), 9);
        assert_eq!(offsets.goal(Reader::ONLY), Some(20));
    }
}
