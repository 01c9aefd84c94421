//! The lists and the hash table that all state is kept in. Items are named by 32-bit numbers.

pub mod chain;
mod index;
mod packed;
mod table;

pub use index::{Index, key_hash};
pub use packed::PackedTable;
pub use table::{Row, Slab, Table, Values, heap_bytes};

/// Stands for no item.
pub const NONE: u32 = u32::MAX;

/// Asks for the item `at` of `items`, or else their last, without waiting for it.
#[inline(always)]
pub fn prefetch<T>(items: &[T], at: usize) {
    prefetch_address(items.as_ptr().wrapping_add(at.min(items.len().wrapping_sub(1))).cast());
}

#[inline(always)]
fn prefetch_address(place: *const u8) {
    #[cfg(target_arch = "x86_64")]
    #[expect(
        unsafe_code,
        reason = "with plain reads, traffic takes 1.3 times as long and orders 1.6"
    )]
    // SAFETY: every x86-64 processor has SSE, and a prefetch accesses nothing, whatever its address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(place.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = place;
}

/// Makes room for `more` items. Room that is not written to costs no memory, but each move of a list
/// does, so a small slab grows fourfold.
#[inline]
pub fn make_room<T>(slab: &mut Vec<T>, more: usize) {
    const SMALL: usize = 4 << 20;
    if slab.capacity() - slab.len() < more && size_of_val(&**slab) <= SMALL {
        slab.reserve_exact(more.max(3 * slab.len()));
    }
}
