//! An occurrence that waits, and the name of the queue in which it does.

use rete_expr::collections::NONE;
use rete_value::pack::{packed, serialized_packed};
use rete_value::time::Stamp;

use super::occurrence::{Moment, Occurrence};
use crate::network::NodeId;

pub(super) type EntryId = u32;

#[derive(Clone, Copy)]
pub(super) struct Link {
    pub list: u32,
    pub older: EntryId,
    pub newer: EntryId,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub serial: u64,
    /// When it began to wait.
    pub round: Stamp,
    pub queue: Queue,
    pub occurrence: Occurrence,
    /// When its timer is due, if it has one.
    pub due: i64,
    pub trails: bool,
    /// The first serial of an X. An N that belongs to one X alone has the same.
    pub label: u64,
    /// An N ended then that forbids every later Y.
    pub forbidden: Moment,
    pub links: smallvec::SmallVec<[Link; 1]>,
}

/// One side of one node, for one instance or for none.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Queue {
    pub instance: u32,
    pub node: NodeId,
    pub side: u32,
}

packed!(struct Link { list, older, newer });
packed!(struct Queue { instance, node, side });
packed!(struct Entry { serial, round, queue, occurrence, due, trails, label, forbidden, links });
serialized_packed!(Entry);

/// In place of a side: the first operand, by the key that it shares with the third.
pub(super) const BY_THIRD_KEY: u32 = 127;

impl Queue {
    #[inline]
    pub(super) fn owner(self) -> u64 {
        u64::from(self.instance) << 32 | u64::from(self.node << 7 | self.side)
    }

    pub(super) fn of_owner(owner: u64) -> Self {
        Self {
            instance: (owner >> 32) as u32,
            node: owner as u32 >> 7,
            side: owner as u32 & BY_THIRD_KEY,
        }
    }

    pub(super) fn all_of(instance: u32) -> Self {
        Self { instance, node: NONE, side: BY_THIRD_KEY }
    }
}

impl Entry {
    pub(super) fn new(queue: Queue, occurrence: Occurrence) -> Self {
        Self {
            serial: 0,
            round: Stamp::FIRST,
            queue,
            occurrence,
            due: i64::MAX,
            trails: false,
            label: 0,
            forbidden: Moment::NEVER,
            links: Default::default(),
        }
    }
}
