//! One epoch of one program on this peer.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use rete_dataflow::{Actor, ActorId, Plan};
use rete_protocol::Epoch;
use rete_protocol::router::Step;
use rete_protocol::state::{Delivery, Move, Program};
use tokio::sync::{OnceCell, mpsc};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::journal::{Contents, Journal};
use super::output_metrics::OutputMetrics;
use super::parts::Parts;
use super::stats::StatsCache;
use super::{planning, saved, stopping};
use crate::api::MoveTiming;
use crate::peer::lock::lock;
use crate::peer::store::{Chunk, Store, blobs};
use crate::runtime::{Host, Job, Metrics};

/// The bytes that the matchers of one program keep here of what they have sent, so that a loss need not set them back.
const BACKUP_BYTES: usize = 256 << 20;

/// A program's plan, once it has been compiled.
pub type PlanCell = Arc<OnceCell<Arc<Plan>>>;

/// Every peer has one of these for every program, so that it can take an actor at once.
pub struct Hosted {
    pub store: Arc<Store>,
    pub epoch: Epoch,
    /// The program when this began. Its actors may have moved since.
    pub started_as: Arc<Program>,
    pub job: Job,
    /// Empty unless the output is here.
    pub journal: Journal,
    pub parts: Parts,
    /// To the task that moves its actors. Each move that the log opens adds a few.
    pub moves: mpsc::UnboundedSender<(Move, MoveEvent)>,
    pub output_metrics: OutputMetrics,
    pub stats_cache: Arc<Mutex<StatsCache>>,
    pub awaited: Mutex<Awaited>,
    /// That of its rules, whatever their shards, and its own.
    compiled: PlanCell,
    pub plan: PlanCell,
    /// None once it has stopped.
    tasks: Mutex<Option<JoinSet<()>>>,
}

/// What one epoch of a program waits for on this peer.
#[derive(Default)]
pub struct Awaited {
    /// Parts of the feeds before this that are not here will not come.
    pub overdue: u64,
    /// The feeds for which a task waits, and those that one fetches.
    pub watched: BTreeSet<u64>,
    pub fetched: BTreeSet<u64>,
}

/// An actor that has been restored and does not run yet.
pub struct Restored {
    pub actor: Actor,
    /// For the output, its journal.
    pub journal: Option<Contents>,
}

/// What happens in a move.
pub enum MoveEvent {
    Step(Step),
    /// On the target: the copy has been restored.
    Arrived(Box<Dormant>),
}

/// The copy of an actor that waits for the commit of its move.
pub struct Dormant {
    pub restored: Restored,
    pub offered: Instant,
    /// Its pause is that up to the offer.
    pub timing: MoveTiming,
}

impl Hosted {
    pub fn new(
        store: Arc<Store>,
        program: Arc<Program>,
        (compiled, moves): (PlanCell, mpsc::UnboundedSender<(Move, MoveEvent)>),
        host: impl Host,
    ) -> Self {
        let (journal, parts, output_metrics, stats_cache, awaited, plan) = Default::default();
        Self {
            epoch: program.epoch,
            job: store.cluster.setup.pool.job(program.actors.len(), host),
            started_as: program,
            tasks: Mutex::new(Some(JoinSet::new())),
            store,
            journal,
            parts,
            moves,
            output_metrics,
            stats_cache,
            awaited,
            compiled,
            plan,
        }
    }

    /// Runs a task until the epoch ends. If it fails, so does the program.
    pub fn spawn(&self, task: impl Future<Output = Result<()>> + Send + 'static) {
        let Some(tasks) = &mut *lock(&self.tasks) else { return };
        while tasks.try_join_next().is_some() {}
        let (epoch, cluster) = (self.epoch, self.store.cluster.clone());
        let task = async move {
            if let Err(error) = task.await {
                stopping::fail(&cluster, epoch, format!("{error:#}"));
            }
        };
        tasks.spawn_on(task, &self.store.cluster.tasks);
    }

    pub fn end_tasks(&self) {
        lock(&self.tasks).take();
    }

    /// The actors that are here and not frozen or dormant, with their measurements.
    pub fn actor_metrics(&self) -> impl Iterator<Item = (u32, Metrics)> {
        let actors = 0..self.started_as.actors.len() as u32;
        actors.filter_map(|actor| Some((actor, self.job.metrics(ActorId(actor))?)))
    }

    pub async fn plan(&self) -> Result<Arc<Plan>> {
        let (program, memory) = (self.started_as.clone(), self.store.cluster.setup.program_memory);
        let compile = async || {
            self.store
                .cluster
                .offload(move || planning::compile(&program.config, &program.actors, memory))
                .await?
        };
        let own = self.plan.get_or_try_init(async || {
            planning::resharded(
                self.compiled.get_or_try_init(compile).await?,
                self.started_as.shards(),
            )
        });
        own.await.cloned()
    }

    /// What follows the own state of an actor in its saved form.
    pub fn journal_of(&self, actor: ActorId) -> Vec<Chunk> {
        if actor == ActorId::OUTPUT { self.journal.save(&self.store.blobs) } else { Vec::new() }
    }

    /// The chunks of an actor whose own state is `bytes`.
    pub fn chunks(&self, actor: ActorId, bytes: Vec<u8>) -> Vec<Chunk> {
        [saved::chunks(&self.store.blobs, actor, bytes), self.journal_of(actor)].concat()
    }

    /// The actor that [`Self::chunks`] gave these for.
    pub async fn restore(&self, id: ActorId, chunks: Vec<Chunk>) -> Result<Restored> {
        let plan = self.plan().await?;
        let restore = move || {
            let (own, rest) = saved::own(id, &chunks);
            let journal = (id == ActorId::OUTPUT).then(|| Contents::restore(rest)).transpose()?;
            Ok(Restored { actor: Actor::restore(&plan, &blobs::join(own))?, journal })
        };
        self.store.cluster.offload(restore).await?
    }

    pub fn install(&self, id: ActorId, Restored { mut actor, journal }: Restored) {
        journal.into_iter().for_each(|contents| self.journal.replace(contents));
        // What best-effort delivery loses in a replay is not what it lost before.
        if self.started_as.config.delivery == Delivery::Confirmed {
            let here = self
                .store
                .cluster
                .state()
                .running(self.epoch)
                .map_or(0, |it| it.actors_on(self.store.cluster.id).count());
            actor = actor.with_backup(BACKUP_BYTES / here.max(4));
        }
        self.job.install(id, actor);
    }
}
