//! When each event leaves memory.
//!
//! Events of one lifetime nearly always arrive in the order in which they expire, so each lifetime
//! has a plain queue. Only an event that is dated out of order goes on the heap.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use serde::{Deserialize, Serialize};

use super::LOOK_AHEAD;
use super::facts::FactId;
use crate::pack::{self, packed};

/// Ordered by time, then by arrival. The fact may have left since; its serial tells.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Due {
    pub time: i64,
    pub serial: u64,
    pub fact: FactId,
}

packed!(struct Due { time, serial, fact });

#[derive(Clone, Default, Serialize, Deserialize)]
struct Queue {
    #[serde(with = "pack::list")]
    entries: VecDeque<Due>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Expiry {
    queues: Vec<Queue>,
    out_of_order: BinaryHeap<Reverse<Due>>,
    /// The earliest of all, and its queue; a queue past the last is the heap.
    first: Option<(Due, usize)>,
}

impl Expiry {
    pub fn new(lifetimes: usize) -> Self {
        Self { queues: vec![Queue::default(); lifetimes], ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, lifetime: u32, due: Due) {
        let (queue, mut place) = (&mut self.queues[lifetime as usize].entries, lifetime as usize);
        if queue.back().is_none_or(|last| last.time <= due.time) {
            queue.push_back(due);
        } else {
            self.out_of_order.push(Reverse(due));
            place = self.queues.len();
        }
        if self.first.is_none_or(|(first, _)| due < first) {
            self.first = Some((due, place));
        }
    }

    /// Adds an entry of no lifetime.
    pub fn add_single(&mut self, due: Due) {
        self.out_of_order.push(Reverse(due));
        if self.first.is_none_or(|(first, _)| due < first) {
            self.first = Some((due, self.queues.len()));
        }
    }

    #[inline]
    pub fn next_time(&self) -> Option<i64> {
        self.first.map(|(due, _)| due.time)
    }

    /// Takes the earliest entry, if it is due at `time`. Gives a fact whose turn will soon come too.
    #[inline(always)]
    pub fn pop(&mut self, time: i64) -> Option<(Due, Option<FactId>)> {
        let (due, place) = self.first.filter(|(due, _)| due.time <= time)?;
        let ahead = match self.queues.get_mut(place) {
            Some(queue) => {
                queue.entries.pop_front().and(queue.entries.get(LOOK_AHEAD).map(|it| it.fact))
            }
            None => self.out_of_order.pop().and(None),
        };
        self.first = self.out_of_order.peek().map(|Reverse(due)| (*due, self.queues.len()));
        for (place, queue) in self.queues.iter().enumerate() {
            if let Some(&front) = queue.entries.front()
                && self.first.is_none_or(|(first, _)| front < first)
            {
                self.first = Some((front, place));
            }
        }
        Some((due, ahead))
    }
}
