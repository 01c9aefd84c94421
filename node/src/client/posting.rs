//! Posts a sender's feeds in order. Large batches are encoded and sent side by side, each to another peer.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread;

use crossbeam_channel::{Receiver, bounded};
use rete_dataflow::{Feed, WINDOW};

use crate::api::ApiError;
use crate::runtime::STACK_BYTES;

/// Feeds that wait together share a request, until it has about this many values.
const BATCH_VALUES: usize = 1 << 14;
/// After a batch has failed, they go one at a time, as the link may be too slow for more. So many that succeed
/// earn another lane, up to [`WINDOW`].
const SUCCESSES_FOR_LANE: u64 = 8;

/// What the batches of one sender share.
struct Lanes {
    /// How many feeds are known to be stored.
    stored: AtomicU64,
    successes: AtomicU64,
}

/// Where a batch stands among those of its sender.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// The number of its first feed.
    pub first: u64,
    /// Whether it is worth a peer of its own.
    pub is_large: bool,
    lanes: &'a Lanes,
    /// Closes when the batch before is done.
    before: Option<&'a Receiver<()>>,
}

impl Place<'_> {
    /// The place of a sender's only batch.
    pub fn only() -> Self {
        static NONE: Lanes = Lanes { stored: AtomicU64::new(0), successes: AtomicU64::new(0) };
        Self { first: 0, is_large: false, lanes: &NONE, before: None }
    }

    /// Whether an earlier batch is not known to be stored.
    pub fn follows(&self) -> bool {
        self.lanes.stored.load(Ordering::Relaxed) < self.first
    }

    /// Notes that a try has failed, and waits until the earlier batches are done.
    pub fn fall_back(&self) {
        self.lanes.successes.store(0, Ordering::Relaxed);
        self.before.into_iter().for_each(|before| _ = before.recv());
    }
}

/// Has `post` store all that comes from `queue`, until its sender has gone or a batch fails. `tell` gets each result
/// with the number of feeds up to its end: successes in order, and a failure at once.
pub fn post_all<T: Send>(
    queue: &Receiver<T>,
    feed: fn(&T) -> &Feed,
    post: impl Fn(&[T], Place) -> Result<u64, ApiError> + Sync,
    tell: impl Fn(Result<(u64, u64), ApiError>) + Sync,
) {
    let lanes = &Lanes { stored: 0.into(), successes: (WINDOW * SUCCESSES_FOR_LANE).into() };
    let has_failed = Mutex::new(false);
    let failed = || has_failed.lock().unwrap_or_else(PoisonError::into_inner);
    thread::scope(|scope| {
        // Each batch holds a sender until it is done, for which the next one waits.
        let (mut first, mut under_way) = (0, VecDeque::<Receiver<()>>::new());
        while let Some((batch, is_large)) = next_batch(queue, feed).filter(|_| !*failed()) {
            let width =
                (1 + lanes.successes.load(Ordering::Relaxed) / SUCCESSES_FOR_LANE).min(WINDOW);
            under_way
                .drain(..(under_way.len() + 1).saturating_sub(width as usize))
                .for_each(|it| _ = it.recv());
            let (before, (done, is_done)) = (under_way.back().cloned(), bounded(0));
            under_way.push_back(is_done);
            let (own, post, tell) = (first..first + batch.len() as u64, &post, &tell);
            first = own.end;
            let send = move || {
                let result = post(
                    &batch,
                    Place { first: own.start, is_large, lanes, before: before.as_ref() },
                );
                if result.is_ok() {
                    before.into_iter().for_each(|it| _ = it.recv());
                    lanes.stored.fetch_max(own.end, Ordering::Relaxed);
                    lanes.successes.fetch_add(1, Ordering::Relaxed);
                }
                *failed() |= result.is_err();
                tell(result.map(|all| (own.end, all)));
                drop(done);
            };
            // Compiling changed rules takes a worker's stack.
            if !is_large {
                send();
            } else if let Err(error) =
                thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, send)
            {
                return tell(Err(ApiError::Failed(format!("cannot start a thread: {error}"))));
            }
        }
    });
}

/// The next feed and those that wait behind it, and whether that is a large batch. None when the sender has gone.
fn next_batch<T>(queue: &Receiver<T>, feed: fn(&T) -> &Feed) -> Option<(Vec<T>, bool)> {
    let mut feeds = vec![queue.recv().ok()?];
    let is_large =
        |feeds: &[T]| feeds.iter().map(|it| feed(it).values.len()).sum::<usize>() >= BATCH_VALUES;
    while !is_large(&feeds)
        && let Ok(next) = queue.try_recv()
    {
        feeds.push(next);
    }
    let is_large = is_large(&feeds);
    Some((feeds, is_large))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_failure_batches_go_one_at_a_time_and_are_told_in_order() {
        let (queue, queued) = crossbeam_channel::unbounded();
        let large = Feed { values: vec![Default::default(); BATCH_VALUES], ..Feed::default() };
        (0..SUCCESSES_FOR_LANE).for_each(|_| queue.send(large.clone()).unwrap());
        drop(queue);
        let (sending, told) = (AtomicU64::new(0), Mutex::new(Vec::new()));
        let post = |_: &[Feed], place: Place| {
            place.fall_back();
            let others = sending.fetch_add(1, Ordering::Relaxed) + u64::from(place.follows());
            thread::yield_now();
            sending.fetch_sub(1, Ordering::Relaxed);
            Ok(others)
        };
        post_all(&queued, |it| it, post, |result| told.lock().unwrap().push(result.unwrap()));
        assert_eq!(
            *told.lock().unwrap(),
            Vec::from_iter((1..=SUCCESSES_FOR_LANE).map(|it| (it, 0)))
        );
    }
}
