//! The programs that this peer takes part in, and the router between their actors.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use rete_dataflow::{ActorId, Plan};
use rete_protocol::router::{Event, Router};
use rete_protocol::state::{MeshState, Program};
use rete_protocol::{Counters, Epoch, MemberId, ProgramId};
use tokio::sync::{Notify, watch};

use super::history::Histories;
use super::hosted::{Hosted, MoveEvent};
use super::leases::Leases;
use super::stopping;
use super::summaries::Summaries;
use crate::api::MoveTiming;
use crate::peer::cluster::Cluster;
use crate::peer::lock::lock;
use crate::peer::store::Store;
use crate::runtime::{Mail, Metrics};

/// The programs as this peer takes part in them. Worker threads and tasks may all call it.
pub struct Jobs {
    pub cluster: Arc<Cluster>,
    pub store: Arc<Store>,
    pub summaries: Arc<Summaries>,
    pub(super) routing: Mutex<Routing>,
    /// The version of the mesh state that the router has followed, and that state if this peer is a member in it.
    pub(super) followed: watch::Sender<(u64, Arc<MeshState>)>,
    pub(super) histories: Arc<Histories>,
    pub(super) leases: Arc<Leases>,
    /// Held while a question is answered, which takes a thread and the memory of a program.
    pub(super) inspecting: Arc<tokio::sync::Mutex<()>>,
    /// The latest moves to this peer.
    pub(super) arrivals: Mutex<VecDeque<MoveTiming>>,
    /// Starts the channels' timer.
    pub(super) unconfirmed: Notify,
    /// These have the packets that are due written: at once, and before long.
    pub(super) write_now: Notify,
    pub(super) write_soon: Notify,
}

pub(super) struct Routing {
    pub router: Router<Mail>,
    pub programs: BTreeMap<ProgramId, Arc<Hosted>>,
    /// The peers for which there are packets that no link has been told of.
    pub due: BTreeSet<MemberId>,
}

impl Routing {
    /// Does what the router asks for, up to the next start or stop of a program. Under the lock, that stays in order.
    pub fn perform(&mut self, cluster: &Arc<Cluster>) -> Option<Event<Mail>> {
        loop {
            match self.router.poll_event()? {
                Event::Deliver { program, from, to, message } => {
                    self.programs[&program].job.deliver(ActorId(from), ActorId(to), message);
                }
                Event::Step(moving, step) => {
                    _ = self.programs[&moving.program].moves.send((moving, MoveEvent::Step(step)))
                }
                Event::Transmit(to) => _ = self.due.insert(to),
                Event::Broken(epoch, error) => stopping::fail(cluster, epoch, error.to_string()),
                event @ (Event::Start(_) | Event::Stop(_)) => return Some(event),
            }
        }
    }
}

impl Jobs {
    /// One without programs.
    pub(super) fn new(store: &Arc<Store>) -> Self {
        let setup = &store.cluster.setup;
        let mut router = Router::new(setup.profile.id, setup.bug);
        router.exchange.set_faults(setup.faults);
        let (followed, leases, inspecting, arrivals, unconfirmed, write_now, write_soon) =
            Default::default();
        Self {
            cluster: store.cluster.clone(),
            store: store.clone(),
            summaries: Arc::new(Summaries::new(store.clone())),
            routing: Mutex::new(Routing {
                router,
                programs: BTreeMap::new(),
                due: BTreeSet::new(),
            }),
            histories: Arc::new(Histories::new(store.clone())),
            followed,
            leases,
            inspecting,
            arrivals,
            unconfirmed,
            write_now,
            write_soon,
        }
    }

    /// This peer's totals.
    pub fn counters(&self) -> Counters {
        lock(&self.routing).router.exchange.counters()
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

    pub(super) fn get(&self, program: ProgramId) -> Option<Arc<Hosted>> {
        lock(&self.routing).programs.get(&program).cloned()
    }

    pub(super) fn of(&self, epoch: Epoch) -> Result<Arc<Hosted>> {
        self.get(epoch.program).filter(|it| it.epoch == epoch).context("the program is not here")
    }

    pub(super) fn wake_wanting(&self) {
        self.all().iter().for_each(|hosted| hosted.job.wake_wanting());
    }

    pub(super) fn all(&self) -> Vec<Arc<Hosted>> {
        lock(&self.routing).programs.values().cloned().collect()
    }

    /// Acts on the router in any way but by giving it a state of the mesh. What that leaves for other peers is written.
    pub(super) fn with_router<T>(
        &self,
        action: impl FnOnce(&mut Router<Mail>, Duration) -> T,
    ) -> T {
        let routing = &mut *lock(&self.routing);
        let (due, result) = (routing.due.len(), action(&mut routing.router, self.cluster.now()));
        routing.perform(&self.cluster);
        if routing.due.len() > due {
            self.write_now.notify_one();
        }
        result
    }

    /// Waits until the programs here are those of all that this peer has applied by now, and gives that state.
    pub(super) async fn caught_up(&self) -> Arc<MeshState> {
        let (version, mut followed) = (self.cluster.state().version, self.followed.subscribe());
        followed.wait_for(|it| it.0 >= version).await.map(|it| it.1.clone()).unwrap_or_default()
    }

    /// The plan of a program that is running.
    pub async fn plan(&self, program: &Program) -> Result<Arc<Plan>> {
        if self.of(program.epoch).is_err() {
            self.caught_up().await;
        }
        let hosted = self
            .get(program.epoch.program)
            .filter(|it| it.started_as.config.ticket == program.config.ticket);
        hosted.context("this peer is not ready for the program")?.plan().await
    }
}
