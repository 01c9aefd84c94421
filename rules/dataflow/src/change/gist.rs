//! What a change of rules takes from a matcher besides its facts and the state of its operators.

use std::collections::HashSet;

use rete_engine::{Ages, Era, State, Traces};
use rete_program::RuleId;
use rete_value::Value;

use super::compare::Comparison;
use super::summary::Summary;
use crate::plan::{ActorId, Plan};

/// Lists of these are in the order of their matchers.
pub(crate) struct Gist {
    ages: Option<Ages>,
    globals: Vec<Value>,
    pub(super) last_address: u64,
    pub(super) traces: Traces,
}

impl Gist {
    pub fn take(state: &mut State) -> Self {
        Self {
            ages: state.ages().cloned(),
            globals: state.globals().to_vec(),
            last_address: state.last_address(),
            traces: std::mem::take(state.traces()),
        }
    }
}

/// The era that begins, and that in which each new rule was added.
pub(super) fn births(
    old: &Plan,
    gists: &[Gist],
    comparison: &Comparison,
    filled: &HashSet<RuleId>,
) -> (Era, Vec<Era>) {
    let last = gists.first().and_then(|it| it.ages.as_ref()).map_or(0, |ages| ages.now);
    let now = last + 1 + Era::from(!filled.is_empty());
    let mut born = vec![now; comparison.new.rules.len()];
    filled.iter().for_each(|&rule| born[rule] = now - 1);
    let units = old.units.iter().flat_map(|unit| unit.actors().map(move |_| unit));
    for (unit, gist) in units.zip(gists) {
        for (index, part) in unit.parts.iter().enumerate() {
            if let Some(rule) = comparison.rules[part.rule] {
                born[rule] = gist.ages.as_ref().map_or(0, |ages| ages.born[index]);
            }
        }
    }
    (now, born)
}

/// The value of each global. All that use a global share an actor with any rule that binds it.
pub(crate) fn globals(plan: &Plan, gists: &[Gist]) -> Vec<Value> {
    let value = |id: u32| {
        let binds = |rule: RuleId| plan.program.rules[rule].effects.binds_globals.contains(&id);
        let mut units = plan.units.iter();
        let owner = units
            .find(|unit| unit.parts.iter().any(|part| part.output.is_none() && binds(part.rule)));
        let gist =
            gists.get(owner.map_or(0, |it| it.first_actor - ActorId::FIRST_MATCHER) as usize);
        gist.map(|gist| gist.globals[id as usize].clone())
    };
    let all = plan.program.globals.iter().zip(0..);
    all.map(|(global, id)| value(id).unwrap_or_else(|| global.value.clone())).collect()
}

/// The same for the globals of the new program.
pub(super) fn new_globals(
    old: &Plan,
    gists: &[Gist],
    comparison: &Comparison,
    summary: &mut Summary,
) -> Vec<Value> {
    let mut values = Vec::from_iter(comparison.new.globals.iter().map(|it| it.value.clone()));
    let all = old.program.globals.iter().zip(globals(old, gists)).zip(&comparison.globals);
    for ((global, value), new) in all {
        match *new {
            Some(new) => values[new] = value,
            None if value != global.value => summary.drop_global(&global.name),
            None => {}
        }
    }
    values
}
