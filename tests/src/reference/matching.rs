//! Finds every match of a conjunction by trying each fact in each pattern.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::rc::Rc;

use super::conditions::{Condition, Field, Pattern, Term};
use super::fact::Fact;
use super::functions::{Bindings, Failure, Outcome, Scope, connect, lookup};
use super::joins;
use super::reader::Form;
use super::value::{Name, Value, compare_all};
use super::work::spend;

/// All that the conditions of one rule can read.
#[derive(Clone, Copy, Default)]
pub struct View<'a> {
    pub facts: &'a [Rc<Fact>],
    /// What each of its operators holds.
    pub held: &'a [Vec<Rc<Fact>>],
    pub detections: &'a [Detection],
    /// How all that was when each operator had last caught up. It is empty within such a past.
    pub settled: &'a [Past],
}

#[derive(Clone, Default)]
pub struct Past {
    pub facts: Vec<Rc<Fact>>,
    pub held: Vec<Vec<Rc<Fact>>>,
}

impl PartialEq for Past {
    fn eq(&self, other: &Self) -> bool {
        let marks = |past: &Self| {
            let lists = past.held.iter().chain([&past.facts]);
            Vec::from_iter(lists.map(|list| {
                Vec::from_iter(list.iter().map(|fact| (fact.arrival, fact.outlived.get())))
            }))
        };
        marks(self) == marks(other)
    }
}

pub struct Detection {
    /// The match of the conditions before `on`.
    pub earlier: Identity,
    /// That match, extended by the detection.
    pub matched: Match,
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

impl Match {
    pub fn push(&mut self, fact: &Rc<Fact>) {
        self.facts.push(fact.clone());
        self.identity.arrivals.push(fact.arrival);
    }

    /// Takes back the last fact, and all but the first `bound` variables.
    fn pop(&mut self, bound: usize) {
        self.bindings.truncate(bound);
        self.identity.arrivals.pop();
        self.facts.pop();
    }
}

/// The order of matches by their facts: by value, and then by arrival.
pub fn break_tie(a: &Match, b: &Match) -> Ordering {
    let facts = a.facts.iter().zip(&b.facts);
    let mut by_value = facts.map(|(a, b)| compare_all(&a.content.slots, &b.content.slots));
    by_value.find(|order| order.is_ne()).unwrap_or_else(|| a.identity.cmp(&b.identity))
}

#[derive(Default)]
pub struct Found {
    pub matches: Vec<Match>,
    /// The partial matches on which a test failed to evaluate.
    pub failures: BTreeSet<Identity>,
}

pub fn find(conditions: &[Condition], view: View) -> Found {
    find_from(Match::default(), conditions, view)
}

/// Every way to extend a partial match.
pub fn find_from(partial: Match, conditions: &[Condition], view: View) -> Found {
    collect(partial, view, |search, next| search.conditions(conditions, next))
}

/// Every way in which one event matches a pattern.
pub fn match_one(pattern: &Pattern, fact: &Rc<Fact>, bindings: &Bindings) -> Found {
    if joins::unified(pattern).any(|name| lookup(bindings, name) == Some(&Value::nil())) {
        return Found::default();
    }
    let partial = Match { bindings: bindings.clone(), ..Match::default() };
    collect(partial, View::default(), |search, next| search.fact(pattern, fact, next))
}

fn collect(partial: Match, view: View, run: impl FnOnce(&mut Search, Next)) -> Found {
    let mut search = Search { view, partial, failures: BTreeSet::new() };
    let mut matches = Vec::new();
    run(&mut search, &mut |search| {
        spend(100);
        matches.push(search.partial.clone());
    });
    Found { matches, failures: search.failures }
}

/// A backtracking search. Each method calls `next` once for each way in which its part matches,
/// and leaves `partial` as it found it.
struct Search<'a> {
    view: View<'a>,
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
            Condition::Settled { operator, inner } => {
                let mut found = false;
                self.conditions(inner, &mut |_| found = true);
                if let Some(Past { facts, held }) = self.view.settled.get(*operator) {
                    let then = View { facts, held, ..View::default() };
                    found = !find_from(self.partial.clone(), inner, then).matches.is_empty();
                }
                if !found {
                    self.conditions(rest, next);
                }
            }
            Condition::EndOfLogical => {
                let outer = self.partial.logical.replace(self.partial.identity.clone());
                self.conditions(rest, next);
                self.partial.logical = outer;
            }
            Condition::Results { operator, variables } => {
                self.results(*operator, variables, &mut |search| search.conditions(rest, next));
            }
            Condition::Detection => {
                for detection in self.view.detections {
                    if detection.earlier == self.partial.identity {
                        let earlier =
                            std::mem::replace(&mut self.partial, detection.matched.clone());
                        self.conditions(rest, next);
                        self.partial = earlier;
                    }
                }
            }
            Condition::Summary(_) | Condition::On(_) => unreachable!("operators are extracted"),
        }
    }

    fn pattern(&mut self, pattern: &Pattern, next: Next) {
        let View { facts, held, .. } = self.view;
        for fact in pattern.held_by.map_or(facts, |operator| &held[operator]) {
            self.fact(pattern, fact, next);
        }
    }

    fn fact(&mut self, pattern: &Pattern, fact: &Rc<Fact>, next: Next) {
        spend(1);
        if fact.content.template.name != pattern.template || !fact.in_window(pattern.window) {
            return;
        }
        let bound = self.partial.bindings.len();
        spend(15);
        self.partial.push(fact);
        if let Some(name) = &pattern.address {
            self.partial.bindings.push((name.clone(), Value::Address(fact.address)));
        }
        self.slots(&pattern.slots, &fact.content.slots, next);
        self.partial.pop(bound);
    }

    fn results(&mut self, operator: usize, variables: &[Name], next: Next) {
        let bound = self.partial.bindings.len();
        for result in &self.view.held[operator] {
            spend(10);
            self.partial.push(result);
            if variables.iter().zip(&result.content.slots).all(|(name, it)| self.unify(name, it)) {
                next(self);
            }
            self.partial.pop(bound);
        }
    }

    fn unify(&mut self, name: &Name, value: &Value) -> bool {
        if let Some(earlier) = lookup(&self.partial.bindings, name) {
            return earlier == value;
        }
        self.partial.bindings.push((name.clone(), value.clone()));
        true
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
        if field.variable.as_ref().is_some_and(|name| !self.unify(name, value)) {
            return;
        }
        let outcome = self.any_holds(&field.alternatives, value);
        if self.passes(outcome) {
            next(self);
        }
        self.partial.bindings.truncate(bound);
    }

    fn any_holds(&mut self, alternatives: &[Vec<Term>], value: &Value) -> Outcome<bool> {
        let truths = alternatives.iter().map(|terms| self.all_hold(terms, value));
        Ok(connect(true, truths)? || alternatives.is_empty())
    }

    fn all_hold(&mut self, terms: &[Term], value: &Value) -> Outcome<bool> {
        let holds = |term: &Term| {
            let result = self.evaluate(&term.expression)?;
            let holds = if term.predicate { result.is_true() } else { result == *value };
            Ok(holds != term.negated)
        };
        connect(false, terms.iter().map(holds))
    }

    fn passes(&mut self, outcome: Outcome<bool>) -> bool {
        if outcome == Err(Failure) {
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
