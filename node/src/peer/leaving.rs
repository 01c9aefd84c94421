//! Going with nothing lost. A peer that stops hands over its actors and the leadership, and stays a
//! member. One that leaves also hands over its vote and its checkpoints, and is forgotten.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rete_protocol::state::{Command, Member, MeshState, Refusal};
use rete_protocol::voters;
use tokio::time::{Instant, sleep};

use super::hosting::{replication, stalls};
use super::{Peer, TICK, leader};

/// How long a peer waits without one of its actors going. The others then treat it as lost.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);
/// How long the last peer stays for the others that are leaving.
const LINGER: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Returns when this peer may stop.
pub async fn go(peer: &Arc<Peer>) {
    tokio::select! {
        result = hand_over(peer) => match result {
            Ok(()) => tracing::info!("stopping"),
            Err(error) => tracing::warn!("stopping without a hand-over: {error:#}"),
        },
        () = peer.dismissed.notified() => tracing::info!("stopping"),
    }
}

async fn hand_over(peer: &Arc<Peer>) -> Result<()> {
    // Without a folder it can never return, so its vote would be lost with it.
    let stays = peer.storage.is_some() && !peer.is_leaving(&peer.state());
    let incarnation = peer.setup.profile.incarnation;
    let command = if stays { Command::Stop(peer.id, incarnation) } else { Command::Drain(peer.id) };
    if let Err(refusal) = peer.propose(command).await? {
        ensure!(matches!(refusal, Refusal::LastPeer(_)), refusal);
        let is_other = |id| id != peer.id && peer.is_alive(id);
        let may_need_it =
            |it: &Member| is_other(it.profile.id) && (!it.profile.transient || it.is_draining());
        let has_company = || peer.state().members.iter().any(may_need_it);
        let deadline = Instant::now() + LINGER;
        while has_company() && peer.check_majority().is_ok() && Instant::now() < deadline {
            sleep(LOOK_EVERY).await;
        }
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
        if is_relieved(peer, &state) {
            // Its last totals.
            peer.membership.beat_now();
            sleep(LOOK_EVERY).await;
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
        if let Some(stall) = stalls::describe(peer).filter(|_| stays) {
            bail!(stall);
        }
        let held = state.programs.values().map(|it| it.actors_on(peer.id).count()).sum();
        if held < progress.0 {
            progress = (held, Instant::now());
        }
        ensure!(progress.1.elapsed() < STALL_TIMEOUT, "its work does not move");
        sleep(LOOK_EVERY).await;
    }
}

/// Whether a peer that is stopping has handed over all that another can take.
fn is_relieved(peer: &Peer, state: &MeshState) -> bool {
    let (voters, Some(leader)) = (peer.voters(), peer.leader()) else { return false };
    let present = voters.iter().copied().collect();

    state.member(peer.id).is_some_and(|member| member.stopping && !member.leaving)
        && !state.holds_actors(peer.id)
        && (leader != peer.id || leader::successor(peer).is_none())
        && voters == peer.settled_voters()
        && voters::choose(&leader::staying(peer, state), leader, &present) == present
        && replication::is_handed_over(peer)
}

/// Whether the mesh needs nothing that this peer has.
fn is_free(peer: &Peer, state: &MeshState) -> bool {
    let voters = peer.voters();

    state.member(peer.id).is_some_and(|member| member.leaving)
        && !state.holds_actors(peer.id)
        && !voters.contains(&peer.id)
        && !leader::leads(peer)
        && replication::is_handed_over(peer)
}
