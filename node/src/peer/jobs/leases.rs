//! Removes the runs whose clients have vanished.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rete_protocol::ProgramId;
use rete_protocol::state::{Command, Program};

use crate::peer::cluster::{Cluster, TICK};
use crate::peer::lock::lock;

/// A run whose client has not asked for reports for this long is removed.
pub const LEASE: Duration = Duration::from_secs(10);
/// The same while a peer is lost, since the client may be cut off with it.
const LONG_LEASE: Duration = Duration::from_secs(60);

/// For each run whose output is here, the part of its lease that has passed since its client last
/// asked for reports. None passes while this peer is paused or the mesh has no leader.
#[derive(Default)]
pub struct Leases(Mutex<BTreeMap<ProgramId, f64>>);

impl Leases {
    pub fn renew(&self, program: ProgramId) {
        lock(&self.0).remove(&program);
    }

    /// Counts a tick for `programs`, forgets all others, and gives those whose lease has run out.
    fn tick(&self, lease: Duration, programs: impl Iterator<Item = ProgramId>) -> Vec<ProgramId> {
        let (mut used, tick) = (lock(&self.0), TICK.div_duration_f64(lease));
        *used = programs.map(|id| (id, used.get(&id).unwrap_or(&0.0) + tick)).collect();
        used.iter().filter(|(_, used)| **used >= 1.0).map(|(&id, _)| id).collect()
    }
}

pub async fn remove_abandoned(cluster: Arc<Cluster>, leases: Arc<Leases>) {
    loop {
        cluster.tick().await;
        let (state, is_well) = (cluster.state(), cluster.problem().is_none());
        // A run that has failed may have its output on a peer that has left.
        let keeper = |program: &Program| {
            program.peer_of(Program::OUTPUT).filter(|&id| state.is_alive(id)).or(cluster.leader())
        };
        let runs = state.programs.iter().filter(|(_, program)| is_well && !program.config.deployed);
        let here = runs.filter(|(_, program)| keeper(program) == Some(cluster.id));
        let is_whole = state.members.iter().all(|member| cluster.is_alive(member.profile.id));
        let lease = if is_whole { LEASE } else { LONG_LEASE };
        for id in leases.tick(lease, here.map(|(&id, _)| id)) {
            // Its output may have gone elsewhere while this peer was cut off.
            let program = &state.programs[&id];
            if cluster.catch_up().await.is_ok()
                && cluster.state().programs.get(&id).is_some_and(|it| it.epoch == program.epoch)
            {
                tracing::info!("removing `{}`, as its client has gone", program.config.name);
                _ = cluster.propose(Command::Remove(id)).await;
            }
        }
    }
}
