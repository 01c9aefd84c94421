//! Checkpoints without a pause: a barrier flows from the gate along every channel, and an actor
//! saves itself once the barrier has come on all of its inputs. What follows it waits until then.
//!
//! Channels whose progress the output tracks carry no barrier, as there is one for each pair of shards. The output
//! holds back what follows the barrier, so a reader that has reached the gate's frontier has had all that precedes it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{ActorId, Frontier, Message};

/// A place in a program's input at which every actor is saved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Barrier {
    /// How many slices the gate had sent, which orders the barriers of a program.
    pub number: u64,
    /// How many feeds it had taken. A replay starts with the next.
    pub feeds: u64,
    /// Whether it had sent all of them on.
    pub drained: bool,
}

/// An actor as it was at a barrier.
#[derive(Debug)]
pub struct Part {
    /// What [`Actor::restore`](super::Actor::restore) takes.
    pub bytes: Vec<u8>,
    /// How far it had come, which is the same for all actors that have had a slice since they began.
    pub frontier: Frontier,
    /// For the gate, the feeds before the barrier whose shares are still needed.
    pub waiting: Vec<u64>,
    /// False if its key groups cannot be given to other shards from here.
    pub can_regroup: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Alignment {
    barrier: Barrier,
    arrived: BTreeSet<ActorId>,
    held: Vec<(ActorId, Message)>,
}

impl Alignment {
    pub fn is_empty(&self) -> bool {
        self.arrived.is_empty()
    }

    /// Gives the message back if it comes before the barrier.
    pub fn admit(&mut self, from: ActorId, message: Message) -> Option<Message> {
        match message {
            _ if self.arrived.contains(&from) => self.held.push((from, message)),
            Message::Barrier(barrier) => {
                self.barrier = barrier;
                self.arrived.insert(from);
            }
            _ => return Some(message),
        }
        None
    }

    /// The barrier and what has waited behind it, once it has come from all `senders`.
    pub fn complete(&mut self, senders: usize) -> Option<(Barrier, Vec<(ActorId, Message)>)> {
        let done = (self.arrived.len() == senders).then(|| std::mem::take(self))?;
        Some((done.barrier, done.held))
    }
}
