//! Starts an actor from a checkpoint in which the shards had other key groups. That splits and merges them.

use std::sync::Arc;

use rete_engine::{Budget, KeyGroups, State, Traces};

use super::gather;
use crate::actor::{Actor, WireError};
use crate::plan::{ActorId, Plan};

/// The facts have all been matched within the budget before, but not in one step.
const UNLIMITED: Budget =
    Budget { firings: u64::MAX / 4, turns: u64::MAX / 4, memory: u64::MAX / 4 };

/// Why a shard cannot be made of the key groups of others.
#[derive(Debug, thiserror::Error)]
pub enum RegroupError {
    /// One of them was not saved with [`Part::can_regroup`](crate::Part::can_regroup).
    #[error("a shard was not saved between two steps")]
    Busy,
    /// The parts are not those of one moment, or a key group is missing or repeated.
    #[error("the parts do not have the key groups that are asked for, at one point of the input")]
    Mismatch,
    /// A part is damaged.
    #[error(transparent)]
    Wire(#[from] WireError),
}

impl Actor {
    /// The actor `id` of `plan`, from a checkpoint of `earlier`. `parts` are those of [`Plan::sources_in`].
    pub fn resume(
        (plan, id): (&Arc<Plan>, ActorId),
        earlier: &Arc<Plan>,
        parts: &[&[u8]],
    ) -> Result<Self, RegroupError> {
        let mut actors =
            parts.iter().map(|part| Self::restore(earlier, part)).collect::<Result<Vec<_>, _>>()?;
        if !actors.iter().map(Self::id).eq(plan.sources_in(earlier, id)) {
            return Err(RegroupError::Mismatch);
        }
        if let Some(same) = actors.pop_if(|it| earlier.shard_id(it.id()) == plan.shard_id(id)) {
            return Ok(same.renumbered(plan, id));
        }
        let ((unit, shard), mut states, mut frontiers) = (plan.unit_of(id), Vec::new(), Vec::new());
        for actor in &mut actors {
            let groups = earlier.units[unit].key_groups(earlier.unit_of(actor.id()).1);
            let (state, frontier) = actor.resting_state().ok_or(RegroupError::Busy)?;
            states.push((state, groups));
            frontiers.push(frontier);
        }
        frontiers.dedup();
        let [frontier] = frontiers[..] else { return Err(RegroupError::Mismatch) };
        let state = regroup(plan, unit, &mut states, plan.units[unit].key_groups(shard))?;
        Ok(Self::resting(plan, id, frontier, state))
    }
}

/// The state that the `wanted` key groups have in these `states` of one unit.
fn regroup(
    plan: &Plan,
    index: usize,
    states: &mut [(&mut State, KeyGroups)],
    wanted: KeyGroups,
) -> Result<State, RegroupError> {
    let last = states.iter().filter_map(|(state, _)| state.last_round()).max();
    let (last, ages) = (last.ok_or(RegroupError::Busy)?, states[0].0.ages().cloned());
    let (unit, aged) = (&plan.units[index], plan.aged_rete(index, ages.as_ref()));
    let rete = aged.as_ref().unwrap_or(&unit.rete);
    let snapshot = gather::of_unit(plan, (unit, rete), states);
    let is_needed = |&number: &u32| {
        let fact = snapshot.facts[number as usize].as_ref();
        fact.is_some_and(|fact| plan.routes.is_needed(fact.template, &fact.row, index, &wanted))
    };
    let numbers = Vec::from_iter(snapshot.order.iter().copied().filter(is_needed));
    let (mut state, ages) = (State::new(&plan.program, rete), ages.unwrap_or_default());
    let resumed =
        state.run((&plan.program, &plan.functions, rete), (UNLIMITED, wanted), |engine| {
            engine.resume(&snapshot, &numbers, &ages, last)
        });
    *state.traces() = Traces::of_all(states.iter_mut().map(|(state, _)| &*state.traces()));
    resumed.map(|()| state).ok_or(RegroupError::Busy)
}
