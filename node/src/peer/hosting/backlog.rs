//! The output that sinks have not taken. None of it is dropped: what is old leaves memory for the
//! disks of three peers, and when there is too much the program takes no more input.

use std::sync::Arc;

use anyhow::Result;
use rete_dataflow::ActorId;
use rete_protocol::state::{Command, OutboxChange, Program, Progress};
use tokio::time::timeout;

use super::host::Hosted;
use super::journal::KEPT_BYTES;
use crate::connect::Receiver;
use crate::peer::{CALL_TIMEOUT, Peer};

/// The most undelivered bytes of a program on a peer without a data folder.
const MOST_IN_MEMORY: u64 = 512 << 20;

/// How a peer treats output on its way to sinks.
#[derive(Clone, Copy)]
pub struct OutputSetup {
    /// The undelivered bytes of one program at which its input is refused.
    pub undelivered: u64,
    /// Reports are sealed into a segment once they have this many bytes.
    pub segment: usize,
    /// The bytes of the latest segments that stay in memory.
    pub in_memory: u64,
    /// What takes the place of every webhook in a simulation.
    pub receiver: Option<Receiver>,
}

impl OutputSetup {
    /// That of a real peer.
    pub fn new(undelivered: u64) -> Self {
        Self { undelivered, segment: 1 << 20, in_memory: KEPT_BYTES, receiver: None }
    }
}

/// The id of the last item that all sinks are done with.
fn delivered(program: &Program) -> u64 {
    let positions = program.connectors.states.values().filter_map(|state| match state.progress {
        Progress::Sink { position, .. } => Some(position),
        Progress::Subscription { .. } => None,
    });
    positions.min().unwrap_or(u64::MAX)
}

/// While the output is here, keeps its journal within bounds, and the log told of whether it can be.
pub async fn enforce_retention(peer: Arc<Peer>, hosted: Arc<Hosted>) -> Result<()> {
    let OutputSetup { undelivered, in_memory, .. } = peer.setup.output;
    let limit = if peer.storage.is_some() { undelivered } else { undelivered.min(MOST_IN_MEMORY) };
    loop {
        peer.tick().await;
        let Some(program) = peer.state().running(hosted.epoch).cloned() else { return Ok(()) };
        if hosted.job.metrics(ActorId::OUTPUT).is_none() {
            continue;
        }
        let safe =
            program.checkpoint.as_ref().and_then(|it| it.parts.get(Program::OUTPUT as usize));
        let waiting = hosted.journal.enforce_retention(
            delivered(&program),
            safe.map_or(&[], |it| &it.chunks),
            in_memory,
        );
        let overflow = (waiting >= limit).then_some(limit);
        if overflow != program.outbox.overflow {
            let command =
                Command::UpdateOutbox(hosted.epoch.program, OutboxChange::Overflow(overflow));
            _ = timeout(CALL_TIMEOUT, peer.propose(command)).await;
        }
    }
}
