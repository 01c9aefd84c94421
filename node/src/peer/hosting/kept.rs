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

use super::checkpoint::{MAX_PENDING, number_of};
use super::shelf::{self, Piece};
use crate::peer::{CALL_TIMEOUT, Peer, lock};

/// How many parts a voter fetches at once.
const PARTS_AT_ONCE: usize = 4;
/// How many pieces of a part it fetches in one go, and how many bytes it gathers before it writes them.
const PIECES_AT_ONCE: usize = 4;
const UNWRITTEN_BYTES: usize = 32 << 20;
/// A checkpoint that an earlier life kept may still reach the log, so its files stay for this long.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Kept {
    copies: Mutex<Vec<Arc<Copy>>>,
    /// Held while files are written or removed.
    files: tokio::sync::Mutex<()>,
}

struct Copy {
    epoch: Epoch,
    checkpoint: Checkpoint,
    whole: AtomicBool,
    in_memory: Mutex<Vec<Piece>>,
}

/// The name of a piece's file.
pub fn file_name(digest: Digest) -> String {
    format!("piece-{digest}")
}

impl Kept {
    fn whole(&self) -> Vec<Arc<Copy>> {
        lock(&self.copies).iter().filter(|it| it.whole.load(Ordering::Relaxed)).cloned().collect()
    }

    fn has(&self, checkpoint: &Checkpoint) -> bool {
        self.whole().iter().any(|copy| copy.checkpoint.parts == checkpoint.parts)
    }

    /// Notes that a piece is damaged or missing, so that it is fetched again.
    pub fn distrust(&self, digest: Digest) {
        let copies = self.whole().into_iter();
        let hurt = copies.filter(|copy| copy.checkpoint.digests().any(|it| it == digest));
        hurt.for_each(|copy| copy.whole.store(false, Ordering::Relaxed));
    }

    /// Keeps each program's checkpoint, and the latest few that may yet follow it. True if any went.
    fn prune(&self, state: &MeshState) -> bool {
        let (mut copies, mut pending) = (lock(&self.copies), BTreeMap::<Epoch, usize>::new());
        let before = copies.len();
        copies.reverse();
        copies.retain(|copy| {
            let Some(program) = state.programs.get(&copy.epoch.program) else { return false };
            let is_being_fetched = Arc::strong_count(copy) > 1;
            if !copy.whole.load(Ordering::Relaxed) {
                return is_being_fetched;
            }
            let pending = pending.entry(copy.epoch).or_default();
            *pending += 1;
            program.checkpoint.as_ref().is_some_and(|safe| safe.parts == copy.checkpoint.parts)
                || (state.running(copy.epoch).is_some()
                    && copy.checkpoint.number > number_of(program)
                    && *pending <= MAX_PENDING)
        });
        copies.reverse();
        copies.len() < before
    }
}

/// Fetches a checkpoint that is not in the log yet, each part from its own source, and keeps it.
pub async fn keep(
    peer: &Arc<Peer>,
    epoch: Epoch,
    checkpoint: Checkpoint,
    sources: &[MemberId],
) -> Result<()> {
    let begun = peer.until(|state| state.version >= epoch.number);
    timeout(CALL_TIMEOUT, begun).await.context("the voter is behind the log")?;
    // Old output is only in the checkpoint before.
    let program = peer.state().programs.get(&epoch.program).cloned();
    let holders = program.map(|it| shelf::likely_holders(peer, &it)).unwrap_or_default();
    let mut sources: Vec<_> = sources.iter().map(|&source| vec![source]).collect();
    sources.get_mut(Program::OUTPUT as usize).into_iter().for_each(|it| it.extend(&holders));
    copy(peer, epoch, checkpoint, sources).await
}

async fn copy(
    peer: &Arc<Peer>,
    epoch: Epoch,
    checkpoint: Checkpoint,
    sources: Vec<Vec<MemberId>>,
) -> Result<()> {
    ensure!(sources.len() == checkpoint.parts.len(), "a part has no source");
    let kept = &peer.hosting.kept;
    // Listed from the start, so that no file which it shares with an earlier one is removed.
    let copy =
        Arc::new(Copy { epoch, checkpoint, whole: false.into(), in_memory: Mutex::default() });
    lock(&kept.copies).push(copy.clone());
    let on_disk = kept.whole().into_iter().filter(|_| peer.storage.is_some());
    let on_disk: BTreeSet<_> = on_disk.flat_map(|it| it.checkpoint.parts.concat()).collect();

    let mut lacking = copy.checkpoint.parts.clone();
    lacking.iter_mut().for_each(|part| part.retain(|digest| !on_disk.contains(digest)));
    let batches = lacking
        .iter()
        .zip(&sources)
        .flat_map(|(part, from)| part.chunks(PIECES_AT_ONCE).map(move |digests| (digests, from)));
    let batches: Vec<_> = batches.collect();
    let mut pieces = BTreeMap::new();
    for (at, some) in batches.chunks(PARTS_AT_ONCE).enumerate() {
        let fetches = some.iter().map(|(digests, from)| shelf::fetch(peer, digests, from));
        for batch in join_all(fetches.collect::<Vec<_>>()).await {
            pieces.extend(batch?.into_iter().map(|piece| (piece.digest, piece)));
        }
        let is_due = (at + 1) * PARTS_AT_ONCE >= batches.len()
            || pieces.values().map(|it| it.bytes.len()).sum::<usize>() >= UNWRITTEN_BYTES;
        if let Some(storage) = peer.storage.as_ref().filter(|_| is_due) {
            let pieces = std::mem::take(&mut pieces).into_values();
            let files: Vec<_> = pieces.map(|it| (file_name(it.digest), it.bytes.clone())).collect();
            let _alone = kept.files.lock().await;
            storage.run(move |folder| folder.put(&files)).await?;
        }
    }
    *lock(&copy.in_memory) = pieces.into_values().collect();
    copy.whole.store(true, Ordering::Relaxed);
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
            if !peer.hosting.kept.has(checkpoint) {
                let sources = vec![shelf::likely_holders(&peer, program); checkpoint.parts.len()];
                _ = copy(&peer, program.epoch, checkpoint.clone(), sources).await;
            }
            if peer.hosting.kept.has(checkpoint) && !checkpoint.holders.contains(&peer.id) {
                _ = peer.propose(Command::Hold(id, checkpoint.number, peer.id)).await;
            }
        }
    }
}

/// Drops the checkpoints that later ones have replaced.
pub async fn tidy(peer: Arc<Peer>) {
    peer.until(|state| peer.is_member(state)).await;
    let (kept, mut is_due) = (&peer.hosting.kept, true);
    let grace = if peer.setup.profile.life > 0 { peer.now() + GRACE } else { Duration::ZERO };
    loop {
        peer.tick().await;
        let _alone = kept.files.lock().await;
        let state = peer.state();
        is_due |= kept.prune(&state);
        let Some(storage) = peer.storage.as_ref().filter(|_| is_due && peer.now() > grace) else {
            continue;
        };
        is_due = false;
        let copies = lock(&kept.copies).clone();
        let safe = state.programs.values().filter_map(|program| program.checkpoint.as_ref());
        let wanted =
            safe.chain(copies.iter().map(|it| &it.checkpoint)).flat_map(Checkpoint::digests);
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
