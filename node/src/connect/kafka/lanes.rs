//! Merges the partitions of all topics by event time. Each has a watermark: the time of its latest record.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rete_dataflow::time::{NO_TIME, SECOND};
use tokio::time::Instant;

/// A partition that has been read to its end holds back past events for this long after its last record.
const SILENCE: Duration = Duration::from_secs(5);
/// An event of the last so many nanoseconds is live. It waits for no such partition, as the lateness covers those.
const NEAR: i64 = 60 * SECOND;

struct Lane<T> {
    /// Each with its time and its bytes.
    waiting: VecDeque<(i64, usize, T)>,
    bytes: usize,
    watermark: i64,
    /// How many records the broker has that have not been fetched.
    lag: u64,
    heard: Instant,
}

/// The number of an input, and a partition of its topic.
pub type LaneId = (usize, i32);

pub struct Lanes<T> {
    lanes: BTreeMap<LaneId, Lane<T>>,
    /// The inputs whose brokers cannot be heard, so that anything may be still to come.
    pub unheard: BTreeSet<usize>,
    /// What is to go once all have passed the time that another reader has reached.
    marker: Option<(i64, T)>,
    /// When a record last came, and when one came after a silence of all.
    latest: Instant,
    began: Instant,
}

impl<T> Lanes<T> {
    pub fn new(inputs: impl Iterator<Item = usize>, now: Instant) -> Self {
        Self {
            lanes: BTreeMap::new(),
            unheard: inputs.collect(),
            marker: None,
            latest: now,
            began: now,
        }
    }

    fn lane(&mut self, id: LaneId, now: Instant) -> &mut Lane<T> {
        self.lanes.entry(id).or_insert(Lane {
            waiting: VecDeque::new(),
            bytes: 0,
            watermark: NO_TIME,
            lag: 0,
            heard: now,
        })
    }

    fn note_record(&mut self, now: Instant) {
        if now.duration_since(std::mem::replace(&mut self.latest, now)) >= SILENCE {
            self.began = now;
        }
    }

    /// Lets `marker` stand for a record that another reader has. It takes the place of an earlier one.
    pub fn follow(&mut self, time: i64, marker: T, now: Instant) {
        self.note_record(now);
        self.marker = Some((time, marker));
    }

    /// A record without a time stands behind the one before it.
    pub fn push(&mut self, id: LaneId, time: Option<i64>, bytes: usize, record: T, now: Instant) {
        self.note_record(now);
        let lane = self.lane(id, now);
        (lane.watermark, lane.bytes, lane.heard) =
            (time.unwrap_or(lane.watermark), lane.bytes + bytes, now);
        lane.waiting.push_back((lane.watermark, bytes, record));
    }

    /// Notes what the broker has left. Gives whether the lane has its share of `room` bytes, and is not to be fetched.
    pub fn note(&mut self, id: LaneId, lag: u64, room: usize, now: Instant) -> bool {
        let share = room / self.lanes.len().max(1);
        let lane = self.lane(id, now);
        let is_full = lane.bytes > share;
        (lane.lag, lane.heard) = (lag, if is_full { now } else { lane.heard });
        is_full
    }

    /// Notes that the broker of `input` answers again. Its producers may need a moment too.
    pub fn hear(&mut self, input: usize, now: Instant) {
        self.began = if self.unheard.remove(&input) { now } else { self.began };
    }

    /// The records of `input` that have not been passed on.
    pub fn lag(&self, input: usize) -> u64 {
        self.lanes
            .range((input, 0)..=(input, i32::MAX))
            .map(|(_, it)| it.lag + it.waiting.len() as u64)
            .sum()
    }

    /// The earliest record, unless a partition may still bring an earlier one. `wall` is the wall time.
    pub fn pop(&mut self, now: Instant, wall: i64) -> Option<T> {
        let heads =
            self.lanes.iter().filter_map(|(&id, it)| Some((it.waiting.front()?.0, Some(id))));
        let heads = heads.chain(self.marker.as_ref().map(|it| (it.0, None)));
        let (time, id) = heads.min().filter(|it| it.0 == NO_TIME || self.unheard.is_empty())?;
        let holds = |lane: &Lane<T>| {
            let is_awaited =
                lane.lag > 0 || time < wall - NEAR && now < lane.heard.max(self.began) + SILENCE;
            lane.waiting.is_empty() && lane.watermark < time && is_awaited
        };
        if self.lanes.values().any(holds) {
            return None;
        }
        let Some(id) = id else { return self.marker.take().map(|it| it.1) };
        let lane = self.lanes.get_mut(&id)?;
        lane.waiting.pop_front().map(|(_, bytes, record)| {
            lane.bytes -= bytes;
            record
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_wait_for_a_partition_that_lags_and_past_ones_also_for_one_that_is_quiet() {
        let (start, wall) = (Instant::now(), 1000 * SECOND);
        let mut lanes = Lanes::new(0..1, start);
        let taken = |lanes: &mut Lanes<i64>, now| {
            Vec::from_iter(std::iter::from_fn(|| lanes.pop(now, wall)))
        };
        for (partition, time) in [(0, 1), (0, 4), (1, 2), (0, 9), (1, 5)] {
            lanes.push((0, partition), Some(time), 1, time, start);
        }
        assert_eq!(taken(&mut lanes, start), [0; 0]);
        lanes.hear(0, start);
        assert_eq!(taken(&mut lanes, start), [1, 2, 4, 5]);
        lanes.note((0, 1), 3, 100, start);
        assert_eq!((taken(&mut lanes, start + 2 * SILENCE), lanes.lag(0)), (vec![], 4));
        lanes.note((0, 1), 0, 100, start);
        assert_eq!(taken(&mut lanes, start + SILENCE), [9]);
        lanes.push((0, 0), Some(wall), 1, wall, start + SILENCE);
        assert_eq!(taken(&mut lanes, start + SILENCE), [wall]);

        lanes.follow(wall + 1, -1, start + SILENCE);
        lanes.note((0, 1), 1, 100, start + SILENCE);
        assert_eq!(taken(&mut lanes, start + SILENCE), [0; 0]);
        lanes.note((0, 1), 0, 100, start + SILENCE);
        assert_eq!(taken(&mut lanes, start + SILENCE), [-1]);
    }
}
