//! The occurrences that wait at the operators of all event graphs of one actor.
//!
//! Each is on up to three lists, oldest first: those of its two keys, and that of its instance.
//! An N that `without` or `aperiodic*` must remember *trails* the Xs in their list, and leaves with the
//! last of those before it.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use rete_expr::collections::{NONE, Row, Slab, Table};
use rete_program::Operator;
use rete_value::Value;
use rete_value::pack::{packed, serialized_packed};
use rete_value::time::Stamp;
use serde::{Deserialize, Serialize};

use super::occurrence::{Event, Moment, Occurrence};
use crate::network::{EventNode, NodeId};
use crate::output::Position;

pub(super) type EntryId = u32;

#[derive(Clone, Copy)]
struct Link {
    list: u32,
    older: EntryId,
    newer: EntryId,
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
    links: smallvec::SmallVec<[Link; 3]>,
}

/// One side of one node, for one instance or for none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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
    fn owner(self) -> u64 {
        u64::from(self.instance) << 32 | u64::from(self.node << 7 | self.side)
    }

    fn all_of(instance: u32) -> Self {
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

/// Its oldest entry, its newest, and its length.
#[derive(Serialize, Deserialize)]
struct List(EntryId, EntryId, u32);

/// A place in a list. It stays valid if the entries that it has given are removed.
pub(super) struct Cursor {
    next: EntryId,
    list: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Queues {
    pub entries: Slab<Entry>,
    lists: Table<List>,
    pub last_serial: u64,
    heap_bytes: usize,
    /// For a timer that another shard's may tie with: where it was set in its round.
    pub causes: BTreeMap<EntryId, Position>,
    /// The entries that hold each event, once anything has asked for that.
    #[serde(skip)]
    holders: Option<BTreeSet<(Event, EntryId)>>,
}

impl Queues {
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.entries.bytes() + self.lists.bytes() + self.heap_bytes
    }

    #[inline]
    pub(super) fn holds(&self, id: EntryId, serial: u64) -> bool {
        self.entries.get(id).is_some_and(|entry| entry.serial == serial)
    }

    pub(super) fn add(&mut self, node: &EventNode, mut entry: Entry) -> EntryId {
        self.last_serial += 1;
        entry.serial = self.last_serial;
        entry.links.clear();
        self.heap_bytes += entry.occurrence.heap_bytes();
        if entry.label == 0 && !entry.trails {
            entry.label = entry.serial;
        }
        let (queue, trails, id) = (entry.queue, entry.trails, self.entries.add(entry));
        let by_third = Queue { side: BY_THIRD_KEY, ..queue };
        match node.operator {
            Operator::Plus(_) | Operator::At(_) => {}
            Operator::Without if trails => self.link(id, by_third, &node.third_key, None),
            Operator::Aperiodic { .. } if trails => {
                self.link(id, Queue { side: 0, ..queue }, &node.key, None)
            }
            Operator::Without | Operator::Aperiodic { .. } => {
                self.link(id, queue, &node.key, None);
                self.link(id, by_third, &node.third_key, None);
            }
            _ => {
                let time = self.entries[id].occurrence.shared_time(node, queue.side as usize);
                self.link(id, queue, &node.key, time);
            }
        }
        if queue.instance != NONE {
            self.link(id, Queue::all_of(queue.instance), &[], None);
        }
        if let Some(holders) = &mut self.holders {
            holders.extend(self.entries[id].occurrence.events.iter().map(|&event| (event, id)));
        }
        id
    }

    #[inline]
    fn link(&mut self, id: EntryId, queue: Queue, key: &[u32], time: Option<Value>) {
        let key = self.entries[id].occurrence.key(key).chain(&time);
        let list = self.lists.find_or_add(queue.owner(), key, || List(id, NONE, 0));
        let List(_, newest, len) = &mut self.lists[list];
        let older = std::mem::replace(newest, id);
        *len += 1;

        self.entries[id].links.push(Link { list, older, newer: NONE });
        if older != NONE {
            self.link_in(older, list).newer = id;
        }
    }

    #[inline]
    fn link_in(&mut self, id: EntryId, list: u32) -> &mut Link {
        self.entries[id]
            .links
            .iter_mut()
            .find(|link| link.list == list)
            .expect("the entry is on the list")
    }

    pub(super) fn remove(&mut self, id: EntryId) -> Entry {
        let entry = self.unlink(id);
        for link in entry.links.iter().filter(|link| link.older == NONE && link.newer != NONE) {
            while let Some(&Row(_, _, List(oldest, ..))) = self.lists.row(link.list)
                && self.entries[oldest].trails
                && self.entries[oldest].links[0].list == link.list
            {
                self.unlink(oldest);
            }
        }
        entry
    }

    #[inline]
    fn unlink(&mut self, id: EntryId) -> Entry {
        let entry = self.entries.remove(id);
        self.heap_bytes = self.heap_bytes.saturating_sub(entry.occurrence.heap_bytes());
        if !self.causes.is_empty() {
            self.causes.remove(&id);
        }
        for &Link { list, older, newer } in &entry.links {
            self.lists[list].2 -= 1;
            if self.lists[list].2 == 0 {
                self.lists.remove(list);
                continue;
            }
            match older {
                NONE => self.lists[list].0 = newer,
                _ => self.link_in(older, list).newer = newer,
            }
            match newer {
                NONE => self.lists[list].1 = older,
                _ => self.link_in(newer, list).older = older,
            }
        }
        if let Some(holders) = &mut self.holders {
            entry.occurrence.events.iter().for_each(|&event| _ = holders.remove(&(event, id)));
        }
        entry
    }

    /// The oldest entry of `queue` that has this key.
    #[inline]
    pub(super) fn oldest<'v>(
        &self,
        queue: Queue,
        key: impl Iterator<Item = &'v Value> + Clone,
    ) -> Cursor {
        let list = self.lists.find(queue.owner(), key);
        Cursor { next: list.map_or(NONE, |list| self.lists[list].0), list: list.unwrap_or(NONE) }
    }

    /// The newest entry of the list in which `cursor` starts, and the length of that.
    pub(super) fn newest(&self, cursor: &Cursor) -> Option<(EntryId, usize)> {
        self.lists.row(cursor.list).map(|row| (row.2.1, row.2.2 as usize))
    }

    #[inline]
    pub(super) fn next(&self, cursor: &mut Cursor) -> Option<EntryId> {
        let id = cursor.next;
        let mut links = self.entries.get(id)?.links.iter();
        cursor.next = links.find(|link| link.list == cursor.list).map_or(NONE, |link| link.newer);
        Some(id)
    }

    /// The oldest entry that any of `cursors` has yet to give.
    pub(super) fn next_of_all(&self, cursors: &mut [Cursor]) -> Option<EntryId> {
        let open = cursors.iter_mut().filter(|cursor| cursor.next != NONE);
        self.next(open.min_by_key(|cursor| self.entries[cursor.next].serial)?)
    }

    pub(super) fn rest(&self, mut cursor: Cursor) -> impl Iterator<Item = EntryId> {
        std::iter::from_fn(move || self.next(&mut cursor))
    }

    /// The Ns that trail the X `id` in the list that is its link number `link`.
    pub(super) fn trailing(&self, id: EntryId, link: usize) -> impl Iterator<Item = EntryId> {
        let Link { list, newer: next, .. } = self.entries[id].links[link];
        self.rest(Cursor { next, list }).filter(|&other| self.entries[other].trails)
    }

    /// Empties the list of `cursor`.
    pub(super) fn clear(&mut self, cursor: Cursor) {
        while let Some(&Row(_, _, List(oldest, ..))) = self.lists.row(cursor.list) {
            self.remove(oldest);
        }
    }

    pub(super) fn remove_instance(&mut self, instance: u32) {
        self.clear(self.oldest(Queue::all_of(instance), [].iter()));
    }

    /// The entries that hold an event from `first` to `last`, each with that event.
    pub(super) fn holders(&mut self, first: Event, last: Event) -> Vec<(Event, EntryId)> {
        let all = || {
            self.entries
                .iter()
                .flat_map(|(id, it)| it.occurrence.events.iter().map(move |&event| (event, id)))
        };
        let holders = self.holders.get_or_insert_with(|| all().collect());
        holders.range((first, 0)..=(last, NONE)).copied().collect()
    }
}
