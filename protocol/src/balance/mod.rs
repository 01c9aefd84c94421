//! The balancer, which runs on the leader. It has four phases: evaluate the load, decide whether a
//! move pays, choose source and destination, and choose the actor.
//!
//! All that it needs is in the log and in the peers' running totals, so a new leader carries on
//! after two readings.

mod auto;
mod load;
mod model;
mod reshard;
mod threshold;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::state::{Command, MeshState};
use crate::{MemberId, ProgramId};
use load::Readings;
pub use load::{ActorLoad, Load};
use model::Model;
pub use reshard::Reshard;

/// An actor of any program.
pub type ActorKey = (ProgramId, u32);

/// How the leader evens out the load. Under each, it moves the actors off a peer that is leaving.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// Weighs busy time, memory, capacity and traffic. It also splits and merges shards.
    #[default]
    Auto,
    /// Counts the actors that have more than 50 messages ready.
    Threshold,
    /// Does not.
    Off,
}

impl FromStr for Policy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "auto" => Ok(Self::Auto),
            "threshold" => Ok(Self::Threshold),
            "off" => Ok(Self::Off),
            _ => Err("expected auto, threshold or off"),
        }
    }
}

/// A move to propose.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The actor.
    pub actor: ActorKey,
    /// Its [`Placed::since`](crate::state::Placed::since) when this was decided.
    pub since: u64,
    /// Where it is to go.
    pub target: MemberId,
    /// Why, for the log.
    pub reason: String,
}

impl Decision {
    /// The command that begins the move.
    pub fn command(&self) -> Command {
        let (program, actor) = self.actor;
        Command::Move { program, actor, since: self.since, target: self.target }
    }
}

/// Decides on moves.
#[derive(Debug)]
pub struct Balancer {
    policy: Policy,
    readings: Readings,
    auto: auto::Auto,
    rng: SmallRng,
    /// The rest of a plan, which waits for neighbours to finish moving.
    planned: Vec<Decision>,
}

impl Balancer {
    /// A balancer that has measured nothing yet.
    pub fn new(policy: Policy, seed: u64) -> Self {
        let (readings, auto, planned) = Default::default();
        Self { policy, readings, auto, rng: SmallRng::seed_from_u64(seed), planned }
    }

    /// Takes the loads of the peers that answered, and gives the moves to begin now.
    pub fn handle_loads(
        &mut self,
        now: Duration,
        state: &MeshState,
        loads: BTreeMap<MemberId, Load>,
    ) -> Vec<Decision> {
        self.readings.update(now, state, loads);
        self.planned.retain(|decision| {
            let program = state.programs.get(&decision.actor.0).filter(|it| it.failure.is_none());
            let placed = program.and_then(|it| it.actors.get(decision.actor.1 as usize));
            state.takes_work(decision.target) && placed.is_some_and(|it| it.since == decision.since)
        });
        if self.planned.is_empty() {
            self.planned = self.plan(now, state);
        }
        let mut begun: Vec<ActorKey> = Vec::new();
        let free = |decision: &mut Decision| {
            let (id, actor) = decision.actor;
            let program = &state.programs[&id];
            let begun_here = begun.iter().filter(|key| key.0 == id).map(|key| &key.1);
            let mut moving = program.moves.keys().chain(begun_here);
            let free = !moving.any(|&other| program.are_neighbours(actor, other));
            begun.extend(free.then_some(decision.actor));
            free
        };
        self.planned.extract_if(.., free).collect()
    }

    /// The split or merge that the latest loads have called for.
    pub fn poll_reshard(&mut self) -> Option<Reshard> {
        self.auto.resharder.decided.take()
    }

    /// Whether it has work in hand, and so should be asked again soon.
    pub fn is_busy(&self) -> bool {
        !self.planned.is_empty()
            || self.auto.resharder.is_waiting()
            || self.readings.is_incomplete()
            || self.readings.busiest() > 0.05
    }

    fn plan(&mut self, now: Duration, state: &MeshState) -> Vec<Decision> {
        let mut model = Model::new(now, state, &self.readings);
        let drained = auto::drain(&mut model);
        if !drained.is_empty() || state.programs.values().any(|it| !it.moves.is_empty()) {
            return drained;
        }
        match self.policy {
            Policy::Auto => self.auto.plan(now, state, model),
            Policy::Threshold => threshold::plan(&model, &mut self.rng).into_iter().collect(),
            Policy::Off => Vec::new(),
        }
    }
}
