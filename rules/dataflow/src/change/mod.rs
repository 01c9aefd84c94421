//! Carries the state of a deployed program over to changed rules, under any two plans.
//!
//! 1. `compare` finds the templates, globals and rules that are unchanged.
//! 2. `gather` reads the old actors into one [`Snapshot`], which does not depend on their plan: all
//!    plain facts, the events that unchanged rules need, and what cannot be worked out from those.
//!    `convert` fits facts to templates that have changed.
//!    `backfill` adds, for new and changed rules, what a rerun of the history has left.
//! 3. Each new actor replays its share of the snapshot without firing, which rebuilds the partial
//!    matches, negations and expiries of unchanged rules.
//!    `passes` does these two steps a portion at a time, for a state that is larger than memory.
//! 4. The change itself is a step, which the gate sends next. In it, new rules see the plain facts,
//!    and new `deffacts` are asserted.
//!
//! Each change starts an *era*. Rules and events know theirs, and a rule sees no event of an era
//! before its own. Rules of different eras share no node, so only the replay has to ask. Rules that
//! are filled from the history get an era of their own, just before the one that begins.

mod backfill;
mod carried;
mod compare;
mod convert;
mod gather;
mod gist;
mod passes;
mod rebuild;
mod regroup;
mod steps;
mod summary;
mod traces;

use std::sync::Arc;

use crate::actor::Handover;
use crate::plan::{ActorId, Plan};
use backfill::Backfill;
pub(crate) use backfill::{Rerun, Wanted};
pub use carried::Carried;
use gather::Gatherer;
pub(crate) use gather::facts_of;
pub(crate) use gist::{Gist, globals};
pub use passes::carry_over_paged;
pub use regroup::RegroupError;
use steps::{Change, compare_plans};
use summary::Summary;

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
    let comparison = compare_plans(old, new)?;
    let (mut handover, mut states) = Handover::open(old, parts)?;
    let Some(step) = handover.step() else { return Ok(Carried::anew(&comparison, new)) };
    let change = Change::new((old, new), &comparison, step);
    let backfill = Backfill::new(&comparison, &change.deffacts);
    let filling = backfill.run(&comparison, step.time, rerun).unwrap_or_default();
    let mut summary = Summary::new(&comparison);
    summary.fill(&new.program, &filling);
    let gists = states.iter_mut().map(Gist::take).collect();
    let mut builder = change.begin(&mut handover, gists, &filling, &mut summary);

    let mut gatherer = Gatherer::for_change(old, &comparison, &filling, &|_, _| true);
    for (id, state) in old.matchers().zip(states) {
        gatherer.take(id, state, &comparison.rules, &mut summary);
    }
    let (snapshot, precedes) = change.convert(gatherer, &mut summary);
    let snapshot = gather::fill(snapshot, precedes, filling, builder.eras.0 - 1);
    summary.count(&snapshot, &new.program);

    let mut carried = Carried::of(&summary, builder.frontier);
    carried.parts.extend(handover.close(new, step, change.deffacts));
    builder.build(
        snapshot,
        ActorId::FIRST_MATCHER..new.actors().len() as u32,
        &mut |_, part| {
            carried.parts.push(part);
            Ok(())
        },
    )?;
    Ok(carried)
}
