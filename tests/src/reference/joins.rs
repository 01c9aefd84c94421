//! Events do not join on nil. That is spelt out as a test after each such join.

use std::collections::BTreeMap;

use super::conditions::{Condition, Pattern, Summary, SummaryKind};
use super::on::On;
use super::reader::{self, Form};
use super::template::Templates;
use super::value::Name;
use super::variables;

/// The variables that are bound, each with whether its value comes from an event.
type Bound = BTreeMap<Name, bool>;

/// The variables that a pattern binds or joins.
pub fn unified(pattern: &Pattern) -> impl Iterator<Item = &Name> {
    pattern.slots.iter().flat_map(|(_, fields)| fields).flat_map(|field| {
        let terms = if let [only] = &field.alternatives[..] { &only[..] } else { &[] };
        let further = terms.iter().filter_map(|term| match &term.expression {
            Form::Variable { name, .. } if !term.negated => Some(name),
            _ => None,
        });
        field.variable.iter().chain(further)
    })
}

/// The conditions, with those tests.
pub fn without_nil(conditions: &[Condition], templates: &Templates) -> Vec<Condition> {
    conjunction(conditions, &mut Bound::new(), templates)
}

fn conjunction(all: &[Condition], bound: &mut Bound, templates: &Templates) -> Vec<Condition> {
    let mut tested = Vec::new();
    for condition in all {
        let (mut condition, mut binds) = (condition.clone(), Bound::new());
        match &mut condition {
            Condition::Pattern(pattern) => {
                let is_event = templates.get(&pattern.template).is_event();
                binds.extend(unified(pattern).map(|name| (name.clone(), is_event)));
            }
            Condition::Not(inner) => *inner = conjunction(inner, &mut bound.clone(), templates),
            Condition::Summary(summary) => binds = summarised(summary, bound, templates),
            Condition::On(body) => {
                let earlier = Vec::from_iter(bound.keys().cloned());
                let visible = On::parse(body, 0, &earlier, templates).root.visible.into_iter();
                binds.extend(visible.filter(|it| !bound.contains_key(it)).map(|it| (it, true)));
            }
            _ => {}
        }
        tested.push(condition);
        for (name, of_event) in binds {
            match bound.get(&name) {
                None => _ = bound.insert(name, of_event),
                Some(&earlier) if earlier || of_event => {
                    let test = reader::read(&format!("(neq ?{name} nil)"));
                    tested.extend(test.into_iter().map(Condition::Test));
                }
                Some(_) => {}
            }
        }
    }
    tested
}

/// Adds the tests inside an `aggregate` or a `for`. Gives its new variables and its results.
fn summarised(summary: &mut Summary, bound: &Bound, templates: &Templates) -> Bound {
    let exported = variables::exported(summary).into_iter();
    let mut binds: Bound =
        exported.filter(|name| !bound.contains_key(name)).map(|name| (name, false)).collect();
    for branch in &mut summary.branches {
        let mut inside = bound.clone();
        *branch = conjunction(branch, &mut inside, templates);
        binds.iter_mut().for_each(|(name, of_event)| *of_event |= inside.get(name) == Some(&true));
    }
    if let SummaryKind::Aggregate { calls, .. } = &summary.kind {
        binds.extend(calls.iter().map(|call| (call.variable.clone(), false)));
    }
    binds
}
