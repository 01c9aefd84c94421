//! Starts the tasks of the store, and serves its messages.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use rete_protocol::Digest;
use tokio::task::JoinSet;

use super::blobs::file_name;
use super::messages::{FeedParts, KeepFeeds, KeepParts, Pin, Pinned, ReadRange, Stash, Unpin};
use super::part::Store;
use super::{checkpoint_copies, feed_copies};
use crate::peer::cluster::Cluster;

/// A store with what an earlier incarnation has kept.
pub async fn start(cluster: &Arc<Cluster>, tasks: &mut JoinSet<()>) -> Result<Arc<Store>> {
    let (store, rpc) = (&Arc::new(Store::new(cluster.clone())), &cluster.rpc);
    feed_copies::load(store).await?;
    rpc.serve(store, async |it: Arc<Store>, _, ReadRange(digest, offset)| {
        it.read_range(digest, offset).await
    });
    rpc.serve(store, async |it: Arc<Store>, _, KeepFeeds(feeds)| {
        let feeds = feeds.into_iter().map(|(name, bytes)| (name, it.blobs.put(bytes)));
        feed_copies::keep(&it, feeds.collect()).await
    });
    rpc.serve(store, async |it: Arc<Store>, _, FeedParts(parts)| {
        it.add_parts(parts);
        Ok(())
    });
    rpc.serve(store, async |it: Arc<Store>, _, request: KeepParts| {
        checkpoint_copies::keep(&it, request).await
    });
    rpc.serve(store, async |it: Arc<Store>, _, Pin(ticket, digests)| pin(&it, ticket, digests));
    rpc.serve(store, async |it: Arc<Store>, _, Stash(ticket, bytes)| {
        stash(&it, ticket, bytes).await
    });
    rpc.serve(store, async |it: Arc<Store>, _, Pinned(ticket)| Ok(it.pins.digests(ticket)));
    rpc.serve(store, async |it: Arc<Store>, _, Unpin(ticket)| {
        it.pins.release(ticket);
        Ok(())
    });
    tasks.spawn(checkpoint_copies::repair(store.clone()));
    tasks.spawn(checkpoint_copies::collect_garbage(store.clone()));
    tasks.spawn(feed_copies::follow_log(store.clone()));
    tasks.spawn(feed_copies::repair(store.clone()));
    tasks.spawn(feed_copies::collect_garbage(store.clone()));
    Ok(store.clone())
}

/// Keeps whichever of these chunks this peer has. With none, it only renews the lease.
fn pin(store: &Store, ticket: u64, digests: Vec<Digest>) -> Result<()> {
    let chunks = digests.into_iter().map(|digest| (digest, store.blobs.get(digest)));
    store.pins.add(store.cluster.now(), ticket, chunks)
}

/// Keeps a chunk from a backup.
async fn stash(store: &Arc<Store>, ticket: u64, bytes: Bytes) -> Result<()> {
    let owned = store.clone();
    let chunk = store.cluster.offload(move || owned.blobs.put(bytes)).await?;
    let (digest, _alone) = (chunk.digest, store.checkpoints.files.lock().await);
    if let Some(storage) = &store.cluster.storage {
        let file = (file_name(digest), chunk.bytes.clone());
        storage.run(move |folder| folder.put(&[file])).await?;
    }
    let held = store.cluster.storage.is_none().then_some(chunk);
    store.pins.add(store.cluster.now(), ticket, [(digest, held)].into_iter())
}
