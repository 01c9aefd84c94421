//! The totals of one window or pane for each key, in flat lists.

use rete_expr::collections::key_hash;
use rete_expr::collections::{Index, NONE, heap_bytes, prefetch};
use rete_program::Aggregator;
use rete_value::{Value, pack};
use serde::{Deserialize, Serialize};

use super::totals::{Total, shown};
use crate::network::Aggregation;

/// One event, as an aggregation counts it.
#[derive(Clone, Copy)]
pub(super) struct Counted<'v> {
    pub number: u64,
    pub time: i64,
    pub arguments: &'v [Value],
}

/// What is done with an event.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Count {
    In,
    Out,
    /// It is taken in, and will never be taken out.
    ForGood,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct TotalsByKey {
    index: Index,
    /// For each group: the next one with its hash, and how many members it has.
    #[serde(with = "pack::list")]
    groups: Vec<(u32, u64)>,
    /// Those of each group in turn.
    #[serde(with = "pack::list")]
    keys: Vec<Value>,
    totals: Vec<Total>,
    #[serde(with = "pack::list")]
    free: Vec<u32>,
    heap_bytes: usize,
}

impl TotalsByKey {
    pub fn len(&self) -> usize {
        self.groups.len() - self.free.len()
    }

    pub fn bytes(&self) -> usize {
        let lists =
            size_of_val(&*self.groups) + size_of_val(&*self.keys) + size_of_val(&*self.totals);
        lists + self.groups.len() * size_of::<[u32; 4]>() + self.heap_bytes
    }

    /// Forgets all, and keeps the room.
    pub fn clear(&mut self) {
        self.index.clear();
        self.groups.clear();
        self.keys.clear();
        self.totals.clear();
        self.free.clear();
        self.heap_bytes = 0;
    }

    /// The groups that have members.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.groups).filter(|(_, group)| group.1 > 0).map(|(id, _)| id)
    }

    #[inline]
    pub fn members(&self, id: u32) -> u64 {
        self.groups[id as usize].1
    }

    #[inline]
    pub fn key(&self, shape: &Aggregation, id: u32) -> &[Value] {
        &self.keys[id as usize * shape.width..][..shape.width]
    }

    #[inline]
    fn totals(&self, shape: &Aggregation, id: u32) -> &[Total] {
        &self.totals[id as usize * shape.totals.len()..][..shape.totals.len()]
    }

    #[inline]
    pub fn find(&self, shape: &Aggregation, key: &[Value]) -> Option<u32> {
        let mut id = self.index.first(key_hash(key));
        while id != NONE && self.key(shape, id) != key {
            id = self.groups[id as usize].0;
        }
        (id != NONE).then_some(id)
    }

    /// A new group must get a member at once.
    #[inline]
    pub fn find_or_add(&mut self, shape: &Aggregation, key: &[Value]) -> u32 {
        self.find(shape, key).unwrap_or_else(|| self.add(shape, key))
    }

    fn add(&mut self, shape: &Aggregation, key: &[Value]) -> u32 {
        let id = match self.free.pop() {
            Some(id) => {
                self.keys[id as usize * shape.width..][..shape.width].clone_from_slice(key);
                id
            }
            None => {
                self.groups.push((NONE, 0));
                self.keys.extend_from_slice(key);
                self.totals.extend(shape.totals.iter().map(|_| Total::default()));
                self.groups.len() as u32 - 1
            }
        };
        self.groups[id as usize].0 = self.index.replace(key_hash(key), id);
        self.heap_bytes += heap_bytes(key);
        id
    }

    /// Counts an event in or out. A group goes with its last member.
    #[inline]
    pub fn count(&mut self, shape: &Aggregation, id: u32, event: Counted, count: Count) {
        let (sign, time) = (if count == Count::Out { -1 } else { 1 }, [Value::int(event.time)]);
        let totals = &mut self.totals[id as usize * shape.totals.len()..];
        for (total, (function, place)) in totals.iter_mut().zip(&shape.totals) {
            let arguments =
                if function.is_bound() { &time } else { &event.arguments[place.clone()] };
            self.heap_bytes -= total.bytes();
            match count {
                Count::ForGood => total.add_for_good(*function, event.number, arguments),
                _ => total.change(*function, event.number, arguments, sign),
            }
            self.heap_bytes += total.bytes();
        }
        let members = &mut self.groups[id as usize].1;
        *members = members.wrapping_add_signed(sign);
        if *members == 0 {
            self.remove(shape, id);
        }
    }

    fn remove(&mut self, shape: &Aggregation, id: u32) {
        let (hash, next) = (key_hash(self.key(shape, id)), self.groups[id as usize].0);
        let mut before = self.index.first(hash);
        if before == id {
            self.index.reset(hash, next);
        } else {
            while self.groups[before as usize].0 != id {
                before = self.groups[before as usize].0;
            }
            self.groups[before as usize].0 = next;
        }
        let keys = self.keys[id as usize * shape.width..][..shape.width].iter_mut();
        self.heap_bytes -= keys.map(|value| std::mem::take(value).heap_bytes()).sum::<usize>();
        let totals =
            self.totals[id as usize * shape.totals.len()..][..shape.totals.len()].iter_mut();
        self.heap_bytes -= totals.map(|total| std::mem::take(total).bytes()).sum::<usize>();
        self.free.push(id);
    }

    /// Takes in the group `id` of another pane. It must never be counted out.
    pub fn absorb(&mut self, shape: &Aggregation, pane: &Self, id: u32) {
        let own = self.find_or_add(shape, pane.key(shape, id)) as usize;
        self.groups[own].1 += pane.members(id);
        let totals = self.totals[own * shape.totals.len()..].iter_mut().zip(pane.totals(shape, id));
        for ((total, part), (function, _)) in totals.zip(&shape.totals) {
            total.absorb(*function, part);
        }
    }

    /// The result of each function for a group, or for a key that has none. `bounds` are those of a
    /// window that closes.
    #[inline]
    pub fn results(
        &self,
        shape: &Aggregation,
        id: Option<u32>,
        bounds: Option<(i64, i64)>,
    ) -> impl Iterator<Item = Value> {
        let mut totals = id.map_or(&[][..], |id| self.totals(shape, id)).iter();
        shape.functions.iter().map(move |&function| {
            let result = match function {
                Aggregator::Matches => Value::int(id.map_or(0, |id| self.members(id)) as i64),
                _ if function.is_bound() && shape.window.closes() => Value::NIL,
                _ => totals
                    .next()
                    .map_or_else(|| Total::default().result(function), |it| it.result(function)),
            };
            shown(function, result, bounds)
        })
    }

    /// Asks for the place of a hash, and tells whether that is worth following.
    #[inline]
    pub fn prefetch_hash(&self, hash: u32) -> bool {
        self.index.prefetch(hash)
    }

    #[inline]
    pub fn prefetch_key(&self, shape: &Aggregation, hash: u32) {
        self.prefetch(shape, self.index.first(hash));
    }

    #[inline]
    pub fn prefetch(&self, shape: &Aggregation, id: u32) {
        prefetch(&self.groups, id as usize);
        prefetch(&self.keys, id as usize * shape.width);
        prefetch(&self.totals, id as usize * shape.totals.len());
    }
}
