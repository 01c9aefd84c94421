//! Counts what values allocate. A step runs on one thread, so the change of that thread's count is
//! what the step holds, wherever it has put it.

use std::cell::Cell;

thread_local! {
    static BALANCE: Cell<isize> = const { Cell::new(0) };
    static COMPARED: Cell<usize> = const { Cell::new(0) };
}

#[inline]
pub(super) fn add(bytes: isize) {
    BALANCE.set(BALANCE.get().wrapping_add(bytes));
}

/// The bytes that this thread has allocated for values, less those that it has freed.
#[inline]
pub fn heap_balance() -> isize {
    BALANCE.get()
}

#[inline]
pub(super) fn note_comparison(bytes: usize) {
    COMPARED.set(COMPARED.get().wrapping_add(bytes));
}

/// The bytes of long values that this thread has compared with equal ones.
#[inline]
pub fn bytes_compared() -> usize {
    COMPARED.get()
}
