//! One occurrence of an expression, and how occurrences combine.

use std::rc::Rc;

use super::expression::Names;
use super::runs::Spare;
use crate::reference::fact::Fact;
use crate::reference::functions::{Bindings, Pure, lookup};
use crate::reference::reader::Form;
use crate::reference::value::{Name, Value};
use crate::reference::variables;
use crate::reference::work::spend;

/// A time, and the step that orders points of that time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub time: i64,
    pub step: u64,
}

#[derive(Clone)]
pub struct Occurrence {
    pub start: Moment,
    pub end: Moment,
    pub events: Vec<Rc<Fact>>,
    /// With the variables from before `on`, and without those that `or` or `any` left unbound.
    pub bindings: Bindings,
    /// The tests that wait for variables of other operands.
    pub pending: Vec<Rc<Form>>,
    pub passed: Vec<Rc<Form>>,
    /// What may be cut from its runs. That is in its variables, but not in its start or its events.
    pub spare: Vec<Spare>,
}

impl Occurrence {
    pub fn instant(moment: Moment, bindings: Bindings) -> Self {
        let (events, pending, passed, spare) = Default::default();
        Self { start: moment, end: moment, events, bindings, pending, passed, spare }
    }

    pub fn of_event(event: &Rc<Fact>, step: u64, bindings: Bindings) -> Self {
        let (start, time) = event.content.interval().expect("`on` reads events");
        let mut occurrence = Self::instant(Moment { time, step }, bindings);
        occurrence.events.push(event.clone());
        if start < time {
            occurrence.start = Moment { time: start, step: u64::MIN };
            occurrence.end.step = u64::MAX;
        }
        occurrence
    }

    pub fn precedes(&self, other: &Self) -> bool {
        self.end < other.start
    }

    pub fn lasts_at_most(&self, limit: Option<i64>) -> bool {
        limit.is_none_or(|limit| self.end.time - self.start.time <= limit)
    }

    pub fn all_events(&self) -> impl Iterator<Item = &Rc<Fact>> {
        self.events.iter().chain(self.spare.iter().flat_map(|run| &run.xs).flat_map(|x| &x.events))
    }

    pub fn holds(&self, fact: &Fact) -> bool {
        self.all_events().any(|event| event.arrival == fact.arrival)
    }

    pub fn shares_event(&self, other: &Self) -> bool {
        other.all_events().any(|event| self.holds(event))
    }

    pub fn value(&self, name: &str) -> Value {
        lookup(&self.bindings, name).cloned().unwrap_or_else(Value::nil)
    }

    pub fn agrees_on<'n>(&self, other: &Self, names: impl IntoIterator<Item = &'n Name>) -> bool {
        names.into_iter().all(|name| self.value(name) == other.value(name))
    }

    /// Both together, if their variables unify and no event is in both. Nil unifies with nothing,
    /// but all occurrences carry the `earlier` variables, whether their events join on them or not.
    pub fn join(&self, other: &Self, earlier: &Bindings) -> Option<Self> {
        spend(80);
        let differs = |(name, value): &(Name, Value)| {
            let is_missing = *value == Value::nil() && lookup(earlier, name).is_none();
            lookup(&self.bindings, name).is_some_and(|own| own != value || is_missing)
        };
        if self.shares_event(other) || other.bindings.iter().any(differs) {
            return None;
        }
        let mut both = self.clone();
        both.cover(other);
        let new = other.bindings.iter().filter(|(name, _)| lookup(&self.bindings, name).is_none());
        both.bindings.extend(new.cloned());
        both.pending.extend(other.pending.iter().cloned());
        both.passed.extend(other.passed.iter().cloned());
        both.spare.extend(other.spare.iter().cloned());
        Some(both)
    }

    /// Takes in several occurrences of one operand, with a multifield for each of these variables.
    pub fn gather<'n>(&mut self, parts: &[&Self], names: impl IntoIterator<Item = &'n Name>) {
        parts.iter().for_each(|part| self.cover(part));
        for name in names {
            let values: Vec<_> = parts.iter().map(|part| part.value(name)).collect();
            self.bindings.retain(|(bound, _)| bound != name);
            self.bindings.push((name.clone(), Value::spliced(&values)));
        }
    }

    /// Evaluates the pending tests that need no other variables than these, or else all of them.
    pub fn tested(mut self, known: Option<&Names>, failed: &mut bool) -> Option<Self> {
        for test in std::mem::take(&mut self.pending) {
            let names = variables::in_form(&test);
            if known.is_some_and(|known| names.iter().any(|name| !known.contains(name))) {
                self.pending.push(test);
            } else if !Pure::new(&self.bindings_of(&names)).holds(&test, failed) {
                return None;
            } else if !self.spare.is_empty() {
                self.passed.push(test);
            }
        }
        Some(self)
    }

    pub fn bindings_of<'n>(&self, names: impl IntoIterator<Item = &'n Name>) -> Bindings {
        names.into_iter().map(|name| (name.clone(), self.value(name))).collect()
    }

    pub fn cover(&mut self, other: &Self) {
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
        for event in &other.events {
            if !self.holds(event) {
                self.events.push(event.clone());
            }
        }
    }
}
