//! Bounds the work of a run, which brute force can make enormous within the budget of firings.
//!
//! Work is counted, not timed, so a run ends at the same place on every machine. The unit is about
//! one comparison. The count belongs to the thread, so that no search has to carry it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// About half a second.
const BOUND: usize = 150_000_000;

thread_local! {
    static LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Exhausted;

/// Gives the result of `run`, unless that passes the bound. It is then abandoned where it stands.
pub fn bounded<T>(run: impl FnOnce() -> T) -> Option<T> {
    LEFT.set(BOUND);
    let outcome = catch_unwind(AssertUnwindSafe(run));
    LEFT.set(usize::MAX);
    match outcome {
        Err(cause) if !cause.is::<Exhausted>() => resume_unwind(cause),
        outcome => outcome.ok(),
    }
}

/// Counts work that is about to be done.
pub fn spend(units: usize) {
    let left = LEFT.get().checked_sub(units);
    LEFT.set(left.unwrap_or_else(|| resume_unwind(Box::new(Exhausted))));
}
