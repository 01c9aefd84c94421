//! Leaving a mesh with nothing lost: actors, vote, leadership and checkpoints are handed over first.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rete_protocol::state::{Command, MeshState, Refusal};
use tokio::time::{Instant, sleep, timeout};

use super::{Peer, TICK, leader};

/// How long a peer waits without one of its actors going. The others then treat it as lost.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);
/// How long the last peer stays for the others that are leaving.
const LINGER: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Returns when this peer may stop.
pub async fn leave(peer: &Arc<Peer>) {
    tokio::select! {
        result = hand_over(peer) => match result {
            Ok(()) => tracing::info!("stopping"),
            Err(error) => tracing::warn!("stopping without a hand-over: {error:#}"),
        },
        () = peer.dismissed.notified() => tracing::info!("stopping"),
    }
}

async fn hand_over(peer: &Arc<Peer>) -> Result<()> {
    if let Err(refusal) = peer.propose(Command::Drain(peer.id)).await? {
        ensure!(matches!(refusal, Refusal::LastPeer(_)), refusal);
        let is_alone = |state: &MeshState| {
            state.members.iter().all(|member| member.profile.id == peer.id || !member.alive)
        };
        _ = timeout(LINGER, peer.until(is_alone)).await;
        // Time for the answer to the last of them to go out.
        sleep(LOOK_EVERY).await;
        return Ok(());
    }
    let mut progress = (usize::MAX, Instant::now());
    loop {
        let state = peer.state();
        if state.member(peer.id).is_none() {
            return Ok(());
        }
        if is_free(peer, &state) {
            let leave = Command::Leave(peer.id, peer.hosting.counters());
            if peer.propose(leave).await?.is_ok() {
                return Ok(());
            }
            sleep(TICK).await;
        }
        peer.check_majority()?;
        if !state.members.iter().any(|member| member.takes_work()) {
            bail!("no other peer is left to take its work");
        }
        let held = state.programs.values().map(|it| it.actors_on(peer.id).count()).sum();
        if held < progress.0 {
            progress = (held, Instant::now());
        }
        ensure!(progress.1.elapsed() < STALL_TIMEOUT, "its work does not move");
        sleep(LOOK_EVERY).await;
    }
}

/// Whether the mesh needs nothing that this peer has.
fn is_free(peer: &Peer, state: &MeshState) -> bool {
    let voters = peer.voters();
    let mut checkpoints = state.programs.values().filter_map(|it| it.checkpoint.as_ref());
    state.member(peer.id).is_some_and(|member| member.leaving)
        && !state.holds_actors(peer.id)
        && !voters.contains(&peer.id)
        && !leader::leads(peer)
        && checkpoints.all(|checkpoint| {
            2 * voters.iter().filter(|id| checkpoint.holders.contains(id)).count() > voters.len()
        })
}
