//! Runs the history of a program again, on a thread of its own and for a limited time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use rete_dataflow::{Base, History, Plan};
use tokio::time::sleep;

use super::history::ProgramHistory;
use crate::peer::Peer;

/// How long replays may take, and how long matching may go on after that.
const REPLAY_LIMIT: Duration = Duration::from_secs(25);
const MATCH_LIMIT: Duration = Duration::from_secs(15);

/// A flag for each of the two limits. Both are set when nobody waits for the work any more.
#[derive(Clone, Default)]
pub struct Deadlines([Arc<AtomicBool>; 2]);

impl Drop for Deadlines {
    fn drop(&mut self) {
        self.0.iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
    }
}

impl Deadlines {
    pub fn history<'a>(&'a self, plan: &'a Arc<Plan>, past: &'a ProgramHistory) -> History<'a> {
        let bases = past.bases.iter().map(|base| Base {
            feeds: base.feeds,
            parts: base.chunks.iter().map(|chunk| &*chunk.bytes).collect(),
        });
        let feeds = past.feeds.iter().map(|(arrived, feed)| (*arrived, &**feed)).collect();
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
    peer: &Peer,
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
    tokio::select! { result = peer.offload(move || work(own)) => result, never = watch => never }
}
