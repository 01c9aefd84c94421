//! A hash index whose items are linked through their own slab, so that removal needs no search.

use hashbrown::HashTable;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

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
    id: u32,
}

packed!(struct Head { hash, id });

/// The newest item of each hash. Items of one hash are listed newest first, whatever the layout of
/// the table, so no result depends on that layout.
#[derive(Default)]
pub(super) struct Index(HashTable<Head>);

/// The table reads the top bits and the bottom bits of a hash.
#[inline(always)]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Index {
    #[inline(always)]
    pub fn first(&self, hash: u32) -> u32 {
        self.0.find(widen(hash), |head| head.hash == hash).map_or(NONE, |head| head.id)
    }

    /// Makes `id` the head of its hash, and gives the head before.
    #[inline(always)]
    pub fn replace(&mut self, hash: u32, id: u32) -> u32 {
        let entry = self.0.entry(widen(hash), |head| head.hash == hash, |head| widen(head.hash));
        std::mem::replace(&mut entry.or_insert(Head { hash, id: NONE }).get_mut().id, id)
    }

    /// Makes `id`, which may be none, the head of a hash that has one.
    #[inline(always)]
    pub fn reset(&mut self, hash: u32, id: u32) {
        match self.0.find_entry(widen(hash), |head| head.hash == hash) {
            Ok(entry) if id == NONE => _ = entry.remove(),
            Ok(mut entry) => entry.get_mut().id = id,
            Err(_) => debug_assert!(false, "an indexed item has a head"),
        }
    }
}

impl Serialize for Index {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut heads: Vec<_> = self.0.iter().collect();
        heads.sort_unstable_by_key(|head| head.hash);
        pack::list::serialize(heads, serializer)
    }
}

impl<'de> Deserialize<'de> for Index {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let heads: Vec<Head> = pack::list::deserialize(deserializer)?;
        let mut index = Self(HashTable::with_capacity(heads.len()));
        heads.into_iter().for_each(|head| _ = index.replace(head.hash, head.id));
        Ok(index)
    }
}
