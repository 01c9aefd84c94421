//! The operators that catch up: `latest`, `changed`, `aggregate` and `for`.
//!
//! Each holds a list of facts for the rule's conditions to read, and says at a catch-up what that
//! list must become.

mod aggregate;
mod body;
mod changed;
mod closing;
mod held_for;
mod latest;
mod statistics;

use std::rc::Rc;

use super::clock::Clock;
use super::fact::Fact;
use super::layers::Layer;
use super::matching::View;
use super::value::{Value, compare_all};
use super::work::spend;
pub use aggregate::Aggregate;
pub use body::{Body, Earlier};
pub use changed::Changed;
pub use held_for::For;
pub use latest::Latest;

pub enum Operator {
    Latest(Latest),
    Changed(Changed),
    Aggregate(Aggregate),
    For(For),
}

/// An operator with what it remembers.
pub enum Tracker<'a> {
    /// With the last arrival that it has seen.
    Latest(&'a Latest, u64),
    /// The same, and with all the events that it has had.
    Changed(&'a Changed, u64, Vec<Rc<Fact>>),
    Aggregate(aggregate::Groups<'a>),
    For(&'a For, Vec<held_for::Spell>),
}

/// What one operator is given at a catch-up.
pub struct CatchUp<'c> {
    pub view: View<'c>,
    pub held: &'c [Rc<Fact>],
    pub clock: Clock,
    pub layer: Layer,
    pub arrivals: &'c mut u64,
    pub failed: &'c mut bool,
}

impl CatchUp<'_> {
    /// One result for each row. A result that has not changed stays the same fact.
    fn results(&mut self, mut rows: Vec<Vec<Value>>) -> Vec<Rc<Fact>> {
        spend(rows.len() * self.held.len());
        rows.sort_by(|a, b| compare_all(a, b));
        let result = |row: Vec<Value>| {
            let unchanged = self.held.iter().find(|fact| fact.content.slots == row).cloned();
            unchanged.unwrap_or_else(|| Fact::stand_in(self.arrivals, row, None))
        };
        rows.into_iter().map(result).collect()
    }
}

impl<'a> Tracker<'a> {
    pub fn new(operator: &'a Operator) -> Self {
        match operator {
            Operator::Latest(latest) => Self::Latest(latest, 0),
            Operator::Changed(changed) => Self::Changed(changed, 0, Vec::new()),
            Operator::Aggregate(aggregate) => Self::Aggregate(aggregate::Groups::new(aggregate)),
            Operator::For(held_for) => Self::For(held_for, Vec::new()),
        }
    }

    /// What it must hold from now on.
    pub fn catch_up(&mut self, now: &mut CatchUp) -> Vec<Rc<Fact>> {
        match self {
            Self::Latest(latest, seen) => latest.catch_up(seen, now),
            Self::Changed(changed, seen, history) => changed.catch_up(seen, history, now),
            Self::Aggregate(groups) => groups.catch_up(now),
            Self::For(held_for, spells) => held_for.catch_up(spells, now),
        }
    }

    pub fn begin_step(&mut self, clock: &Clock) {
        if let Self::For(_, spells) = self {
            held_for::begin_step(spells, clock);
        }
    }

    /// Follows the expiry with which a round starts.
    pub fn after_expiry(&mut self, view: View, clock: &Clock) {
        if let Self::Aggregate(groups) = self {
            groups.note_lapsed(view, clock);
        }
    }

    /// The next instant after now at which time alone changes what it holds.
    pub fn next_instant(&self, clock: &Clock) -> Option<i64> {
        match self {
            Self::Latest(..) | Self::Changed(..) => None,
            Self::Aggregate(groups) => groups.next_change(clock),
            Self::For(held_for, spells) => held_for.next_instant(spells, clock),
        }
    }
}
