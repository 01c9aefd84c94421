//! Locking what tasks and worker threads share.

use std::sync::{Mutex, MutexGuard};

/// Locks a mutex. After a panic under the lock its contents cannot be trusted, so that spreads.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("another thread panicked while it held this lock")
}
