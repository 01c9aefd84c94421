//! Consensus: openraft replicates the commands that change the [`ReplicatedState`](rete_protocol::replicated::ReplicatedState).

mod files;
mod log;
mod machine;
mod network;

use std::sync::Arc;

use anyhow::Result;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::TokioRuntime;
use openraft::{Config, SnapshotPolicy};
use openraft_rt::deterministic_rng::DeterministicRng;
use rete_protocol::state::{Command, Outcome};

use super::Setup;
use super::net::control::Control;
use super::storage::{Fatal, Storage};
pub use files::create as create_log;
pub use machine::Applied;
pub use network::{RaftRequest, RaftResponse, answer};

openraft::declare_raft_types!(
    /// The types of the mesh's log.
    pub Types: D = Command, R = Outcome, NodeId = u64, AsyncRuntime = Runtime
);

/// Election time-outs are drawn from the peer's id, so a simulation repeats.
pub type Runtime = DeterministicRng<TokioRuntime>;

/// A handle to this peer's part in the consensus. Its node id is the number in its member id.
pub type Raft = openraft::Raft<Types, machine::Machine>;

/// Starts with the stored log, or else with an empty one, outside any mesh.
pub async fn start(
    setup: &Setup,
    storage: Option<Storage>,
    control: Control,
) -> Result<(Raft, Applied)> {
    let config = Config {
        heartbeat_interval: 250,
        election_timeout_min: 1000,
        election_timeout_max: 1600,
        // A peer that wakes from a pause must not unseat a leader that the others still hear.
        enable_pre_vote: Some(true),
        install_snapshot_timeout: 30_000,
        max_payload_entries: 256,
        // `maintain` asks for them, by size.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 32,
        // A leader sends entries before it has stored them, so after a crash it needs a new term.
        enable_leader_restore: Some(false),
        // A learner's folder may be restored from a backup.
        allow_log_reversion: Some(true),
        ..Config::default()
    };
    let (id, incarnation) = (setup.profile.id.0, setup.profile.incarnation);
    let log = storage
        .clone()
        .map(|storage| log::Log::open(storage, incarnation == 0))
        .transpose()?
        .unwrap_or_default();
    let machine = machine::Machine::open(storage, log.purged(), setup.snapshot_every)?;
    let applied = machine.applied.clone();
    let dialler = network::Dialler { control, applied: applied.clone() };
    let raft = Raft::new(id, Arc::new(config.validate()?), dialler, log, machine);
    Ok((Runtime::scope(id.wrapping_add(incarnation), raft).await?, applied))
}

/// Takes snapshots, and stops the peer if openraft stops.
pub async fn maintain(raft: Raft, applied: Applied, fatal: Fatal) {
    let mut metrics = raft.server_metrics();
    let snapshots = async {
        loop {
            applied.overgrown.notified().await;
            _ = raft.trigger().snapshot().await;
        }
    };
    tokio::select! { () = snapshots => {}, () = async { while metrics.changed().await.is_ok() {} } => {} }
    let cause = raft.metrics().borrow_watched().running_state.clone();
    fatal.send_modify(|reason| _ = reason.get_or_insert(format!("the log has stopped: {cause:?}")));
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};

    use tempfile::TempDir;

    use super::log::Log;
    use super::machine::Machine;
    use super::*;
    use crate::peer::storage::Directory;

    struct OnDisk;

    impl StoreBuilder<Types, Log, Machine, TempDir> for OnDisk {
        async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
            let directory = TempDir::new().unwrap();
            let folder = Arc::new(Directory::open(directory.path()).unwrap());
            let storage = Storage { folder, threaded: true, fatal: Fatal::default() };
            let log = Log::open(storage.clone(), true).unwrap();
            Ok((directory, log, Machine::open(Some(storage), None, 0).unwrap()))
        }
    }

    #[tokio::test]
    async fn the_storage_passes_the_suite_of_openraft() {
        Runtime::scope(0, Suite::test_all(OnDisk)).await.unwrap();
    }
}
