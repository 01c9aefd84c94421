//! A hash index whose items are linked through their own slab, so that removal needs no search.

use serde::{Deserialize, Serialize};

use super::NONE;
use crate::pack::{self, packed};

/// An item's neighbours in a doubly linked list.
#[derive(Clone, Copy)]
pub(super) struct Links {
    pub previous: u32,
    pub next: u32,
}

packed!(struct Links { previous, next });

impl Links {
    pub const NONE: Self = Self { previous: NONE, next: NONE };
}

/// Puts `id` at the front of the list that starts at `head`; the caller makes it the new head.
#[inline(always)]
pub(super) fn link<T>(slab: &mut [T], links: impl Fn(&mut T) -> &mut Links, head: u32, id: u32) {
    *links(&mut slab[id as usize]) = Links { previous: NONE, next: head };
    if head != NONE {
        links(&mut slab[head as usize]).previous = id;
    }
}

/// Takes `id` out of its list. If it was the head, gives the new head.
#[inline(always)]
pub(super) fn unlink<T>(
    slab: &mut [T],
    links: impl Fn(&mut T) -> &mut Links,
    id: u32,
) -> Option<u32> {
    let Links { previous, next } = *links(&mut slab[id as usize]);
    if next != NONE {
        links(&mut slab[next as usize]).previous = previous;
    }
    if previous == NONE {
        return Some(next);
    }
    links(&mut slab[previous as usize]).next = next;
    None
}

#[derive(Clone, Copy)]
struct Head {
    hash: u32,
    /// `NONE` in an empty place.
    id: u32,
}

packed!(struct Head { hash, id });

const EMPTY: Head = Head { hash: NONE, id: NONE };

/// The newest item of each hash. Items of one hash are listed newest first, whatever the layout of
/// the table, so no result depends on that layout.
///
/// The table is probed linearly and is at most half full, so a lookup reads one cache line, whose
/// place is known in advance. A general hash map reads two, one after the other.
#[derive(Serialize, Deserialize)]
pub(super) struct Index {
    /// Its length is a power of two.
    #[serde(with = "pack::list")]
    heads: Vec<Head>,
    len: usize,
}

impl Default for Index {
    fn default() -> Self {
        Self { heads: vec![EMPTY; 2], len: 0 }
    }
}

impl Index {
    #[inline(always)]
    fn wrap(&self, place: usize) -> usize {
        place & (self.heads.len() - 1)
    }

    /// The place of `hash`, or the empty one where it would go.
    #[inline(always)]
    fn place(&self, hash: u32) -> usize {
        let mut place = self.wrap(hash as usize);
        while self.heads[place].hash != hash && self.heads[place].id != NONE {
            place = self.wrap(place + 1);
        }
        place
    }

    /// Reads the place where a lookup of `hash` starts.
    #[inline(always)]
    pub fn touch(&self, hash: u32) -> u32 {
        self.heads[self.wrap(hash as usize)].id
    }

    #[inline(always)]
    pub fn first(&self, hash: u32) -> u32 {
        self.heads[self.place(hash)].id
    }

    /// Makes `id` the head of its hash, and gives the head before.
    #[inline(always)]
    pub fn replace(&mut self, hash: u32, id: u32) -> u32 {
        let place = self.place(hash);
        let before = std::mem::replace(&mut self.heads[place], Head { hash, id }).id;
        self.len += usize::from(before == NONE);
        if 2 * self.len > self.heads.len() {
            self.grow();
        }
        before
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![EMPTY; 2 * self.heads.len()];
        for head in
            std::mem::replace(&mut self.heads, larger).into_iter().filter(|head| head.id != NONE)
        {
            let place = self.place(head.hash);
            self.heads[place] = head;
        }
    }

    /// Makes `id`, which may be none, the head of a hash that has one.
    #[inline(always)]
    pub fn reset(&mut self, hash: u32, id: u32) {
        let mut hole = self.place(hash);
        if id != NONE {
            return self.heads[hole].id = id;
        }
        // Later heads move back into the hole, unless that would put them before their own start.
        let mut place = self.wrap(hole + 1);
        while self.heads[place].id != NONE {
            let strayed = self.wrap(place.wrapping_sub(self.heads[place].hash as usize));
            if strayed >= self.wrap(place.wrapping_sub(hole)) {
                self.heads[hole] = self.heads[place];
                hole = place;
            }
            place = self.wrap(place + 1);
        }
        self.heads[hole] = EMPTY;
        self.len -= 1;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::value::mix;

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
        }
    }
}
