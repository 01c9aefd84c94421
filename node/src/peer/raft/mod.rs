//! Agreement: openraft replicates the commands that change the [`Ledger`](rete_protocol::ledger::Ledger).

mod log;
mod machine;
mod network;

use std::sync::Arc;

use anyhow::Result;
use openraft::impls::TokioRuntime;
use openraft::{Config, SnapshotPolicy};
use openraft_rt::deterministic_rng::DeterministicRng;
use rete_protocol::MemberId;
use rete_protocol::state::{Command, Outcome};

pub use machine::Applied;
pub use network::{RaftRequest, RaftResponse, answer};

use super::net::control::Control;

openraft::declare_raft_types!(
    /// The types of the mesh's log.
    pub Types: D = Command, R = Outcome, NodeId = u64, AsyncRuntime = Runtime
);

/// Election time-outs are drawn from the peer's id, so a simulation repeats.
pub type Runtime = DeterministicRng<TokioRuntime>;

/// A handle to this peer's part in the agreement. Its node id is the number in its [`MemberId`].
pub type Raft = openraft::Raft<Types, machine::Machine>;

/// Starts with an empty log, outside any mesh.
pub async fn start(id: MemberId, control: Control) -> Result<(Raft, Applied)> {
    let config = Config {
        heartbeat_interval: 250,
        election_timeout_min: 1000,
        election_timeout_max: 1600,
        // A peer that wakes from a pause must not unseat a leader that the others still hear.
        enable_pre_vote: Some(true),
        install_snapshot_timeout: 30_000,
        max_payload_entries: 256,
        // A snapshot only shares the ledger's bytes, and lets go of the feeds that a checkpoint covers.
        snapshot_policy: SnapshotPolicy::LogsSinceLast(128),
        max_in_snapshot_log_to_keep: 64,
        ..Config::default()
    };
    let machine = machine::Machine::default();
    let applied = machine.applied.clone();
    let config = Arc::new(config.validate()?);
    let raft = Raft::new(id.0, config, control, log::Log::default(), machine);
    Ok((Runtime::scope(id.0, raft).await?, applied))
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
        Runtime::scope(0, Suite::test_all(Empty)).await.unwrap();
    }
}
