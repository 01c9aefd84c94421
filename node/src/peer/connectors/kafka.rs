//! Where one reader of Kafka stands, and what that means for the batches that it stores.

use std::collections::{BTreeMap, VecDeque};

use rete_dataflow::Horizon;
use rete_protocol::offsets::{Advance, Offsets, Partition, Reader};

use crate::connect::Delivery;

/// A reader waits while more of its records than this wait for a slower one.
const MAX_AHEAD: usize = 1 << 16;

pub struct Position {
    reader: Reader,
    /// The offsets that it began with, and those that it has stored since.
    start: Offsets,
    stored: BTreeMap<Partition, i64>,
    watermark: i64,
    /// Its batches that may wait for a slower reader: the watermark and the records of each.
    ahead: VecDeque<(i64, usize)>,
}

impl Position {
    pub fn new(reader: Reader, start: Offsets) -> Self {
        Self {
            reader,
            watermark: start.watermark(reader),
            start,
            stored: BTreeMap::new(),
            ahead: VecDeque::new(),
        }
    }

    fn offset(&self, partition: Partition) -> Option<i64> {
        self.stored.get(&partition).copied().or_else(|| self.start.get(partition))
    }

    /// Whether `logged` still has it where it was, in the partitions of `deliveries`.
    pub fn is_at(&self, logged: &Offsets, deliveries: &[Delivery]) -> bool {
        let mut partitions = deliveries.iter().flat_map(|it| &it.offsets).map(|it| (it.0, it.1));
        partitions.all(|it| logged.get(it) == self.offset(it))
    }

    /// Whether it should wait for a slower reader.
    pub fn is_far_ahead(&self, logged: &Offsets) -> bool {
        let horizon = logged.horizon(self.reader, self.watermark);
        self.ahead.iter().filter(|it| it.0 > horizon).map(|it| it.1).sum::<usize>() > MAX_AHEAD
    }

    /// What storing `deliveries` does, whose events go up to the time `latest`; and what their feed is to say.
    pub fn advance(
        &self,
        logged: &Offsets,
        deliveries: &[Delivery],
        latest: Option<i64>,
    ) -> (Advance, Horizon) {
        let offsets = deliveries.iter().flat_map(|it| &it.offsets);
        let offsets =
            BTreeMap::from_iter(offsets.map(|&(key, partition, next)| ((key, partition), next)));
        let offsets = offsets
            .into_iter()
            .map(|(partition, next)| (partition, self.offset(partition), next))
            .collect();
        let watermark = deliveries
            .iter()
            .filter_map(|it| it.reached)
            .chain(latest)
            .fold(self.watermark, i64::max);
        let (reader, horizon) = (self.reader, logged.horizon(self.reader, watermark));
        // With no reader behind another, nothing need wait, whatever time the gate finds in it.
        let time = if horizon >= watermark.max(logged.latest()) { i64::MAX } else { horizon };
        (
            Advance { offsets, reader, watermark, horizon },
            Horizon { reader: reader.index as u16, time },
        )
    }

    /// Notes that a batch with so many `records` has been stored.
    pub fn note(&mut self, advance: &Advance, records: usize) {
        self.stored.extend(advance.offsets.iter().map(|&(partition, _, next)| (partition, next)));
        self.watermark = advance.watermark;
        self.ahead.push_back((advance.watermark, records));
        self.ahead.retain(|&(time, records)| time > advance.horizon && records > 0);
    }
}
