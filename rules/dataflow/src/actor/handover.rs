//! Takes the actors of one plan apart at a checkpoint, and puts together those of another.

use std::sync::Arc;

use rete_engine::State;
use rete_value::time::{NO_TIME, Stamp};

use super::gate::{Gate, Held};
use super::matcher::Matcher;
use super::output::Output;
use super::{Actor, ActorId, Frontier, Role};

use crate::plan::Plan;

/// The gate and the output of a program that stands still.
pub(crate) struct Handover {
    gate: Box<Gate>,
    output: Box<Output>,
}

const FOREIGN: &str = "the checkpoint does not have one part for each actor, in order";
const BUSY: &str = "the program has steps left to run; let it finish them first";

impl Handover {
    /// Reads a checkpoint of `plan`. Also gives the state of each matcher, in the order of their ids.
    pub fn open(plan: &Arc<Plan>, parts: &[&[u8]]) -> Result<(Self, Vec<State>), String> {
        if parts.len() != plan.actors().len() {
            return Err(FOREIGN.to_owned());
        }
        let actor = |id: ActorId| {
            let actor = Actor::restore(plan, parts[id.0 as usize]).map_err(|it| it.to_string())?;
            (actor.id == id).then_some(actor).ok_or(FOREIGN.to_owned())
        };
        let handover = Self::of(actor(ActorId::GATE)?, actor(ActorId::OUTPUT)?)?;
        let states = plan.matchers().map(|id| handover.state_of(actor(id)?));
        let states = states.collect::<Result<_, _>>()?;
        Ok((handover, states))
    }

    pub fn of(gate: Actor, output: Actor) -> Result<Self, String> {
        let (Role::Gate(gate), Role::Output(output)) = (gate.role, output.role) else {
            return Err(FOREIGN.to_owned());
        };
        if output.has_ended() {
            return Err("the program has stopped, so it has no state to keep".to_owned());
        }
        let loading = gate.frontier.slices > 0 && gate.frontier.stamp == Stamp::FIRST;
        if loading
            || gate.wanted_feed().is_none()
            || !output.has_released(gate.frontier)
            || !gate.waiting_feeds().is_empty()
        {
            return Err(BUSY.to_owned());
        }
        Ok(Self { gate, output })
    }

    /// The state of a matcher of the same checkpoint.
    pub fn state_of(&self, matcher: Actor) -> Result<State, String> {
        let Role::Matcher(matcher) = matcher.role else { return Err(FOREIGN.to_owned()) };
        matcher.into_state(self.gate.frontier).ok_or(BUSY.to_owned())
    }

    /// How far the actors of the next plan have come, if the change is made in `step`.
    pub fn frontier_at(&self, step: Stamp) -> Frontier {
        Frontier { stamp: step, ..self.gate.frontier }
    }

    /// The step in which the change takes effect; none if not even the first step has been sent.
    ///
    /// It comes after all that have run and before the next input. It has the number of the last
    /// input, so that later steps get the numbers, and the random values, that they would have.
    pub fn step(&self) -> Option<Stamp> {
        let next = self.gate.frontier.stamp;
        // The watermark moves while the first events wait, but the clock starts only with one of them.
        let time = if self.gate.dated { next.time } else { NO_TIME };
        Some(Stamp { time, sequence: next.sequence.checked_sub(1)?, ..next })
    }

    /// Keeps the records that wait for the lateness if `keep`, which may rewrite them, agrees.
    pub fn retain_held(&mut self, mut keep: impl FnMut(&mut Held) -> bool) -> usize {
        self.gate.held.retain(|_, held| held.retain(&mut keep));
        self.gate.held.len()
    }

    /// The same for the facts that the next table is to replace.
    pub fn retain_tables(&mut self, keep: impl FnMut(&mut Held) -> bool) {
        self.gate.tables.carry_over(keep);
    }

    /// The saved gate and output of `plan`. The gate sends `facts` in `step`.
    pub fn close(mut self, plan: &Arc<Plan>, step: Stamp, facts: Vec<Held>) -> [Vec<u8>; 2] {
        let frontier = self.frontier_at(step);
        let output = Box::new(self.output.carried_to(plan, frontier));
        self.gate.opening = Some((step, facts));
        self.gate.credit = self.gate.credit.settled();
        [(ActorId::GATE, Role::Gate(self.gate)), (ActorId::OUTPUT, Role::Output(output))].map(
            |(id, role)| {
                let (plan, alignment) = (Arc::clone(plan), Default::default());
                Actor { plan, id, role, alignment, abandoned: None }.save()
            },
        )
    }
}

impl Actor {
    /// For a matcher that has run all that it was sent and goes on, its state and how far it has come.
    pub(crate) fn resting_state(&mut self) -> Option<(&mut State, Frontier)> {
        let Role::Matcher(matcher) = &mut self.role else { return None };
        let frontier = matcher.rests_at().filter(|_| self.alignment.is_empty())?;
        Some((&mut matcher.state, frontier))
    }

    /// Itself as `id` of a plan in which other shards have been split or merged. It is from a checkpoint.
    pub(crate) fn renumbered(self, plan: &Arc<Plan>, id: ActorId) -> Self {
        let role = match self.role {
            role if Arc::ptr_eq(&self.plan, plan) => role,
            Role::Matcher(matcher) => Role::Matcher(Box::new(matcher.renumbered(plan, id))),
            Role::Output(output) => Role::Output(Box::new(output.renumbered(plan))),
            gate => gate,
        };
        Self { plan: Arc::clone(plan), id, role, ..self }
    }

    /// The matcher that gives these.
    pub(crate) fn resting(plan: &Arc<Plan>, id: ActorId, frontier: Frontier, state: State) -> Self {
        let role = Role::Matcher(Box::new(Matcher::at(plan, id, frontier, state)));
        Self { plan: Arc::clone(plan), id, role, alignment: Default::default(), abandoned: None }
    }
}
