//! Where the facts of one template enter a network, and the index that finds their alpha nodes.

use hashbrown::HashMap;

use super::probes::Probe;
use crate::functions::Comparison;
use crate::program::{Constant, Pattern};
use crate::value::Value;

/// An alpha node that passes no number outside `low..=high`.
struct Range {
    low: f64,
    high: f64,
    alpha: u32,
}

#[derive(Default)]
pub(crate) struct Entry {
    /// The alpha nodes that want a constant in a column, by column and constant.
    by_constant: Vec<(u32, HashMap<Value, Vec<u32>>)>,
    /// Those whose first tests bound a column, by column.
    by_range: Vec<(u32, Vec<Range>)>,
    others: Vec<u32>,
    /// All its alpha nodes.
    pub alphas: Vec<u32>,
    /// Whether new facts are looked up among those in memory.
    pub looked_up: bool,
    /// Whether a fact is needed after its step has ended.
    pub remembered: bool,
    /// Whether a fact stays even if no alpha node passes it.
    pub keeps_unmatched: bool,
    /// Whether a window, a `latest` or an `on` reads it.
    pub has_views: bool,
    /// Whether an `on` does.
    pub awaited: bool,
    /// Whether a fact is freed as soon as it is in no token.
    pub transient: bool,
    /// Whether a keeper wants its facts.
    pub has_keeper: bool,
    /// Whether another actor reads what this one asserts.
    pub forwarded: bool,
    /// The index of its lifetime.
    pub lifetime: u32,
    /// The buckets that a new fact is likely to reach.
    pub probes: Vec<Probe>,
}

fn of_column<T: Default>(all: &mut Vec<(u32, T)>, column: u32) -> &mut T {
    let at = all.iter().position(|(other, _)| *other == column).unwrap_or_else(|| {
        all.push((column, T::default()));
        all.len() - 1
    });
    &mut all[at].1
}

impl Entry {
    /// Adds the alpha node of `pattern`, and takes from `constants` the one that the index tests.
    pub(super) fn add(&mut self, alpha: u32, pattern: &Pattern, constants: &mut Vec<Constant>) {
        self.alphas.push(alpha);
        if let Some(at) = constants.iter().position(|constant| constant.equal) {
            let Constant { column, value, .. } = constants.remove(at);
            return of_column(&mut self.by_constant, column).entry(value).or_default().push(alpha);
        }
        let Some((column, ..)) = pattern.bounds().next() else { return self.others.push(alpha) };
        let mut range = Range { low: f64::NEG_INFINITY, high: f64::INFINITY, alpha };
        for (_, comparison, limit) in pattern.bounds().take_while(|(other, ..)| *other == column) {
            use Comparison::{AtLeast, AtMost, Equal, Greater, Less};
            if matches!(comparison, Greater | AtLeast | Equal) {
                range.low = range.low.max(limit.to_float());
            }
            if matches!(comparison, Less | AtMost | Equal) {
                range.high = range.high.min(limit.to_float());
            }
        }
        of_column(&mut self.by_range, column).push(range);
    }

    /// Adds to `found` every alpha node that `row` may pass, or that has an error to report for it.
    #[inline]
    pub fn candidates(&self, row: &[Value], found: &mut Vec<u32>) {
        for (column, by_value) in &self.by_constant {
            found.extend(
                row.get(*column as usize)
                    .and_then(|value| by_value.get(value))
                    .into_iter()
                    .flatten(),
            );
        }
        for (column, ranges) in &self.by_range {
            // NaN is outside no range.
            let x = row
                .get(*column as usize)
                .and_then(Value::as_number)
                .map_or(f64::NAN, |n| n.to_float());
            let outside = |range: &Range| (x < range.low) | (x > range.high);
            found.extend(ranges.iter().filter(|range| !outside(range)).map(|range| range.alpha));
        }
        self.others.iter().for_each(|&alpha| found.push(alpha));
    }
}
