//! The whole checkpoints that this peer holds as a voter: on disk, or without a folder in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use rete_protocol::state::{Checkpoint, Command, MeshState, Program};
use rete_protocol::{Digest, Epoch, MemberId};
use tokio::time::timeout;

use super::blob_store::{self, Chunk};
use super::checkpoint::{MAX_PENDING, number_of};
use crate::peer::{CALL_TIMEOUT, Peer, lock};

/// How many parts a voter fetches at once.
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
    files: tokio::sync::Mutex<()>,
}

struct Replica {
    epoch: Epoch,
    checkpoint: Checkpoint,
    whole: AtomicBool,
    in_memory: Mutex<Vec<Chunk>>,
}

/// The name of a chunk's file.
pub fn file_name(digest: Digest) -> String {
    format!("piece-{digest}")
}

impl CheckpointStore {
    fn whole(&self) -> Vec<Arc<Replica>> {
        lock(&self.replicas).iter().filter(|it| it.whole.load(Ordering::Relaxed)).cloned().collect()
    }

    fn has(&self, checkpoint: &Checkpoint) -> bool {
        self.whole().iter().any(|replica| replica.checkpoint.parts == checkpoint.parts)
    }

    /// Notes that a chunk is damaged or missing, so that it is fetched again.
    pub fn invalidate(&self, digest: Digest) {
        let replicas = self.whole().into_iter();
        let hurt = replicas.filter(|replica| replica.checkpoint.digests().any(|it| it == digest));
        hurt.for_each(|replica| replica.whole.store(false, Ordering::Relaxed));
    }

    /// Keeps each program's checkpoint, and the latest few that may yet follow it. True if any went.
    fn prune(&self, state: &MeshState) -> bool {
        let (mut replicas, mut pending) = (lock(&self.replicas), BTreeMap::<Epoch, usize>::new());
        let before = replicas.len();
        replicas.reverse();
        replicas.retain(|replica| {
            let Some(program) = state.programs.get(&replica.epoch.program) else { return false };
            let is_being_fetched = Arc::strong_count(replica) > 1;
            if !replica.whole.load(Ordering::Relaxed) {
                return is_being_fetched;
            }
            let pending = pending.entry(replica.epoch).or_default();
            *pending += 1;
            program.checkpoint.as_ref().is_some_and(|safe| safe.parts == replica.checkpoint.parts)
                || (state.running(replica.epoch).is_some()
                    && replica.checkpoint.number > number_of(program)
                    && *pending <= MAX_PENDING)
        });
        replicas.reverse();
        replicas.len() < before
    }
}

/// Fetches a checkpoint that is not in the log yet, each part from its own source, and keeps it.
pub async fn store(
    peer: &Arc<Peer>,
    epoch: Epoch,
    checkpoint: Checkpoint,
    sources: &[MemberId],
) -> Result<()> {
    let begun = peer.until(|state| state.version >= epoch.number);
    timeout(CALL_TIMEOUT, begun).await.context("the voter is behind the log")?;
    // Old output is only in the checkpoint before.
    let program = peer.state().programs.get(&epoch.program).cloned();
    let holders = program.map(|it| blob_store::likely_holders(peer, &it)).unwrap_or_default();
    let mut sources: Vec<_> = sources.iter().map(|&source| vec![source]).collect();
    sources.get_mut(Program::OUTPUT as usize).into_iter().for_each(|it| it.extend(&holders));
    replicate(peer, epoch, checkpoint, sources).await
}

async fn replicate(
    peer: &Arc<Peer>,
    epoch: Epoch,
    checkpoint: Checkpoint,
    sources: Vec<Vec<MemberId>>,
) -> Result<()> {
    ensure!(sources.len() == checkpoint.parts.len(), "a part has no source");
    let checkpoints = &peer.hosting.checkpoints;
    // Listed from the start, so that no file which it shares with an earlier one is removed.
    let replica =
        Arc::new(Replica { epoch, checkpoint, whole: false.into(), in_memory: Mutex::default() });
    lock(&checkpoints.replicas).push(replica.clone());
    let on_disk = checkpoints.whole().into_iter().filter(|_| peer.storage.is_some());
    let on_disk: BTreeSet<_> = on_disk.flat_map(|it| it.checkpoint.parts.concat()).collect();

    let mut lacking = replica.checkpoint.parts.clone();
    lacking.iter_mut().for_each(|part| part.retain(|digest| !on_disk.contains(digest)));
    let batches = lacking
        .iter()
        .zip(&sources)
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

/// While this peer votes, it gets a copy of each checkpoint that it lacks.
pub async fn repair(peer: Arc<Peer>) {
    peer.until(|state| peer.is_member(state)).await;
    loop {
        peer.tick().await;
        let state = peer.state();
        if !peer.voters().contains(&peer.id) || !state.takes_work(peer.id) {
            continue;
        }
        for (&id, program) in &state.programs {
            let Some(checkpoint) = &program.checkpoint else { continue };
            if !peer.hosting.checkpoints.has(checkpoint) {
                let sources =
                    vec![blob_store::likely_holders(&peer, program); checkpoint.parts.len()];
                _ = replicate(&peer, program.epoch, checkpoint.clone(), sources).await;
            }
            if peer.hosting.checkpoints.has(checkpoint) && !checkpoint.holders.contains(&peer.id) {
                _ = peer.propose(Command::Hold(id, checkpoint.number, peer.id)).await;
            }
        }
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
        is_due |= checkpoints.prune(&state);
        let Some(storage) = peer.storage.as_ref().filter(|_| is_due && peer.now() > grace) else {
            continue;
        };
        is_due = false;
        let replicas = lock(&checkpoints.replicas).clone();
        let safe = state.programs.values().filter_map(|program| program.checkpoint.as_ref());
        let wanted =
            safe.chain(replicas.iter().map(|it| &it.checkpoint)).flat_map(Checkpoint::digests);
        let wanted: BTreeSet<_> = wanted.map(file_name).collect();
        _ = storage
            .run(move |folder| {
                let mut names = folder.list()?;
                names.retain(|name| name.starts_with("piece-") && !wanted.contains(name));
                names.iter().try_for_each(|name| folder.remove(name))
            })
            .await;
    }
}
