//! The output that sinks have not taken. None of it is dropped: what is old leaves memory for the
//! disks of three peers, and when there is too much the program takes no more input.

use std::sync::Arc;

use anyhow::Result;
use rete_dataflow::ActorId;
use rete_protocol::state::{Command, OutboxChange, Program, Progress};
use tokio::time::timeout;

use super::hosted::Hosted;
use crate::peer::net::rpc::CALL_TIMEOUT;
use crate::peer::setup::OutputSetup;

/// The most undelivered bytes of a program on a peer without a data folder.
const MOST_IN_MEMORY: u64 = 512 << 20;

/// The id of the last item that all sinks are done with.
fn delivered(program: &Program) -> u64 {
    let positions = program.connectors.states.values().filter_map(|state| match state.progress {
        Progress::Sink { position, .. } => Some(position),
        Progress::Subscription { .. } => None,
    });
    positions.min().unwrap_or(u64::MAX)
}

/// While the output is here, keeps its journal within bounds, and the log told of whether it can be.
pub async fn enforce_retention(hosted: Arc<Hosted>) -> Result<()> {
    let cluster = &hosted.store.cluster;
    let OutputSetup { undelivered, in_memory, .. } = cluster.setup.output;
    let limit =
        if cluster.storage.is_some() { undelivered } else { undelivered.min(MOST_IN_MEMORY) };
    loop {
        cluster.tick().await;
        let Some(program) = cluster.state().running(hosted.epoch).cloned() else { return Ok(()) };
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
            _ = timeout(CALL_TIMEOUT, cluster.propose(command)).await;
        }
    }
}
