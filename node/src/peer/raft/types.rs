//! The types that openraft is built with.

use openraft::impls::TokioRuntime;
use openraft_rt::deterministic_rng::DeterministicRng;
use rete_protocol::state::{Command, Outcome};

openraft::declare_raft_types!(
    /// The types of the mesh's log.
    pub Types: D = Command, R = Outcome, NodeId = u64, AsyncRuntime = Runtime
);

/// Election time-outs are drawn from the peer's id, so a simulation repeats.
pub type Runtime = DeterministicRng<TokioRuntime>;
