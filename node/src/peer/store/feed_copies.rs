//! Keeps this peer's copies of feeds in its folder, as long as the log names them, and gets those that it lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use rete_protocol::ProgramId;
use rete_protocol::replicas::{self, Blob};
use rete_protocol::state::Command;
use tokio::time::timeout;

use super::blobs::Chunk;
use super::feeds::{Entry, FeedName};
use super::part::Store;
use crate::peer::lock::lock;
use crate::peer::net::rpc::CALL_TIMEOUT;

/// How many feeds a repair fetches before it tells the log.
const FEEDS_AT_ONCE: usize = 32;

/// Reads the copies that an earlier incarnation has kept.
pub async fn load(store: &Arc<Store>) -> Result<()> {
    let (Some(storage), store) = (&store.cluster.storage, store.clone()) else { return Ok(()) };
    let read = storage.run(move |folder| {
        for name in folder.list()?.iter().filter_map(|it| FeedName::of_file(it)) {
            // What cannot be read is fetched again.
            let bytes = folder.read(&name.file()).ok().flatten().unwrap_or_default();
            store.feeds.add_copy(name, store.blobs.put(bytes));
        }
        Ok(())
    });
    Ok(read.await?)
}

/// Keeps copies, and returns once a restart would find them.
pub async fn keep(store: &Arc<Store>, feeds: Vec<(FeedName, Chunk)>) -> Result<()> {
    if let Some(storage) = &store.cluster.storage {
        let files = Vec::from_iter(feeds.iter().map(|(name, it)| (name.file(), it.bytes.clone())));
        // A caller that gives up must leave no file that is not listed.
        let owned = store.clone();
        let write = storage.run(move |folder| {
            folder.put(&files)?;
            feeds.into_iter().for_each(|(name, it)| owned.feeds.add_copy(name, it));
            Ok(())
        });
        return Ok(write.await?);
    }
    feeds.into_iter().for_each(|(name, chunk)| store.feeds.add_copy(name, chunk));
    Ok(())
}

/// Notes the feeds that enter the log, as a checkpoint may cover them before the next tick.
pub async fn follow_log(store: Arc<Store>) {
    let (mut fed, mut ends) = (store.cluster.applied.fed.subscribe(), BTreeMap::new());
    while fed.changed().await.is_ok() {
        note_logged(&store, &mut ends);
    }
}

/// `ends` has how far it has looked.
fn note_logged(store: &Store, ends: &mut BTreeMap<ProgramId, u64>) {
    let mut fresh = Vec::new();
    store.cluster.applied.read(|replicated| {
        let earlier = std::mem::take(ends);
        for (&id, input) in
            replicated.mesh.programs.keys().filter_map(|id| Some((id, replicated.input(*id)?)))
        {
            let feeds = (earlier.get(&id).copied().unwrap_or(0)..input.end())
                .rev()
                .map_while(|it| input.get(it));
            fresh.extend(feeds.filter_map(|(_, it)| Some(FeedName::of(id, it.blob()?))));
            ends.insert(id, input.end());
        }
    });
    fresh.into_iter().for_each(|name| store.feeds.with(name, |it| it.was_in_log = true));
}

/// Gets the copies that this peer should have and lacks.
pub async fn repair(store: Arc<Store>) {
    store.cluster.until(|state| store.cluster.is_member(state)).await;
    loop {
        store.cluster.tick().await;
        let mut wanted = BTreeMap::<ProgramId, Vec<Blob>>::new();
        store.cluster.applied.read(|replicated| {
            for (program, blob) in replicated.blobs() {
                let is_wanted = match blob.holders.contains(&store.cluster.id) {
                    true => !store.feeds.keeps(program, blob),
                    false => replicas::successors(&replicated.mesh, blob.id, &blob.holders)
                        .contains(&store.cluster.id),
                };
                wanted.entry(program).or_default().extend(is_wanted.then(|| blob.clone()));
            }
        });
        for (program, blobs) in wanted {
            for some in blobs.chunks(FEEDS_AT_ONCE) {
                if let Err(error) = copy(&store, program, some).await {
                    tracing::debug!("cannot copy feeds yet: {error:#}");
                }
            }
        }
    }
}

async fn copy(store: &Arc<Store>, program: ProgramId, blobs: &[Blob]) -> Result<()> {
    let mut feeds = Vec::new();
    for blob in blobs.iter().filter(|it| !store.feeds.keeps(program, it)) {
        let found = store.fetch(&[blob.digest], &store.sources(&blob.holders)).await;
        feeds.extend(found.into_iter().flatten().map(|chunk| (FeedName::of(program, blob), chunk)));
    }
    if !feeds.is_empty() {
        keep(store, feeds).await?;
    }
    let new = blobs
        .iter()
        .filter(|it| !it.holders.contains(&store.cluster.id) && store.feeds.keeps(program, it));
    let ids = Vec::from_iter(new.map(|it| it.id));
    if !ids.is_empty() {
        store.cluster.propose(Command::HoldFeeds(program, ids, store.cluster.id)).await??;
    }
    Ok(())
}

/// Drops the feeds that a checkpoint has covered, and those that can no longer enter the log.
pub async fn collect_garbage(store: Arc<Store>) {
    loop {
        store.cluster.tick().await;
        let (state, live) = store.cluster.applied.read(|it| {
            (
                it.mesh.clone(),
                BTreeSet::from_iter(it.blobs().map(|(program, blob)| FeedName::of(program, blob))),
            )
        });
        let (now, mut has_old_orphan) = (store.cluster.now(), false);
        let is_garbage = |name: &FeedName, entry: &mut Entry| {
            if live.contains(name) {
                entry.was_in_log = true;
                return false;
            }
            let runs = state.programs.get(&name.program).is_some_and(|it| it.failure.is_none());
            let is_over = entry.was_in_log
                || name.version < state.fence
                || name.program < state.next_program && !runs;
            has_old_orphan |= !is_over
                && now >= *entry.orphaned.get_or_insert(now) + store.cluster.setup.input.orphan_age;
            is_over
        };
        let garbage = Vec::from_iter(lock(&store.feeds.0).extract_if(.., is_garbage));
        let files = Vec::from_iter(garbage.iter().filter(|it| it.1.has_file).map(|it| it.0.file()));
        if let Some(storage) = store.cluster.storage.as_ref().filter(|_| !files.is_empty()) {
            _ = storage.run(move |folder| files.iter().try_for_each(|it| folder.remove(it))).await;
        }
        if has_old_orphan && store.cluster.is_member(&state) {
            _ = timeout(CALL_TIMEOUT, store.cluster.propose(Command::Fence)).await;
        }
    }
}
