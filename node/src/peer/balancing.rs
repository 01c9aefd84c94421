//! While this peer leads, it asks every member for its load and proposes the balancer's moves, splits and merges.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use rete_protocol::MemberId;
use rete_protocol::balance::{Balancer, Decision, Load, Policy};
use rete_protocol::state::MeshState;
use tokio::time::{sleep, timeout};

use super::cluster::{Cluster, leader};
use super::jobs::messages::ReadLoad;
use super::jobs::{self, Jobs};
use super::monitor::EventLog;

/// The time between two readings of a busy mesh, and what each of its actors adds to that.
const READ_EVERY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_micros(200));
/// A mesh is read less often for each time that it has this many peers.
const PEERS_PER_READING: u32 = 8;
/// The longest time between two readings of a mesh that has nothing to do.
const LONGEST_REST: Duration = Duration::from_secs(2);
/// A peer that is slower to answer gets no actors in that round.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// Balances whenever this peer leads.
pub async fn run(jobs: Arc<Jobs>, events: Arc<EventLog>) {
    let cluster = &jobs.cluster;
    let policy = cluster.setup.balance;
    let (mut balancer, mut changes) = (None, cluster.applied.fed.subscribe());
    loop {
        let state = cluster.state();
        let wanted =
            policy != Policy::Off || state.members.iter().any(|it| it.alive && it.is_draining());
        if !wanted || state.programs.is_empty() || !leader::leads(cluster) {
            balancer = None;
            tokio::select! {
                biased;
                () = cluster.until(|newer| newer.version > state.version) => {}
                () = cluster.tick() => {}
            }
            continue;
        }
        let balancer = balancer.get_or_insert_with(|| Balancer::new(policy, cluster.id.0));
        changes.mark_unchanged();
        let loads = read_loads(cluster, &state).await;
        let state = cluster.state();
        let decisions = balancer.handle_loads(cluster.now(), &state, loads);
        join_all(decisions.iter().map(|decision| propose(cluster, &events, &state, decision)))
            .await;

        if let Some(reshard) = balancer.poll_reshard() {
            match jobs::reshard(&jobs, &reshard).await {
                Ok(()) => events.note_reshard(&state, reshard),
                Err(error) => tracing::debug!("cannot split or merge shards yet: {error:#}"),
            }
        }
        let actors: usize = state.programs.values().map(|program| program.actors.len()).sum();
        let peers = 1 + state.members.len() as u32 / PEERS_PER_READING;
        let pause = READ_EVERY.0 * peers + READ_EVERY.1 * actors as u32;
        sleep(pause * if balancer.is_busy() { 1 } else { 3 }).await;
        if !balancer.is_busy() {
            // Only input or a change of the mesh brings work, and either changes the replicated state.
            _ = timeout(LONGEST_REST, changes.changed()).await;
        }
    }
}

async fn read_loads(cluster: &Cluster, state: &MeshState) -> BTreeMap<MemberId, Load> {
    let alive = state.members.iter().filter(|member| member.alive).map(|it| it.profile.id);
    let ask = async |id| {
        Some((id, timeout(ANSWER_TIMEOUT, cluster.call(id, ReadLoad)).await.ok()?.ok()?))
    };
    join_all(alive.map(ask)).await.into_iter().flatten().collect()
}

async fn propose(cluster: &Cluster, events: &EventLog, state: &MeshState, decision: &Decision) {
    if let Ok(Ok(())) = leader::decide(cluster, decision.command()).await {
        events.note_decision(state, decision);
    }
}
