//! The values of a `percentile`, in two sorted halves that meet at its rank.

use std::collections::BTreeMap;

use rete_value::{Number, Value};
use serde::{Deserialize, Serialize};

/// How often each item is there.
pub(super) type Multiset<T> = BTreeMap<T, i64>;

/// Adds `item` if `sign` is 1, and removes it once if that is -1.
pub(super) fn count<T: Ord + Clone>(all: &mut Multiset<T>, item: &T, sign: i64) {
    let count = all.entry(item.clone()).or_default();
    *count += sign;
    if *count == 0 {
        all.remove(item);
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ranks {
    /// The values up to the rank, and the others.
    halves: [Multiset<Value>; 2],
    lens: [i64; 2],
}

impl Ranks {
    /// The place of the percentile among all values, from 0.
    fn rank(&self, percent: f64) -> f64 {
        percent * (self.lens[0] + self.lens[1] - 1) as f64 / 100.0
    }

    fn count(&mut self, half: usize, value: &Value, sign: i64) {
        count(&mut self.halves[half], value, sign);
        self.lens[half] += sign;
    }

    pub fn change(&mut self, percent: f64, value: &Value, sign: i64) {
        let is_high = self.halves[0].keys().next_back().is_some_and(|last| value > last);
        self.count(is_high.into(), value, sign);
        let wanted = (self.rank(percent) as i64 + 1).clamp(0, self.lens[0] + self.lens[1]);
        while self.lens[0] != wanted {
            let from = usize::from(self.lens[0] < wanted);
            let mut values = self.halves[from].keys();
            let Some(moved) = if from == 0 { values.next_back() } else { values.next() }.cloned()
            else {
                break;
            };
            self.count(from, &moved, -1);
            self.count(1 - from, &moved, 1);
        }
    }

    pub fn result(&self, percent: f64) -> Option<f64> {
        let number = |value: Option<&Value>| value?.as_number().map(Number::to_float);
        let (low, share) = (number(self.halves[0].keys().next_back())?, self.rank(percent).fract());
        Some(match number(self.halves[1].keys().next()) {
            Some(high) if share > 0.0 && high != low => low + (high - low) * share,
            _ => low,
        })
    }

    /// How many different values it holds.
    pub fn len(&self) -> usize {
        self.halves[0].len() + self.halves[1].len()
    }
}
