//! The time, firings and memory of each rule, summed over the actors of a run.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What one rule, or the facts of one template, have cost.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cost {
    /// Matching and firing. What several rules share counts for the first of them.
    pub time: Duration,
    /// Its firings.
    pub firings: u64,
    /// The sum, over the actors, of the most that each was seen to hold.
    pub bytes: u64,
}

/// Where actors report their costs.
pub struct Profile {
    pub(crate) clock: fn() -> Duration,
    costs: Mutex<BTreeMap<String, Cost>>,
}

impl Profile {
    /// An empty one. `clock` must never go back.
    pub fn new(clock: fn() -> Duration) -> Self {
        Self { clock, costs: Mutex::default() }
    }

    /// The costs so far, by the names that [`crate::Usage`] has.
    pub fn costs(&self) -> BTreeMap<String, Cost> {
        self.costs.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Takes them out, so that the next are those since now.
    pub fn take(&self) -> BTreeMap<String, Cost> {
        std::mem::take(&mut self.costs.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn add(&self, more: impl Iterator<Item = (String, Cost)>) {
        let mut costs = self.costs.lock().unwrap_or_else(PoisonError::into_inner);
        for (name, more) in more {
            let cost = costs.entry(name).or_default();
            *cost = [*cost, more].into_iter().sum();
        }
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |a, b| Self {
            time: a.time + b.time,
            firings: a.firings + b.firings,
            bytes: a.bytes + b.bytes,
        })
    }
}
