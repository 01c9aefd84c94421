//! The actors of one program in this process, and their polls. A *poll* is one call of an actor on a
//! worker thread.
//!
//! An actor is in the ready queue at most once and runs on one thread at a time, so what it sends
//! stays in order. Mailboxes have no limit of their own: the gate's credit bounds them all.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rete_dataflow::{Actor, ActorId, Barrier, Gauge, Message, Part, Plan, Supply, Want, WireError};
use rete_protocol::router::Envelope;
use tokio::sync::oneshot;

use super::{Shared, lock};

/// What the actors of a job need from the outside. Worker threads call it.
pub trait Host: Send + Sync + 'static {
    /// Carries the messages of one poll, even those for actors of the same job.
    fn send(&self, job: &Job, plan: &Plan, from: ActorId, sent: Vec<(ActorId, Message)>);

    /// A poll is over. If `are_others_ready`, another of this job is about to begin.
    fn polled(&self, _are_others_ready: bool) {}

    /// What an actor wants, if it is to fetch its input and that is here. Otherwise the host calls
    /// [`Job::wake_wanting`] when it may have come.
    fn input(&self, _want: Want) -> Option<Input> {
        None
    }

    /// Takes an actor's part of a checkpoint, before the barrier goes on.
    fn part(&self, _actor: ActorId, _barrier: Barrier, _part: Part) {}

    /// The job has stopped, because an actor broke.
    fn broke(&self, why: String);
}

/// A [`Supply`] that owns its bytes.
pub enum Input {
    /// A feed, and when it arrived.
    Whole(i64, Bytes),
    /// A part of it.
    Part(Bytes),
}

/// A message in a mailbox. Workers encode and decode, so that the network's threads do not.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "in one process, all mail is plain")]
pub enum Mail {
    /// As it was sent.
    Plain(Message),
    /// Encoded, with what may take its place if it is lost.
    Packed(Bytes, Option<Bytes>),
}

impl Envelope for Mail {
    fn from_bytes(bytes: Bytes) -> Self {
        Self::Packed(bytes, None)
    }

    fn into_bytes(self) -> (Bytes, Option<Bytes>) {
        match self {
            Self::Plain(message) => (message.encode().into(), None),
            Self::Packed(bytes, substitute) => (bytes, substitute),
        }
    }
}

/// What an actor has done since it came, and how it stood after its last poll.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    /// The processor time of its polls.
    pub busy: Duration,
    /// For the gate, the processor time of all the matchers.
    pub credited: Duration,
    /// The changes that it has applied.
    pub applied: u64,
    /// The records that it has taken from its shares of feeds.
    pub shared: u64,
    /// The changes that it has sent, by receiver.
    pub sent: BTreeMap<u32, u64>,
    /// The pieces of output that it has sent.
    pub lines: u64,
    /// What it holds. The changes in its mailbox count as ready.
    pub gauge: Gauge,
}

/// An actor that has been stopped between two polls.
pub struct Withdrawn {
    /// The actor.
    pub actor: Actor,
    mail: Vec<(ActorId, Mail)>,
}

impl Withdrawn {
    /// Hands it the messages that were waiting, and saves it.
    pub fn save(&mut self) -> Result<Vec<u8>, WireError> {
        receive(&mut self.actor, std::mem::take(&mut self.mail))?;
        Ok(self.actor.save())
    }
}

type Probe = Box<dyn FnOnce(&Actor) + Send>;

#[derive(Default)]
struct Cell {
    /// None during a poll, and while the actor is frozen or elsewhere.
    actor: Option<Actor>,
    mail: Vec<(ActorId, Mail)>,
    /// Whether it may have something to do.
    due: bool,
    /// Whether it waits for [`Host::input`].
    is_wanting: bool,
    queued: bool,
    running: bool,
    takers: VecDeque<oneshot::Sender<Withdrawn>>,
    metrics: Metrics,
    /// The part of `metrics.busy` that the output has been told of.
    reported: Duration,
    /// For the gate, the records that it has taken here.
    records: u64,
    /// What is to measure it after its next poll.
    probe: Option<Probe>,
}

struct Running {
    /// By actor id.
    cells: Vec<Mutex<Cell>>,
    host: Box<dyn Host>,
    pool: Arc<Shared>,
    stopped: Arc<AtomicBool>,
    /// How many of its actors are in the ready queue.
    queued: AtomicUsize,
}

/// A handle to the actors of one program in this process.
#[derive(Clone)]
pub struct Job(Arc<Running>);

impl Job {
    pub(super) fn new(pool: Arc<Shared>, actors: usize, host: Box<dyn Host>) -> Self {
        let cells = (0..actors).map(|_| Mutex::default()).collect();
        Self(Arc::new(Running { cells, host, pool, stopped: Arc::default(), queued: 0.into() }))
    }

    /// Lets an actor run. Messages that came before it have waited.
    pub fn install(&self, id: ActorId, actor: Actor) {
        static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
        let mut cell = self.cell(id);
        cell.metrics.gauge = actor.gauge();
        cell.actor = Some(actor.abandoned_by(&self.0.stopped).instrumented(|| STARTED.elapsed()));
        cell.due = true;
        self.settle(id, cell);
    }

    /// Takes an actor out as soon as it is here and between two polls. All that it has sent has
    /// gone to the host by then.
    pub fn withdraw(&self, id: ActorId) -> oneshot::Receiver<Withdrawn> {
        let ((taker, withdrawn), mut cell) = (oneshot::channel(), self.cell(id));
        cell.takers.push_back(taker);
        self.settle(id, cell);
        withdrawn
    }

    /// Puts a message in an actor's mailbox.
    pub fn deliver(&self, from: ActorId, to: ActorId, mail: Mail) {
        let mut cell = self.cell(to);
        if let Mail::Plain(message) = &mail {
            cell.metrics.gauge.ready += message.changes() as u64;
        }
        cell.mail.push((from, mail));
        cell.due = true;
        self.settle(to, cell);
    }

    /// Has an actor polled, if it is here.
    pub fn wake(&self, id: ActorId) {
        let mut cell = self.cell(id);
        cell.due = true;
        self.settle(id, cell);
    }

    /// Has those polled that wait for input.
    pub fn wake_wanting(&self) {
        let actors = (0..self.0.cells.len() as u32).map(ActorId);
        actors.filter(|&id| self.cell(id).is_wanting).for_each(|id| self.wake(id));
    }

    /// The measurements of an actor, if it is here and not frozen.
    pub fn metrics(&self, id: ActorId) -> Option<Metrics> {
        let cell = self.cell(id);
        (cell.running || cell.actor.is_some()).then(|| cell.metrics.clone())
    }

    /// The records that the gate has taken in this process, even if it has left since.
    pub fn records(&self) -> u64 {
        self.cell(ActorId::GATE).records
    }

    /// Has a worker call `probe` after a poll of the actor. It replaces one that still waits.
    pub fn probe(&self, id: ActorId, probe: impl FnOnce(&Actor) + Send + 'static) {
        self.cell(id).probe = Some(Box::new(probe));
        self.wake(id);
    }

    /// Ends all polls, even in the middle of a step.
    pub fn stop(&self) {
        self.0.stopped.store(true, Ordering::Relaxed);
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn is_stopped(&self) -> bool {
        self.0.stopped.load(Ordering::Relaxed)
    }

    fn cell(&self, id: ActorId) -> MutexGuard<'_, Cell> {
        lock(&self.0.cells[id.0 as usize])
    }

    /// Hands a resting actor to whoever wants it, or else to the ready queue if it has work.
    fn settle(&self, id: ActorId, mut cell: MutexGuard<Cell>) {
        if cell.actor.is_some()
            && let Some(taker) = cell.takers.pop_front()
            && let Some(actor) = cell.actor.take()
        {
            _ = taker.send(Withdrawn { actor, mail: std::mem::take(&mut cell.mail) });
        } else if cell.actor.is_some() && cell.due && !std::mem::replace(&mut cell.queued, true) {
            drop(cell);
            self.0.queued.fetch_add(1, Ordering::Relaxed);
            self.0.pool.schedule(self, id);
        }
    }

    pub(super) fn run(&self, id: ActorId) {
        self.0.queued.fetch_sub(1, Ordering::Relaxed);
        self.run_actor(id);
        self.0.host.polled(self.0.queued.load(Ordering::Relaxed) > 0);
    }

    fn run_actor(&self, id: ActorId) {
        let mut cell = self.cell(id);
        cell.queued = false;
        let Some(mut actor) = cell.actor.take_if(|_| !self.is_stopped()) else { return };
        (cell.due, cell.running) = (false, true);
        let (mail, probe) = (std::mem::take(&mut cell.mail), cell.probe.take());
        drop(cell);

        let polled = catch_unwind(AssertUnwindSafe(|| {
            let more = self.poll(id, &mut actor, mail)?;
            // A job that was stopped may have left the actor in the middle of a step.
            probe.into_iter().filter(|_| !self.is_stopped()).for_each(|probe| probe(&actor));
            Ok::<_, WireError>(more)
        }));
        let more = match polled {
            Ok(Ok(more)) => more,
            Ok(Err(error)) => return self.break_down(error.to_string()),
            Err(_) => return self.break_down("an actor panicked, which is a bug in rete".into()),
        };
        let (mut gauge, mut cell) = (actor.gauge(), self.cell(id));
        for (_, mail) in &cell.mail {
            gauge.ready +=
                if let Mail::Plain(message) = mail { message.changes() as u64 } else { 0 };
        }
        cell.metrics.shared += gauge.shared.saturating_sub(cell.metrics.gauge.shared);
        cell.records += gauge.records.saturating_sub(cell.metrics.gauge.records);
        (cell.actor, cell.running, cell.metrics.gauge) = (Some(actor), false, gauge);
        cell.due |= more;
        self.settle(id, cell);
    }

    fn poll(
        &self,
        id: ActorId,
        actor: &mut Actor,
        mail: Vec<(ActorId, Mail)>,
    ) -> Result<bool, WireError> {
        let (Running { host, pool, .. }, mut sent) = (&*self.0, Vec::new());
        let (result, busy) = pool.measure(|| {
            let credited = receive(actor, mail)?;
            self.supply(id, actor)?;
            let (ready, more) = (actor.gauge().ready, actor.run(&mut sent));
            let after = actor.gauge();
            Ok::<_, WireError>((
                more,
                credited,
                ready.saturating_sub(after.ready),
                after.has_overrun,
            ))
        });
        let (more, credited, applied, has_overrun) = result?;
        {
            let cell = &mut *self.cell(id);
            cell.metrics.busy += busy;
            cell.metrics.credited += credited;
            cell.metrics.applied += applied;
            // This must show before what the step has asserted fills other actors.
            cell.metrics.gauge.has_overrun = has_overrun;
            for (to, message) in &mut sent {
                match message {
                    Message::Lines(lines, _) => {
                        let reported = std::mem::replace(&mut cell.reported, cell.metrics.busy);
                        cell.metrics.lines += lines.count() as u64;
                        lines.busy = cell.metrics.busy - reported;
                        for (to, changes) in lines.relayed() {
                            *cell.metrics.sent.entry(to.0).or_default() += changes as u64;
                        }
                    }
                    _ if message.changes() == 0 || id == ActorId::OUTPUT => {}
                    _ => *cell.metrics.sent.entry(to.0).or_default() += message.changes() as u64,
                }
            }
        }
        self.send(id, actor.plan(), &mut sent);
        let Some((barrier, part)) = actor.checkpoint(&mut sent)? else { return Ok(more) };
        if let Some(part) = part.filter(|_| !self.is_stopped()) {
            host.part(id, barrier, part);
        }
        self.send(id, actor.plan(), &mut sent);
        Ok(true)
    }

    fn supply(&self, id: ActorId, actor: &mut Actor) -> Result<(), WireError> {
        loop {
            let want = actor.want();
            // Before the host looks, so that what comes after that wakes it.
            self.cell(id).is_wanting = want.is_some();
            match want.and_then(|want| self.0.host.input(want)) {
                Some(Input::Whole(arrived, bytes)) => {
                    actor.supply(Supply::Whole(arrived, &bytes))?
                }
                Some(Input::Part(bytes)) => actor.supply(Supply::Part(&bytes))?,
                None => return Ok(()),
            }
        }
    }

    /// Hands the host what an actor has sent.
    pub fn send(&self, from: ActorId, plan: &Plan, sent: &mut Vec<(ActorId, Message)>) {
        if !sent.is_empty() && !self.is_stopped() {
            self.0.host.send(self, plan, from, std::mem::take(sent));
        }
    }

    fn break_down(&self, why: String) {
        self.stop();
        self.0.host.broke(why);
    }
}

/// Hands an actor its mail, and gives the matching time that credit among it reports.
fn receive(actor: &mut Actor, mail: Vec<(ActorId, Mail)>) -> Result<Duration, WireError> {
    let mut credited = Duration::ZERO;
    for (from, mail) in mail {
        let message = match mail {
            Mail::Plain(message) => message,
            Mail::Packed(bytes, _) => Message::decode(&bytes, actor.plan())?,
        };
        if let Message::Credit(_, busy) = message {
            credited = credited.saturating_add(busy);
        }
        actor.receive(from, message)?;
    }
    Ok(credited)
}
