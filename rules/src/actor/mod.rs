//! The actors of a plan: the gate, the matchers and the output.
//!
//! An actor does no I/O and reads no clock. Its host hands it messages, lets it run, and carries
//! what it sends, in order and exactly once between each pair of actors.

mod gate;
mod matcher;
mod message;
mod outbox;
mod output;
mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};

use crate::plan::Plan;
pub(crate) use message::ChangeKind;
pub use message::{
    Changes, Ending, Feed, Frontier, Line, LineKind, Lines, Message, Record, Reject, Report, Stage,
};
pub use wire::WireError;

/// The credit of a client: how many feeds it may have sent beyond [`Report::passed`]. Nothing else
/// holds a sender back, so this bounds every queue between actors.
pub const WINDOW: u64 = 8;

/// How many errors of one place in the source are shown; the rest are counted.
pub(crate) const ERRORS_SHOWN: u64 = 3;

/// An actor's number within its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ActorId(pub u32);

impl ActorId {
    /// Orders the input and assigns stamps.
    pub const GATE: Self = Self(0);
    /// Merges what the matchers print.
    pub const OUTPUT: Self = Self(1);
    /// Not an actor: whoever sends feeds to the gate and gets reports from the output.
    pub const CLIENT: Self = Self(u32::MAX);
    pub(crate) const FIRST_MATCHER: u32 = 2;
}

#[derive(Serialize, Deserialize)]
enum Role {
    Gate(Box<gate::Gate>),
    Matcher(Box<matcher::Matcher>),
    Output(Box<output::Output>),
}

/// One actor, with its state.
pub struct Actor {
    plan: Arc<Plan>,
    id: ActorId,
    role: Role,
    abandoned: Option<Arc<AtomicBool>>,
}

impl Actor {
    /// The actor `id` before its first step. `id` must be one of [`Plan::actors`].
    pub fn new(plan: &Arc<Plan>, id: ActorId) -> Self {
        let role = match id {
            ActorId::GATE => Role::Gate(Box::default()),
            ActorId::OUTPUT => Role::Output(Box::new(output::Output::new(plan))),
            _ => Role::Matcher(Box::new(matcher::Matcher::new(plan, id))),
        };
        Self { plan: Arc::clone(plan), id, role, abandoned: None }
    }

    /// Makes the actor give up even in the middle of a step once `flag` is set. What it sends after
    /// that means nothing.
    pub fn abandoned_by(self, flag: &Arc<AtomicBool>) -> Self {
        Self { abandoned: Some(Arc::clone(flag)), ..self }
    }

    /// Takes a message, to be handled by the next [`Actor::run`].
    pub fn receive(&mut self, from: ActorId, message: Message) -> Result<(), WireError> {
        let taken = match (&mut self.role, message) {
            (Role::Gate(gate), Message::Feed(feed)) => gate.receive(feed),
            (Role::Matcher(matcher), Message::Changes(changes, frontier)) => {
                matcher.receive(from, changes, frontier)
            }
            (Role::Output(output), Message::Lines(lines, frontier)) => {
                output.receive(from, lines, frontier)
            }
            _ => false,
        };
        taken.then_some(()).ok_or(WireError::Misdirected { from: from.0, to: self.id.0 })
    }

    /// Does a bounded amount of work, and adds the messages to send to `out`. True if more work is
    /// ready. `now` is the wall time in nanoseconds; only the gate reads it, for `arrival` times.
    pub fn run(&mut self, now: i64, out: &mut Vec<(ActorId, Message)>) -> bool {
        match &mut self.role {
            Role::Gate(gate) => gate.run(&self.plan, now, out),
            Role::Matcher(matcher) => {
                matcher.run(&self.plan, self.id, self.abandoned.as_deref(), out)
            }
            Role::Output(output) => output.run(out),
        }
    }

    /// How many facts it holds.
    pub fn facts(&self) -> usize {
        match &self.role {
            Role::Gate(gate) => gate.held(),
            Role::Matcher(matcher) => matcher.facts(),
            Role::Output(_) => 0,
        }
    }

    /// Its whole state, waiting input included.
    pub fn save(&self) -> Vec<u8> {
        wire::encode(&(self.id, &self.role))
    }

    /// The actor that [`Actor::save`] gave these bytes for, under an equal plan.
    pub fn restore(plan: &Arc<Plan>, bytes: &[u8]) -> Result<Self, WireError> {
        let (id, role) = wire::decode(bytes)?;
        Ok(Self { plan: Arc::clone(plan), id, role, abandoned: None })
    }
}
