//! Runs the history under new rules, to fill their windows and event patterns.

use std::sync::Arc;

use super::replay::{History, Replay, Unanswered};
use crate::actor::Actor;
use crate::change::{Carried, Rerun, Wanted, carry_over_with};
use crate::plan::{ActorId, Plan, Spec};

/// Like [`carry_over`](crate::carry_over), but new and changed rules get their windows and event patterns
/// from the past.
///
/// `histories` has one for each of the program's last plans, oldest first, and `parts` were saved at
/// their end.
pub fn carry_over_and_fill(
    histories: &[History],
    parts: &[&[u8]],
    new: &Arc<Plan>,
) -> Result<Carried, String> {
    let old = histories.last().ok_or("the program has no plan")?.plan;
    carry_over_with(old, parts, new, |wanted| rerun(histories, new, wanted).ok().flatten())
}

/// What decides when the gate lets an event pass.
fn timing(spec: &Spec) -> impl PartialEq {
    (spec.lateness, spec.idle, spec.auto_idle, spec.max_ahead)
}

/// The latest history and base from before the time that is `wanted`, or else the oldest that can be used.
fn start(histories: &[History], wanted: &Wanted) -> Result<Option<(usize, usize)>, Unanswered> {
    let mut found = None;
    for (at, history) in histories.iter().enumerate().rev() {
        let Some(first) = history.bases.first() else { break };
        let leads_to = |next: &History| {
            first.feeds + history.feeds.len() as u64 == next.bases[0].feeds
                && timing(&history.plan.spec) == timing(&next.plan.spec)
                && wanted.had_same_events(history.plan)
        };
        if !histories.get(at + 1).is_none_or(leads_to) {
            break;
        }
        for base in (0..history.bases.len()).rev() {
            found = Some((at, base));
            if history.actor(base, ActorId::GATE)?.stamp().time < wanted.since {
                return Ok(found);
            }
        }
    }
    Ok(found)
}

/// None if there is no history, or if the rules stop.
fn rerun(histories: &[History], new: &Plan, wanted: &Wanted) -> Result<Option<Rerun>, Unanswered> {
    let Some((at, base)) = start(histories, wanted)? else { return Ok(None) };
    let plan = histories[at].plan_for(new, &new.spec)?;
    let mut replay = Replay::new(&histories[at], base)?;
    replay.switch_to(&plan)?;
    (replay.translates_to, replay.later) = (Some(Arc::clone(&plan)), &histories[at + 1..]);
    let since = replay.actors[0].stamp().time;
    while replay.advance()?.is_some() {}
    let parts = replay.actors.iter().map(Actor::save).collect();
    Ok(replay.ending.is_none().then_some(Rerun { plan, parts, since }))
}
