//! Agreement: openraft replicates the commands that change the [`MeshState`].

mod log;
mod machine;
mod network;

use std::sync::Arc;

use anyhow::Result;
use openraft::{Config, SnapshotPolicy};
use rete_protocol::MemberId;
use rete_protocol::state::{Command, MeshState, Outcome};
use tokio::sync::watch;

pub use network::{RaftRequest, RaftResponse, answer};

use super::net::control::Control;

openraft::declare_raft_types!(
    /// The types of the mesh's log.
    pub Types: D = Command, R = Outcome, NodeId = u64
);

/// A handle to this peer's part in the agreement. Its node id is the number in its [`MemberId`].
pub type Raft = openraft::Raft<Types, machine::Machine>;

/// The state as this peer has applied it so far.
pub type StateWatch = watch::Receiver<Arc<MeshState>>;

/// Starts with an empty log, outside any mesh.
pub async fn start(id: MemberId, control: Control) -> Result<(Raft, StateWatch)> {
    let config = Config {
        heartbeat_interval: 250,
        election_timeout_min: 1000,
        election_timeout_max: 1600,
        // A peer that wakes from a pause must not unseat a leader that the others still hear.
        enable_pre_vote: Some(true),
        install_snapshot_timeout: 30_000,
        // An entry can hold a whole program, so few are sent at once and few are kept.
        max_payload_entries: 16,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(32),
        max_in_snapshot_log_to_keep: 16,
        ..Config::default()
    };
    let machine = machine::Machine::default();
    let state = machine.watch();
    let config = Arc::new(config.validate()?);
    let raft = Raft::new(id.0, config, control, log::Log::default(), machine).await?;
    Ok((raft, state))
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};

    use super::log::Log;
    use super::machine::Machine;
    use super::*;

    struct Empty;

    impl StoreBuilder<Types, Log, Machine> for Empty {
        async fn build(&self) -> Result<((), Log, Machine), StorageError<Types>> {
            Ok(((), Log::default(), Machine::default()))
        }
    }

    #[tokio::test]
    async fn the_storage_passes_the_suite_of_openraft() {
        Suite::test_all(Empty).await.unwrap();
    }
}
