//! This peer's raft node.

use std::sync::Arc;

use anyhow::Result;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, SnapshotPolicy};

use super::log::Log;
use super::machine::{Applied, Machine, Raft};
use super::network;
use super::types::Runtime;
use crate::peer::net::rpc::Rpc;
use crate::peer::setup::Setup;
use crate::peer::storage::{Fatal, Storage};

/// Starts with the stored log, or else with an empty one, outside any mesh.
pub async fn start(
    setup: &Setup,
    storage: Option<Storage>,
    rpc: &Rpc,
) -> Result<(Arc<Raft>, Applied)> {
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
        .map(|storage| Log::open(storage, incarnation == 0))
        .transpose()?
        .unwrap_or_default();
    let machine = Machine::open(storage, log.purged(), setup.snapshot_every)?;
    let applied = machine.applied.clone();
    let dialler = network::Dialler { rpc: rpc.clone(), applied: applied.clone() };
    let raft = Raft::new(id, Arc::new(config.validate()?), dialler, log, machine);
    let raft = Arc::new(Runtime::scope(id.wrapping_add(incarnation), raft).await?);
    network::serve(rpc, &raft);
    Ok((raft, applied))
}

/// Takes snapshots, and stops the peer if openraft stops.
pub async fn maintain(raft: Arc<Raft>, applied: Applied, fatal: Fatal) {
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

    use super::*;
    use crate::peer::raft::types::Types;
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
