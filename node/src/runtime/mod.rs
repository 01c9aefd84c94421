//! Worker threads that run actors. Actors of one process exchange their messages by pointer.

mod job;
mod spares;

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use cpu_time::ThreadTime;
pub use job::{Host, Input, Job, Mail, Metrics, Withdrawn};
use rete_dataflow::ActorId;

/// Enough for the longest rule, whose joins recurse once for each condition.
pub const STACK_BYTES: usize = 64 << 20;

/// A panic in an actor is caught and ends its program, so the data of a poisoned lock is not used.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How long polls took.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    /// On a processor.
    pub busy: Duration,
    /// By the clock.
    pub taken: Duration,
}

#[derive(Default)]
struct Queue {
    ready: VecDeque<(Job, ActorId)>,
    spent: Spent,
    /// The polls that run, each with its job and its start, and how many spare threads there are.
    running: Vec<(Job, ActorId, Instant)>,
    spares: usize,
    /// Whether [`Pool::help`] should return.
    signalled: bool,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    /// In a simulation, what each poll counts as. No clock is read then.
    fixed_poll_time: Option<Duration>,
}

/// Threads that run the actors of any number of programs.
#[derive(Default)]
pub struct Pool(Arc<Shared>);

impl Pool {
    /// Starts `threads` workers. With none, actors run only inside [`Pool::help`].
    pub fn new(threads: usize) -> Self {
        let shared = Arc::<Shared>::default();
        for _ in 0..threads {
            let shared = Arc::clone(&shared);
            let worker =
                std::thread::Builder::new().name("matcher".to_owned()).stack_size(STACK_BYTES);
            if let Err(error) = worker.spawn(move || work(&shared)) {
                crate::failure::tell(format_args!(
                    "warning: cannot start all {threads} threads: {error}"
                ));
                break;
            }
        }
        Self(shared)
    }

    /// The same for several programs, none of which can keep the others from running.
    pub fn for_programs(threads: usize) -> Self {
        let pool = Self::new(threads);
        spares::watch(Arc::clone(&pool.0), threads);
        pool
    }

    /// A pool whose actors run only inside [`Pool::step`], where each poll counts as `poll_time`.
    pub fn simulated(poll_time: Duration) -> Self {
        Self(Arc::new(Shared { fixed_poll_time: Some(poll_time), ..Shared::default() }))
    }

    /// A job with room for this many actors, and none of them yet.
    pub fn job(&self, actors: usize, host: impl Host) -> Job {
        Job::new(Arc::clone(&self.0), actors, Box::new(host))
    }

    /// Runs one ready actor on this thread, or waits up to `timeout` for one or for a signal.
    pub fn help(&self, timeout: Duration) {
        let idle = |queue: &mut Queue| queue.ready.is_empty() && !queue.signalled;
        let waited = self.0.changed.wait_timeout_while(lock(&self.0.queue), timeout, idle);
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if std::mem::take(&mut queue.signalled) {
            // The wake-up that this thread took may have been meant for a worker.
            return self.0.changed.notify_one();
        }
        if let Some((job, id)) = queue.ready.pop_front() {
            drop(queue);
            job.run(id);
        }
    }

    /// Runs the ready actor that `choice` picks on this thread. False if none is ready.
    pub fn step(&self, choice: usize) -> bool {
        let mut queue = lock(&self.0.queue);
        let place = choice.checked_rem(queue.ready.len());
        let Some((job, id)) = place.and_then(|at| queue.ready.remove(at)) else { return false };
        drop(queue);
        job.run(id);
        true
    }

    /// A function that makes [`Pool::help`] return.
    pub fn signal(&self) -> impl Fn() + Send + Sync + use<> {
        let shared = Arc::clone(&self.0);
        move || {
            lock(&shared.queue).signalled = true;
            shared.changed.notify_all();
        }
    }

    /// How long all polls so far have taken.
    pub fn spent(&self) -> Spent {
        lock(&self.0.queue).spent
    }
}

impl Drop for Pool {
    /// Workers end after the actor that they are running; nobody waits for them.
    fn drop(&mut self) {
        let mut queue = lock(&self.0.queue);
        queue.closed = true;
        queue.ready.clear();
        self.0.changed.notify_all();
    }
}

impl Shared {
    /// Polls the ready actor at this place, if there is one.
    fn run(&self, mut queue: MutexGuard<Queue>, place: usize) -> bool {
        let Some((job, id)) = queue.ready.remove(place) else { return false };
        let started = Instant::now();
        queue.running.push((job.clone(), id, started));
        drop(queue);
        job.run(id);
        lock(&self.queue).running.retain(|it| !(it.0.is(&job) && (it.1, it.2) == (id, started)));
        true
    }

    fn schedule(&self, job: &Job, id: ActorId) {
        let mut queue = lock(&self.queue);
        if !queue.closed {
            queue.ready.push_back((job.clone(), id));
            self.changed.notify_one();
        }
    }

    /// Does `work`, and gives its processor time too.
    fn measure<T>(&self, work: impl FnOnce() -> T) -> (T, Duration) {
        let thread_time = || ThreadTime::try_now().map_or(Duration::ZERO, |it| it.as_duration());
        let (started, before) = (Instant::now(), thread_time());
        let result = work();
        let busy = self.fixed_poll_time.unwrap_or_else(|| thread_time().saturating_sub(before));
        let taken = self.fixed_poll_time.unwrap_or_else(|| started.elapsed());
        let spent = &mut lock(&self.queue).spent;
        (spent.busy, spent.taken) = (spent.busy + busy, spent.taken + taken);
        (result, busy)
    }
}

fn work(shared: &Shared) {
    loop {
        let idle = |queue: &mut Queue| queue.ready.is_empty() && !queue.closed;
        let waited = shared.changed.wait_while(lock(&shared.queue), idle);
        if !shared.run(waited.unwrap_or_else(PoisonError::into_inner), 0) {
            return;
        }
    }
}

/// The wall time in nanoseconds.
pub fn wall_clock() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64)
}
