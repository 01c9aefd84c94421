//! The parts of checkpoints that this peer holds: on disk, or without a folder in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use rete_protocol::replicas;
use rete_protocol::state::{Checkpoint, Command, MeshState, Program};
use rete_protocol::{Digest, Epoch, MemberId, ProgramId};
use tokio::time::timeout;

use super::blob_store::{self, Chunk};
use super::checkpoint::{MAX_PENDING, number_of};
use crate::peer::{CALL_TIMEOUT, Peer, lock};

/// How many parts a holder fetches at once.
const PARTS_AT_ONCE: usize = 4;
/// How many chunks of a part it fetches in one go, and how many bytes it gathers before it writes them.
const CHUNKS_AT_ONCE: usize = 4;
const UNWRITTEN_BYTES: usize = 32 << 20;
/// A checkpoint that an earlier incarnation kept may still reach the log, so its files stay for this long.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct CheckpointStore {
    replicas: Mutex<Vec<Arc<Replica>>>,
    /// Held while files are written or removed.
    pub files: tokio::sync::Mutex<()>,
}

/// Some parts of one checkpoint.
struct Replica {
    epoch: Epoch,
    number: u64,
    chunks: BTreeSet<Digest>,
    whole: AtomicBool,
    in_memory: Mutex<Vec<Chunk>>,
}

/// What chooses the holders of an actor's parts.
pub fn seed(program: ProgramId, actor: u32) -> u64 {
    program.0 << 32 | u64::from(actor)
}

/// The name of a chunk's file.
pub fn file_name(digest: Digest) -> String {
    format!("piece-{digest}")
}

impl CheckpointStore {
    fn whole(&self) -> Vec<Arc<Replica>> {
        lock(&self.replicas).iter().filter(|it| it.whole.load(Ordering::Relaxed)).cloned().collect()
    }

    /// The chunks that it has for the checkpoint with this number.
    fn chunks_of(&self, program: ProgramId, number: u64) -> BTreeSet<Digest> {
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
    fn prune(&self, state: &MeshState) -> bool {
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

/// Fetches parts of a checkpoint that is not in the log yet, each from its own source, and keeps them.
pub async fn store(
    peer: &Arc<Peer>,
    epoch: Epoch,
    number: u64,
    parts: Vec<(u32, Vec<Digest>, MemberId)>,
) -> Result<()> {
    let begun = peer.until(|state| state.version >= epoch.number);
    timeout(CALL_TIMEOUT, begun).await.context("the holder is behind the log")?;
    // Old output is only in the checkpoint before.
    let program = peer.state().programs.get(&epoch.program).cloned();
    let earlier = program.map(|it| blob_store::output_sources(peer, &it)).unwrap_or_default();
    let with_sources = |(actor, chunks, source)| {
        let earlier = earlier.iter().copied().filter(|_| actor == Program::OUTPUT);
        (chunks, [source].into_iter().chain(earlier).collect())
    };
    replicate(peer, epoch, number, parts.into_iter().map(with_sources).collect()).await
}

/// Each part has its chunks, and the peers to ask for them.
async fn replicate(
    peer: &Arc<Peer>,
    epoch: Epoch,
    number: u64,
    mut parts: Vec<(Vec<Digest>, Vec<MemberId>)>,
) -> Result<()> {
    let (checkpoints, chunks) =
        (&peer.hosting.checkpoints, parts.iter().flat_map(|it| &it.0).copied().collect());
    // Listed from the start, so that no file which it shares with an earlier one is removed.
    let replica = Arc::new(Replica {
        epoch,
        number,
        chunks,
        whole: false.into(),
        in_memory: Mutex::default(),
    });
    lock(&checkpoints.replicas).push(replica.clone());
    let on_disk = checkpoints.whole().into_iter().filter(|_| peer.storage.is_some());
    let on_disk: BTreeSet<_> = on_disk.flat_map(|it| it.chunks.clone()).collect();
    parts.iter_mut().for_each(|(chunks, _)| chunks.retain(|digest| !on_disk.contains(digest)));
    let batches = parts
        .iter()
        .flat_map(|(part, from)| part.chunks(CHUNKS_AT_ONCE).map(move |digests| (digests, from)));
    let batches: Vec<_> = batches.collect();
    let mut chunks = BTreeMap::new();
    for (at, some) in batches.chunks(PARTS_AT_ONCE).enumerate() {
        let fetches = some.iter().map(|(digests, from)| blob_store::fetch(peer, digests, from));
        for batch in join_all(fetches.collect::<Vec<_>>()).await {
            chunks.extend(batch?.into_iter().map(|chunk| (chunk.digest, chunk)));
        }
        let is_due = (at + 1) * PARTS_AT_ONCE >= batches.len()
            || chunks.values().map(|it| it.bytes.len()).sum::<usize>() >= UNWRITTEN_BYTES;
        if let Some(storage) = peer.storage.as_ref().filter(|_| is_due) {
            let chunks = std::mem::take(&mut chunks).into_values();
            let files: Vec<_> = chunks.map(|it| (file_name(it.digest), it.bytes.clone())).collect();
            let _alone = checkpoints.files.lock().await;
            storage.run(move |folder| folder.put(&files)).await?;
        }
    }
    *lock(&replica.in_memory) = chunks.into_values().collect();
    replica.whole.store(true, Ordering::Relaxed);
    Ok(())
}

/// Gets the parts that this peer should hold and lacks.
pub async fn repair(peer: Arc<Peer>) {
    peer.until(|state| peer.is_member(state)).await;
    loop {
        peer.tick().await;
        let state = peer.state();
        for program in state.programs.values().filter(|_| state.takes_work(peer.id)) {
            if let Some(checkpoint) = &program.checkpoint {
                repair_parts(&peer, &state, program.epoch, checkpoint).await;
            }
        }
    }
}

async fn repair_parts(peer: &Arc<Peer>, state: &MeshState, epoch: Epoch, checkpoint: &Checkpoint) {
    let (id, number, mut gained) = (epoch.program, checkpoint.number, Vec::new());
    let had = peer.hosting.checkpoints.chunks_of(id, number);
    for (actor, part) in (0..).zip(&checkpoint.parts) {
        let is_listed = part.holders.contains(&peer.id);
        if is_listed
            || replicas::successors(state, seed(id, actor), &part.holders).contains(&peer.id)
        {
            let is_here = part.chunks.iter().all(|it| had.contains(it)) || {
                let lacking = vec![(part.chunks.clone(), blob_store::sources(peer, &part.holders))];
                replicate(peer, epoch, number, lacking).await.is_ok()
            };
            gained.extend((is_here && !is_listed).then_some(actor));
        }
    }
    if !gained.is_empty() {
        _ = peer.propose(Command::HoldParts(id, number, gained, peer.id)).await;
    }
}

/// Drops the checkpoints that later ones have replaced.
pub async fn collect_garbage(peer: Arc<Peer>) {
    peer.until(|state| peer.is_member(state)).await;
    let (checkpoints, mut is_due) = (&peer.hosting.checkpoints, true);
    let grace =
        if peer.setup.profile.incarnation > 0 { peer.now() + GRACE } else { Duration::ZERO };
    loop {
        peer.tick().await;
        let _alone = checkpoints.files.lock().await;
        let state = peer.state();
        is_due |= checkpoints.prune(&state) | peer.hosting.pins.expire(peer.now());
        let Some(storage) = peer.storage.as_ref().filter(|_| is_due && peer.now() > grace) else {
            continue;
        };
        is_due = false;
        let replicas = lock(&checkpoints.replicas).clone();
        let safe = state.programs.values().filter_map(|program| program.checkpoint.as_ref());
        let held = safe.flat_map(|it| &it.parts).filter(|it| it.holders.contains(&peer.id));
        let wanted =
            held.flat_map(|it| &it.chunks).chain(replicas.iter().flat_map(|it| &it.chunks));
        let wanted: BTreeSet<_> =
            wanted.copied().chain(peer.hosting.pins.all()).map(file_name).collect();
        _ = storage
            .run(move |folder| {
                let mut names = folder.list()?;
                names.retain(|name| name.starts_with("piece-") && !wanted.contains(name));
                names.iter().try_for_each(|name| folder.remove(name))
            })
            .await;
    }
}
