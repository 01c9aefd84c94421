//! Worker threads that run actors. Actors of one process exchange their messages by pointer.
//!
//! An actor is in the ready queue at most once and runs on one thread at a time, so what it sends
//! stays in order. Mailboxes have no limit of their own: the client's credit bounds them all.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use rete_rules::{Actor, ActorId, Ending, Message, Plan, Report, WireError};

/// Enough for the longest rule, whose joins recurse once for each condition.
pub const STACK_BYTES: usize = 64 << 20;

type Outlet = dyn Fn(ActorId, ActorId, Message) + Send + Sync;

/// A panic in an actor is caught and ends its program, so the data of a poisoned lock is not used.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct Queue {
    ready: VecDeque<(Arc<Running>, ActorId)>,
    /// Whether [`Pool::help`] should return.
    signalled: bool,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Mailbox {
    messages: Vec<(ActorId, Message)>,
    /// Whether the actor is in the ready queue or running.
    scheduled: bool,
}

struct Cell {
    mailbox: Mutex<Mailbox>,
    actor: Mutex<Actor>,
}

struct Running {
    /// By actor id; none for an actor that is elsewhere.
    cells: Vec<Option<Cell>>,
    outlet: Box<Outlet>,
    pool: Arc<Shared>,
    stopped: Arc<AtomicBool>,
}

/// Threads that run the actors of any number of programs.
pub struct Pool(Arc<Shared>);

/// The actors of one program in this process. Dropping it stops them.
pub struct Job(Arc<Running>);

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

    /// Starts the actors of `plan` that are local. What they send to others goes to `outlet`, with
    /// its sender and receiver. An actor that breaks sends the client a last report that says so.
    pub fn start(
        &self,
        plan: Arc<Plan>,
        is_local: impl Fn(ActorId) -> bool,
        outlet: impl Fn(ActorId, ActorId, Message) + Send + Sync + 'static,
    ) -> Job {
        let stopped = Arc::default();
        let cell = |id| Cell {
            mailbox: Mutex::default(),
            actor: Mutex::new(Actor::new(&plan, id).abandoned_by(&stopped)),
        };
        Job(Arc::new(Running {
            cells: plan
                .actors()
                .iter()
                .map(|actor| is_local(actor.id).then(|| cell(actor.id)))
                .collect(),
            outlet: Box::new(outlet),
            pool: Arc::clone(&self.0),
            stopped,
        }))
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

    /// A function that makes [`Pool::help`] return.
    pub fn signal(&self) -> impl Fn() + Send + Sync + use<> {
        let shared = Arc::clone(&self.0);
        move || {
            lock(&shared.queue).signalled = true;
            shared.changed.notify_all();
        }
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

fn work(shared: &Shared) {
    loop {
        let idle = |queue: &mut Queue| queue.ready.is_empty() && !queue.closed;
        let waited = shared.changed.wait_while(lock(&shared.queue), idle);
        let Some((job, id)) = waited.unwrap_or_else(PoisonError::into_inner).ready.pop_front()
        else {
            return;
        };
        job.run(id);
    }
}

impl Job {
    /// Hands a message to an actor; one for an actor that is not local goes to the outlet.
    pub fn deliver(&self, from: ActorId, to: ActorId, message: Message) {
        self.0.deliver(from, to, message);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.0.stopped.store(true, Ordering::Relaxed);
    }
}

impl Running {
    fn cell(&self, id: ActorId) -> Option<&Cell> {
        self.cells.get(id.0 as usize)?.as_ref()
    }

    fn deliver(self: &Arc<Self>, from: ActorId, to: ActorId, message: Message) {
        let Some(cell) = self.cell(to) else { return (self.outlet)(from, to, message) };
        let mut mailbox = lock(&cell.mailbox);
        mailbox.messages.push((from, message));
        if !std::mem::replace(&mut mailbox.scheduled, true) {
            drop(mailbox);
            self.schedule(to);
        }
    }

    fn schedule(self: &Arc<Self>, id: ActorId) {
        let mut queue = lock(&self.pool.queue);
        if !queue.closed {
            queue.ready.push_back((Arc::clone(self), id));
            self.pool.changed.notify_one();
        }
    }

    fn run(self: &Arc<Self>, id: ActorId) {
        let Some(cell) = self.cell(id).filter(|_| !self.stopped.load(Ordering::Relaxed)) else {
            return;
        };
        let mut sent = Vec::new();
        let turn = catch_unwind(AssertUnwindSafe(|| -> Result<bool, WireError> {
            let (mut actor, messages) =
                (lock(&cell.actor), std::mem::take(&mut lock(&cell.mailbox).messages));
            messages.into_iter().try_for_each(|(from, message)| actor.receive(from, message))?;
            Ok(actor.run(wall_time(), &mut sent))
        }));
        let more = match turn {
            Ok(Ok(more)) => more,
            Ok(Err(error)) => return self.break_down(id, &error.to_string()),
            Err(_) => return self.break_down(id, "an actor panicked, which is a bug in rete"),
        };
        if self.stopped.load(Ordering::Relaxed) {
            return;
        }
        sent.into_iter().for_each(|(to, message)| self.deliver(id, to, message));
        let mut mailbox = lock(&cell.mailbox);
        mailbox.scheduled = more || !mailbox.messages.is_empty();
        if mailbox.scheduled {
            drop(mailbox);
            self.schedule(id);
        }
    }

    fn break_down(&self, id: ActorId, why: &str) {
        self.stopped.store(true, Ordering::Relaxed);
        let report = Report { ending: Some(Ending::Broken(why.to_owned())), ..Report::default() };
        (self.outlet)(id, ActorId::CLIENT, Message::Report(report));
    }
}

fn wall_time() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64)
}
