//! Which parts of checkpoints this peer holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rete_protocol::state::{MeshState, Program};
use rete_protocol::{Digest, Epoch, ProgramId};

use super::blobs::Chunk;
use crate::peer::lock::lock;

/// How many checkpoints of a program a peer keeps that are not in the log yet.
pub const MAX_PENDING: usize = 3;

/// The number of its checkpoint, or 0.
pub fn number_of(program: &Program) -> u64 {
    program.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.number)
}

#[derive(Default)]
pub struct CheckpointStore {
    pub replicas: Mutex<Vec<Arc<Replica>>>,
    /// Held while files are written or removed.
    pub files: tokio::sync::Mutex<()>,
}

/// Some parts of one checkpoint.
pub struct Replica {
    pub epoch: Epoch,
    pub number: u64,
    pub chunks: BTreeSet<Digest>,
    pub whole: AtomicBool,
    pub in_memory: Mutex<Vec<Chunk>>,
}

/// What chooses the holders of an actor's parts.
pub fn seed(program: ProgramId, actor: u32) -> u64 {
    program.0 << 32 | u64::from(actor)
}

impl CheckpointStore {
    pub fn whole(&self) -> Vec<Arc<Replica>> {
        lock(&self.replicas).iter().filter(|it| it.whole.load(Ordering::Relaxed)).cloned().collect()
    }

    /// The chunks that it has for the checkpoint with this number.
    pub fn chunks_of(&self, program: ProgramId, number: u64) -> BTreeSet<Digest> {
        let replicas = self
            .whole()
            .into_iter()
            .filter(|it| (it.epoch.program, it.number) == (program, number));
        replicas.flat_map(|it| it.chunks.clone()).collect()
    }

    /// Notes that a chunk is damaged or missing, so that it is fetched again.
    pub fn invalidate(&self, digest: Digest) {
        let replicas = self.whole().into_iter();
        let hurt = replicas.filter(|replica| replica.chunks.contains(&digest));
        hurt.for_each(|replica| replica.whole.store(false, Ordering::Relaxed));
    }

    /// Keeps each program's checkpoint, and the latest few that may yet follow it. True if any went.
    pub fn prune(&self, state: &MeshState) -> bool {
        let (mut replicas, mut pending) =
            (lock(&self.replicas), BTreeMap::<Epoch, BTreeSet<u64>>::new());
        let before = replicas.len();
        replicas.reverse();
        replicas.retain(|replica| {
            let Some(program) = state.programs.get(&replica.epoch.program) else { return false };
            let is_being_fetched = Arc::strong_count(replica) > 1;
            if !replica.whole.load(Ordering::Relaxed) {
                return is_being_fetched;
            }
            let pending = pending.entry(replica.epoch).or_default();
            pending.insert(replica.number);
            replica.number == number_of(program)
                || (state.running(replica.epoch).is_some()
                    && replica.number > number_of(program)
                    && pending.len() <= MAX_PENDING)
        });
        replicas.reverse();
        replicas.len() < before
    }
}
