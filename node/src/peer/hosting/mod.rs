//! This peer's part of each program: it follows the log, and does what the [`Router`] says.

pub mod checkpoint;
mod host;
mod journal;
mod links;
pub mod moving;
pub mod shelf;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use rete_protocol::balance::{ActorLoad, Load};
use rete_protocol::router::{Event, Router};
use rete_protocol::state::{MeshState, Program};
use rete_protocol::{Counters, Epoch, ProgramId};
use rete_rules::ActorId;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::api::{Cursor, MoveTiming};
use super::{Peer, Setup, lock};
use crate::runtime::{Mail, Meter};
use host::{Hosted, PlanCell};

/// The programs as this peer takes part in them. Worker threads and tasks may all call it.
pub struct Hosting {
    inner: Mutex<Inner>,
    shelf: shelf::Shelf,
    kept: checkpoint::Kept,
    /// The latest moves to this peer.
    arrivals: Mutex<VecDeque<MoveTiming>>,
    /// Starts the channels' timer.
    unconfirmed: Notify,
}

struct Inner {
    router: Router<Mail>,
    programs: BTreeMap<ProgramId, Arc<Hosted>>,
    /// These outlive an epoch, so that a recovery compiles nothing.
    plans: BTreeMap<ProgramId, PlanCell>,
    links: links::Links,
}

impl Hosting {
    /// Hosting without programs.
    pub fn new(setup: &Setup) -> Self {
        let mut router = Router::new(setup.profile.id, setup.bug);
        router.exchange.set_faults(setup.faults);
        let (programs, plans, links) = Default::default();
        let (shelf, kept, arrivals, unconfirmed) = Default::default();
        let inner = Mutex::new(Inner { router, programs, plans, links });
        Self { inner, shelf, kept, arrivals, unconfirmed }
    }

    /// This peer's totals.
    pub fn counters(&self) -> Counters {
        lock(&self.inner).router.exchange.counters()
    }

    /// The latest moves to this peer.
    pub fn arrivals(&self) -> Vec<MoveTiming> {
        lock(&self.arrivals).iter().cloned().collect()
    }

    /// The actors that are here and not frozen or dormant, with their measurements.
    pub fn live_actors(&self) -> Vec<(Epoch, u32, Meter)> {
        let mut live = Vec::new();
        for hosted in self.all() {
            let meters = (0..hosted.started_as.actors.len() as u32)
                .filter_map(|actor| Some((hosted.epoch, actor, hosted.job.meter(ActorId(actor))?)));
            live.extend(meters);
        }
        live
    }

    fn get(&self, program: ProgramId) -> Option<Arc<Hosted>> {
        lock(&self.inner).programs.get(&program).cloned()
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
        result
    }

    fn perform(self: &Arc<Self>, inner: &mut Inner, event: Event<Mail>) {
        match event {
            Event::Start(program) => {
                let id = program.epoch.program;
                let plan = inner.plans.entry(id).or_default().clone();
                inner.programs.insert(id, Hosted::start(self, program, plan));
            }
            Event::Stop(program) => {
                if let Some(hosted) = inner.programs.remove(&program) {
                    hosted.stop();
                    self.discard(hosted);
                }
                self.membership.beat_now();
            }
            Event::Deliver { program, from, to, letter } => {
                inner.programs[&program].job.deliver(ActorId(from), ActorId(to), letter);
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
        inner.plans.retain(|id, _| inner.programs.contains_key(id));
        inner.links.retain(|id| self.state().member(id).is_some());
        state
    }
}

/// Starts the tasks that host programs.
pub fn start(peer: &Arc<Peer>, duties: &mut JoinSet<()>) -> Result<()> {
    links::accept(peer)?;
    duties.spawn(links::run_timer(peer.clone()));
    duties.spawn(follow_state(peer.clone()));
    duties.spawn(follow_input(peer.clone()));
    duties.spawn(checkpoint::repair(peer.clone()));
    Ok(())
}

async fn follow_state(peer: Arc<Peer>) {
    let mut watch = peer.ledger.state.subscribe();
    loop {
        peer.follow_log();
        _ = watch.changed().await;
    }
}

async fn follow_input(peer: Arc<Peer>) {
    loop {
        peer.ledger.fed.notified().await;
        peer.hosting.all().iter().for_each(|hosted| hosted.job.wake(ActorId::GATE));
    }
}

/// This peer's running totals, for the balancer.
pub fn load(peer: &Peer) -> Load {
    let actors = peer.hosting.live_actors().into_iter().map(|(epoch, actor, meter)| {
        let Meter { busy, sent, gauge, .. } = meter;
        ((epoch.program, actor), ActorLoad { busy, sent, ready: gauge.ready, bytes: gauge.bytes })
    });
    let (spent, speed) = (peer.setup.pool.spent(), peer.setup.speed);
    Load { now: peer.now(), speed, busy: spent.busy, taken: spent.taken, actors: actors.collect() }
}

/// The reports after `cursor`, or none if none comes soon. The output must be here.
pub async fn reports(peer: &Peer, program: ProgramId, cursor: Cursor) -> Result<Vec<Bytes>> {
    let is_here = |state: &MeshState| {
        state.programs.get(&program).and_then(|it| it.peer_of(Program::OUTPUT)) == Some(peer.id)
    };
    let hosted = peer.hosting.get(program).filter(|_| is_here(&peer.state()));
    let hosted = hosted.context("the output is on its way to another peer")?;
    let is_over = |state: &MeshState| !is_here(state) || state.running(hosted.epoch).is_none();
    Ok(tokio::select! {
        reports = hosted.journal.read(cursor) => reports,
        () = peer.until(is_over) => Vec::new(),
    })
}
