//! What has to be done at an instant: the one queue for expiries, windows and operators.
//!
//! The timers of one node nearly always come in order, so each node has a plain queue, its *lane*.
//! The heap holds only the first of each lane, and the few that come out of order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rete_value::pack::{self, packed};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A timer is not cancelled. Whoever gets it looks whether its item is still the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timer {
    pub time: i64,
    pub serial: u64,
    pub lane: u32,
    pub item: u32,
}

packed!(struct Timer { time, serial, lane, item });

#[derive(Clone, Default)]
pub(crate) struct Timers {
    lanes: Vec<VecDeque<Timer>>,
    /// The earliest, and the others that are not behind one in a lane. Each with whether it is in its lane.
    first: Option<(Timer, bool)>,
    heap: BinaryHeap<Reverse<(Timer, bool)>>,
    len: usize,
    /// How many the last sweep has left.
    swept: usize,
}

/// How many timers may come before the first sweep. Tests are short, and so sweep early.
const UNSWEPT: usize = if cfg!(debug_assertions) { 2 } else { 1 << 10 };

impl Timers {
    #[inline]
    pub fn add(&mut self, timer: Timer) {
        if self.lanes.len() <= timer.lane as usize {
            self.lanes.resize_with(timer.lane as usize + 1, VecDeque::new);
        }
        self.len += 1;
        let lane = &mut self.lanes[timer.lane as usize];
        match lane.back() {
            Some(last)
                if (last.time, last.serial, last.item)
                    <= (timer.time, timer.serial, timer.item) =>
            {
                lane.push_back(timer)
            }
            Some(_) => self.offer((timer, false)),
            None => {
                lane.push_back(timer);
                self.offer((timer, true));
            }
        }
    }

    /// Adds a timer at the time `now`. Whenever they have doubled, it drops the later ones whose item has
    /// gone, so that they follow the items and not the events.
    #[inline(always)]
    pub fn add_and_sweep(&mut self, timer: Timer, now: i64, is_live: impl Fn(&Timer) -> bool) {
        if self.len > UNSWEPT + 2 * self.swept {
            self.sweep(&|timer| timer.time <= now || is_live(timer));
        }
        self.add(timer);
    }

    #[cold]
    fn sweep(&mut self, stays: &dyn Fn(&Timer) -> bool) {
        let mut heads = std::mem::take(&mut self.heap).into_vec();
        heads.extend(self.first.take().map(Reverse));
        heads.retain(|Reverse((timer, is_in_lane))| !is_in_lane && stays(timer));
        self.len = heads.len();
        for lane in &mut self.lanes {
            lane.retain(stays);
            self.len += lane.len();
            heads.extend(lane.front().map(|&timer| Reverse((timer, true))));
        }
        (self.heap, self.swept) = (heads.into(), self.len);
        self.first = self.heap.pop().map(|Reverse(first)| first);
    }

    fn offer(&mut self, mut new: (Timer, bool)) {
        let Some(first) = &mut self.first else { return self.first = Some(new) };
        if new < *first {
            std::mem::swap(first, &mut new);
        }
        self.heap.push(Reverse(new));
    }

    #[inline(always)]
    pub fn first(&self) -> Option<&Timer> {
        self.first.as_ref().map(|(timer, _)| timer)
    }

    /// The time of the earliest, or the end of time.
    #[inline(always)]
    pub fn due(&self) -> i64 {
        self.first().map_or(i64::MAX, |timer| timer.time)
    }

    /// Takes the earliest timer, if it is due at `time`.
    #[inline(always)]
    pub fn pop(&mut self, time: i64) -> Option<Timer> {
        self.first().filter(|timer| timer.time <= time)?;
        self.pop_first()
    }

    #[inline]
    fn pop_first(&mut self) -> Option<Timer> {
        let (timer, leads) = self.first?;
        let lane = &mut self.lanes[timer.lane as usize];
        self.len -= 1;
        self.first = match lane.pop_front_if(|_| leads).and(lane.front()) {
            Some(&next) => match self.heap.peek_mut().filter(|other| other.0.0 < next) {
                Some(mut other) => Some(std::mem::replace(&mut other.0, (next, true))),
                None => Some((next, true)),
            },
            None => self.heap.pop().map(|Reverse(other)| other),
        };
        Some(timer)
    }

    /// The timer that has so many before it in its lane.
    #[inline]
    pub fn ahead(&self, lane: u32, count: usize) -> Option<&Timer> {
        self.lanes[lane as usize].get(count)
    }

    /// All of them, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &Timer> {
        let out_of_order =
            self.heap.iter().map(|it| &it.0).chain(&self.first).filter(|it| !it.1).map(|it| &it.0);
        self.lanes.iter().flatten().chain(out_of_order)
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.len * size_of::<Timer>()
    }
}

impl Serialize for Timers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        pack::list::serialize(self.iter(), serializer)
    }
}

impl<'de> Deserialize<'de> for Timers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (all, mut timers): (Vec<Timer>, _) =
            (pack::list::deserialize(deserializer)?, Self::default());
        all.into_iter().for_each(|timer| timers.add(timer));
        Ok(timers)
    }
}
