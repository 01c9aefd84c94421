//! The current matches of all rules, and the order in which they fire.

use super::value::Name;
use std::cmp::Reverse;
use std::rc::Rc;

use super::alerts::Silence;
use super::clock::Clock;
use super::fact::Fact;
use super::layers::{Layer, layers};
use super::matching::{Match, break_tie};
use super::on::Watch;
use super::program::{Program, Rule};
use super::rule_state::{RuleState, Support};
use super::work::spend;

/// A match that was chosen to fire.
pub struct Chosen<'a> {
    pub rule: &'a Rule,
    pub matched: Match,
    pub support: Option<Support>,
}

pub enum Next<'a> {
    Firing(Chosen<'a>),
    /// A match that `once-per` or `throttle` does not let fire.
    Discarded,
    /// The rule of this number takes an event or a deadline of its `on`, or its next detection.
    Detect(usize),
}

/// Salience and layer number. The least goes first.
type Priority = (Reverse<i64>, usize);

/// A match, or a rule that wants to detect. The fields are in the order in which they decide.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: Priority,
    recency: Reverse<u64>,
    rule: usize,
    detects: bool,
}

pub struct Agenda<'a> {
    pub rules: Vec<RuleState<'a>>,
    /// One for each `defrule`.
    silences: Vec<Silence<'a>>,
    firings: u64,
    supports: Support,
    /// The layer of the rule that is firing.
    pub firing: Option<Layer>,
    pub has_halted: bool,
    /// In a program with modules, how often memory has changed.
    pub changes: Option<u64>,
    /// Whether each fact that enters or leaves is a change of its own.
    pub counts_facts: bool,
    /// The module that has the focus is the last.
    pub focus: Vec<Name>,
}

impl<'a> Agenda<'a> {
    pub fn new(program: &'a Program) -> Self {
        let rules = program.rules.iter().zip(layers(program));
        let rules = rules.map(|(rule, layer)| RuleState::new(rule, layer)).collect();
        let silences = program.limits.iter().map(Silence::new).collect();
        let (changes, focus) = (program.has_modules.then_some(0), Vec::new());
        Self {
            rules,
            silences,
            firings: 0,
            supports: 0,
            firing: None,
            has_halted: false,
            changes,
            counts_facts: false,
            focus,
        }
    }

    /// Forgets the keys of `for` and `once-per` for which the step before ended with no match.
    pub fn begin_step(&mut self, clock: &Clock) {
        for tracker in self.rules.iter_mut().flat_map(|state| &mut state.trackers) {
            tracker.begin_step(clock);
        }
        for (source, silence) in self.silences.iter_mut().enumerate() {
            let branches = self.rules.iter().filter(|state| state.rule.source == source);
            let matches = branches.flat_map(|state| state.activations.values());
            silence.begin_step(matches.map(|activation| &activation.matched.bindings), clock);
        }
    }

    /// Finds anew all matches of the rules that `affected` picks, and tells whether a test failed.
    pub fn rematch(&mut self, facts: &[Rc<Fact>], affected: impl Fn(usize) -> bool) -> bool {
        spend(2 * facts.len());
        let mut failed = false;
        for (_, state) in self.rules.iter_mut().enumerate().filter(|(rule, _)| affected(*rule)) {
            let recency = if self.firing == Some(state.layer) { self.firings } else { 0 };
            failed |= state.rematch(facts, self.changes.unwrap_or(recency), &mut self.supports);
        }
        failed
    }

    pub fn watches(&mut self) -> impl Iterator<Item = &mut Watch<'a>> {
        self.rules.iter_mut().filter_map(|state| state.watch.as_mut())
    }

    /// Whether the match that gave this support has lasted until now.
    pub fn holds(&self, support: Support) -> bool {
        spend(self.rules.iter().map(|state| state.supports.len()).sum());
        self.rules.iter().any(|state| state.supports.values().any(|&held| held == support))
    }

    /// The first layer that must catch up, unless something waits that is ahead of all its rules.
    pub fn layer_to_catch_up(&self, clock: &Clock) -> Option<Layer> {
        let best = |layer: Layer| {
            self.rules.iter().filter(|state| state.layer == layer).map(priority).min()
        };
        let stale = self.rules.iter().filter(|state| state.stale).map(|state| state.layer);
        let layer = stale.min_by_key(|&layer| best(layer))?;
        let first = self.first_in_order(clock, |_| true);
        first.is_none_or(|(rank, _)| Some(rank.priority) >= best(layer)).then_some(layer)
    }

    /// Takes what is first in order. If that is a firing, it has begun.
    pub fn next(&mut self, clock: &Clock) -> Option<Next<'a>> {
        let is_free = |rule: &Rule| self.changes.is_none() || rule.detects();
        let module = match self.first_in_order(clock, is_free) {
            Some(_) => None,
            None => Some(self.module_in_turn(clock)?),
        };
        let may_fire = |rule: &Rule| match &module {
            Some(module) => rule.module == *module,
            None => self.changes.is_none() || rule.detects(),
        };
        let (Rank { rule, .. }, matched) = self.first_in_order(clock, may_fire)?;
        let Some(matched) = matched.cloned() else { return Some(Next::Detect(rule)) };
        let state = &mut self.rules[rule];
        state.activations.get_mut(&matched.identity)?.done = true;
        if !self.silences[state.rule.source].admit(&matched.bindings, clock) {
            return Some(Next::Discarded);
        }
        self.firings += 1;
        self.firing = Some(state.layer);
        let support = matched.logical.as_ref().map(|identity| state.supports[identity]);
        Some(Next::Firing(Chosen { rule: state.rule, matched, support }))
    }

    /// Takes the focus from modules until it is with one that has a match. MAIN is the last to get it.
    fn module_in_turn(&mut self, clock: &Clock) -> Option<Name> {
        self.changes?;
        self.focus_automatically();
        let has_match = |agenda: &Self, module: &str| {
            agenda.first_in_order(clock, |rule| *rule.module == *module).is_some()
        };
        while self.focus.last().is_some_and(|module| !has_match(self, module)) {
            self.focus.pop();
        }
        if self.focus.is_empty() && has_match(self, "MAIN") {
            self.focus.push("MAIN".into());
        }
        self.focus.last().cloned()
    }

    fn first_in_order(
        &self,
        clock: &Clock,
        may_fire: impl Fn(&Rule) -> bool,
    ) -> Option<(Rank, Option<&Match>)> {
        let mut waiting = Vec::new();
        for (rule, state) in self.rules.iter().enumerate().filter(|(_, it)| may_fire(it.rule)) {
            let rank = |recency, detects| Rank {
                priority: priority(state),
                recency: Reverse(recency),
                rule,
                detects,
            };
            spend(5 * state.activations.len());
            for activation in state.activations.values().filter(|activation| !activation.done) {
                waiting.push((rank(activation.recency, false), Some(&activation.matched)));
            }
            waiting.extend(state.wants_to_detect(clock).then(|| (rank(0, true), None)));
        }
        waiting.into_iter().min_by(|(a, first), (b, second)| match first.zip(*second) {
            Some((first, second)) if a == b => {
                let made = |matched: &Match| {
                    // Only among the matches of one firing does it count when facts were made.
                    let layer = Some(self.rules[a.rule].layer).filter(|_| a.recency.0 > 0);
                    let own = matched.facts.iter().filter(|fact| {
                        layer.is_some()
                            && if self.changes.is_some() {
                                fact.round > 0
                            } else {
                                fact.origin == layer
                            }
                    });
                    let mut arrivals = Vec::from_iter(own.map(|fact| fact.arrival));
                    arrivals.sort_by_key(|&arrival| Reverse(arrival));
                    arrivals
                };
                made(second).cmp(&made(first)).then_with(|| break_tie(first, second))
            }
            _ => a.cmp(b),
        })
    }
}

fn priority(state: &RuleState) -> Priority {
    (Reverse(state.rule.salience), state.layer.number)
}
