//! A hash table from a hash to the newest item that has it.
//!
//! Items of one hash are listed newest first, whatever the layout of the table, so no result depends
//! on that layout.
//!
//! A lookup nearly always reads one cache line, whose place is known in advance, and compares all of
//! it at once. A general hash map reads two, one after the other.

use rete_value::{Value, mix, pack};
use serde::{Deserialize, Serialize};
use wide::u32x8;

use super::NONE;

const PLACES: usize = 7;
/// The most hashes for each line before a table grows. A small one takes half as many.
const LOAD: usize = 4;
/// A table of this many lines is in the cache anyway.
const CACHED_LINES: usize = 128;

/// The hash of a key, whatever the order of its values, which differs between templates.
#[inline(always)]
pub fn key_hash<'v>(key: impl IntoIterator<Item = &'v Value>) -> u32 {
    let mut hash = 0u32;
    for value in key {
        hash = hash.wrapping_add(mix(0, value.folded()) as u32);
    }
    hash
}

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Line {
    /// Zero in an empty place, and after the last.
    hashes: [u32; PLACES + 1],
    ids: [u32; PLACES],
    /// How many hashes found it full, and lie further on.
    passed: u32,
}

impl Line {
    #[inline(always)]
    fn place(&self, hash: u32) -> Option<usize> {
        let equal = u32x8::from_array(self.hashes).simd_eq(u32x8::splat(hash)).to_bitmask();
        Some(equal.trailing_zeros() as usize).filter(|&place| place < PLACES)
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Saved", into = "Saved")]
pub struct Index {
    /// Their number is a power of two.
    lines: Vec<Line>,
    len: usize,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    /// A hash and its item, if that is not `NONE`.
    #[serde(with = "pack::list")]
    heads: Vec<(u32, u32)>,
}

impl From<Index> for Saved {
    fn from(index: Index) -> Self {
        Self { heads: index.heads().collect() }
    }
}

impl From<Saved> for Index {
    fn from(Saved { heads }: Saved) -> Self {
        Self::of(heads.len().div_ceil(LOAD).next_power_of_two(), heads.into_iter())
    }
}

impl Default for Index {
    fn default() -> Self {
        Self::of(1, std::iter::empty())
    }
}

impl Index {
    fn of(lines: usize, heads: impl Iterator<Item = (u32, u32)>) -> Self {
        let mut index = Self { lines: vec![Line::default(); lines], len: 0 };
        heads.filter(|&(_, id)| id != NONE).for_each(|(hash, id)| index.insert(hash.max(1), id));
        index
    }

    /// Forgets all, and keeps the room.
    pub fn clear(&mut self) {
        self.lines.fill(Line::default());
        self.len = 0;
    }

    fn heads(&self) -> impl Iterator<Item = (u32, u32)> {
        let all = self.lines.iter().flat_map(|line| line.hashes.into_iter().zip(line.ids));
        all.filter(|&(hash, _)| hash != 0)
    }

    #[inline(always)]
    fn wrap(&self, line: usize) -> usize {
        line & (self.lines.len() - 1)
    }

    /// The line and the place of `hash`, which is not zero.
    #[inline(always)]
    fn find(&self, hash: u32) -> Option<(usize, usize)> {
        let home = self.wrap(hash as usize);
        match self.lines[home].place(hash) {
            Some(place) => Some((home, place)),
            None if self.lines[home].passed == 0 => None,
            None => self.find_further(hash),
        }
    }

    #[cold]
    fn find_further(&self, hash: u32) -> Option<(usize, usize)> {
        let later = (1..self.lines.len()).map(|steps| self.wrap(hash as usize + steps));
        let mut reached =
            later.take_while(|&at| self.lines[self.wrap(at.wrapping_sub(1))].passed > 0);
        reached.find_map(|at| Some((at, self.lines[at].place(hash)?)))
    }

    #[inline(always)]
    fn insert(&mut self, hash: u32, id: u32) {
        let mut at = hash as usize;
        loop {
            at = self.wrap(at);
            let line = &mut self.lines[at];
            if let Some(place) = line.place(0) {
                (line.hashes[place], line.ids[place]) = (hash, id);
                return self.len += 1;
            }
            (line.passed, at) = (line.passed + 1, at + 1);
        }
    }

    /// Asks for the line of `hash`, unless the table is small.
    #[inline(always)]
    pub fn prefetch(&self, hash: u32) -> bool {
        let is_large = self.lines.len() > CACHED_LINES;
        if is_large {
            super::prefetch(&self.lines, self.wrap(hash as usize));
        }
        is_large
    }

    #[inline(always)]
    pub fn first(&self, hash: u32) -> u32 {
        let (hash, line) = (hash.max(1), &self.lines[self.wrap(hash.max(1) as usize)]);
        match line.place(hash) {
            Some(place) => line.ids[place],
            None if line.passed == 0 => NONE,
            None => {
                self.find_further(hash).map_or(NONE, |(line, place)| self.lines[line].ids[place])
            }
        }
    }

    /// Makes `id` the head of a hash that has none.
    #[inline(always)]
    pub fn add(&mut self, hash: u32, id: u32) {
        self.insert(hash.max(1), id);
        let load = if self.lines.len() < CACHED_LINES { LOAD / 2 } else { LOAD };
        if self.len > load * self.lines.len() {
            self.grow();
        }
    }

    /// Makes `id` the head of its hash, and gives the head before.
    #[inline(always)]
    pub fn replace(&mut self, hash: u32, id: u32) -> u32 {
        if let Some((line, place)) = self.find(hash.max(1)) {
            return std::mem::replace(&mut self.lines[line].ids[place], id);
        }
        self.add(hash, id);
        NONE
    }

    #[cold]
    fn grow(&mut self) {
        *self = Self::of(2 * self.lines.len(), self.heads());
    }

    /// Makes `id`, which may be none, the head of a hash that has one.
    #[inline(always)]
    pub fn reset(&mut self, hash: u32, id: u32) {
        let Some((line, place)) = self.find(hash.max(1)) else { return };
        if id != NONE {
            return self.lines[line].ids[place] = id;
        }
        self.lines[line].hashes[place] = 0;
        self.len -= 1;
        let mut at = self.wrap(hash.max(1) as usize);
        while at != line {
            self.lines[at].passed -= 1;
            at = self.wrap(at + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn the_index_agrees_with_a_map() {
        let (mut index, mut model) = (Index::default(), HashMap::new());
        // Few distinct low bits make long runs, which also wrap around the end of the table.
        let hash_of = |n: u64| ((n % 40) as u32) << 16 | (0xfffd + (n % 7) as u32);
        for id in 0..20_000 {
            let hash = hash_of(mix(1, id.into()));
            if mix(2, id.into()).is_multiple_of(2) {
                assert_eq!(index.replace(hash, id), model.insert(hash, id).unwrap_or(NONE));
            } else if model.remove(&hash).is_some() {
                index.reset(hash, NONE);
            }
            let other = hash_of(mix(3, id.into()));
            assert_eq!(index.first(other), model.get(&other).copied().unwrap_or(NONE));
            assert_eq!(index.len, model.len());
            if id % 1000 == 0 {
                index = Saved::from(index).into();
            }
        }
    }
}
