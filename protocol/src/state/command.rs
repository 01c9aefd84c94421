//! The entries of the log, and why one may change nothing.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Change, Checkpoint, Connector, Connectors, MAX_MEMBERS, MAX_PROGRAMS, MAX_SPEC, Move,
    OutboxChange, Placed, Profile, ProgramConfig, Secret, Stop,
};
use crate::bookmarks::BookmarkUpdate;
use crate::feeders::{MAX_FEEDERS, Retention};
use crate::offsets::Advance;
use crate::replicas::StoredFeed;
use crate::replicated::{MAX_INPUT, Saved};
use crate::{Counters, Epoch, MemberId, ProgramId};

/// Consecutive feeds from one feeder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// The program that they are for.
    pub program: ProgramId,
    /// The ticket of the rules that they were encoded for.
    pub ticket: u64,
    /// A random number from the feeder. Stored logs also have batches without one, which count only if
    /// no other came first.
    pub feeder: Option<u64>,
    /// For how long the feeder is remembered. Batches of format version 1 have none.
    #[serde(rename = "term", default)]
    pub retention: Option<Retention>,
    /// The number of the first of them among the feeder's, or else among all, from 0.
    pub first: u64,
    /// The wall time at which a peer took them, in nanoseconds.
    pub arrived: i64,
    /// The encoded feeds.
    pub feeds: Vec<StoredFeed>,
    /// Hashes of the broker's messages in them, by which a redelivery is known.
    #[serde(rename = "marks", default, skip_serializing_if = "Vec::is_empty")]
    pub fingerprints: Vec<u64>,
    /// What they do to the offsets in Kafka.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advance: Option<Advance>,
    /// What they do to the bookmarks.
    #[serde(rename = "marking", default, skip_serializing_if = "Option::is_none")]
    pub bookmark_update: Option<BookmarkUpdate>,
}

/// An entry of the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Add a member. It replaces a lost one of the same name.
    Join(Profile),
    /// This incarnation of a member has other addresses now.
    Readdress(Profile),
    /// Change the mesh key from the first to the second.
    Rekey(Secret, Secret),
    /// Start these programs where a backup left them. The number tells this request from others.
    Restore(u64, Vec<Saved>),
    /// A member has stopped answering; these were its last totals.
    Lose(MemberId, Counters),
    /// A lost member answers again.
    Regain(MemberId),
    /// This incarnation of a member is to give up its actors. It stays a member.
    Stop(MemberId, u64),
    /// A member is to give up its actors and its vote.
    Drain(MemberId),
    /// A member that holds nothing is stopping for good, with these totals.
    Leave(MemberId, Counters),
    /// Start a program with its actors on these peers.
    Deploy(ProgramConfig, Vec<Placed>),
    /// These members were passed over when the program was placed, and are to get their share.
    Welcome(ProgramId, Vec<MemberId>),
    /// Stop a program and forget it.
    Remove(ProgramId),
    /// Begin to change the rules of the program with this ticket.
    Change(u64, Change),
    /// End the change with this ticket: with the new rules' first checkpoint and a summary, or with the
    /// reason why the old rules stay.
    Replace(Epoch, u64, Result<(Checkpoint, String), String>),
    /// A program cannot go on. A last checkpoint may hold its output.
    Fail(Epoch, Stop, Option<Checkpoint>),
    /// Add to a program's input.
    Feed(Batch),
    /// Add a feed of the mesh's own, which tells that wall time has passed in this epoch.
    Tick(Epoch, Bytes),
    /// Begin to move an actor.
    Move {
        /// The actor's program.
        program: ProgramId,
        /// The actor.
        actor: u32,
        /// Its [`Placed::since`] as the proposer saw it, so that a late repeat moves nothing back.
        since: u64,
        /// Where it is to go.
        target: MemberId,
    },
    /// The target holds the actor from now on.
    Commit(Move),
    /// The source keeps the actor.
    Abort(Move),
    /// This checkpoint is safe, so the input before it can go.
    Checkpoint(Epoch, Checkpoint),
    /// One more member has all of the checkpoint with this number.
    Hold(ProgramId, u64, MemberId),
    /// One more member has the parts of these actors in it.
    HoldParts(ProgramId, u64, Vec<u32>, MemberId),
    /// One more member has the feeds with these [ids](crate::replicas::Blob::id).
    HoldFeeds(ProgramId, Vec<u64>, MemberId),
    /// From now on this feeder, and no earlier one, brings the messages of this source.
    Listen {
        /// The program that they are for.
        program: ProgramId,
        /// Stands for a broker.
        source: u64,
        /// The [`Batch::feeder`].
        feeder: u64,
    },
    /// Raise [`MeshState::fence`](super::MeshState::fence).
    Fence,
    /// Split or merge shards: go on from the checkpoint with these actors. Those that it has already stay
    /// where they are.
    Reshard(Epoch, Vec<Placed>),
    /// Set a program's subscriptions and sinks.
    Connect(ProgramId, Connectors),
    /// This is how those of this revision fare.
    #[serde(rename = "Account")]
    ReportConnectors(ProgramId, u64, BTreeMap<u64, Connector>),
    /// Change what a program owes its sinks.
    #[serde(rename = "Post")]
    UpdateOutbox(ProgramId, OutboxChange),
    /// The brokers have been told of the unsubscribe with this number.
    #[serde(rename = "Parted")]
    Unsubscribed(u64),
}

impl Command {
    /// Roughly its size in bytes.
    pub fn weight(&self) -> usize {
        1024 + match self {
            Self::Restore(_, programs) => programs.iter().map(Saved::weight).sum(),
            Self::Reshard(_, actors) => 64 * actors.len(),
            Self::Deploy(config, actors) | Self::Change(_, Change { config, actors, .. }) => {
                config.spec.len() + 64 * actors.len()
            }
            Self::Feed(batch) => batch.feeds.iter().map(StoredFeed::weight).sum(),
            Self::Checkpoint(_, checkpoint) => {
                checkpoint.parts.iter().map(|it| 128 + 40 * it.chunks.len()).sum()
            }
            Self::Connect(_, connectors) => connectors.settings.len(),
            Self::UpdateOutbox(_, OutboxChange::AddDeadLetter(letter)) => letter.json.len(),
            _ => 0,
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Join(profile) => write!(f, "join {}", profile.name),
            Self::Readdress(profile) => write!(f, "readdress {}", profile.name),
            Self::Rekey(..) => write!(f, "change the mesh key"),
            Self::Restore(_, programs) => write!(f, "restore {} program(s)", programs.len()),
            Self::Lose(id, _) => write!(f, "lose {id}"),
            Self::Regain(id) => write!(f, "regain {id}"),
            Self::Stop(id, _) => write!(f, "stop {id}"),
            Self::Drain(id) => write!(f, "drain {id}"),
            Self::Leave(id, _) => write!(f, "leave {id}"),
            Self::Deploy(config, _) => write!(f, "deploy {}", config.name),
            Self::Welcome(id, members) => {
                write!(f, "welcome {} to program {}", members.len(), id.0)
            }
            Self::Remove(id) => write!(f, "remove program {}", id.0),
            Self::Change(_, change) => write!(f, "change {}", change.config.name),
            Self::Replace(epoch, ..) => write!(f, "replace program {}", epoch.program.0),
            Self::Fail(epoch, ..) => write!(f, "fail program {}", epoch.program.0),
            Self::Feed(batch) => write!(f, "feed program {}", batch.program.0),
            Self::Tick(epoch, _) => write!(f, "tick program {}", epoch.program.0),
            Self::Move { actor, target, .. } => write!(f, "move actor {actor} to {target}"),
            Self::Commit(moving) => write!(f, "commit move {}", moving.number),
            Self::Abort(moving) => write!(f, "abort move {}", moving.number),
            Self::Checkpoint(epoch, _) => write!(f, "checkpoint program {}", epoch.program.0),
            Self::Hold(_, number, id) | Self::HoldParts(_, number, _, id) => {
                write!(f, "{id} holds checkpoint {number}")
            }
            Self::HoldFeeds(_, feeds, id) => write!(f, "{id} holds {} feed(s)", feeds.len()),
            Self::Listen { source, feeder, .. } => write!(f, "give source {source} to {feeder}"),
            Self::Fence => write!(f, "fence off earlier copies"),
            Self::Reshard(epoch, _) => write!(f, "reshard program {}", epoch.program.0),
            Self::Connect(id, _) => write!(f, "connect program {}", id.0),
            Self::ReportConnectors(id, ..) => {
                write!(f, "report on the connectors of program {}", id.0)
            }
            Self::UpdateOutbox(id, _) => write!(f, "change the outbox of program {}", id.0),
            Self::Unsubscribed(number) => write!(f, "forget unsubscribe {number}"),
        }
    }
}

/// Why a command changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// A live member has this name.
    #[error("the mesh already has a peer named `{0}`; choose another with --name")]
    NameTaken(String),
    /// The peer's stored state is that of another mesh.
    #[error(
        "the --data-dir belongs to another mesh than the --bootstrap peer; leave out --bootstrap, or use an empty folder"
    )]
    OtherMesh,
    /// A program has this name.
    #[error("a run named `{0}` is going on; choose another --name")]
    ProgramNameTaken(String),
    /// The program takes no input and no other change just now.
    #[error("the program's rules are being changed")]
    Changing,
    /// The feeds were encoded for earlier rules.
    #[error("the program's rules have changed")]
    Changed,
    /// The program has failed.
    #[error("{}", .0.reason)]
    Stopped(Stop),
    /// There are [`MAX_MEMBERS`] already.
    #[error("the mesh already has {MAX_MEMBERS} peers, which is the limit")]
    TooManyMembers,
    /// There are [`MAX_PROGRAMS`] already.
    #[error(
        "the mesh already runs {MAX_PROGRAMS} programs, which is the limit; wait for one to end"
    )]
    TooManyPrograms,
    /// The spec is over [`MAX_SPEC`].
    #[error("the rules, with their models and modules, are over {} MiB; pass large sets of facts with --input", MAX_SPEC >> 20)]
    SpecTooLarge,
    /// This peer takes no actors.
    #[error("peer `{0}` is lost or leaving; choose one that `rete status` shows as alive")]
    PeerGone(String),
    /// No other peer could take over from this one.
    #[error(
        "peer `{0}` is the last of the mesh that is not transient, so no other can take its work; stop its process"
    )]
    LastPeer(String),
    /// No member would be left to vote.
    #[error(
        "a mesh needs a peer that is not transient; leave out --transient, or start another peer first"
    )]
    OnlyTransient,
    /// A program of a backup has the name of one that is here.
    #[error("the mesh has a program named `{0}` already; undeploy it, or restore into a new mesh")]
    AlreadyThere(String),
    /// This peer still has actors.
    #[error("peer `{0}` still holds actors")]
    NotDrained(String),
    /// The program has been removed.
    #[error("the program is no longer running")]
    NoProgram,
    /// The actor or a neighbour is moving, or the epoch or the move has ended.
    #[error("the program has changed meanwhile")]
    Overtaken,
    /// The copies of a feed were made before the fence, or on a peer that has gone since.
    #[error("the copies of the input are no longer sure to be kept")]
    Fenced,
    /// A feed cannot be read. The peer that takes it finds that, and proposes nothing.
    #[error("a feed is invalid: {0}")]
    Invalid(String),
    /// An earlier feed of this feeder is missing.
    #[error("feed {0} must come first")]
    OutOfOrder(u64),
    /// There are [`MAX_FEEDERS`] already.
    #[error(
        "the program remembers {MAX_FEEDERS} requests, which is the limit; send fewer and larger ones"
    )]
    TooManyFeeders,
    /// Another feeder has gone on from this one's bookmark.
    #[error("another `rete feed` of the same input has taken over, and sends the rest")]
    TakenOver,
    /// The input since the last checkpoint is over [`MAX_INPUT`].
    #[error("{} MiB of input wait for the program; feed it more slowly", MAX_INPUT >> 20)]
    Backlog,
}

/// The result of a command.
pub type Outcome = Result<(), Refusal>;
