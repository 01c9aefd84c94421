//! Gives the actors here their input: the part of a feed that was sent ahead, or else the whole feed from a holder.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rete_dataflow::Want;
use rete_protocol::ProgramId;
use rete_protocol::replicas::{Blob, StoredFeed};
use tokio::time::sleep;

use super::blob_store;
use super::feed_store::FeedName;
use super::host::Hosted;
use crate::peer::{Peer, lock};
use crate::runtime::Input;

/// How long an actor waits for a part that may still be on its way.
const GRACE: Duration = Duration::from_millis(250);
/// How many of the following feeds are fetched along with one whose parts have not come.
const AHEAD: u64 = 3;

/// What one epoch of a program waits for on this peer.
#[derive(Default)]
pub struct Awaited {
    /// Parts of the feeds before this that are not here will not come.
    overdue: u64,
    /// The feeds for which a task waits, and those that one fetches.
    watched: BTreeSet<u64>,
    fetched: BTreeSet<u64>,
}

/// Notes that the parts of all feeds so far were sent while the actors were elsewhere.
pub fn expect_no_parts(peer: &Peer, hosted: &Hosted) {
    let end = peer.feeds_of(hosted.epoch.program);
    lock(&hosted.awaited).overdue = end;
}

fn stored(peer: &Peer, program: ProgramId, number: u64) -> Option<(i64, StoredFeed)> {
    peer.applied.read(|replicated| replicated.input(program)?.get(number).cloned())
}

/// What an actor wants, if it is here. Otherwise the actor is woken when it is.
pub fn input(peer: &Arc<Peer>, hosted: &Arc<Hosted>, want: Want) -> Option<Input> {
    let program = hosted.epoch.program;
    let (arrived, blob) = match stored(peer, program, want.feed)? {
        (arrived, StoredFeed::Inline(bytes)) => return Some(Input::Whole(arrived, bytes)),
        (arrived, StoredFeed::Beside(blob)) => (arrived, blob),
    };
    let (name, store) = (FeedName::of(program, &blob), &peer.hosting.feeds);
    let found = store.with(name, |it| Some(it.parts.as_ref()?.get(&want.part?).cloned()));
    if let Some(Some(part)) = found {
        return Some(Input::Part(part));
    }
    let may_come = found.is_none() && want.part.is_some() && blob.is_cut;
    if may_come && want.feed >= lock(&hosted.awaited).overdue {
        if lock(&hosted.awaited).watched.insert(want.feed) {
            hosted.spawn(peer, watch(peer.clone(), hosted.clone(), want.feed, name));
        }
        return None;
    }
    let whole = store.whole(program, &blob);
    for number in want.feed..=want.feed + if may_come { AHEAD } else { 0 } {
        if let Some((_, StoredFeed::Beside(blob))) = stored(peer, program, number)
            && (number == want.feed && whole.is_none()
                || store.with(FeedName::of(program, &blob), |it| {
                    it.parts.is_none() && it.whole.is_none()
                }))
            && lock(&hosted.awaited).fetched.insert(number)
        {
            hosted.spawn(peer, fetch(peer.clone(), hosted.clone(), number, blob));
        }
    }
    whole.map(|chunk| Input::Whole(arrived, chunk.bytes.clone()))
}

async fn watch(peer: Arc<Peer>, hosted: Arc<Hosted>, number: u64, name: FeedName) -> Result<()> {
    sleep(GRACE).await;
    if stored(&peer, hosted.epoch.program, number).is_some()
        && peer.hosting.feeds.with(name, |it| it.parts.is_none())
    {
        expect_no_parts(&peer, &hosted);
        hosted.job.wake_wanting();
    }
    lock(&hosted.awaited).watched.remove(&number);
    Ok(())
}

async fn fetch(peer: Arc<Peer>, hosted: Arc<Hosted>, number: u64, blob: Blob) -> Result<()> {
    let (program, digests) = (&hosted.started_as, [blob.digest]);
    let is_covered =
        || peer.until_fed(program.epoch.program, |it| it.get(number).is_none().then_some(()));
    let found = tokio::select! {
        biased;
        _ = is_covered() => {
            lock(&hosted.awaited).fetched.remove(&number);
            return Ok(());
        }
        found = blob_store::recover(&peer, program, &digests, &blob.holders) => found,
    };
    // Its holders may have dropped it for a checkpoint that this peer has not heard of.
    if found.is_err()
        && peer.catch_up().await.is_ok()
        && stored(&peer, program.epoch.program, number).is_some()
    {
        return found.map(drop);
    }
    let whole = found.ok().and_then(|mut it| it.pop());
    if let Some(chunk) = whole {
        let name = FeedName::of(program.epoch.program, &blob);
        peer.hosting.feeds.with(name, |entry| entry.replace_whole(chunk));
    }
    lock(&hosted.awaited).fetched.remove(&number);
    hosted.job.wake_wanting();
    Ok(())
}
