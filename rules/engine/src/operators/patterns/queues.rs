//! The occurrences that wait at the operators of all event graphs of one actor.
//!
//! Each is on up to three lists, oldest first: those of its two keys, and that of its instance.
//! An N that `without` or `aperiodic*` must remember *trails* the Xs in their list, and leaves with the
//! last of those before it.
//!
//! Once many wait, short lists without timers are packed. One is unpacked when its key is looked up.

use crate::timers::Timer;
use rete_expr::collections::prefetch;
use std::collections::{BTreeMap, BTreeSet};

use rete_expr::collections::{NONE, PackedTable, Row, Slab, Table};
use rete_program::{Context, Operator};
use rete_value::Value;
use serde::{Deserialize, Serialize};

use super::entry::{BY_THIRD_KEY, Entry, EntryId, Link, Queue};
use super::idle::{Idle, is_idle};
use super::occurrence::Event;
use crate::network::{EventNode, NodeId};
use crate::operators::UNPACKED;
use crate::output::Position;

/// The longest list that is packed, as one event may have to unpack it.
const MAX_PACKED: u32 = 16;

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
    packed: PackedTable,
    /// How many entries the last packing has left.
    #[serde(skip)]
    unpackable: usize,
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
        self.entries.bytes() + self.lists.bytes() + self.packed.bytes() + self.heap_bytes
    }

    /// Packs what it can, if the entries have grown enough. Their ids change, so none may be held.
    #[inline]
    pub(super) fn pack_if_due(&mut self, nodes: &[EventNode]) {
        if self.entries.len() > UNPACKED + 2 * self.unpackable && self.holders.is_none() {
            self.pack(nodes);
        }
    }

    #[cold]
    fn pack(&mut self, nodes: &[EventNode]) {
        // Using up a twin asks for its holders in the middle of a pass, where unpacking would reuse held ids.
        if nodes.iter().any(|node| node.twins && node.context.uses_up()) {
            return self.unpackable = self.entries.len();
        }
        let is_packable = |&Row(owner, _, List(oldest, _, len)): &Row<List>, list| {
            let Some(node) = nodes.get(Queue::of_owner(owner).node as usize) else { return false };
            let keeps_few = match node.operator {
                Operator::Pair(_) | Operator::Any(_) => node.context != Context::Unrestricted,
                operator => matches!(operator, Operator::Repeat { .. }),
            };
            let mut entries = self.rest(Cursor { next: oldest, list }).map(|id| &self.entries[id]);
            keeps_few
                && node.within.is_none()
                && len <= MAX_PACKED
                && entries.all(|it| it.links.len() == 1 && is_idle(it))
        };
        let lists = self.lists.iter().filter(|(list, row)| is_packable(row, *list));
        for (list, owner, oldest) in Vec::from_iter(lists.map(|(list, row)| (list, row.0, row.2.0)))
        {
            let key = self.lists.key(list).to_vec();
            let ids = Vec::from_iter(self.rest(Cursor { next: oldest, list }));
            let entries = Vec::from_iter(ids.into_iter().map(|id| Idle(self.unlink(id))));
            self.packed.insert(owner, &key, &entries);
        }
        self.unpackable = self.entries.len();
    }

    #[inline]
    fn unpack<'v>(&mut self, queue: Queue, key: impl Iterator<Item = &'v Value> + Clone) {
        if !self.packed.is_empty()
            && let Some(entries) = self.packed.take(queue.owner(), key.clone())
        {
            self.restore(queue, &Vec::from_iter(key.cloned()), entries);
        }
    }

    pub(super) fn unpack_all(&mut self) {
        if self.packed.is_empty() {
            return;
        }
        for (owner, key, entries) in std::mem::take(&mut self.packed).items() {
            self.restore(Queue::of_owner(owner), &key, entries);
        }
    }

    fn restore(&mut self, queue: Queue, key: &[Value], entries: Vec<Idle>) {
        for Idle(entry) in entries {
            self.heap_bytes += entry.occurrence.heap_bytes();
            let id = self.entries.add(Entry { queue, ..entry });
            let list = self.lists.find_or_add(queue.owner(), key.iter(), || List(id, NONE, 0));
            self.append(id, list);
        }
    }

    #[inline]
    pub(super) fn holds(&self, id: EntryId, serial: u64) -> bool {
        self.entries.get(id).is_some_and(|entry| entry.serial == serial)
    }

    /// Whether the entry of `timer` still waits.
    #[inline]
    pub(super) fn awaits(&self, timer: &Timer) -> bool {
        self.holds(timer.item, timer.serial)
    }

    /// Prefetches an entry that will be removed, and the list of one that will be removed before it.
    #[inline]
    pub(super) fn expect_removal(&self, [later, sooner]: [Option<EntryId>; 2]) {
        later.into_iter().for_each(|id| self.entries.prefetch(id));
        if let Some(entry) = sooner.and_then(|id| self.entries.get(id)) {
            prefetch(&entry.occurrence.values, 0);
            entry.links.iter().for_each(|link| self.lists.prefetch(link.list));
        }
    }

    pub(super) fn add(&mut self, node: &EventNode, mut entry: Entry) -> EntryId {
        self.last_serial += 1;
        entry.serial = self.last_serial;
        entry.links.clear();
        self.heap_bytes += entry.occurrence.heap_bytes();
        if entry.label == 0 && !entry.trails {
            entry.label = entry.serial;
        }
        if !self.packed.is_empty() {
            let time = entry.occurrence.shared_time(node, entry.queue.side as usize);
            self.unpack(entry.queue, entry.occurrence.key(&node.key).chain(&time));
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
        self.append(id, list);
    }

    #[inline]
    fn append(&mut self, id: EntryId, list: u32) {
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
        &mut self,
        queue: Queue,
        key: impl Iterator<Item = &'v Value> + Clone,
    ) -> Cursor {
        self.unpack(queue, key.clone());
        self.oldest_unpacked(queue, key)
    }

    /// The same where that list cannot be packed.
    #[inline]
    pub(super) fn oldest_unpacked<'v>(
        &self,
        queue: Queue,
        key: impl Iterator<Item = &'v Value> + Clone,
    ) -> Cursor {
        let list = self.lists.find(queue.owner(), key);
        Cursor { next: list.map_or(NONE, |list| self.lists[list].0), list: list.unwrap_or(NONE) }
    }

    /// Whether an entry of `queue` has this key.
    #[inline]
    pub(super) fn has_any<'v>(
        &self,
        queue: Queue,
        key: impl Iterator<Item = &'v Value> + Clone,
    ) -> bool {
        !self.entries.is_empty() && self.oldest_unpacked(queue, key).next != NONE
    }

    /// The node of each list, and the bytes of its entries if they are packed.
    pub(super) fn keyed_nodes(&self) -> impl Iterator<Item = (NodeId, usize)> {
        let all = self.lists.iter().map(|(_, row)| (row.0, 0)).chain(self.packed.sizes());
        let all = all.map(|(owner, bytes)| (Queue::of_owner(owner), bytes));
        all.filter(|(queue, _)| queue.side != BY_THIRD_KEY)
            .map(|(queue, bytes)| (queue.node, bytes))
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

    /// The entry before `id` in the list of `cursor`.
    pub(super) fn before(&self, id: EntryId, cursor: &Cursor) -> Option<EntryId> {
        let link = self.entries[id].links.iter().find(|link| link.list == cursor.list)?;
        (link.older != NONE).then_some(link.older)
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
        self.clear(self.oldest_unpacked(Queue::all_of(instance), [].iter()));
    }

    /// The entries that hold an event from `first` to `last`, each with that event.
    pub(super) fn holders(&mut self, first: Event, last: Event) -> Vec<(Event, EntryId)> {
        self.unpack_all();
        let all = || {
            self.entries
                .iter()
                .flat_map(|(id, it)| it.occurrence.events.iter().map(move |&event| (event, id)))
        };
        let holders = self.holders.get_or_insert_with(|| all().collect());
        holders.range((first, 0)..=(last, NONE)).copied().collect()
    }
}
