//! Saves and restores the state of a shard by key group, so that shards can be split and merged.

use std::sync::Arc;

use rete_engine::{KeyGroups, State, Traces};

use super::gather;
use crate::actor::{Actor, KeyedState, WireError};
use crate::plan::{ActorId, Plan};

/// Why key groups cannot be saved or restored.
#[derive(Debug, thiserror::Error)]
pub enum RegroupError {
    /// Only the shards of a deployed program have key groups, and not those of a rule that is split.
    #[error("this actor has no key groups of its own")]
    NotKeyed,
    /// It has input left, has stopped, or has not run the step that starts its rules.
    #[error("the actor is not between two steps; let it run first")]
    Busy,
    /// The parts are not those of one moment of one unit, or a key group is missing or repeated.
    #[error("the parts do not have the key groups that are asked for, at one point of the input")]
    Mismatch,
    /// Matching the facts again took too much.
    #[error("matching the facts again passed the budget of a step; raise the budget")]
    Overrun,
    /// A part is damaged.
    #[error(transparent)]
    Wire(#[from] WireError),
}

impl Plan {
    /// The key groups that `actor` owns. They are numbered within its unit.
    pub fn key_groups(&self, actor: ActorId) -> Vec<u32> {
        let own = keyed_unit(self, actor).map(|(unit, shard)| self.units[unit].key_groups(shard));
        own.iter().flat_map(KeyGroups::iter).collect()
    }
}

impl Actor {
    /// Its state for some of its [`Plan::key_groups`], with all that every key shares.
    pub fn save_key_groups(&mut self, groups: &[u32]) -> Result<Vec<u8>, RegroupError> {
        let plan = Arc::clone(self.plan());
        let (unit, shard) = keyed_unit(&plan, self.id())?;
        let (state, frontier) = self.resting_state().ok_or(RegroupError::Busy)?;
        let wanted = KeyGroups::new(plan.units[unit].shards, groups.iter().copied());
        let state =
            regroup(&plan, unit, &mut [(state, plan.units[unit].key_groups(shard))], wanted)?;
        Ok(KeyedState { unit, groups: wanted.iter().collect(), frontier, state }.encode())
    }

    /// The actor `id`, from parts that [`Self::save_key_groups`] has given at one point of the input. They
    /// must have each of its key groups once, and may have others.
    pub fn restore_key_groups(
        plan: &Arc<Plan>,
        id: ActorId,
        parts: &[&[u8]],
    ) -> Result<Self, RegroupError> {
        let (unit, shard) = keyed_unit(plan, id)?;
        let mut parts =
            parts.iter().map(|part| KeyedState::decode(part)).collect::<Result<Vec<_>, _>>()?;
        let frontier = parts.first().ok_or(RegroupError::Mismatch)?.frontier;
        if parts.iter().any(|part| (part.unit, part.frontier) != (unit, frontier)) {
            return Err(RegroupError::Mismatch);
        }
        let shards = plan.units[unit].shards;
        let each = parts
            .iter_mut()
            .map(|it| (&mut it.state, KeyGroups::new(shards, it.groups.iter().copied())));
        let state =
            regroup(plan, unit, &mut Vec::from_iter(each), plan.units[unit].key_groups(shard))?;
        Ok(Self::resting(plan, id, frontier, state))
    }
}

fn keyed_unit(plan: &Plan, actor: ActorId) -> Result<(usize, u32), RegroupError> {
    let is_matcher = (ActorId::FIRST_MATCHER..plan.actors().len() as u32).contains(&actor.0);
    let found = (is_matcher && plan.spec.deployed).then(|| plan.unit_of(actor));
    let is_whole =
        |unit: usize| plan.units[unit].parts.iter().all(|it| it.input.or(it.output).is_none());
    found
        .filter(|&(unit, _)| plan.units[unit].shards > 1 && is_whole(unit))
        .ok_or(RegroupError::NotKeyed)
}

/// The state that the `wanted` key groups have in these `states` of one unit.
fn regroup(
    plan: &Plan,
    index: usize,
    states: &mut [(&mut State, KeyGroups)],
    wanted: KeyGroups,
) -> Result<State, RegroupError> {
    if !wanted
        .iter()
        .all(|group| states.iter().filter(|(_, groups)| groups.has(group)).count() == 1)
    {
        return Err(RegroupError::Mismatch);
    }
    let running =
        |state: &State| state.last_round().filter(|_| !state.has_overrun() && !state.has_halted());
    let rounds = states.iter().map(|(state, _)| running(state)).collect::<Option<Vec<_>>>();
    let last = rounds.and_then(|all| all.into_iter().max()).ok_or(RegroupError::Busy)?;
    let ages = states[0].0.ages().cloned();
    let (unit, aged) = (&plan.units[index], plan.aged_rete(index, ages.as_ref()));
    let rete = aged.as_ref().unwrap_or(&unit.rete);

    let snapshot = gather::of_unit(plan, (unit, rete), states);
    let is_needed = |&number: &u32| {
        let fact = snapshot.facts[number as usize].as_ref();
        fact.is_some_and(|fact| plan.routes.is_needed(fact.template, &fact.row, index, &wanted))
    };
    let numbers = Vec::from_iter(snapshot.order.iter().copied().filter(is_needed));
    let (mut state, ages) = (State::new(&plan.program, rete), ages.unwrap_or_default());
    let resumed = plan
        .run(&mut state, rete, wanted, |engine| engine.resume(&snapshot, &numbers, &ages, last));
    *state.traces() = Traces::of_all(states.iter_mut().map(|(state, _)| &*state.traces()));
    resumed.map(|()| state).ok_or(RegroupError::Overrun)
}
