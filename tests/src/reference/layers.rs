//! Sorts rules into layers by the arrows between them.

use std::collections::BTreeSet;

use super::conditions::Condition;
use super::program::{Program, Rule};
use super::reader::Form;
use super::value::Name;

/// The layer of a rule. Two layers may have the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layer {
    /// Names the layer.
    pub first_rule: usize,
    /// The length of the longest chain of layers that leads to it.
    pub number: usize,
}

/// What the actions of a rule touch.
#[derive(Default)]
struct Effects {
    changes: BTreeSet<Name>,
    /// The templates that it retracts, modifies or asserts under `logical`.
    removes: BTreeSet<Name>,
    uses_globals: BTreeSet<Name>,
    binds_globals: BTreeSet<Name>,
    halts: bool,
}

impl Effects {
    fn of(rule: &Rule, program: &Program) -> Self {
        let mut effects = Self::default();
        for action in &rule.actions {
            action.walk(&mut |form| effects.note(form, rule, program));
        }
        effects
    }

    fn note(&mut self, form: &Form, rule: &Rule, program: &Program) {
        if let Form::Global(name) = form {
            self.uses_globals.insert(name.clone());
        }
        self.halts |= matches!(form.as_call(), Some(("halt", _)));
        let addressed = |address| addressed_templates(rule, address, program);
        let (templates, removes): (Vec<Name>, _) = match form.as_call() {
            Some(("assert", facts)) => {
                (facts.iter().map(|fact| fact.call().0.into()).collect(), false)
            }
            Some(("duplicate", [address, ..])) => (addressed(address), false),
            Some(("modify", [address, ..])) => (addressed(address), true),
            Some(("retract", addresses)) => (addresses.iter().flat_map(addressed).collect(), true),
            Some(("bind", [Form::Global(name), ..])) => {
                self.binds_globals.insert(name.clone());
                return;
            }
            _ => return,
        };
        for name in templates {
            // Asserting a keyed fact counts as a `modify`.
            if removes || rule.logical().is_some() || program.templates.get(&name).key.is_some() {
                self.removes.insert(name.clone());
            }
            self.changes.insert(name);
        }
    }
}

/// The templates that the queries of any rule go through.
fn queried_templates(program: &Program) -> Vec<Name> {
    let mut all = Vec::new();
    for action in program.rules.iter().flat_map(|rule| &rule.actions) {
        action.walk(&mut |form| {
            if let Form::List(member) = form
                && let [Form::Variable { .. }, template] = &member[..]
            {
                all.extend(template.symbol().map(Name::from));
            }
        });
    }
    all
}

/// An address that no pattern binds may be that of any fact that a query finds.
fn addressed_templates(rule: &Rule, address: &Form, program: &Program) -> Vec<Name> {
    let bound = rule.conditions.iter().find_map(|condition| match (condition, address) {
        (Condition::Pattern(pattern), Form::Variable { name, .. }) => {
            (pattern.address.as_ref() == Some(name)).then(|| pattern.template.clone())
        }
        _ => None,
    });
    bound.map_or_else(|| queried_templates(program), |template| vec![template])
}

/// For each pair of rules, whether the first is the second or has a path to it.
fn reachability(program: &Program) -> Vec<Vec<bool>> {
    let rules = &program.rules;
    let effects: Vec<_> = rules.iter().map(|rule| Effects::of(rule, program)).collect();
    let touches = |rule: usize, name| {
        rules[rule].parts.reads.contains(name) || effects[rule].changes.contains(name)
    };
    let uses = |rule: usize, name| effects[rule].uses_globals.contains(name);
    let arrow = |from: usize, to: usize| {
        !effects[from].changes.is_disjoint(&rules[to].parts.reads)
            || effects
                .iter()
                .flat_map(|e| &e.removes)
                .any(|name| touches(from, name) && touches(to, name))
            || effects
                .iter()
                .flat_map(|e| &e.binds_globals)
                .any(|name| uses(from, name) && uses(to, name))
    };
    let all = 0..rules.len();
    let row = |from| all.clone().map(|to| from == to || arrow(from, to)).collect();
    let mut reaches = closure(all.clone().map(row).collect());
    // A loop that leads to a `halt` is reached by all that it reaches.
    let before = reaches.clone();
    for from in all.clone() {
        let loops = all.clone().any(|other| before[from][other] && arrow(other, from));
        if loops && all.clone().any(|to| before[from][to] && effects[to].halts) {
            all.clone().for_each(|to| reaches[to][from] |= before[from][to]);
        }
    }
    closure(reaches)
}

fn closure(mut reaches: Vec<Vec<bool>>) -> Vec<Vec<bool>> {
    for via in 0..reaches.len() {
        let onward = reaches[via].clone();
        for row in reaches.iter_mut().filter(|row| row[via]) {
            row.iter_mut().zip(&onward).for_each(|(cell, onward)| *cell |= onward);
        }
    }
    reaches
}

/// The layer of each rule.
pub fn layers(program: &Program) -> Vec<Layer> {
    if program.has_modules {
        return vec![Layer { first_rule: 0, number: 0 }; program.rules.len()];
    }
    let reaches = reachability(program);
    let all = 0..program.rules.len();
    let mut layers: Vec<_> =
        all.clone().map(|first_rule| Layer { first_rule, number: 0 }).collect();
    // No chain is longer than the number of rules, so this many passes settle every number.
    for _ in all.clone() {
        for to in all.clone() {
            for from in all.clone().filter(|&from| reaches[from][to]) {
                if reaches[to][from] {
                    layers[to].first_rule = layers[to].first_rule.min(from);
                } else {
                    layers[to].number = layers[to].number.max(layers[from].number + 1);
                }
            }
        }
    }
    layers
}
