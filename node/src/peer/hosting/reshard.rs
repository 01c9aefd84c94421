//! Splits and merges shards. The new ones start from a fresh checkpoint, while the other matchers keep their state.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rete_protocol::balance::Reshard;
use rete_protocol::state::{Checkpoint, Command, Program, Shard};
use tokio::time::timeout;

use super::{host, saved};
use crate::peer::requests::Request;
use crate::peer::{CALL_TIMEOUT, Peer};

/// The bytes of a checkpoint for which it waits one more second.
const BYTES_PER_SECOND: u64 = 20 << 20;

pub async fn reshard(
    peer: &Arc<Peer>,
    Reshard { epoch, unit, shards, .. }: &Reshard,
) -> Result<()> {
    let program = peer.state().running(*epoch).cloned().context("the program has changed")?;
    let new =
        shards.iter().map(|(groups, _)| Shard { unit: *unit, groups: groups.clone(), planned: 0 });
    let plan = saved::resharded(&super::plan(peer, &program).await?, Vec::from_iter(new).iter())?;
    let first =
        plan.actors().iter().position(|it| it.keys.as_ref().is_some_and(|it| it.unit == *unit));
    let peer_of = |actor: usize| {
        first.and_then(|first| shards.get(actor.checked_sub(first)?)).map_or(peer.id, |it| it.1)
    };
    let actors = host::placed(
        &plan,
        |unit| Some(program.shards().find(|it| it.unit == unit)?.planned),
        peer_of,
    );
    // The less there is to replay, the shorter is the pause.
    let bytes = program.checkpoint.as_ref().map_or(0, Checkpoint::bytes);
    let taken = peer.call(program.actors[Program::GATE as usize].peer, Request::Checkpoint(*epoch));
    timeout(CALL_TIMEOUT + Duration::from_secs(bytes / BYTES_PER_SECOND), taken).await??;
    Ok(peer.propose(Command::Reshard(*epoch, actors)).await??)
}
