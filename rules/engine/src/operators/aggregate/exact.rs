//! Sums of floats without any rounding, so that adding and removing values leaves no trace.
//!
//! A sum is kept as floats that do not overlap (Shewchuk's expansions), and is rounded when read.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// Values from this size on are kept apart and scaled down, so that no partial sum overflows.
const HUGE: f64 = 1e270;
const SCALE: f64 = (1u128 << 100) as f64;

/// Smallest first, and none is zero.
type Parts = SmallVec<[f64; 3]>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Exact {
    parts: Parts,
    huge: Parts,
    /// How many values are positive infinity, negative infinity, and NaN.
    unbounded: [i64; 3],
}

#[inline]
fn grow(parts: &mut Parts, mut x: f64) {
    let mut kept = 0;
    for at in 0..parts.len() {
        let (sum, y) = (x + parts[at], parts[at]);
        let taken = sum - x;
        let error = (x - (sum - taken)) + (y - taken);
        parts[kept] = error;
        (kept, x) = (kept + usize::from(error != 0.0), sum);
    }
    parts.truncate(kept);
    parts.extend((x != 0.0).then_some(x));
}

/// The nearest float, ties to even.
fn round(mut parts: &[f64]) -> f64 {
    let Some(mut sum) = parts.split_off_last().copied() else { return 0.0 };
    while let Some(&next) = parts.split_off_last() {
        let before = sum;
        sum += next;
        let error = next - (sum - before);
        if error != 0.0 {
            // What looked like a tie is none if the rest pulls the same way.
            let pulls = parts.last().is_some_and(|rest| (*rest < 0.0) == (error < 0.0));
            let further = sum + 2.0 * error;
            return if pulls && further - sum == 2.0 * error { further } else { sum };
        }
    }
    sum
}

impl Exact {
    /// Adds `x` if `sign` is 1, and takes it away again if that is -1.
    #[inline]
    pub(super) fn add(&mut self, x: f64, sign: i64) {
        if x.abs() < HUGE {
            grow(&mut self.parts, x * sign as f64);
        } else if x.is_finite() {
            grow(&mut self.huge, x / SCALE * sign as f64);
        } else {
            self.unbounded[if x.is_nan() { 2 } else { usize::from(x < 0.0) }] += sign;
        }
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        other.parts.iter().for_each(|&x| grow(&mut self.parts, x));
        other.huge.iter().for_each(|&x| grow(&mut self.huge, x));
        self.unbounded.iter_mut().zip(other.unbounded).for_each(|(count, more)| *count += more);
    }

    pub(super) fn add_integer(&mut self, mut n: i128) {
        while n != 0 {
            self.add(n as f64, 1);
            n -= n as f64 as i128;
        }
    }

    #[inline]
    pub(super) fn add_product(&mut self, x: f64, y: f64, sign: i64) {
        let product = x * y;
        self.add(product, sign);
        if product.is_finite() {
            self.add(x.mul_add(y, -product), sign);
        }
    }

    fn unbounded_terms(&self) -> impl Iterator<Item = f64> {
        let all = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN].into_iter().zip(self.unbounded);
        all.filter(|(_, count)| *count != 0).map(|(x, _)| x)
    }

    /// Floats that add up to it.
    fn terms(&self) -> impl Iterator<Item = f64> {
        self.parts
            .iter()
            .copied()
            .chain(self.huge.iter().map(|x| x * SCALE))
            .chain(self.unbounded_terms())
    }

    pub(super) fn value(&self) -> f64 {
        if self.unbounded != [0; 3] {
            let sum: f64 = self.unbounded_terms().sum();
            return if sum.is_nan() { f64::NAN } else { sum };
        }
        if self.huge.is_empty() {
            return round(&self.parts);
        }
        let mut all = self.huge.clone();
        self.parts.iter().for_each(|x| grow(&mut all, x / SCALE));
        round(&all) * SCALE
    }

    /// `count` times this sum of products, less the product of the sums `x` and `y`.
    pub(super) fn spread(&self, count: i64, x: &Self, y: &Self) -> f64 {
        let mut spread = Self::default();
        self.terms().for_each(|term| spread.add_product(term, count as f64, 1));
        x.terms().for_each(|a| y.terms().for_each(|b| spread.add_product(-a, b, 1)));
        spread.value()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rete_value::mix;

    #[test]
    fn a_sum_equals_that_of_integers_whatever_has_come_and_gone() {
        let value = |i: u64| i128::from(mix(1, i) as i64 >> 11) << (mix(2, i) % 64);
        let (mut sum, mut model) = (Exact::default(), 0);
        for i in 0..20_000 {
            sum.add(value(i) as f64, 1);
            model += value(i);
            if let Some(old) = i.checked_sub(7) {
                sum.add(value(old) as f64, -1);
                model -= value(old);
            }
            assert_eq!(sum.value(), model as f64);
        }
    }

    #[test]
    fn overflow_and_infinity_leave_with_their_values() {
        let mut sum = Exact::default();
        let large = [f64::MAX, f64::MAX, f64::NEG_INFINITY];
        sum.add(0.5, 1);
        let added = large.map(|x| (sum.add(x, 1), sum.value()).1);
        assert_eq!(added, [f64::MAX, f64::INFINITY, f64::NEG_INFINITY]);
        large.iter().for_each(|&x| sum.add(x, -1));
        assert_eq!(sum.value(), 0.5);
    }
}
