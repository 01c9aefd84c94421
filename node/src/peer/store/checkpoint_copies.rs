//! Keeps this peer's parts of checkpoints, on disk or without a folder in memory, and gets those that it lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use rete_protocol::replicas;
use rete_protocol::state::{Checkpoint, Command, MeshState, Program};
use rete_protocol::{Digest, Epoch, MemberId};
use tokio::time::timeout;

use super::blobs::file_name;
use super::checkpoints::{Replica, seed};
use super::part::Store;
use crate::peer::lock::lock;
use crate::peer::net::rpc::CALL_TIMEOUT;

/// How many parts a holder fetches at once.
const PARTS_AT_ONCE: usize = 4;
/// How many chunks of a part it fetches in one go, and how many bytes it gathers before it writes them.
const CHUNKS_AT_ONCE: usize = 4;
const UNWRITTEN_BYTES: usize = 32 << 20;
/// A checkpoint that an earlier incarnation kept may still reach the log, so its files stay for this long.
const GRACE: Duration = Duration::from_secs(30);

/// Fetches parts of a checkpoint that is not in the log yet, each from its own source, and keeps them.
pub async fn keep(
    store: &Arc<Store>,
    epoch: Epoch,
    number: u64,
    parts: Vec<(u32, Vec<Digest>, MemberId)>,
) -> Result<()> {
    let begun = store.cluster.until(|state| state.version >= epoch.number);
    timeout(CALL_TIMEOUT, begun).await.context("the holder is behind the log")?;
    // Old output is only in the checkpoint before.
    let program = store.cluster.state().programs.get(&epoch.program).cloned();
    let earlier = program.map(|it| store.output_sources(&it)).unwrap_or_default();
    let with_sources = |(actor, chunks, source)| {
        let earlier = earlier.iter().copied().filter(|_| actor == Program::OUTPUT);
        (chunks, [source].into_iter().chain(earlier).collect())
    };
    replicate(store, epoch, number, parts.into_iter().map(with_sources).collect()).await
}

/// Each part has its chunks, and the peers to ask for them.
async fn replicate(
    store: &Arc<Store>,
    epoch: Epoch,
    number: u64,
    mut parts: Vec<(Vec<Digest>, Vec<MemberId>)>,
) -> Result<()> {
    let (checkpoints, chunks) =
        (&store.checkpoints, parts.iter().flat_map(|it| &it.0).copied().collect());
    // Listed from the start, so that no file which it shares with an earlier one is removed.
    let replica = Arc::new(Replica {
        epoch,
        number,
        chunks,
        whole: false.into(),
        in_memory: Mutex::default(),
    });
    lock(&checkpoints.replicas).push(replica.clone());
    let on_disk = checkpoints.whole().into_iter().filter(|_| store.cluster.storage.is_some());
    let on_disk: BTreeSet<_> = on_disk.flat_map(|it| it.chunks.clone()).collect();
    parts.iter_mut().for_each(|(chunks, _)| chunks.retain(|digest| !on_disk.contains(digest)));
    let batches = parts
        .iter()
        .flat_map(|(part, from)| part.chunks(CHUNKS_AT_ONCE).map(move |digests| (digests, from)));
    let batches: Vec<_> = batches.collect();
    let mut chunks = BTreeMap::new();
    for (at, some) in batches.chunks(PARTS_AT_ONCE).enumerate() {
        let fetches = some.iter().map(|(digests, from)| store.fetch(digests, from));
        for batch in join_all(fetches.collect::<Vec<_>>()).await {
            chunks.extend(batch?.into_iter().map(|chunk| (chunk.digest, chunk)));
        }
        let is_due = (at + 1) * PARTS_AT_ONCE >= batches.len()
            || chunks.values().map(|it| it.bytes.len()).sum::<usize>() >= UNWRITTEN_BYTES;
        if let Some(storage) = store.cluster.storage.as_ref().filter(|_| is_due) {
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
pub async fn repair(store: Arc<Store>) {
    store.cluster.until(|state| store.cluster.is_member(state)).await;
    loop {
        store.cluster.tick().await;
        let state = store.cluster.state();
        for program in state.programs.values().filter(|_| state.takes_work(store.cluster.id)) {
            if let Some(checkpoint) = &program.checkpoint {
                repair_parts(&store, &state, program.epoch, checkpoint).await;
            }
        }
    }
}

async fn repair_parts(
    store: &Arc<Store>,
    state: &MeshState,
    epoch: Epoch,
    checkpoint: &Checkpoint,
) {
    let (id, number, mut gained) = (epoch.program, checkpoint.number, Vec::new());
    let had = store.checkpoints.chunks_of(id, number);
    for (actor, part) in (0..).zip(&checkpoint.parts) {
        let is_listed = part.holders.contains(&store.cluster.id);
        if is_listed
            || replicas::successors(state, seed(id, actor), &part.holders)
                .contains(&store.cluster.id)
        {
            let is_here = part.chunks.iter().all(|it| had.contains(it)) || {
                let lacking = vec![(part.chunks.clone(), store.sources(&part.holders))];
                replicate(store, epoch, number, lacking).await.is_ok()
            };
            gained.extend((is_here && !is_listed).then_some(actor));
        }
    }
    if !gained.is_empty() {
        _ = store.cluster.propose(Command::HoldParts(id, number, gained, store.cluster.id)).await;
    }
}

/// Drops the checkpoints that later ones have replaced.
pub async fn collect_garbage(store: Arc<Store>) {
    store.cluster.until(|state| store.cluster.is_member(state)).await;
    let (checkpoints, mut is_due) = (&store.checkpoints, true);
    let grace = if store.cluster.setup.profile.incarnation > 0 {
        store.cluster.now() + GRACE
    } else {
        Duration::ZERO
    };
    loop {
        store.cluster.tick().await;
        let _alone = checkpoints.files.lock().await;
        let state = store.cluster.state();
        is_due |= checkpoints.prune(&state) | store.pins.expire(store.cluster.now());
        let Some(storage) =
            store.cluster.storage.as_ref().filter(|_| is_due && store.cluster.now() > grace)
        else {
            continue;
        };
        is_due = false;
        let replicas = lock(&checkpoints.replicas).clone();
        let safe = state.programs.values().filter_map(|program| program.checkpoint.as_ref());
        let held =
            safe.flat_map(|it| &it.parts).filter(|it| it.holders.contains(&store.cluster.id));
        let wanted =
            held.flat_map(|it| &it.chunks).chain(replicas.iter().flat_map(|it| &it.chunks));
        let wanted: BTreeSet<_> = wanted.copied().chain(store.pins.all()).map(file_name).collect();
        _ = storage
            .run(move |folder| {
                let mut names = folder.list()?;
                names.retain(|name| name.starts_with("piece-") && !wanted.contains(name));
                names.iter().try_for_each(|name| folder.remove(name))
            })
            .await;
    }
}
