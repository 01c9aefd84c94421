//! The feeds beside the log that this peer has: copies that it keeps for the mesh, and the parts that were
//! sent ahead for its actors. All are in memory, and the copies also in its folder.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use rete_protocol::ProgramId;
use rete_protocol::replicas::{self, Blob};
use rete_protocol::state::Command;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::blob_store::{self, Chunk};
use crate::peer::{CALL_TIMEOUT, Peer, lock};

/// How many feeds a repair fetches before it tells the log.
const FEEDS_AT_ONCE: usize = 32;

/// What a feed is known by before it is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FeedName {
    program: ProgramId,
    version: u64,
    id: u64,
}

/// Parts of a feed, by their numbers.
pub type Parts = BTreeMap<u64, Bytes>;

#[derive(Default)]
pub struct FeedStore(Mutex<BTreeMap<FeedName, Entry>>);

#[derive(Default)]
pub struct Entry {
    pub whole: Option<Chunk>,
    pub parts: Option<Parts>,
    /// Whether this peer keeps `whole` as a holder would.
    is_kept: bool,
    has_file: bool,
    was_in_log: bool,
    /// Since when it has been seen outside the log.
    orphaned: Option<Duration>,
}

impl FeedName {
    pub fn of(program: ProgramId, blob: &Blob) -> Self {
        Self { program, version: blob.version, id: blob.id }
    }

    fn file(self) -> String {
        format!("feed-{:x}-{:x}-{:x}", self.program.0, self.version, self.id)
    }

    fn of_file(name: &str) -> Option<Self> {
        let numbers =
            name.strip_prefix("feed-")?.split('-').map(|it| u64::from_str_radix(it, 16).ok());
        let [program, version, id] = numbers.collect::<Option<Vec<_>>>()?[..] else { return None };
        Some(Self { program: ProgramId(program), version, id })
    }
}

impl Entry {
    /// Takes a sound copy. If the one that is kept differs, it is damaged, and has to be written again.
    pub fn replace_whole(&mut self, chunk: Chunk) {
        self.is_kept &= self.whole.as_ref().is_some_and(|it| it.digest == chunk.digest);
        self.whole = Some(chunk);
    }
}

impl FeedStore {
    pub fn with<T>(&self, name: FeedName, action: impl FnOnce(&mut Entry) -> T) -> T {
        action(lock(&self.0).entry(name).or_default())
    }

    /// The whole of a feed, if it is here and undamaged.
    pub fn whole(&self, program: ProgramId, blob: &Blob) -> Option<Chunk> {
        lock(&self.0)
            .get(&FeedName::of(program, blob))?
            .whole
            .clone()
            .filter(|it| it.digest == blob.digest)
    }

    fn keeps(&self, program: ProgramId, blob: &Blob) -> bool {
        let is_kept = lock(&self.0).get(&FeedName::of(program, blob)).is_some_and(|it| it.is_kept);
        is_kept && self.whole(program, blob).is_some()
    }

    fn add_copy(&self, name: FeedName, chunk: Chunk) {
        self.with(name, |entry| {
            (entry.whole, entry.is_kept, entry.has_file) = (Some(chunk), true, true)
        });
    }
}

/// Reads the copies that an earlier incarnation has kept.
pub async fn load(peer: &Arc<Peer>) -> Result<()> {
    let (Some(storage), peer) = (&peer.storage, peer.clone()) else { return Ok(()) };
    let read = storage.run(move |folder| {
        for name in folder.list()?.iter().filter_map(|it| FeedName::of_file(it)) {
            // What cannot be read is fetched again.
            let bytes = folder.read(&name.file()).ok().flatten().unwrap_or_default();
            peer.hosting.feeds.add_copy(name, peer.hosting.blobs.put(bytes));
        }
        Ok(())
    });
    Ok(read.await?)
}

/// Keeps copies, and returns once a restart would find them.
pub async fn keep(peer: &Arc<Peer>, feeds: Vec<(FeedName, Chunk)>) -> Result<()> {
    if let Some(storage) = &peer.storage {
        let files = Vec::from_iter(feeds.iter().map(|(name, it)| (name.file(), it.bytes.clone())));
        // A caller that gives up must leave no file that is not listed.
        let owned = peer.clone();
        let write = storage.run(move |folder| {
            folder.put(&files)?;
            feeds.into_iter().for_each(|(name, it)| owned.hosting.feeds.add_copy(name, it));
            Ok(())
        });
        return Ok(write.await?);
    }
    feeds.into_iter().for_each(|(name, chunk)| peer.hosting.feeds.add_copy(name, chunk));
    Ok(())
}

/// Takes the parts that are sent ahead for the actors here.
pub fn add_parts(peer: &Peer, feeds: Vec<(FeedName, Parts)>) {
    for (name, parts) in feeds {
        peer.hosting.feeds.with(name, |entry| entry.parts = Some(parts));
    }
    peer.hosting.wake_wanting();
}

/// Notes the feeds that have entered the log, as a checkpoint may cover them before the next tick. `ends` has
/// how far it has looked.
pub fn follow(peer: &Peer, ends: &mut BTreeMap<ProgramId, u64>) {
    let mut fresh = Vec::new();
    peer.applied.read(|replicated| {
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
    fresh.into_iter().for_each(|name| peer.hosting.feeds.with(name, |it| it.was_in_log = true));
}

/// Gets the copies that this peer should have and lacks.
pub async fn repair(peer: Arc<Peer>) {
    peer.until(|state| peer.is_member(state)).await;
    loop {
        peer.tick().await;
        let mut wanted = BTreeMap::<ProgramId, Vec<Blob>>::new();
        peer.applied.read(|replicated| {
            for (program, blob) in replicated.blobs() {
                let is_wanted = match blob.holders.contains(&peer.id) {
                    true => !peer.hosting.feeds.keeps(program, blob),
                    false => replicas::successors(&replicated.mesh, blob.id, &blob.holders)
                        .contains(&peer.id),
                };
                wanted.entry(program).or_default().extend(is_wanted.then(|| blob.clone()));
            }
        });
        for (program, blobs) in wanted {
            for some in blobs.chunks(FEEDS_AT_ONCE) {
                if let Err(error) = copy(&peer, program, some).await {
                    tracing::debug!("cannot copy feeds yet: {error:#}");
                }
            }
        }
    }
}

async fn copy(peer: &Arc<Peer>, program: ProgramId, blobs: &[Blob]) -> Result<()> {
    let (store, mut feeds) = (&peer.hosting.feeds, Vec::new());
    for blob in blobs.iter().filter(|it| !store.keeps(program, it)) {
        let found =
            blob_store::fetch(peer, &[blob.digest], &blob_store::sources(peer, &blob.holders))
                .await;
        feeds.extend(found.into_iter().flatten().map(|chunk| (FeedName::of(program, blob), chunk)));
    }
    if !feeds.is_empty() {
        keep(peer, feeds).await?;
    }
    let new = blobs.iter().filter(|it| !it.holders.contains(&peer.id) && store.keeps(program, it));
    let ids = Vec::from_iter(new.map(|it| it.id));
    if !ids.is_empty() {
        peer.propose(Command::HoldFeeds(program, ids, peer.id)).await??;
    }
    Ok(())
}

/// Drops the feeds that a checkpoint has covered, and those that can no longer enter the log.
pub async fn collect_garbage(peer: Arc<Peer>) {
    loop {
        peer.tick().await;
        let (state, live) = peer.applied.read(|it| {
            (
                it.mesh.clone(),
                BTreeSet::from_iter(it.blobs().map(|(program, blob)| FeedName::of(program, blob))),
            )
        });
        let (now, mut has_old_orphan) = (peer.now(), false);
        let is_garbage = |name: &FeedName, entry: &mut Entry| {
            if live.contains(name) {
                entry.was_in_log = true;
                return false;
            }
            let runs = state.programs.get(&name.program).is_some_and(|it| it.failure.is_none());
            let is_over = entry.was_in_log
                || name.version < state.fence
                || name.program < state.next_program && !runs;
            has_old_orphan |=
                !is_over && now >= *entry.orphaned.get_or_insert(now) + peer.setup.input.orphan_age;
            is_over
        };
        let garbage = Vec::from_iter(lock(&peer.hosting.feeds.0).extract_if(.., is_garbage));
        let files = Vec::from_iter(garbage.iter().filter(|it| it.1.has_file).map(|it| it.0.file()));
        if let Some(storage) = peer.storage.as_ref().filter(|_| !files.is_empty()) {
            _ = storage.run(move |folder| files.iter().try_for_each(|it| folder.remove(it))).await;
        }
        if has_old_orphan && peer.is_member(&state) {
            _ = timeout(CALL_TIMEOUT, peer.propose(Command::Fence)).await;
        }
    }
}
