//! What a peer tells of its mesh.

use rete_dataflow::ByRule;
use rete_protocol::Counters;
use serde::{Deserialize, Serialize};

/// The JSON response to `GET /status`: the mesh as one peer sees it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// The id of the mesh.
    pub mesh: String,
    /// The peer that answered.
    pub peer: String,
    /// The leader, if there is one.
    pub leader: Option<String>,
    /// Whether enough voters answer.
    pub majority: bool,
    /// Why the mesh cannot start a program or go on with one now, if it cannot.
    pub problem: Option<String>,
    /// The members, by name.
    pub peers: Vec<PeerStatus>,
    /// The programs.
    pub programs: Vec<ProgramStatus>,
    /// The actors of all programs.
    pub actors: Vec<ActorStatus>,
    /// Totals for the mesh.
    pub counters: Counters,
    /// The latest moves to the peer that answered, oldest first.
    pub arrivals: Vec<MoveTiming>,
}

/// What one move cost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MoveTiming {
    /// `PROGRAM/ACTOR`.
    pub actor: String,
    /// The peer that it came from.
    pub from: String,
    /// Its facts.
    pub facts: u64,
    /// The size of its state.
    pub bytes: u64,
    /// From when it stopped there until it could run here, less the way of one message.
    pub pause_ms: f64,
    /// The part of the pause in which its state was saved.
    pub encode_ms: f64,
    /// The part in which that was fetched.
    pub send_ms: f64,
    /// The part in which it was restored.
    pub decode_ms: f64,
}

/// One member in a [`Status`].
#[derive(Debug, Serialize, Deserialize)]
pub struct PeerStatus {
    /// Its name.
    pub name: String,
    /// Whether it answers.
    pub alive: bool,
    /// Whether it is handing over its work, to go for good.
    pub leaving: bool,
    /// Whether it was told to stop, and stays a member.
    pub stopping: bool,
    /// Whether it votes.
    pub voter: bool,
    /// Whether it was started with `--transient`.
    #[serde(default)]
    pub transient: bool,
    /// Whether the peer that answered reaches it only through another.
    #[serde(default)]
    pub relayed: bool,
    /// Its worker threads.
    pub threads: u32,
    /// Where peers reach it.
    pub p2p: String,
    /// Where clients reach it.
    pub http: String,
}

/// One program in a [`Status`].
#[derive(Debug, Serialize, Deserialize)]
pub struct ProgramStatus {
    /// Its name.
    pub name: String,
    /// Whether it is deployed, and not a run.
    pub deployed: bool,
    /// Why it has stopped, if it has.
    pub stopped: Option<String>,
    /// Its items of output so far.
    pub output: u64,
    /// The records that it has rejected so far.
    pub rejects: u64,
    /// The events that came after the clock had passed their time, and were matched then.
    pub late: u64,
    /// Those among them that a rule may not have counted rightly. They are among its rejects.
    pub missed: ByRule,
    /// The tests and actions that have failed.
    pub errors: ByRule,
    /// Its clock in seconds, once live input has set it.
    pub clock: Option<f64>,
    /// The records that wait: for the lateness, for a slower source or for their time.
    pub waiting: u64,
    /// The senders and subscriptions that are open, the slowest first.
    pub sources: Vec<SourceStatus>,
    /// What its rules hold, the largest first. Empty unless that was asked for.
    pub memory: Vec<RuleMemory>,
    /// The bytes of its checkpoint.
    pub checkpoint_bytes: u64,
    /// Its subscriptions.
    pub inputs: Vec<ConnectorStatus>,
    /// Its sinks.
    pub sinks: Vec<ConnectorStatus>,
    /// The facts that its sinks have refused for good.
    pub dead_letters: usize,
    /// Whether so much output waits for a sink that it takes no input.
    pub refuses_input: bool,
}

/// What one rule holds, or the facts of one template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RuleMemory {
    /// Its name, or a phrase such as `facts of Sighting`.
    pub rule: String,
    /// The keys for which its windows, event patterns, limits and fuzzy models have state.
    pub keys: u64,
    /// An estimate.
    pub bytes: u64,
}

/// One open sender or subscription in a [`Status`].
#[derive(Debug, Serialize, Deserialize)]
pub struct SourceStatus {
    /// The names of its inputs.
    pub name: String,
    /// The greatest time that it has sent, in seconds.
    pub time: Option<f64>,
    /// Whether it is the one that the clock follows.
    pub holds_clock: bool,
    /// Whether it is ahead of that one, and waits.
    pub held_back: bool,
}

/// One subscription or sink in a [`Status`].
#[derive(Debug, Serialize, Deserialize)]
pub struct ConnectorStatus {
    /// `[TEMPLATE=]URL`, without credentials.
    pub name: String,
    /// The peer that holds it.
    pub peer: Option<String>,
    /// For a topic of Kafka, the peers that share its partitions. The first is `peer`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readers: Vec<String>,
    /// How it fares.
    pub state: Health,
    /// Why it does not work.
    pub error: Option<String>,
    /// For a sink, the items of output that it has not got to. For a topic of Kafka, the records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub behind: Option<u64>,
    /// For a sink, the items that were dropped before it got to them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed: Option<u64>,
    /// For a sink, the facts that it has refused for good.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letters: Option<usize>,
}

/// How a subscription or a sink fares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// It waits for `rete deploy` to feed its files, or its program has stopped.
    Paused,
    /// The leader has not tried it yet.
    Starting,
    /// Its latest try worked.
    Ok,
    /// The other system is down, and is being tried again.
    Failing,
    /// The other system says no, and is being tried again.
    Refused,
}

/// One actor in a [`Status`].
#[derive(Debug, Serialize, Deserialize)]
pub struct ActorStatus {
    /// `PROGRAM/ACTOR`.
    pub name: String,
    /// The peer that holds it.
    pub peer: String,
    /// The peer that it is moving to.
    pub moving_to: Option<String>,
}
