//! Carries the state of a deployed program over to changed rules, under any two plans.
//!
//! 1. `compare` finds the templates, globals and rules that are unchanged.
//! 2. `gather` reads the old actors into one [`Snapshot`], which does not depend on their plan: all
//!    plain facts, the events that unchanged rules need, and what cannot be worked out from those.
//!    `convert` fits facts to templates that have changed.
//!    `backfill` adds, for new and changed rules, what a rerun of the history has left.
//! 3. Each new actor replays its share of the snapshot without firing, which rebuilds the partial
//!    matches, negations and expiries of unchanged rules.
//! 4. The change itself is a step, which the gate sends next. In it, new rules see the plain facts,
//!    and new `deffacts` are asserted.
//!
//! Each change starts an *era*. Rules and events know theirs, and a rule sees no event of an era
//! before its own. Rules of different eras share no node, so only the replay has to ask. Rules that
//! are filled from the history get an era of their own, just before the one that begins.

mod backfill;
mod compare;
mod convert;
mod gather;
mod regroup;
mod summary;
mod traces;

pub(crate) use convert::CHANGED;
use std::collections::HashSet;
use std::sync::Arc;

use rete_engine::Engine;
use rete_engine::{Ages, Changes, Era, Snapshot, State};
use rete_program::RuleId;
use rete_value::time::Stamp;

use crate::actor::{Actor, Frontier, Handover};
use crate::plan::Plan;
use backfill::Backfill;
pub(crate) use backfill::{Rerun, Wanted};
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
    /// How far all of them have come.
    pub frontier: Frontier,
}

/// Makes the actors of `new` from the `parts` of a checkpoint of `old`, in the order of their ids.
///
/// Both plans must be changeable. The gate must have sent all of its feeds, and every actor must have run
/// all its steps, the first step and that of an earlier change included. What the change makes due
/// runs with the gate's next slice.
pub fn carry_over(old: &Arc<Plan>, parts: &[&[u8]], new: &Arc<Plan>) -> Result<Carried, String> {
    carry_over_with(old, parts, new, |_| None)
}

/// `rerun` runs the history under the new rules.
pub(crate) fn carry_over_with(
    old: &Arc<Plan>,
    parts: &[&[u8]],
    new: &Arc<Plan>,
    rerun: impl FnOnce(&Wanted) -> Option<Rerun>,
) -> Result<Carried, String> {
    if !old.spec.is_changeable() || !new.spec.is_changeable() {
        return Err("only the rules of a deployed program can be changed".to_owned());
    }
    if old.program.is_sequential() || new.program.is_sequential() {
        return Err("the state of a program with modules cannot be carried over, as matches wait for the focus".to_owned());
    }
    let (mut handover, mut states) = Handover::open(old, parts)?;
    let comparison = Comparison::new(&old.program, &new.program);
    let mut summary = Summary::new(&comparison);
    let Some(step) = handover.step() else {
        let parts = new.actors().iter().map(|actor| Actor::new(new, actor.id).save()).collect();
        return Ok(Carried {
            parts,
            summary: summary.to_string(),
            loses: false,
            frontier: Frontier::default(),
        });
    };
    let converter = Converter::new(&old.program, &new.program);
    let facts = converter.new_deffacts();
    summary.deffacts = facts.len();
    let backfill = Backfill::new(&comparison, &facts);
    let filling = backfill.run(&comparison, step.time, rerun).unwrap_or_default();
    summary.fill(&new.program, &filling);
    let (now, born) = births(old, &states, &comparison, &filling.backfill.rules);
    let traces = Vec::from_iter(states.iter_mut().map(|state| std::mem::take(state.traces())));
    let (mut snapshot, precedes) =
        gather::snapshot(old, states, &comparison, &filling, &mut summary);
    converter.snapshot(&mut snapshot, &comparison, new, step, &mut summary);
    let snapshot = gather::fill(snapshot, precedes, filling, now - 1);
    summary.count(&snapshot, &new.program);
    summary.held = handover.retain_held(|held| {
        let name = &old.program.template(held.template).name;
        converter.note_lost_values(held.template, &held.row, &mut summary);
        let converted = converter.held(held, &comparison, new, step);
        converted.map_err(|why| summary.drop("waiting record", name, why)).is_ok()
    });
    handover.retain_tables(|held| converter.held(held, &comparison, new, step).is_ok());
    let mut states = rebuild(new, &snapshot, now, &born, step)?;
    traces::carry((old, &traces), (new, &mut states));
    let (parts, frontier) = handover.close(new, step, facts, states);
    Ok(Carried { parts, summary: summary.to_string(), loses: summary.loses(), frontier })
}

/// The era that begins, and that in which each new rule was added.
fn births(
    old: &Plan,
    states: &[State],
    comparison: &Comparison,
    filled: &HashSet<RuleId>,
) -> (Era, Vec<Era>) {
    let last = states.first().and_then(State::ages).map_or(0, |ages| ages.now);
    let now = last + 1 + Era::from(!filled.is_empty());
    let mut born = vec![now; comparison.new.rules.len()];
    filled.iter().for_each(|&rule| born[rule] = now - 1);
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
            plan.routes.route(&plan.units, fact.template, &fact.row, None, |unit, shard| {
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
                plan.routes.route(
                    &plan.units,
                    change.template,
                    row,
                    Some((index, shard)),
                    |unit, shard| {
                        let partials = &mut shares[unit][shard as usize].1;
                        partials.push(step, change.kind, change.template, row.iter().cloned());
                    },
                );
            }
            states.push(state);
        }
    }
    Ok(states)
}
