//! The leader's tasks: to write the log, and to keep members and voters in line with who lives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use openraft::{BasicNode, ChangeMembers, ReadPolicy};
use rete_protocol::state::{Command, MeshState, Outcome};
use rete_protocol::{MemberId, voters};
use tokio::time::{sleep, timeout};

use super::messages::Ping;
use super::part::{Cluster, TICK};

/// A leader without a majority would wait for ever.
const QUORUM_TIMEOUT: Duration = Duration::from_secs(8);

const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// How far apart the voters stand after a crash of the leader, and how often each does.
const STAGGER: Duration = Duration::from_millis(50);
const HASTY_ROUNDS: u32 = 12;

/// Puts a command in the log. A join or leave returns only once the voters have changed to suit,
/// so a mesh survives a loss from the moment its third peer says that it is ready.
pub async fn decide(cluster: &Cluster, command: Command) -> Result<Outcome> {
    let work = async {
        ensure!(leads(cluster), "peer `{}` is not the leader", cluster.setup.profile.name);
        if let Command::Rekey(..) = command {
            return rekey(cluster, command).await;
        }
        if !matches!(command, Command::Join(_) | Command::Drain(_) | Command::Leave(..)) {
            return write(cluster, command).await;
        }
        let _alone = cluster.changing_members.lock().await;
        if let Command::Join(profile) = &command {
            cluster.membership.welcome(profile.id);
        }
        let outcome = write(cluster, command).await?;
        if outcome.is_ok() {
            align_raft(cluster).await?;
        }
        Ok(outcome)
    };
    timeout(QUORUM_TIMEOUT, work).await.ok().context("the voters do not answer")?
}

/// The new key is in the log, so it is written only once nobody gets the log who has left.
async fn rekey(cluster: &Cluster, command: Command) -> Result<Outcome> {
    let _alone = cluster.changing_members.lock().await;
    align_raft(cluster).await?;
    let (config, state) =
        (cluster.raft.metrics().borrow_watched().membership_config.clone(), cluster.state());
    let are_members = config.nodes().all(|(&id, _)| state.member(MemberId(id)).is_some());
    ensure!(are_members, "a peer that has left still gets the log");
    write(cluster, command).await
}

/// The version of the mesh state, once a majority has confirmed that this peer still leads.
pub async fn version(cluster: &Cluster) -> Result<u64> {
    let confirmed =
        timeout(QUORUM_TIMEOUT, cluster.raft.ensure_linearizable(ReadPolicy::ReadIndex));
    confirmed.await.ok().context("the voters do not answer")??;
    Ok(cluster.state().version)
}

/// Whenever this peer leads, records who has gone or come back.
pub async fn run(cluster: Arc<Cluster>) {
    let (mut crashes, mut roles) =
        (cluster.membership.crashes.subscribe(), cluster.raft.server_metrics());
    loop {
        tokio::select! { biased; () = cluster.tick() => {} _ = crashes.changed() => {} Ok(()) = roles.changed() => {} }
        if !leads(&cluster) || cluster.check_majority().is_err() {
            continue;
        }
        let work = async {
            let _alone = cluster.changing_members.lock().await;
            record_liveness(&cluster).await?;
            align_raft(&cluster).await
        };
        if let Ok(Err(error)) = timeout(QUORUM_TIMEOUT, work).await {
            tracing::debug!("cannot update the members yet: {error}");
        }
    }
}

/// When the leader has crashed, spares the mesh the time-outs of an election. Each voter stops counting on it, and
/// they stand one after another. A pre-vote keeps a leader in office that most still hear.
pub async fn hasten_election(cluster: Arc<Cluster>) {
    let mut crashes = cluster.membership.crashes.subscribe();
    while crashes.changed().await.is_ok() {
        let metrics = || cluster.raft.server_metrics().borrow_watched().clone();
        let (before, mut voters) = (metrics(), cluster.voters());
        let Some(gone) =
            before.current_leader.filter(|&id| cluster.membership.is_gone(MemberId(id)))
        else {
            continue;
        };
        voters.retain(|&id| !cluster.membership.is_gone(id));
        let Some(rank) = voters.iter().position(|&id| id == cluster.id) else { continue };
        // To hand the office to the leader itself only ends its lease here.
        _ = cluster
            .raft
            .handle_transfer_leader(TransferLeaderRequest::new(before.vote, gone, None))
            .await;
        sleep(STAGGER * rank as u32).await;
        for _ in (0..HASTY_ROUNDS).take_while(|_| metrics().vote == before.vote) {
            _ = cluster.raft.trigger().elect(true).await;
            sleep(STAGGER * voters.len() as u32).await;
        }
    }
}

/// Whether this peer believes that it is the leader.
pub fn leads(cluster: &Cluster) -> bool {
    cluster.raft.server_metrics().borrow_watched().state.is_leader()
}

async fn write(cluster: &Cluster, command: Command) -> Result<Outcome> {
    Ok(cluster.raft.client_write(command).await?.data)
}

async fn record_liveness(cluster: &Cluster) -> Result<()> {
    for member in &cluster.state().members {
        let id = member.profile.id;
        match (member.alive, cluster.membership.is_gone(id)) {
            (true, true) => {
                write(cluster, Command::Lose(id, cluster.membership.counters(&member.profile)))
                    .await??
            }
            (false, _) if member.leaving => {
                _ = write(cluster, Command::Leave(id, member.counters)).await?
            }
            (false, false) => write(cluster, Command::Regain(id)).await??,
            _ => {}
        }
    }
    Ok(())
}

/// Makes every member a raft node, lost ones too so that they can catch up, and picks the voters.
async fn align_raft(cluster: &Cluster) -> Result<()> {
    let metrics = cluster.raft.metrics().borrow_watched().clone();
    let config = metrics.membership_config.membership();
    // A state that is behind the raft nodes would undo the last leader's work.
    let caught_up = metrics.last_applied >= *metrics.membership_config.log_id();
    ensure!(caught_up, "the last change of voters is still under way");
    if let [_, goal] = &config.get_joint_config()[..] {
        // A change was cut short, and only its own goal may follow it.
        cluster.raft.change_membership(goal.clone(), true).await?;
        anyhow::bail!("an earlier change of voters had to be finished first");
    }

    let state = cluster.state();
    let profiles = state.members.iter().map(|member| &member.profile);
    let missing: BTreeMap<_, _> = profiles
        .filter(|profile| config.get_node(&profile.id.0).is_none())
        .map(|profile| (profile.id.0, BasicNode::new(&profile.address)))
        .collect();
    if !missing.is_empty() {
        cluster.raft.change_membership(ChangeMembers::AddNodes(missing), true).await?;
    }

    let staying = staying(cluster, &state);
    let present = config.voter_ids().map(MemberId).collect();
    let wanted = voters::choose(&staying, cluster.id, &present);
    if wanted.is_empty() {
        return Ok(());
    }
    if wanted != present {
        // One that has only just died would leave the new voters without a majority for good. All
        // that were chosen as alive must answer, even if they are found dead meanwhile.
        for &id in wanted.iter().filter(|&&id| id != cluster.id && staying.contains(&(id, true))) {
            if !cluster.is_alive(id) {
                tracing::debug!("a chosen voter was found dead before its ping");
            }
            let address = &state.member(id).context("it is a member")?.profile.address;
            cluster.rpc.call_within(PING_TIMEOUT, address, Ping).await?;
        }
        cluster.raft.change_membership(wanted.iter().map(|id| id.0), true).await?;
    }

    let nodes = config.nodes().map(|(&id, _)| id);
    let forgotten: BTreeSet<_> = nodes.filter(|&id| state.member(MemberId(id)).is_none()).collect();
    if !wanted.contains(&cluster.id) {
        let any = || wanted.iter().copied().find(|&id| cluster.is_alive(id));
        hand_over(cluster, successor(cluster).or_else(any)).await?;
    } else if !forgotten.is_empty() {
        cluster.raft.change_membership(ChangeMembers::RemoveNodes(forgotten), true).await?;
    } else if state.member(cluster.id).is_some_and(|it| it.stopping) && cluster.is_member(&state) {
        hand_over(cluster, successor(cluster)).await?;
    }
    Ok(())
}

/// The members that may vote and are not leaving, and whether each is alive and will go on.
pub fn staying(cluster: &Cluster, state: &MeshState) -> Vec<(MemberId, bool)> {
    let members = state.members.iter().filter(|it| !it.leaving && !it.profile.transient);
    members.map(|it| (it.profile.id, cluster.is_alive(it.profile.id) && !it.stopping)).collect()
}

/// Another voter that could lead from now on.
pub fn successor(cluster: &Cluster) -> Option<MemberId> {
    let (state, voters) = (cluster.state(), cluster.settled_voters());
    voters.into_iter().find(|&id| id != cluster.id && state.takes_work(id) && cluster.is_alive(id))
}

/// A leader that is about to go spares the others the wait for an election.
async fn hand_over(cluster: &Cluster, successor: Option<MemberId>) -> Result<()> {
    if let Some(successor) = successor {
        cluster.raft.trigger().transfer_leader(successor.0).await?;
        while leads(cluster) {
            sleep(TICK / 10).await;
        }
    }
    Ok(())
}
