//! What operators have to do at an instant.
//!
//! The alarms of one node nearly always come in order, so each node has a plain queue, its *lane*.
//! The heap holds only the first of each lane, and the few that come out of order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::pack::{self, packed, serialized_packed};

/// An alarm is never cancelled. Whoever gets it looks whether its item is still the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Alarm {
    pub time: i64,
    pub serial: u64,
    pub lane: u32,
    pub item: u32,
}

packed!(struct Alarm { time, serial, lane, item });
serialized_packed!(Alarm);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Lane(#[serde(with = "pack::list")] VecDeque<Alarm>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Timers {
    lanes: Vec<Lane>,
    /// Each with whether it is the first of its lane.
    heap: BinaryHeap<Reverse<(Alarm, bool)>>,
}

impl Timers {
    #[inline]
    pub fn add(&mut self, alarm: Alarm) {
        if self.lanes.len() <= alarm.lane as usize {
            self.lanes.resize_with(alarm.lane as usize + 1, Lane::default);
        }
        let Lane(lane) = &mut self.lanes[alarm.lane as usize];
        match lane.back() {
            Some(last) if *last <= alarm => lane.push_back(alarm),
            Some(_) => self.heap.push(Reverse((alarm, false))),
            None => {
                lane.push_back(alarm);
                self.heap.push(Reverse((alarm, true)));
            }
        }
    }

    #[inline]
    pub fn first(&self) -> Option<&Alarm> {
        self.heap.peek().map(|Reverse((alarm, _))| alarm)
    }

    /// Takes the earliest alarm, if it is due at `time`.
    #[inline(always)]
    pub fn pop(&mut self, time: i64) -> Option<Alarm> {
        self.first().filter(|alarm| alarm.time <= time)?;
        self.pop_first()
    }

    fn pop_first(&mut self) -> Option<Alarm> {
        let Reverse((alarm, leads)) = self.heap.pop()?;
        if leads {
            let Lane(lane) = &mut self.lanes[alarm.lane as usize];
            lane.pop_front();
            self.heap.extend(lane.front().map(|&next| Reverse((next, true))));
        }
        Some(alarm)
    }
}
