//! Lists whose items are linked through their own slab, so that removal needs no search.

use rete_value::pack::packed;

use super::NONE;

/// An item's neighbours in a doubly linked list.
#[derive(Clone, Copy)]
pub struct Links {
    pub previous: u32,
    pub next: u32,
}

packed!(struct Links { previous, next });

impl Links {
    pub const NONE: Self = Self { previous: NONE, next: NONE };
}

/// Puts `id` at the front of the list that starts at `head`; the caller makes it the new head.
#[inline(always)]
pub fn link<T>(slab: &mut [T], links: impl Fn(&mut T) -> &mut Links, head: u32, id: u32) {
    *links(&mut slab[id as usize]) = Links { previous: NONE, next: head };
    if head != NONE {
        links(&mut slab[head as usize]).previous = id;
    }
}

/// Takes `id` out of its list. If it was the head, gives the new head.
#[inline(always)]
pub fn unlink<T>(slab: &mut [T], links: impl Fn(&mut T) -> &mut Links, id: u32) -> Option<u32> {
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
