//! Gives the actors here their input: the part of a feed that was sent ahead, or else the whole feed from a holder.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rete_dataflow::Want;
use rete_protocol::ProgramId;
use rete_protocol::replicas::{Blob, StoredFeed};
use tokio::time::sleep;

use super::hosted::Hosted;
use crate::peer::cluster::Cluster;
use crate::peer::lock::lock;
use crate::peer::store::{FeedName, Parts};
use crate::runtime::Input;

/// How long an actor waits for a part that may still be on its way.
const GRACE: Duration = Duration::from_millis(250);
/// How many of the following feeds are fetched along with one whose parts have not come.
const AHEAD: u64 = 3;

/// Notes that the parts of all feeds so far were sent while the actors were elsewhere.
pub fn expect_no_parts(hosted: &Hosted) {
    let end = hosted.store.cluster.feeds_of(hosted.epoch.program);
    lock(&hosted.awaited).overdue = end;
}

fn stored(cluster: &Cluster, program: ProgramId, number: u64) -> Option<(i64, StoredFeed)> {
    cluster.applied.read(|replicated| replicated.input(program)?.get(number).cloned())
}

/// What an actor wants, if it is here. Otherwise the actor is woken when it is.
pub fn input(hosted: &Arc<Hosted>, want: Want) -> Option<Input> {
    let (cluster, program) = (&hosted.store.cluster, hosted.epoch.program);
    let (arrived, blob) = match stored(cluster, program, want.feed)? {
        (arrived, StoredFeed::Inline(bytes)) => return Some(Input::Whole(arrived, bytes)),
        (arrived, StoredFeed::Beside(blob)) => (arrived, blob),
    };
    let (name, store) = (FeedName::of(program, &blob), &hosted.store.feeds);
    // Each is wanted once, unless a recovery takes the gate back.
    let take = |parts: &mut Parts, number| match want.is_outline() {
        true => parts.get(&number).cloned(),
        false => parts.remove(&number),
    };
    let found = store.with(name, |it| Some(take(it.parts.as_mut()?, want.part?)));
    if let Some(Some(part)) = found {
        return Some(Input::Part(part));
    }
    let may_come = found.is_none() && want.part.is_some() && blob.is_cut;
    if may_come && want.feed >= lock(&hosted.awaited).overdue {
        if lock(&hosted.awaited).watched.insert(want.feed) {
            hosted.spawn(watch(hosted.clone(), want.feed, name));
        }
        return None;
    }
    let whole = store.whole(program, &blob);
    for number in want.feed..=want.feed + if may_come { AHEAD } else { 0 } {
        if let Some((_, StoredFeed::Beside(blob))) = stored(cluster, program, number)
            && (number == want.feed && whole.is_none()
                || store.with(FeedName::of(program, &blob), |it| {
                    it.parts.is_none() && it.whole.is_none()
                }))
            && lock(&hosted.awaited).fetched.insert(number)
        {
            hosted.spawn(fetch(hosted.clone(), number, blob));
        }
    }
    whole.map(|chunk| Input::Whole(arrived, chunk.bytes.clone()))
}

async fn watch(hosted: Arc<Hosted>, number: u64, name: FeedName) -> Result<()> {
    sleep(GRACE).await;
    if stored(&hosted.store.cluster, hosted.epoch.program, number).is_some()
        && hosted.store.feeds.with(name, |it| it.parts.is_none())
    {
        expect_no_parts(&hosted);
        hosted.job.wake_wanting();
    }
    lock(&hosted.awaited).watched.remove(&number);
    Ok(())
}

async fn fetch(hosted: Arc<Hosted>, number: u64, blob: Blob) -> Result<()> {
    let (cluster, program, digests) = (&hosted.store.cluster, &hosted.started_as, [blob.digest]);
    let is_covered =
        || cluster.until_fed(program.epoch.program, |it| it.get(number).is_none().then_some(()));
    let found = tokio::select! {
        biased;
        _ = is_covered() => {
            lock(&hosted.awaited).fetched.remove(&number);
            return Ok(());
        }
        found = hosted.store.recover(program, &digests, &blob.holders) => found,
    };
    // Its holders may have dropped it for a checkpoint that this peer has not heard of.
    if found.is_err()
        && cluster.catch_up().await.is_ok()
        && stored(cluster, program.epoch.program, number).is_some()
    {
        return found.map(drop);
    }
    let whole = found.ok().and_then(|mut it| it.pop());
    if let Some(chunk) = whole {
        let name = FeedName::of(program.epoch.program, &blob);
        hosted.store.feeds.with(name, |entry| entry.replace_whole(chunk));
    }
    lock(&hosted.awaited).fetched.remove(&number);
    hosted.job.wake_wanting();
    Ok(())
}
