//! The messages of the HTTP API, shared by the peer and its client.

use bytes::Bytes;
use rete_protocol::Counters;
use rete_rules::Spec;
use serde::{Deserialize, Serialize};

/// The JSON body of `POST /runs`.
#[derive(Serialize, Deserialize)]
pub struct RunRequest {
    /// The rules and options.
    pub spec: Spec,
    /// A first placement by hand.
    pub place: Option<PlaceFile>,
}

/// The file behind `--place`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlaceFile {
    /// Its path, for error messages.
    pub path: String,
    /// Its contents.
    pub text: String,
}

/// One message in the framed response to `POST /runs`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// The program is deployed and takes feeds.
    Started {
        /// The number in the URLs of this run.
        run: u64,
    },
    /// An encoded report from the program's output.
    Report(Bytes),
    /// Nothing has happened for a second, and the peer is still there.
    Alive,
    /// The run is over. Nothing follows.
    Failed(RunError),
}

/// Why a run on a mesh failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunError {
    /// The rules or the placement were at fault.
    Input(String),
    /// The mesh failed.
    Mesh(String),
}

/// The JSON body of every response with an error status.
#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    /// What went wrong.
    pub error: String,
}

/// The JSON response to `GET /status`: the mesh as one peer sees it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// The peer that answered.
    pub peer: String,
    /// The leader, if there is one.
    pub leader: Option<String>,
    /// Why the mesh cannot start a program now, if it cannot.
    pub problem: Option<String>,
    /// The members, by name.
    pub peers: Vec<PeerStatus>,
    /// The names of the programs.
    pub programs: Vec<String>,
    /// The actors of all programs.
    pub actors: Vec<ActorStatus>,
    /// Totals for the mesh.
    pub counters: Counters,
}

/// One member in a [`Status`].
#[derive(Debug, Serialize, Deserialize)]
pub struct PeerStatus {
    /// Its name.
    pub name: String,
    /// Whether it answers.
    pub alive: bool,
    /// Whether it votes.
    pub voter: bool,
    /// Its worker threads.
    pub threads: u32,
    /// Where peers reach it.
    pub p2p: String,
    /// Where clients reach it.
    pub http: String,
}

/// One actor in a [`Status`].
#[derive(Debug, Serialize, Deserialize)]
pub struct ActorStatus {
    /// `PROGRAM/ACTOR`.
    pub name: String,
    /// The peer that holds it.
    pub peer: String,
}
