//! A step cannot be interrupted. While long ones hold every worker, spare threads run the actors of
//! the other programs.

use std::sync::Arc;
use std::thread::{Builder, sleep};
use std::time::Duration;

use super::{Job, Queue, STACK_BYTES, Shared, lock};

/// A poll is long from this age on. An actor whose steps are short ends its poll far sooner.
const LONG: Duration = Duration::from_millis(200);
/// How often the workers are looked at, and how often a spare looks for work.
const WATCH_EVERY: Duration = Duration::from_millis(200);
const LOOK_EVERY: Duration = Duration::from_millis(1);
/// The most spares at once.
const MAX_SPARES: usize = 64;

impl Queue {
    fn long_polls(&self) -> impl Iterator<Item = &Job> {
        self.running.iter().filter(|(.., started)| started.elapsed() >= LONG).map(|(job, ..)| job)
    }

    /// The place of the first ready actor whose program is in no long poll.
    fn bystander(&self) -> Option<usize> {
        self.ready.iter().position(|(job, _)| !self.long_polls().any(|long| long.is(job)))
    }
}

/// Starts the thread that adds spares to so many `workers`. Without it, programs only wait longer.
pub(super) fn watch(shared: Arc<Shared>, workers: usize) {
    _ = Builder::new().name("watchdog".to_owned()).spawn(move || {
        while !lock(&shared.queue).closed {
            sleep(WATCH_EVERY);
            let mut queue = lock(&shared.queue);
            let is_stalled = queue.long_polls().count() >= workers + queue.spares;
            if is_stalled && queue.bystander().is_some() && queue.spares < MAX_SPARES {
                let (shared, spare) =
                    (Arc::clone(&shared), Builder::new().name("matcher".to_owned()));
                let started =
                    spare.stack_size(STACK_BYTES).spawn(move || stand_in(&shared, workers));
                queue.spares += usize::from(started.is_ok());
            }
        }
    });
}

/// Works until another thread is free again.
fn stand_in(shared: &Shared, workers: usize) {
    loop {
        let mut queue = lock(&shared.queue);
        if queue.closed || queue.long_polls().count() + 1 < workers + queue.spares {
            return queue.spares -= 1;
        }
        let place = queue.bystander().unwrap_or(usize::MAX);
        if !shared.run(queue, place) {
            sleep(LOOK_EVERY);
        }
    }
}
