//! Carries the state of a deployed program over to changed rules, under any two plans.
//!
//! 1. `compare` finds the templates, globals and rules that are unchanged.
//! 2. `gather` reads the old actors into one [`Snapshot`], which does not depend on their plan: all
//!    plain facts, the events that unchanged rules need, and what cannot be worked out from those.
//!    `convert` fits facts to templates that have changed.
//! 3. Each new actor replays its share of the snapshot without firing, which rebuilds the partial
//!    matches, negations and expiries of unchanged rules.
//! 4. The change itself is a step, which the gate sends next. In it, new rules see the plain facts,
//!    and new `deffacts` are asserted.
//!
//! Each change starts an *era*. Rules and events know theirs, and a rule sees no event of an era
//! before its own. Rules of different eras share no node, so only the replay has to ask.

mod compare;
mod convert;
mod gather;
mod regroup;
mod summary;

use std::collections::HashSet;
use std::sync::Arc;

use rete_engine::Engine;
use rete_engine::{Ages, ChangeKind, Changes, Era, Snapshot, State, Traces};
use rete_value::time::Stamp;

use crate::actor::{Actor, Handover, Held};
use crate::plan::Plan;
use compare::Comparison;
use convert::Converter;
pub use regroup::RegroupError;
use summary::Summary;

/// The state of a program under its new rules.
#[derive(Clone, Debug)]
pub struct Carried {
    /// What [`Actor::restore`] takes, by the ids of the new plan's actors.
    pub parts: Vec<Vec<u8>>,
    /// A few lines for the user on what was kept, and on what was dropped and why.
    pub summary: String,
    /// Whether anything was dropped: facts, values, open windows, timers or partial matches.
    pub loses: bool,
}

/// Makes the actors of `new` from the `parts` of a checkpoint of `old`, in the order of their ids.
///
/// Both plans must be deployed. The gate must have sent all of its feeds, and every actor must have run
/// all its steps, the first step and that of an earlier change included. What the change makes due
/// runs with the gate's next slice.
pub fn carry_over(old: &Arc<Plan>, parts: &[&[u8]], new: &Arc<Plan>) -> Result<Carried, String> {
    if !old.spec.deployed || !new.spec.deployed {
        return Err("only the rules of a deployed program can be changed".to_owned());
    }
    let (mut handover, mut states) = Handover::open(old, parts)?;
    let comparison = Comparison::new(&old.program, &new.program);
    let mut summary = Summary::new(&comparison);
    let Some(step) = handover.step() else {
        let parts = new.actors().iter().map(|actor| Actor::new(new, actor.id).save()).collect();
        return Ok(Carried { parts, summary: summary.to_string(), loses: false });
    };
    let (now, born) = births(old, &states, &comparison);
    let converter = Converter::new(&old.program, &new.program);
    let traces = Traces::of_all(states.iter_mut().map(|state| &*state.traces()));
    let mut snapshot = gather::snapshot(old, states, &comparison, &mut summary);
    converter.snapshot(&mut snapshot, &comparison, new, step, &mut summary);
    summary.count(&snapshot, &new.program);
    summary.held = handover.retain_held(|held| {
        let name = &old.program.template(held.template).name;
        converter.note_lost_values(held.template, &held.row, &mut summary);
        let converted = converter.held(held, &comparison, new, step);
        converted.map_err(|why| summary.drop("waiting record", name, why)).is_ok()
    });
    handover.retain_tables(|held| converter.held(held, &comparison, new, step).is_ok());
    let facts = new_deffacts(old, new, &converter);
    summary.deffacts = facts.len();
    let mut states = rebuild(new, &snapshot, now, &born, step)?;
    states.iter_mut().for_each(|state| *state.traces() = traces.clone());
    let parts = handover.close(new, step, facts, states);
    Ok(Carried { parts, summary: summary.to_string(), loses: summary.loses() })
}

/// The era that begins, and that in which each new rule was added.
fn births(old: &Plan, states: &[State], comparison: &Comparison) -> (Era, Vec<Era>) {
    let now = 1 + states.first().and_then(State::ages).map_or(0, |ages| ages.now);
    let mut born = vec![now; comparison.new.rules.len()];
    let units = old.units.iter().flat_map(|unit| unit.actors().map(move |_| unit));
    for (unit, state) in units.zip(states) {
        for (index, part) in unit.parts.iter().enumerate() {
            if let Some(rule) = comparison.rules[part.rule] {
                born[rule] = state.ages().map_or(0, |ages| ages.born[index]);
            }
        }
    }
    (now, born)
}

/// The `deffacts` that `old` had neither with the same values nor in the same words.
fn new_deffacts(old: &Plan, new: &Plan, converter: &Converter) -> Vec<Held> {
    let (old, new) = (&old.program, &new.program);
    let (mut values, mut words) = (HashSet::new(), HashSet::new());
    for ((template, row), span) in old.facts.iter().zip(&old.fact_spans) {
        if let Ok(fact) = converter.fact(*template, row) {
            values.insert(fact);
            words.extend(span.map(|span| compare::words_at(old, span)));
        }
    }
    let added = new.facts.iter().zip(&new.fact_spans).filter(|(fact, span)| {
        !values.contains(fact)
            && !span.is_some_and(|span| words.contains(&compare::words_at(new, span)))
    });
    let held = |(template, row)| Held::new(ChangeKind::Assert, template, row);
    added.map(|(fact, _)| held(fact.clone())).collect()
}

/// The state of each matcher of `plan`, in the order of their ids.
fn rebuild(
    plan: &Plan,
    snapshot: &Snapshot,
    now: Era,
    born: &[Era],
    step: Stamp,
) -> Result<Vec<State>, String> {
    let mut shares: Vec<Vec<(Vec<u32>, Changes)>> =
        plan.units.iter().map(|unit| unit.actors().map(|_| Default::default()).collect()).collect();
    for &number in &snapshot.order {
        if let Some(fact) = &snapshot.facts[number as usize] {
            plan.routes.route(fact.template, &fact.row, None, |unit, shard| {
                shares[unit][shard as usize].0.push(number)
            });
        }
    }
    let mut states = Vec::new();
    for (index, unit) in plan.units.iter().enumerate() {
        let ages = Ages { now, born: unit.parts.iter().map(|part| born[part.rule]).collect() };
        let rete = plan.aged_rete(index, Some(&ages)).unwrap_or_default();
        for ((numbers, partials), shard) in std::mem::take(&mut shares[index]).into_iter().zip(0..)
        {
            let mut state = State::new(&plan.program, &rete);
            let replay =
                |engine: &mut Engine| engine.replay(snapshot, &numbers, &partials, &ages, step);
            let made = plan.run(&mut state, &rete, unit.key_groups(shard), replay).ok_or_else(|| {
                format!("matching the kept facts again passed the budget of a step in `{}`; raise the budget", unit.name)
            })?;
            for (change, row) in made.after((0, 0)) {
                plan.routes.route(change.template, row, Some((index, shard)), |unit, shard| {
                    let partials = &mut shares[unit][shard as usize].1;
                    partials.push(step, change.kind, change.template, row.iter().cloned());
                });
            }
            states.push(state);
        }
    }
    Ok(states)
}
