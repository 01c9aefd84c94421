//! Fetches the history of a program and runs it again, on a thread of its own and for a limited time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, stream};
use rete_dataflow::{ActorId, Base, History, Paged, Plan};
use rete_protocol::replicas::StoredFeed;
use tokio::time::sleep;

use super::history::{self, PastFeed, ProgramHistory};
use super::paging::{self, Pager};
use super::saved::Whole;
use crate::peer::store::{Store, blobs};

/// How long replays may take, and how long matching may go on after that.
const REPLAY_LIMIT: Duration = Duration::from_secs(25);
const MATCH_LIMIT: Duration = Duration::from_secs(15);

/// How many feeds are fetched at once.
const FEEDS_AT_ONCE: usize = 8;

/// As much of a history as its holders still have.
pub struct Past {
    plan: Arc<Plan>,
    /// One that is large has only its gate and output, and a pager for the rest.
    pub bases: Vec<(Whole, Option<Arc<Pager>>)>,
    feeds: Vec<(i64, Bytes)>,
}

async fn fetch_feed(store: &Arc<Store>, past: &PastFeed) -> Result<(i64, Bytes)> {
    let bytes = match &past.feed {
        StoredFeed::Inline(bytes) => bytes.clone(),
        StoredFeed::Beside(blob) => {
            let sources = store.sources(&blob.holders);
            blobs::join(&store.fetch(&[blob.digest], &sources).await?)
        }
    };
    Ok((past.arrived, bytes))
}

async fn fetch_base(
    store: &Arc<Store>,
    plan: &Arc<Plan>,
    base: &history::Base,
    actors: u32,
) -> Result<Whole> {
    let mut waiting = Vec::new();
    for (&number, feed) in base.checkpoint.waiting.iter().zip(&base.waiting) {
        let (arrived, bytes) = fetch_feed(store, feed).await?;
        waiting.push((number, arrived, bytes));
    }
    Whole::fetch(store, plan, &base.checkpoint, waiting, actors).await
}

impl Past {
    /// It goes back from the end, until a feed is missing. Without a base, the error tells why.
    pub async fn fetch(
        store: &Arc<Store>,
        plan: Arc<Plan>,
        history: &ProgramHistory,
    ) -> Result<Self> {
        let fetches = Vec::from_iter(history.feeds.iter().rev().map(|it| fetch_feed(store, it)));
        let (mut fetches, mut feeds, mut cause) =
            (stream::iter(fetches).buffered(FEEDS_AT_ONCE), Vec::new(), None);
        while cause.is_none()
            && let Some(feed) = fetches.next().await
        {
            feeds.extend(feed.map_err(|error| cause = Some(error)));
        }
        drop(fetches);
        let (end, mut bases) = (history.first + history.feeds.len() as u64, Vec::new());
        for base in history.bases.iter().filter(|it| end - it.feeds() <= feeds.len() as u64) {
            let (pager, actors) = match paging::is_large(store, &base.checkpoint) {
                true => (
                    Some(Pager::open(store, &base.checkpoint).await.into()),
                    ActorId::FIRST_MATCHER,
                ),
                false => (None, u32::MAX),
            };
            let whole = fetch_base(store, &plan, base, actors).await;
            bases.extend(whole.map(|it| (it, pager)).map_err(|error| cause = Some(error)));
        }
        if let Some(error) = cause.filter(|_| bases.is_empty()) {
            return Err(error);
        }
        feeds.truncate(bases.first().map_or(0, |first| end - first.0.feeds) as usize);
        feeds.reverse();
        Ok(Self { plan, bases, feeds })
    }
}

/// A flag for each of the two limits. Both are set when nobody waits for the work any more.
#[derive(Clone, Default)]
pub struct Deadlines([Arc<AtomicBool>; 2]);

impl Drop for Deadlines {
    fn drop(&mut self) {
        self.0.iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
    }
}

impl Deadlines {
    /// Gives `work` the history of each of `pasts`.
    pub fn with<T>(&self, pasts: &[Past], work: impl FnOnce(&[History]) -> T) -> T {
        let fetches = Vec::from_iter(pasts.iter().map(|past| {
            let pagers = past.bases.iter().map(|it| it.1.as_ref());
            Vec::from_iter(pagers.map(|pager| pager.map(|it| (it, |actor| it.fetch(actor)))))
        }));
        let histories = pasts.iter().zip(&fetches).map(|(past, fetches)| {
            let paged =
                fetches.iter().map(|it| it.as_ref().map(|(pager, fetch)| pager.paged(fetch)));
            self.history(past, paged)
        });
        work(&Vec::from_iter(histories))
    }

    fn history<'a>(
        &'a self,
        past: &'a Past,
        paged: impl Iterator<Item = Option<Paged<'a>>>,
    ) -> History<'a> {
        let bases = past.bases.iter().zip(paged).map(|((base, _), paged)| Base {
            feeds: base.feeds,
            parts: base.parts.iter().map(|it| &**it).collect(),
            plan: Some(&base.plan),
            paged,
        });
        let (plan, feeds) =
            (&past.plan, past.feeds.iter().map(|(arrived, feed)| (*arrived, &**feed)).collect());
        let [out_of_time, abandoned] = &self.0;
        History {
            plan,
            bases: bases.collect(),
            feeds,
            out_of_time,
            abandoned,
            option: "`rete-peer --history`",
        }
    }
}

pub async fn offload<T: Send + 'static>(
    store: &Store,
    work: impl FnOnce(Deadlines) -> T + Send + 'static,
) -> Result<T> {
    let deadlines = Deadlines::default();
    let own = deadlines.clone();
    let watch = async {
        for (limit, flag) in [REPLAY_LIMIT, MATCH_LIMIT].into_iter().zip(&deadlines.0) {
            sleep(limit).await;
            flag.store(true, Ordering::Relaxed);
        }
        std::future::pending().await
    };
    tokio::select! { result = store.cluster.offload(move || work(own)) => result, never = watch => never }
}
