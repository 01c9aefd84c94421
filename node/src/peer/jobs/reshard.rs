//! Splits and merges shards. The new ones start from a fresh checkpoint, while the other matchers keep their state.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rete_protocol::balance::Reshard;
use rete_protocol::state::{Checkpoint, Command, Program, Shard};
use tokio::time::timeout;

use super::messages::TakeCheckpoint;
use super::part::Jobs;
use super::planning;
use crate::peer::net::rpc::CALL_TIMEOUT;

/// The bytes of a checkpoint for which it waits one more second.
const BYTES_PER_SECOND: u64 = 20 << 20;

pub async fn reshard(
    jobs: &Arc<Jobs>,
    Reshard { epoch, unit, shards, .. }: &Reshard,
) -> Result<()> {
    let program =
        jobs.cluster.state().running(*epoch).cloned().context("the program has changed")?;
    let new =
        shards.iter().map(|(groups, _)| Shard { unit: *unit, groups: groups.clone(), planned: 0 });
    let plan = planning::resharded(&jobs.plan(&program).await?, Vec::from_iter(new).iter())?;
    let first =
        plan.actors().iter().position(|it| it.keys.as_ref().is_some_and(|it| it.unit == *unit));
    let peer_of = |actor: usize| {
        first
            .and_then(|first| shards.get(actor.checked_sub(first)?))
            .map_or(jobs.cluster.id, |it| it.1)
    };
    let actors = planning::placed(
        &plan,
        |unit| Some(program.shards().find(|it| it.unit == unit)?.planned),
        peer_of,
    );
    // The less there is to replay, the shorter is the pause.
    let bytes = program.checkpoint.as_ref().map_or(0, Checkpoint::bytes);
    let taken =
        jobs.cluster.call(program.actors[Program::GATE as usize].peer, TakeCheckpoint(*epoch));
    timeout(CALL_TIMEOUT + Duration::from_secs(bytes / BYTES_PER_SECOND), taken).await??;
    Ok(jobs.cluster.propose(Command::Reshard(*epoch, actors)).await??)
}
