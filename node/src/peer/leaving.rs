//! Going with nothing lost. A peer that stops hands over its actors and the leadership, and stays a
//! member. One that leaves also hands over its vote and its checkpoints, and is forgotten.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rete_protocol::state::{Command, Member, MeshState, Refusal};
use rete_protocol::voters;
use tokio::time::{Instant, sleep};

use super::cluster::{Cluster, TICK, leader, replication};
use super::jobs::Jobs;

/// How long a peer waits without one of its actors going. The others then treat it as lost.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);
/// How long the last peer stays for the others that are leaving.
const LINGER: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Returns when this peer may stop.
pub async fn go(jobs: &Jobs) {
    tokio::select! {
        result = hand_over(jobs) => match result {
            Ok(()) => tracing::info!("stopping"),
            Err(error) => tracing::warn!("stopping without a hand-over: {error:#}"),
        },
        () = jobs.cluster.dismissal() => tracing::info!("stopping"),
    }
}

async fn hand_over(jobs: &Jobs) -> Result<()> {
    let cluster = &jobs.cluster;
    // Without a folder it can never return, so its vote would be lost with it.
    let stays = cluster.storage.is_some() && !cluster.is_leaving(&cluster.state());
    let incarnation = cluster.setup.profile.incarnation;
    let command =
        if stays { Command::Stop(cluster.id, incarnation) } else { Command::Drain(cluster.id) };
    if let Err(refusal) = cluster.propose(command).await? {
        ensure!(matches!(refusal, Refusal::LastPeer(_)), refusal);
        let is_other = |id| id != cluster.id && cluster.is_alive(id);
        let may_need_it =
            |it: &Member| is_other(it.profile.id) && (!it.profile.transient || it.is_draining());
        let has_company = || cluster.state().members.iter().any(may_need_it);
        let deadline = Instant::now() + LINGER;
        while has_company() && cluster.check_majority().is_ok() && Instant::now() < deadline {
            sleep(LOOK_EVERY).await;
        }
        // Time for the answer to the last of them to go out.
        sleep(LOOK_EVERY).await;
        return Ok(());
    }
    let mut progress = (usize::MAX, Instant::now());
    loop {
        let state = cluster.state();
        if state.member(cluster.id).is_none() {
            return Ok(());
        }
        if is_relieved(cluster, &state) {
            // Its last totals.
            cluster.membership.beat_now();
            sleep(LOOK_EVERY).await;
            return Ok(());
        }
        if is_free(cluster, &state) {
            let leave = Command::Leave(cluster.id, jobs.counters());
            if cluster.propose(leave).await?.is_ok() {
                return Ok(());
            }
            sleep(TICK).await;
        }
        cluster.check_majority()?;
        if !state.members.iter().any(|member| member.takes_work()) {
            bail!("no other peer is left to take its work");
        }
        if let Some(stall) = jobs.store.stalled().filter(|_| stays) {
            bail!(stall);
        }
        let held = state.programs.values().map(|it| it.actors_on(cluster.id).count()).sum();
        if held < progress.0 {
            progress = (held, Instant::now());
        }
        ensure!(progress.1.elapsed() < STALL_TIMEOUT, "its work does not move");
        sleep(LOOK_EVERY).await;
    }
}

/// Whether a peer that is stopping has handed over all that another can take.
fn is_relieved(cluster: &Cluster, state: &MeshState) -> bool {
    let (voters, Some(leader)) = (cluster.voters(), cluster.leader()) else { return false };
    let present = voters.iter().copied().collect();

    state.member(cluster.id).is_some_and(|member| member.stopping && !member.leaving)
        && !state.holds_actors(cluster.id)
        && (leader != cluster.id || leader::successor(cluster).is_none())
        && voters == cluster.settled_voters()
        && voters::choose(&leader::staying(cluster, state), leader, &present) == present
        && replication::is_handed_over(cluster)
}

/// Whether the mesh needs nothing that this peer has.
fn is_free(cluster: &Cluster, state: &MeshState) -> bool {
    let voters = cluster.voters();

    state.member(cluster.id).is_some_and(|member| member.leaving)
        && !state.holds_actors(cluster.id)
        && !voters.contains(&cluster.id)
        && !leader::leads(cluster)
        && replication::is_handed_over(cluster)
}
