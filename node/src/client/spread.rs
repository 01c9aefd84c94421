//! The peers over which a client spreads its batches.

use std::collections::BTreeMap;
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::{Call, Client, Miss, peer_url};
use crate::api::ApiError;

/// For how long a peer gets no batch after it could not be reached.
const SHUNNED_FOR: Duration = Duration::from_secs(30);
/// The records of one feed for each peer, the most for a run, and the most where other senders may wait behind it.
const FEED_RECORDS: (usize, usize, usize) = (8192, 65_536, 16_384);

#[derive(Default)]
pub(super) struct Spread {
    live: Vec<String>,
    shunned: BTreeMap<String, Instant>,
    turn: usize,
}

impl Client {
    fn spread(&self) -> MutexGuard<'_, Spread> {
        self.spread.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes the URLs of the live peers, as far as it has learnt them.
    pub(super) fn spread_over<'a>(&self, urls: impl Iterator<Item = &'a String>) {
        let known = self.endpoints().clone();
        self.spread().live =
            urls.filter_map(|url| peer_url(url).ok()).filter(|url| known.contains(url)).collect();
    }

    /// The peer for the next batch, and how many there are to choose from.
    pub(super) fn next_in_turn(&self) -> (Option<String>, usize) {
        let Spread { live, shunned, turn } = &mut *self.spread();
        shunned.retain(|_, since| since.elapsed() < SHUNNED_FOR);
        let usable = Vec::from_iter(live.iter().filter(|&url| !shunned.contains_key(url)));
        *turn += 1;
        (turn.checked_rem(usable.len()).map(|at| usable[at].clone()), usable.len())
    }

    /// Makes a call through this peer, once. Whatever goes wrong is left to the peer in use.
    pub(super) fn try_at(&self, url: &str, call: &Call) -> Option<Vec<u8>> {
        let result = call.send(&self.agent, url, Some(&self.status.mesh));
        if matches!(
            result,
            Err(Miss::Absent(_) | Miss::Denied(_) | Miss::ApiError(ApiError::Busy(_)))
        ) {
            self.spread().shunned.insert(url.into(), Instant::now());
        }
        result.ok()
    }

    /// How many records a feed should have. Each costs every peer a few messages, however small it is.
    pub(super) fn feed_records(&self, is_deployed: bool) -> usize {
        let peers = self.status.peers.iter().filter(|it| it.alive).count().max(1);
        (FEED_RECORDS.0 * peers).min(if is_deployed { FEED_RECORDS.2 } else { FEED_RECORDS.1 })
    }
}
