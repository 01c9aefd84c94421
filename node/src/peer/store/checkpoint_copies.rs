//! Keeps this peer's parts of checkpoints, on disk or without a folder in memory, and gets those that it lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use rete_protocol::replicas;
use rete_protocol::state::{Checkpoint, Command, MeshState, Program};
use rete_protocol::{Digest, Epoch, MemberId};
use tokio::time::{sleep, timeout};

use super::blobs::file_name;
use super::checkpoints::{Replica, seed};
use super::messages::{KeepParts, Pace};
use super::part::Store;
use crate::peer::lock::lock;
use crate::peer::net::rpc::CALL_TIMEOUT;

/// How many chunks a holder fetches at once, and how many bytes it gathers before it writes them.
const CHUNKS_AT_ONCE: usize = 16;
const UNWRITTEN_BYTES: usize = 32 << 20;
/// A burst of copying holds up the log, which needs the same disk and network. So a checkpoint that nothing
/// waits for comes in at most so many rounds, each of at least so many bytes, with a pause after each.
const ROUNDS: usize = 32;
const ROUND_BYTES: usize = 256 << 10;
const PAUSE: Duration = Duration::from_millis(20);
/// A checkpoint that an earlier incarnation kept may still reach the log, so its files stay for this long.
const GRACE: Duration = Duration::from_secs(30);

/// Fetches parts of a checkpoint that is not in the log yet, each from its own source, and keeps them.
pub async fn keep(store: &Arc<Store>, request: KeepParts) -> Result<()> {
    let KeepParts { epoch, number, parts, pace } = request;
    let begun = store.cluster.until(|state| state.version >= epoch.number);
    timeout(CALL_TIMEOUT, begun).await.context("the holder is behind the log")?;
    // Old output is only in the checkpoint before.
    let program = store.cluster.state().programs.get(&epoch.program).cloned();
    let earlier = program.map(|it| store.output_sources(&it)).unwrap_or_default();
    let with_sources = |(actor, chunks, source)| {
        let earlier = earlier.iter().copied().filter(|_| actor == Program::OUTPUT);
        (chunks, [source].into_iter().chain(earlier).collect())
    };
    replicate(store, epoch, number, parts.into_iter().map(with_sources).collect(), pace).await
}

/// Each part has its chunks, and the peers to ask for them.
async fn replicate(
    store: &Arc<Store>,
    epoch: Epoch,
    number: u64,
    parts: Vec<(Vec<Digest>, Vec<MemberId>)>,
    pace: Pace,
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
    let wanted = parts.iter().flat_map(|(part, from)| part.iter().map(move |it| (*it, from)));
    let wanted = Vec::from_iter(wanted.filter(|it| !on_disk.contains(&it.0)));
    let is_paced = pace == Pace::Slow && wanted.len() <= ROUNDS * CHUNKS_AT_ONCE;
    let (at_once, most_bytes) = match is_paced {
        true => (wanted.len().div_ceil(ROUNDS).max(1), ROUND_BYTES),
        false => (CHUNKS_AT_ONCE, UNWRITTEN_BYTES),
    };
    let (mut chunks, mut bytes) = (BTreeMap::new(), 0);
    for (at, some) in wanted.chunks(at_once).enumerate() {
        let fetches = Vec::from_iter(some.iter().map(|it| store.fetch_one(it.0, it.1)));
        let fetched = try_join_all(fetches).await?;
        bytes += fetched.iter().map(|it| it.bytes.len()).sum::<usize>();
        chunks.extend(fetched.into_iter().map(|chunk| (chunk.digest, chunk)));
        let is_last = (at + 1) * at_once >= wanted.len();
        if bytes < most_bytes && !is_last {
            continue;
        }
        bytes = 0;
        if let Some(storage) = &store.cluster.storage {
            let chunks = std::mem::take(&mut chunks).into_values();
            let files: Vec<_> = chunks.map(|it| (file_name(it.digest), it.bytes.clone())).collect();
            let _alone = checkpoints.files.lock().await;
            storage.run(move |folder| folder.put(&files)).await?;
        }
        if is_paced && !is_last {
            sleep(PAUSE).await;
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
                replicate(store, epoch, number, lacking, Pace::Fast).await.is_ok()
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
