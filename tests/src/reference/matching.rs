//! Finds every match of a conjunction by trying each fact in each pattern.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::conditions::{Condition, Field, Pattern, Term};
use super::functions::{Bindings, Outcome, Scope, lookup};
use super::reader::Form;
use super::template::Content;
use super::value::Value;

/// A fact in memory.
#[derive(Debug)]
pub struct Fact {
    /// Grows with each fact that enters, also by `modify`.
    pub arrival: u64,
    /// What `?f` holds. A `modify` keeps it.
    pub address: u64,
    pub content: Content,
}

/// What tells one match of a conjunction from the others. Its order is the last tie-break.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    arrivals: Vec<u64>,
    segment_lengths: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Match {
    pub identity: Identity,
    /// The identity of the part that matches the `logical` conditions.
    pub logical: Option<Identity>,
    pub facts: Vec<Rc<Fact>>,
    pub bindings: Bindings,
}

#[derive(Default)]
pub struct Found {
    pub matches: Vec<Match>,
    /// The partial matches on which a test failed to evaluate.
    pub failures: BTreeSet<Identity>,
}

pub fn find(conditions: &[Condition], memory: &[Rc<Fact>]) -> Found {
    let mut search = Search { memory, partial: Match::default(), failures: BTreeSet::new() };
    let mut matches = Vec::new();
    search.conditions(conditions, &mut |search| matches.push(search.partial.clone()));
    Found { matches, failures: search.failures }
}

/// A backtracking search. Each method calls `next` once for each way in which its part matches,
/// and leaves `partial` as it found it.
struct Search<'a> {
    memory: &'a [Rc<Fact>],
    partial: Match,
    failures: BTreeSet<Identity>,
}

type Next<'n> = &'n mut dyn FnMut(&mut Search);

impl Search<'_> {
    fn conditions(&mut self, conditions: &[Condition], next: Next) {
        let Some((first, rest)) = conditions.split_first() else {
            return next(self);
        };
        match first {
            Condition::Pattern(pattern) => {
                self.pattern(pattern, &mut |search| search.conditions(rest, next));
            }
            Condition::Test(expression) => {
                let outcome = self.evaluate(expression).map(|value| value.is_true());
                if self.passes(outcome) {
                    self.conditions(rest, next);
                }
            }
            Condition::Not(inner) => {
                let mut found = false;
                self.conditions(inner, &mut |_| found = true);
                if !found {
                    self.conditions(rest, next);
                }
            }
            Condition::EndOfLogical => {
                let outer = self.partial.logical.replace(self.partial.identity.clone());
                self.conditions(rest, next);
                self.partial.logical = outer;
            }
        }
    }

    fn pattern(&mut self, pattern: &Pattern, next: Next) {
        let bound = self.partial.bindings.len();
        for fact in self.memory {
            if fact.content.template.name != pattern.template {
                continue;
            }
            self.partial.facts.push(fact.clone());
            self.partial.identity.arrivals.push(fact.arrival);
            if let Some(name) = &pattern.address {
                self.partial.bindings.push((name.clone(), Value::Address(fact.address)));
            }
            self.slots(&pattern.slots, &fact.content.slots, next);
            self.partial.bindings.truncate(bound);
            self.partial.identity.arrivals.pop();
            self.partial.facts.pop();
        }
    }

    fn slots(&mut self, slots: &[(usize, Vec<Field>)], values: &[Value], next: Next) {
        let Some(((slot, fields), rest)) = slots.split_first() else {
            return next(self);
        };
        self.fields(fields, values[*slot].fields(), &mut |search| search.slots(rest, values, next));
    }

    fn fields(&mut self, fields: &[Field], values: &[Value], next: Next) {
        match (fields, values) {
            ([], []) => next(self),
            ([field, rest @ ..], _) if field.segment => {
                for length in 0..=values.len() {
                    let (segment, after) = values.split_at(length);
                    self.partial.identity.segment_lengths.push(length);
                    let segment = Value::Multi(segment.into());
                    self.field(field, &segment, &mut |search| search.fields(rest, after, next));
                    self.partial.identity.segment_lengths.pop();
                }
            }
            ([field, rest @ ..], [value, after @ ..]) => {
                self.field(field, value, &mut |search| search.fields(rest, after, next));
            }
            _ => {}
        }
    }

    fn field(&mut self, field: &Field, value: &Value, next: Next) {
        let bound = self.partial.bindings.len();
        if let Some(name) = &field.variable {
            match lookup(&self.partial.bindings, name) {
                Some(earlier) if earlier != value => return,
                Some(_) => {}
                None => self.partial.bindings.push((name.clone(), value.clone())),
            }
        }
        let outcome = self.any_holds(&field.alternatives, value);
        if self.passes(outcome) {
            next(self);
        }
        self.partial.bindings.truncate(bound);
    }

    fn any_holds(&mut self, alternatives: &[Vec<Term>], value: &Value) -> Outcome<bool> {
        for terms in alternatives {
            if self.all_hold(terms, value)? {
                return Ok(true);
            }
        }
        Ok(alternatives.is_empty())
    }

    fn all_hold(&mut self, terms: &[Term], value: &Value) -> Outcome<bool> {
        for term in terms {
            let result = self.evaluate(&term.expression)?;
            let holds = if term.predicate { result.is_true() } else { result == *value };
            if holds == term.negated {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn passes(&mut self, outcome: Outcome<bool>) -> bool {
        if outcome.is_err() {
            self.failures.insert(self.partial.identity.clone());
        }
        outcome.unwrap_or(false)
    }
}

impl Scope for Search<'_> {
    fn bindings(&self) -> &Bindings {
        &self.partial.bindings
    }

    fn effect(&mut self, form: &Form) -> Outcome {
        panic!("{form} is unknown in a condition")
    }
}
