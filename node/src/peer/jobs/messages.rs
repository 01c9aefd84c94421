//! What peers ask of each other about programs and their actors.

use std::time::Duration;

use bytes::Bytes;
use rete_dataflow::{Barrier, Frontier, Summary, Unanswered};
use rete_protocol::balance::Load;
use rete_protocol::replicas::StoredFeed;
use rete_protocol::state::{Batch, Move, Outcome, Stop};
use rete_protocol::{Digest, Epoch, ProgramId};
use serde::{Deserialize, Serialize};

use crate::api::{Cursor, Excerpt, Inquiry, Reading};
use crate::peer::net::rpc::{Lane, Message, TRANSFER_TIMEOUT};

/// From the leader: how busy are you?
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadLoad;

impl Message for ReadLoad {
    type Reply = Load;
    const NAME: &str = "load";
}

/// From the source of a move to its target: fetch the state of this frozen actor, and restore it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    pub moving: Move,
    pub chunks: Vec<Digest>,
    /// How long saving took.
    pub encode: Duration,
    /// How long the actor has been frozen.
    pub frozen: Duration,
}

impl Message for Offer {
    type Reply = ();
    const NAME: &str = "offer";

    fn patience(&self) -> Duration {
        TRANSFER_TIMEOUT
    }
}

/// Which parts of the checkpoint at this barrier were written with you?
#[derive(Clone, Serialize, Deserialize)]
pub struct ListParts(pub Epoch, pub Barrier);

impl Message for ListParts {
    type Reply = Vec<Written>;
    const NAME: &str = "parts";
}

/// What a peer tells of a part that was written there; see [`rete_dataflow::Part`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Written {
    pub actor: u32,
    pub chunks: Vec<Digest>,
    pub bytes: u64,
    pub frontier: Frontier,
    pub waiting: Vec<u64>,
    pub can_regroup: bool,
}

/// To the gate's peer: take a checkpoint now.
#[derive(Clone, Serialize, Deserialize)]
pub struct TakeCheckpoint(pub Epoch);

impl Message for TakeCheckpoint {
    type Reply = ();
    const NAME: &str = "checkpoint";

    fn patience(&self) -> Duration {
        TRANSFER_TIMEOUT
    }
}

/// Take this batch in, after the one before it if it says so.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ingest(pub Batch, pub bool);

impl Message for Ingest {
    type Reply = Outcome;
    const NAME: &str = "ingest";

    fn lane(&self) -> Lane {
        Lane::Input
    }

    fn payloads(&mut self) -> Vec<&mut Bytes> {
        let inline = self.0.feeds.iter_mut().filter_map(|feed| match feed {
            StoredFeed::Inline(bytes) => Some(bytes),
            StoredFeed::Beside(_) => None,
        });
        inline.collect()
    }
}

/// To the output's peer: send what follows this reader's cursor.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadOutput(pub Epoch, pub Reading);

impl Message for ReadOutput {
    type Reply = Excerpt;
    const NAME: &str = "output";

    fn lane(&self) -> Lane {
        Lane::Bulk
    }

    fn reply_payloads(excerpt: &mut Excerpt) -> Vec<&mut Bytes> {
        excerpt.reports.iter_mut().collect()
    }
}

/// To the same: where does the output end, and how does the program fare?
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadSummary(pub Epoch);

impl Message for ReadSummary {
    type Reply = (Cursor, Summary);
    const NAME: &str = "summary";
}

/// To the same: keep the output, and have the log stop the program.
#[derive(Clone, Serialize, Deserialize)]
pub struct Conclude(pub Epoch, pub Stop);

impl Message for Conclude {
    type Reply = ();
    const NAME: &str = "conclude";

    fn patience(&self) -> Duration {
        TRANSFER_TIMEOUT
    }
}

/// To a voter: answer this, as JSON, from the history of the program.
#[derive(Clone, Serialize, Deserialize)]
pub struct Inspect(pub ProgramId, pub Inquiry);

impl Message for Inspect {
    type Reply = Result<String, Unanswered>;
    const NAME: &str = "inspect";

    fn lane(&self) -> Lane {
        Lane::Bulk
    }
}
