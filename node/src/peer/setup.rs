//! All that a peer needs from its machine, which lets the simulator run the same code.

use std::sync::Arc;
use std::time::Duration;

use rete_protocol::Bug;
use rete_protocol::balance::Policy;
use rete_protocol::chaos::Faults;
use rete_protocol::state::Profile;

use super::net::transport::Network;
use super::storage::Folder;
use crate::connect::Receiver;
use crate::runtime::Pool;

/// The bytes of a deployed program's output that are kept for readers. A run keeps what its client has
/// not read, which the client's credit bounds.
pub const KEPT_BYTES: u64 = 64 << 20;

/// What a peer is made of.
pub struct Setup {
    /// Who it is.
    pub profile: Profile,
    /// How it reaches others.
    pub network: Network,
    /// Where it keeps the log and checkpoints. Without a folder they are in memory.
    pub folder: Option<Arc<dyn Folder>>,
    /// Reads the wall time, in nanoseconds.
    pub wall_clock: Box<dyn Fn() -> i64 + Send + Sync>,
    /// The bytes that the actors of one program may hold here.
    pub program_memory: u64,
    /// The bytes of past input and checkpoints in the history of each deployed program.
    pub history: u64,
    /// How it treats input.
    pub input: InputSetup,
    /// How it treats output on its way to sinks.
    pub output: OutputSetup,
    /// By how many bytes the log grows at least before a snapshot replaces it.
    pub snapshot_every: usize,
    /// The worker threads, which all programs share.
    pub pool: Arc<Pool>,
    /// How fast one of them is; see [`rete_protocol::balance::Load::speed`].
    pub speed: f64,
    /// How it balances while it leads.
    pub balance: Policy,
    /// The faults that it causes in what it sends.
    pub faults: Faults,
    /// The least matching time that makes a checkpoint due. They are at least a quarter of it apart.
    pub checkpoint_every: Duration,
    /// Whether long work, such as compiling, has threads of its own. A simulation has none.
    pub threaded: bool,
    /// A mistake for the simulator to find.
    pub bug: Option<Bug>,
}

impl Setup {
    /// The [`checkpoint_every`](Self::checkpoint_every) of `rete-peer`.
    pub const CHECKPOINT_EVERY: Duration = Duration::from_secs(4);
}

/// How a peer treats input.
#[derive(Clone, Copy, Debug)]
pub struct InputSetup {
    /// A feed of fewer bytes goes into the log itself, which saves a flush.
    pub small: usize,
    /// How long a copy may wait to enter the log. Then the peer has it fenced off, and drops it.
    pub orphan_age: Duration,
}

impl Default for InputSetup {
    fn default() -> Self {
        Self { small: 16 << 10, orphan_age: Duration::from_secs(180) }
    }
}

/// How a peer treats output on its way to sinks.
#[derive(Clone, Copy)]
pub struct OutputSetup {
    /// The undelivered bytes of one program at which its input is refused.
    pub undelivered: u64,
    /// Reports are sealed into a segment once they have this many bytes.
    pub segment: usize,
    /// The bytes of the latest segments that stay in memory.
    pub in_memory: u64,
    /// What takes the place of every webhook in a simulation.
    pub receiver: Option<Receiver>,
}

impl OutputSetup {
    /// That of a real peer.
    pub fn new(undelivered: u64) -> Self {
        Self { undelivered, segment: 1 << 20, in_memory: KEPT_BYTES, receiver: None }
    }
}
