//! This peer's part of each program: it follows the log, and does what the [`Router`] says.

pub mod backlog;
pub mod blob_store;
pub mod checkpoint;
pub mod checkpoint_store;
pub mod feed_store;
mod history;
mod host;
pub mod ingest;
pub mod inspection;
mod journal;
pub mod lifecycle;
mod links;
pub mod moving;
pub mod output_metrics;
pub mod pins;
pub mod replication;
mod rerun;
pub mod reshard;
mod saved;
pub mod stalls;
mod start;
pub mod stats;
mod supply;
mod ticks;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use rete_dataflow::{ActorId, Plan, Summary};
use rete_protocol::balance::{ActorLoad, Load};
use rete_protocol::router::{Event, Router};
use rete_protocol::state::{MeshState, Program};
use rete_protocol::{Counters, Epoch, ProgramId};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::{Peer, Setup, lock, monitor};
use crate::api::{Cursor, Excerpt, MoveTiming, Reading};
use crate::runtime::{Mail, Metrics};
pub(super) use host::placed;
use host::{Hosted, PlanCell};
pub(super) use lifecycle::{DECLINED, PREVIEWED};

/// The programs as this peer takes part in them. Worker threads and tasks may all call it.
pub struct Hosting {
    inner: Mutex<Inner>,
    pub blobs: blob_store::BlobStore,
    pub feeds: feed_store::FeedStore,
    checkpoints: checkpoint_store::CheckpointStore,
    pub pins: pins::Pins,
    pub stalls: stalls::Stalls,
    histories: history::Histories,
    /// Held while a question is answered, which takes a thread and a copy of its program.
    inspecting: Arc<tokio::sync::Mutex<()>>,
    /// The latest moves to this peer.
    arrivals: Mutex<VecDeque<MoveTiming>>,
    /// Starts the channels' timer.
    unconfirmed: Notify,
}

struct Inner {
    router: Router<Mail>,
    programs: BTreeMap<ProgramId, Arc<Hosted>>,
    /// By ticket. These outlive an epoch, so that a recovery compiles nothing.
    plans: BTreeMap<u64, PlanCell>,
    links: links::Links,
    /// From the end of one epoch to the start of the next.
    survivors: BTreeMap<ProgramId, start::Survivors>,
}

impl Hosting {
    /// Hosting without programs.
    pub fn new(setup: &Setup) -> Self {
        let mut router = Router::new(setup.profile.id, setup.bug);
        router.exchange.set_faults(setup.faults);
        let (programs, plans, links, survivors) = Default::default();
        let (blobs, feeds, checkpoints, arrivals, unconfirmed) = Default::default();
        let inner = Mutex::new(Inner { router, programs, plans, links, survivors });
        let (histories, inspecting, stalls, pins) = Default::default();
        Self {
            inner,
            blobs,
            feeds,
            checkpoints,
            pins,
            stalls,
            histories,
            inspecting,
            arrivals,
            unconfirmed,
        }
    }

    /// This peer's totals.
    pub fn counters(&self) -> Counters {
        lock(&self.inner).router.exchange.counters()
    }

    /// The latest moves to this peer.
    pub fn arrivals(&self) -> Vec<MoveTiming> {
        lock(&self.arrivals).iter().cloned().collect()
    }

    /// For each program whose output is here, the items of output and the rejects so far.
    pub fn outputs(&self) -> Vec<(ProgramId, u64, u64)> {
        let here = self.all().into_iter().filter(|it| it.job.metrics(ActorId::OUTPUT).is_some());
        here.map(|it| (it.epoch.program, it.journal.end()))
            .map(|(id, end)| (id, end.items, end.rejects))
            .collect()
    }

    /// The actors that are here and not frozen or dormant, with their measurements.
    pub fn live_actors(&self) -> Vec<(Epoch, u32, Metrics)> {
        let mut live = Vec::new();
        for hosted in self.all() {
            live.extend(
                hosted.actor_metrics().map(|(actor, metrics)| (hosted.epoch, actor, metrics)),
            );
        }
        live
    }

    fn get(&self, program: ProgramId) -> Option<Arc<Hosted>> {
        lock(&self.inner).programs.get(&program).cloned()
    }

    fn of(&self, epoch: Epoch) -> Result<Arc<Hosted>> {
        self.get(epoch.program).filter(|it| it.epoch == epoch).context("the program is not here")
    }

    fn wake_wanting(&self) {
        self.all().iter().for_each(|hosted| hosted.job.wake_wanting());
    }

    fn all(&self) -> Vec<Arc<Hosted>> {
        lock(&self.inner).programs.values().cloned().collect()
    }
}

impl Peer {
    /// Events are performed under the lock, which keeps them in order.
    fn with_router<T>(
        self: &Arc<Self>,
        action: impl FnOnce(&mut Router<Mail>, Duration) -> T,
    ) -> T {
        let inner = &mut *lock(&self.hosting.inner);
        let result = action(&mut inner.router, self.now());
        while let Some(event) = inner.router.poll_event() {
            self.perform(inner, event);
        }
        std::mem::take(&mut inner.survivors).into_values().for_each(|it| self.discard(it));
        result
    }

    fn perform(self: &Arc<Self>, inner: &mut Inner, event: Event<Mail>) {
        match event {
            Event::Start(program) => {
                let id = program.epoch.program;
                let plan = inner.plans.entry(program.config.ticket).or_default().clone();
                inner
                    .programs
                    .insert(id, Hosted::start(self, program, plan, inner.survivors.remove(&id)));
            }
            Event::Stop(program) => {
                if let Some(hosted) = inner.programs.remove(&program) {
                    let next = self.state().programs.get(&program).cloned();
                    inner.survivors.extend(hosted.stop(next.as_deref()).map(|it| (program, it)));
                    self.discard(hosted);
                }
                self.membership.beat_now();
            }
            Event::Deliver { program, from, to, message } => {
                inner.programs[&program].job.deliver(ActorId(from), ActorId(to), message);
            }
            Event::Step(moving, step) => {
                moving::step(self, &inner.programs[&moving.program], moving, step);
            }
            Event::Transmit(to) => inner.links.wake(self, to),
            Event::Broken(epoch, error) => self.fail(epoch, error.to_string()),
        }
    }

    /// Brings the router up to the state that this peer has applied.
    fn follow_log(self: &Arc<Self>) -> Arc<MeshState> {
        // Read under the lock, so that states reach the router in order.
        let state = self.with_router(|router, now| {
            let state = Some(self.state()).filter(|state| self.is_member(state));
            let state = state.unwrap_or_default();
            router.handle_state(now, &state);
            state
        });
        let inner = &mut *lock(&self.hosting.inner);
        inner.plans.retain(|ticket, _| {
            inner.programs.values().any(|it| it.started_as.config.ticket == *ticket)
        });
        inner.links.retain(|id| self.state().member(id).is_some());
        state
    }
}

/// Starts the tasks that host programs.
pub async fn start(peer: &Arc<Peer>, tasks: &mut JoinSet<()>) -> Result<()> {
    feed_store::load(peer).await?;
    links::accept(peer)?;
    tasks.spawn(links::run_timer(peer.clone()));
    tasks.spawn(follow_state(peer.clone()));
    tasks.spawn(follow_input(peer.clone()));
    tasks.spawn(checkpoint_store::repair(peer.clone()));
    tasks.spawn(checkpoint_store::collect_garbage(peer.clone()));
    tasks.spawn(feed_store::repair(peer.clone()));
    tasks.spawn(feed_store::collect_garbage(peer.clone()));
    tasks.spawn(history::keep(peer.clone()));
    Ok(())
}

async fn follow_state(peer: Arc<Peer>) {
    let mut watch = peer.applied.state.subscribe();
    loop {
        monitor::note_state(&peer, peer.follow_log());
        _ = watch.changed().await;
    }
}

async fn follow_input(peer: Arc<Peer>) {
    let (mut fed, mut ends) = (peer.applied.fed.subscribe(), BTreeMap::new());
    while fed.changed().await.is_ok() {
        peer.hosting.wake_wanting();
        feed_store::follow(&peer, &mut ends);
        history::follow(&peer);
    }
}

/// This peer's running totals, for the balancer.
pub fn load(peer: &Peer) -> Load {
    let actors = peer.hosting.live_actors().into_iter().map(|(epoch, actor, metrics)| {
        let Metrics { busy, applied, shared, sent, gauge, .. } = metrics;
        (
            (epoch.program, actor),
            ActorLoad { busy, applied, shared, sent, ready: gauge.ready, bytes: gauge.bytes },
        )
    });
    let (spent, speed) = (peer.setup.pool.spent(), peer.setup.speed);
    let (now, relayed) = (peer.now(), peer.setup.network.relayed());
    Load { now, speed, busy: spent.busy, taken: spent.taken, relayed, actors: actors.collect() }
}

/// What follows a reader's cursor, or nothing if nothing comes soon. The output must be here.
pub async fn reports(peer: &Arc<Peer>, epoch: Epoch, reading: &Reading) -> Result<Excerpt> {
    let is_here = |state: &MeshState| {
        state.running(epoch).and_then(|it| it.peer_of(Program::OUTPUT)) == Some(peer.id)
    };
    let hosted = peer.hosting.of(epoch)?;
    tokio::select! {
    biased;
    () = peer.until(|state| !is_here(state)) => bail!("the output is on another peer"),
    contents = hosted.journal.read(reading, !hosted.started_as.config.deployed) => {
        let program = peer.state().programs.get(&epoch.program).cloned().context("it has gone")?;
        excerpt(peer, &program, &contents, reading).await
    }
    }
}

/// Fetches the segment that a reader needs, if that has left memory.
async fn excerpt(
    peer: &Arc<Peer>,
    program: &Program,
    contents: &journal::Contents,
    reading: &Reading,
) -> Result<Excerpt> {
    let Some(digest) = contents.needs(reading) else { return contents.excerpt(reading, None) };
    let segment =
        blob_store::fetch(peer, &[digest], &blob_store::output_sources(peer, program)).await?;
    contents.excerpt(reading, segment.first())
}

/// Where the output ends, and how the program fares. The output must be here.
pub fn summary(peer: &Peer, epoch: Epoch) -> Result<(Cursor, Summary)> {
    let hosted = peer.hosting.get(epoch.program).filter(|it| it.epoch == epoch);
    let hosted = hosted.filter(|it| it.job.metrics(ActorId::OUTPUT).is_some());
    Ok(hosted.context("the output is not here")?.journal.summary())
}

/// The journal in the checkpoint of a program, if it has one, with only its latest segment.
async fn saved_journal(peer: &Arc<Peer>, program: &Program) -> Result<Option<journal::Contents>> {
    let head = program
        .checkpoint
        .as_ref()
        .and_then(|it| it.parts.get(Program::OUTPUT as usize)?.chunks.get(1..2));
    let Some(head) = head else { return Ok(None) };
    let sources = blob_store::output_sources(peer, program);
    let mut chunks = blob_store::fetch(peer, head, &sources).await?;
    let latest = Vec::from_iter(journal::Contents::restore(&chunks)?.recent(1));
    chunks.extend(blob_store::fetch(peer, &latest, &sources).await.unwrap_or_default());
    journal::Contents::restore(&chunks).map(Some)
}

/// Like [`summary`], for a program that has stopped.
pub async fn saved_summary(
    peer: &Arc<Peer>,
    program: &Program,
) -> Result<Option<(Cursor, Summary)>> {
    Ok(saved_journal(peer, program).await?.map(|contents| contents.summary()))
}

/// What follows a reader's cursor in the checkpoint of a program that has stopped, if it has one.
pub async fn saved_reports(
    peer: &Arc<Peer>,
    program: &Program,
    reading: &Reading,
) -> Result<Option<Excerpt>> {
    let Some(contents) = saved_journal(peer, program).await? else { return Ok(None) };
    excerpt(peer, program, &contents, reading).await.map(Some)
}

/// The plan of a program that is running.
pub async fn plan(peer: &Arc<Peer>, program: &Program) -> Result<Arc<Plan>> {
    let find = || {
        peer.hosting
            .get(program.epoch.program)
            .filter(|it| it.started_as.config.ticket == program.config.ticket)
    };
    let hosted = find().filter(|it| it.epoch == program.epoch).or_else(|| {
        peer.follow_log();
        find()
    });
    hosted.context("this peer is not ready for the program")?.plan(peer).await
}
