//! The current matches of all rules, and the order in which they fire.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::layers::{Layer, layers};
use super::matching::{Fact, Identity, Match, find};
use super::program::{Program, Rule};
use super::value::compare_all;

/// One life of a match of a rule's `logical` conditions. A match that returns is another support.
pub type Support = u64;

struct Activation {
    matched: Match,
    /// The number of the firing of its own layer that made it, or else 0.
    recency: u64,
    fired: bool,
}

struct RuleState<'a> {
    rule: &'a Rule,
    layer: Layer,
    halted: bool,
    activations: BTreeMap<Identity, Activation>,
    supports: BTreeMap<Identity, Support>,
    failures: BTreeSet<Identity>,
}

/// A match that was chosen to fire.
pub struct Chosen<'a> {
    pub rule: &'a Rule,
    pub matched: Match,
    pub support: Option<Support>,
}

pub struct Agenda<'a> {
    rules: Vec<RuleState<'a>>,
    firings: u64,
    supports: Support,
    /// The layer of the rule that is firing.
    firing: Option<Layer>,
}

impl<'a> Agenda<'a> {
    pub fn new(program: &'a Program) -> Self {
        let state = |(rule, layer)| RuleState {
            rule,
            layer,
            halted: false,
            activations: BTreeMap::new(),
            supports: BTreeMap::new(),
            failures: BTreeSet::new(),
        };
        let rules = program.rules.iter().zip(layers(program)).map(state).collect();
        Self { rules, firings: 0, supports: 0, firing: None }
    }

    /// Finds anew all matches of the rules that `affected` picks. Tells whether a test failed
    /// where it did not the last time: an engine evaluates it once, not after every change.
    pub fn rematch(&mut self, memory: &[Rc<Fact>], affected: impl Fn(&Rule) -> bool) -> bool {
        let mut failed = false;
        for state in self.rules.iter_mut().filter(|state| affected(state.rule)) {
            let found = find(&state.rule.conditions, memory);
            failed |= !found.failures.is_subset(&state.failures);
            state.failures = found.failures;

            let recency = if self.firing == Some(state.layer) { self.firings } else { 0 };
            let mut before = std::mem::take(&mut state.activations);
            for matched in found.matches {
                let identity = matched.identity.clone();
                let new = Activation { matched, recency, fired: false };
                let activation = before.remove(&identity).unwrap_or(new);
                state.activations.insert(identity, activation);
            }

            let Some(logical) = state.rule.logical() else {
                continue;
            };
            let before = std::mem::take(&mut state.supports);
            for Match { identity, .. } in find(logical, memory).matches {
                self.supports += 1;
                let support = before.get(&identity).copied().unwrap_or(self.supports);
                state.supports.insert(identity, support);
            }
        }
        failed
    }

    /// Whether the match that gave this support has lasted until now.
    pub fn holds(&self, support: Support) -> bool {
        self.rules.iter().any(|state| state.supports.values().any(|&held| held == support))
    }

    /// Ends the current firing, and begins the next if any match is left to fire.
    pub fn next_firing(&mut self) -> Option<Chosen<'a>> {
        self.firing = None;
        let (index, identity) = self.first_in_order()?;
        let state = &mut self.rules[index];
        let activation = state.activations.get_mut(&identity)?;
        activation.fired = true;
        self.firings += 1;
        self.firing = Some(state.layer);
        let matched = activation.matched.clone();
        let support = matched.logical.as_ref().map(|identity| state.supports[identity]);
        Some(Chosen { rule: state.rule, matched, support })
    }

    fn first_in_order(&self) -> Option<(usize, Identity)> {
        let mut waiting = Vec::new();
        for (index, state) in self.rules.iter().enumerate().filter(|(_, state)| !state.halted) {
            for activation in state.activations.values().filter(|activation| !activation.fired) {
                let salience = Reverse(state.rule.salience);
                let rank = (salience, state.layer.number, Reverse(activation.recency), index);
                waiting.push((rank, &activation.matched));
            }
        }
        let first =
            waiting.into_iter().min_by(|a, b| a.0.cmp(&b.0).then_with(|| break_tie(a.1, b.1)));
        first.map(|((.., index), matched)| (index, matched.identity.clone()))
    }

    /// Lets the layer that is firing fire no more.
    pub fn halt_layer(&mut self) {
        for state in &mut self.rules {
            state.halted |= self.firing == Some(state.layer);
        }
    }

    pub fn halted(&self) -> bool {
        self.rules.iter().any(|state| state.halted)
    }
}

fn break_tie(a: &Match, b: &Match) -> Ordering {
    let facts = a.facts.iter().zip(&b.facts);
    let mut by_value = facts.map(|(a, b)| compare_all(&a.content.slots, &b.content.slots));
    by_value.find(|order| order.is_ne()).unwrap_or_else(|| a.identity.cmp(&b.identity))
}
