//! What the conditions of a question are matched against.

use std::sync::{Arc, Mutex, PoisonError};

use rete_engine::provenance::{Matches, Purpose};
use rete_program::TemplateId;
use rete_value::Value;
use rete_value::time::Stamp;

/// A program's memory at the end of a replay.
pub(super) struct Memory {
    pub stamp: Stamp,
    pub waiting: u64,
    pub globals: Vec<Value>,
    pub facts: Vec<(TemplateId, Vec<Value>)>,
    /// The clock from which it has every event; none if that is the program's start.
    pub since: Option<i64>,
    /// What the conditions that follow time have matched on the way.
    pub matches: Matches,
    /// The first error in those conditions.
    pub error: Option<String>,
}

pub(super) fn collector(matches: Matches) -> (Purpose, impl FnOnce() -> Matches) {
    let shared = Arc::new(Mutex::new(matches));
    let purpose = Purpose::Collect(shared.clone());
    (purpose, move || std::mem::take(&mut *shared.lock().unwrap_or_else(PoisonError::into_inner)))
}
