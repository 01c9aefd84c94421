//! A deployed program: where its actors are, which of them move, and where it would resume.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Connectors, Outbox};
use crate::replicas::Holders;
use crate::{Digest, Epoch, MemberId, ProgramId};

/// What a channel between two peers does about a frame that was lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    /// It is sent again.
    #[default]
    Confirmed,
    /// Its events are counted and skipped, and the rest of it is sent again.
    BestEffort,
}

/// An actor and the peer that holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    /// Its name within the program.
    pub name: String,
    /// Its peer.
    pub peer: MemberId,
    /// The number of the move that brought it there, or else that of the epoch.
    pub since: u64,
    /// The actors that it sends to, in order.
    pub receivers: Vec<u32>,
    /// Present if it can be split, or merged with its neighbours.
    #[serde(default)]
    pub shard: Option<Shard>,
}

/// The keys of one matcher.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// The number that all shards of the same rules have.
    pub unit: u32,
    /// Its key groups.
    pub groups: Range<u32>,
    /// How many shards the unit had when it was deployed.
    pub planned: u32,
}

/// A move that the log has recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// The version of the mesh state that recorded it, which no other move has.
    pub number: u64,
    /// The actor's program.
    pub program: ProgramId,
    /// The actor.
    pub actor: u32,
    /// The peer that holds it.
    pub source: MemberId,
    /// The peer that is to hold it.
    pub target: MemberId,
}

/// Every actor's state at one place in the input.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "crate::migrate::AnyCheckpoint")]
pub struct Checkpoint {
    /// Orders the checkpoints of one epoch, and rises from one that it resumed from.
    pub number: u64,
    /// How many feeds it covers.
    pub feeds: u64,
    /// Whether the gate had sent all of those on.
    pub drained: bool,
    /// One for each actor that there was then.
    #[serde(rename = "saved")]
    pub parts: Vec<Part>,
    /// The feeds that it covers and still needs, in order, as their records wait for the clock.
    pub waiting: Vec<u64>,
    /// How far all actors had come, which means nothing to this crate. With it, those that have come further
    /// need not go back.
    pub frontier: Option<Bytes>,
    /// Whether shards with other key groups can start from it.
    pub can_regroup: bool,
    /// Whether the members are to keep it in the program's history.
    pub is_base: bool,
}

/// The saved state of one actor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// Its chunks, in order.
    pub chunks: Vec<Digest>,
    /// Their size.
    pub bytes: u64,
    /// The members that have them all.
    pub holders: Holders,
    /// The [`Placed::shard`] of its actor.
    pub shard: Option<Shard>,
}

impl Checkpoint {
    /// The size of all its parts.
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.bytes).sum()
    }

    /// The holders of each part that has any bytes.
    pub fn holders(&self) -> impl Iterator<Item = &Holders> + Clone {
        self.parts.iter().filter(|part| !part.chunks.is_empty()).map(|part| &part.holders)
    }
}

/// What a client asks the mesh to run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProgramConfig {
    /// Its name. If that is taken, a run gets `-2`, `-3` and so on added.
    pub name: String,
    /// A random number from the client, by which a repeated deployment is known.
    pub ticket: u64,
    /// The rules and options, which mean nothing to this crate.
    pub spec: Bytes,
    /// The default number of shards. With the spec, it gives every peer the same plan.
    pub parallelism: u32,
    /// How its channels treat loss.
    pub delivery: Delivery,
    /// Whether it stays without a client, as a run does not.
    #[serde(rename = "lasting")]
    pub deployed: bool,
}

/// New rules for a program, which takes no input until it has them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// What it is to run.
    #[serde(rename = "order")]
    pub config: ProgramConfig,
    /// Where its new actors are to be.
    pub actors: Vec<Placed>,
    /// An empty feed. It ends the input under the old rules, and begins that under the new.
    #[serde(rename = "nudge")]
    pub boundary: Bytes,
    /// How many feeds the old rules get. The replicated state fills this in.
    pub feeds: u64,
    /// Whether it may lose anything.
    #[serde(default)]
    pub consent: Consent,
}

/// What a user allows a change to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Consent {
    /// It is made only if it loses nothing.
    #[default]
    Lossless,
    /// It is made whatever it loses.
    Force,
    /// It is only described.
    DryRun,
}

/// Why a program cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    /// The cause.
    pub reason: String,
    /// Whether its rules or input are the cause, and not the mesh.
    pub by_rules: bool,
}

/// A deployed program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// What it runs.
    #[serde(rename = "order")]
    pub config: ProgramConfig,
    /// What it ran before that.
    #[serde(default)]
    pub previous: Option<ProgramConfig>,
    /// When it last started, from its checkpoint or from nothing, after a loss or with other shards.
    pub epoch: Epoch,
    /// Its actors, by their numbers in the plan.
    pub actors: Vec<Placed>,
    /// The moves that are neither committed nor aborted, by actor.
    pub moves: BTreeMap<u32, Move>,
    /// The latest checkpoint that is safe.
    pub checkpoint: Option<Checkpoint>,
    /// The members that came after it began or did not answer then, and have not been given any of its actors.
    pub newcomers: BTreeSet<MemberId>,
    /// The change of rules that is under way.
    pub change: Option<Change>,
    /// The ticket of the latest change that is over, and what it kept or why it failed.
    pub changed: Option<(u64, Result<String, String>)>,
    /// Why it cannot go on. Its checkpoint then serves only for its output.
    pub failure: Option<Stop>,
    /// Its subscriptions and sinks.
    #[serde(default)]
    pub connectors: Connectors,
    /// What it still owes its sinks.
    #[serde(default)]
    pub outbox: Outbox,
}

impl Program {
    /// The actor that takes the input.
    pub const GATE: u32 = 0;
    /// The actor that gives the output.
    pub const OUTPUT: u32 = 1;

    /// The peer of an actor.
    pub fn peer_of(&self, actor: u32) -> Option<MemberId> {
        self.actors.get(actor as usize).map(|placed| placed.peer)
    }

    /// The key groups of its shards, in order.
    pub fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.actors.iter().flat_map(|placed| &placed.shard)
    }

    /// Whether its shards may be split or merged now. What best-effort delivery has lost, a replay would not.
    pub fn is_elastic(&self) -> bool {
        self.failure.is_none()
            && self.change.is_none()
            && self.config.delivery == Delivery::Confirmed
    }

    /// The actors on a peer.
    pub fn actors_on(&self, peer: MemberId) -> impl Iterator<Item = u32> {
        (0..).zip(&self.actors).filter(move |(_, it)| it.peer == peer).map(|(actor, _)| actor)
    }

    /// The actors that send to `actor`.
    pub fn predecessors(&self, actor: u32) -> impl Iterator<Item = u32> {
        (0..self.actors.len() as u32).filter(move |&other| self.sends(other, actor))
    }

    /// Whether the two could not move at once: they are the same, or one sends to the other.
    pub fn are_neighbours(&self, a: u32, b: u32) -> bool {
        a == b || self.sends(a, b) || self.sends(b, a)
    }

    /// Whether this move has been neither committed nor aborted.
    pub fn is_open(&self, moving: &Move) -> bool {
        self.moves.get(&moving.actor) == Some(moving)
    }

    /// Whether its output actor is placed on `peer`.
    pub fn has_output_on(&self, peer: MemberId) -> bool {
        self.peer_of(Self::OUTPUT) == Some(peer)
    }

    /// Whether a change of rules is under way, and the checkpoint has all that the old rules did.
    pub fn change_is_ready(&self) -> bool {
        let both = self.change.as_ref().zip(self.checkpoint.as_ref());
        both.is_some_and(|(change, safe)| safe.drained && safe.feeds == change.feeds)
    }

    fn sends(&self, from: u32, to: u32) -> bool {
        self.actors[from as usize].receivers.binary_search(&to).is_ok()
    }

    /// Starts again from the checkpoint. That aborts all moves, and fences off all earlier frames.
    pub(super) fn restart(&mut self, version: u64) {
        self.epoch.number = version;
        self.moves.clear();
        self.actors.iter_mut().for_each(|placed| placed.since = version);
    }
}
