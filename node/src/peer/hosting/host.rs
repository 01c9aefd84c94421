//! One epoch of one program on this peer: where the mesh meets the engine.

use std::sync::{Arc, Mutex, Weak};

use anyhow::{Result, anyhow, ensure};

use rete_dataflow::{
    Actor, ActorId, ActorInfo, Barrier, KeyRange, Message, Part, Plan, Spec, Target, Want,
};
use rete_protocol::frame::from_cbor;
use rete_protocol::state::{Command, Delivery, Placed, Program, ProgramConfig, Shard, Stop};
use rete_protocol::{Epoch, MemberId};

use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::blob_store::{self, Chunk};
use super::journal::{Contents, Journal};
use super::output_metrics::OutputMetrics;
use super::start::{Survivors, start_actors};
use super::stats::StatsCache;
use super::{backlog, checkpoint, lifecycle, moving, saved, supply, ticks};
use crate::peer::requests::Request;
use crate::peer::{Peer, TICK, lock};
use crate::runtime::{Host, Input, Job, Mail, Metrics};

/// How often the output's peer is asked to keep the last output, before a program stops without it.
const CONCLUSIONS: u32 = 20;

/// The bytes that the matchers of one program keep here of what they have sent, so that a loss need not set them back.
const BACKUP_BYTES: usize = 256 << 20;

/// A program's plan, once it has been compiled.
pub type PlanCell = Arc<OnceCell<Arc<Plan>>>;

/// Every peer has one of these for every program, so that it can take an actor at once.
pub struct Hosted {
    pub epoch: Epoch,
    /// The program when this began. Its actors may have moved since.
    pub started_as: Arc<Program>,
    pub job: Job,
    /// Empty unless the output is here.
    pub journal: Journal,
    pub parts: checkpoint::Parts,
    pub transit: Mutex<moving::Transit>,
    pub output_metrics: OutputMetrics,
    pub stats_cache: Arc<Mutex<StatsCache>>,
    pub awaited: Mutex<supply::Awaited>,
    /// That of its rules, whatever their shards, and its own.
    compiled: PlanCell,
    pub plan: PlanCell,
    /// None once it has stopped.
    tasks: Mutex<Option<JoinSet<()>>>,
}

/// An actor that has been restored and does not run yet.
pub struct Restored {
    pub actor: Actor,
    /// For the output, its journal.
    pub journal: Option<Contents>,
}

impl Hosted {
    /// Mailboxes exist before the rules are compiled, so what arrives meanwhile waits in them.
    pub fn start(
        peer: &Arc<Peer>,
        program: Arc<Program>,
        compiled: PlanCell,
        survivors: Option<Survivors>,
    ) -> Arc<Self> {
        let hosted = Arc::new_cyclic(|hosted| {
            let host = MeshHost { peer: Arc::downgrade(peer), hosted: hosted.clone() };
            Self {
                epoch: program.epoch,
                job: peer.setup.pool.job(program.actors.len(), host),
                started_as: program,
                journal: Journal::default(),
                parts: checkpoint::Parts::default(),
                transit: Mutex::default(),
                output_metrics: OutputMetrics::default(),
                stats_cache: Arc::default(),
                awaited: Mutex::default(),
                compiled,
                plan: PlanCell::default(),
                tasks: Mutex::new(Some(JoinSet::new())),
            }
        });
        supply::expect_no_parts(peer, &hosted);
        hosted.spawn(peer, start_actors(peer.clone(), hosted.clone(), survivors));
        hosted.spawn(peer, checkpoint::begin(peer.clone(), hosted.clone()));
        hosted.spawn(peer, checkpoint::finish(peer.clone(), hosted.clone()));
        hosted.spawn(peer, guard_memory(peer.clone(), hosted.clone()));
        if hosted.started_as.config.deployed {
            hosted.spawn(peer, ticks::tell_time(peer.clone(), hosted.clone()));
            hosted.spawn(peer, backlog::enforce_retention(peer.clone(), hosted.clone()));
            hosted.spawn(peer, lifecycle::change_rules(peer.clone(), hosted.clone()));
            hosted.spawn(peer, lifecycle::record_end(peer.clone(), hosted.clone()));
        }
        hosted
    }

    /// Runs a task until the epoch ends. If it fails, so does the program.
    pub fn spawn(&self, peer: &Arc<Peer>, task: impl Future<Output = Result<()>> + Send + 'static) {
        let Some(tasks) = &mut *lock(&self.tasks) else { return };
        while tasks.try_join_next().is_some() {}
        let (epoch, owned) = (self.epoch, peer.clone());
        let task = async move {
            if let Err(error) = task.await {
                owned.fail(epoch, format!("{error:#}"));
            }
        };
        tasks.spawn_on(task, &peer.tasks);
    }

    /// The actors that are here and not frozen or dormant, with their measurements.
    pub fn actor_metrics(&self) -> impl Iterator<Item = (u32, Metrics)> {
        let actors = 0..self.started_as.actors.len() as u32;
        actors.filter_map(|actor| Some((actor, self.job.metrics(ActorId(actor))?)))
    }

    /// Ends the epoch. If `next` goes on with the same rules, gives the matchers that it may keep.
    pub fn stop(&self, next: Option<&Program>) -> Option<Survivors> {
        lock(&self.tasks).take();
        let config = &self.started_as.config;
        if next.is_some_and(|it| it.failure.is_none() && it.config.ticket == config.ticket) {
            return Some(Survivors::of(self));
        }
        self.job.stop();
        None
    }

    pub async fn plan(&self, peer: &Peer) -> Result<Arc<Plan>> {
        let (program, memory) = (self.started_as.clone(), peer.setup.program_memory);
        let compile = async || {
            peer.offload(move || compile(&program.config, &program.actors, memory)).await?
        };
        let own = self.plan.get_or_try_init(async || {
            saved::resharded(
                self.compiled.get_or_try_init(compile).await?,
                self.started_as.shards(),
            )
        });
        own.await.cloned()
    }

    /// What follows the own state of an actor in its saved form.
    pub fn journal_of(&self, peer: &Peer, actor: ActorId) -> Vec<Chunk> {
        if actor == ActorId::OUTPUT { self.journal.save(&peer.hosting.blobs) } else { Vec::new() }
    }

    /// The chunks of an actor whose own state is `bytes`.
    pub fn chunks(&self, peer: &Peer, actor: ActorId, bytes: Vec<u8>) -> Vec<Chunk> {
        [saved::chunks(peer, actor, bytes), self.journal_of(peer, actor)].concat()
    }

    /// The actor that [`Self::chunks`] gave these for.
    pub async fn restore(&self, peer: &Peer, id: ActorId, chunks: Vec<Chunk>) -> Result<Restored> {
        let plan = self.plan(peer).await?;
        let restore = move || {
            let (own, rest) = saved::own(id, &chunks);
            let journal = (id == ActorId::OUTPUT).then(|| Contents::restore(rest)).transpose()?;
            Ok(Restored { actor: Actor::restore(&plan, &blob_store::join(own))?, journal })
        };
        peer.offload(restore).await?
    }

    pub fn install(&self, peer: &Peer, id: ActorId, Restored { mut actor, journal }: Restored) {
        journal.into_iter().for_each(|contents| self.journal.replace(contents));
        // What best-effort delivery loses in a replay is not what it lost before.
        if self.started_as.config.delivery == Delivery::Confirmed {
            let here =
                peer.state().running(self.epoch).map_or(0, |it| it.actors_on(peer.id).count());
            actor = actor.with_backup(BACKUP_BYTES / here.max(4));
        }
        self.job.install(id, actor);
    }
}

/// No step of the plan may grow by more than `memory`.
pub fn compile(config: &ProgramConfig, actors: &[Placed], memory: u64) -> Result<Arc<Plan>> {
    let mut spec: Spec = from_cbor(&config.spec)?;
    spec.budget.memory = spec.budget.memory.min(memory);
    let plan = Plan::new(&spec, Target { parallelism: config.parallelism });
    let plan = saved::resharded(
        &plan.map_err(|error| anyhow!("{error}"))?,
        actors.iter().flat_map(|it| &it.shard),
    )?;
    let planned = plan.actors().iter().map(|actor| &actor.name);
    ensure!(
        planned.eq(actors.iter().map(|placed| &placed.name)),
        "it plans these rules differently; run the same release of rete on all peers"
    );
    Ok(plan)
}

/// The actors of `plan`, each on the peer that `peer_of` gives for its number. `planned` gives how many shards a
/// unit had at first, if they have been split or merged since.
pub fn placed(
    plan: &Plan,
    planned: impl Fn(u32) -> Option<u32>,
    peer_of: impl Fn(usize) -> MemberId,
) -> Vec<Placed> {
    let shards = Vec::from_iter(plan.units().map(|it| it.shards));
    let place = |actor: &ActorInfo| {
        let mut receivers = Vec::from_iter(plan.receivers(actor.id).iter().map(|id| id.0));
        receivers.sort_unstable();
        let shard = actor.keys.clone().map(|KeyRange { unit, groups }| Shard {
            unit,
            groups,
            planned: planned(unit).unwrap_or(shards[unit as usize]),
        });
        Placed {
            name: actor.name.clone(),
            peer: peer_of(actor.id.0 as usize),
            since: 0,
            receivers,
            shard,
        }
    };
    plan.actors().iter().map(place).collect()
}

async fn guard_memory(peer: Arc<Peer>, hosted: Arc<Hosted>) -> Result<()> {
    let most = peer.setup.program_memory;
    // A step that has passed its budget ends the program itself, with all its output and the rule's name.
    while hosted.actor_metrics().map(|(_, metrics)| metrics.gauge.bytes).sum::<u64>() <= most
        || hosted.actor_metrics().any(|(_, metrics)| metrics.gauge.has_overrun)
    {
        peer.tick().await;
    }
    hosted.job.stop();
    let reason = format!(
        "its facts and matches on peer `{}` passed {} MiB; give its events an `expires`, add peers, or raise --program-memory",
        peer.setup.profile.name,
        most >> 20
    );
    peer.stop(hosted.epoch, Stop { reason, by_rules: true });
    Ok(())
}

impl Peer {
    /// Ends a program through no fault of its rules.
    pub(super) fn fail(self: &Arc<Self>, epoch: Epoch, cause: String) {
        let reason = format!("it failed on peer `{}`: {cause}", self.setup.profile.name);
        self.stop(epoch, Stop { reason, by_rules: false });
    }

    /// Ends a program through the log, however long the mesh takes to agree.
    fn stop(self: &Arc<Self>, epoch: Epoch, stop: Stop) {
        tracing::warn!("stopping a program: {}", stop.reason);
        let peer = self.clone();
        self.tasks.spawn(async move {
            for _ in 0..CONCLUSIONS {
                let program = peer.state().running(epoch).filter(|it| it.config.deployed).cloned();
                let Some(holder) = program.and_then(|it| it.peer_of(Program::OUTPUT)) else {
                    break;
                };
                if peer.call(holder, Request::Conclude(epoch, stop.clone())).await.is_ok() {
                    break;
                }
                sleep(TICK).await;
            }
            while peer.state().running(epoch).is_some() {
                _ = peer.propose(Command::Fail(epoch, stop.clone(), None)).await;
                sleep(TICK).await;
            }
        });
    }
}

/// The job holds this, so it must not hold the job.
struct MeshHost {
    peer: Weak<Peer>,
    hosted: Weak<Hosted>,
}

impl MeshHost {
    fn both(&self) -> Option<(Arc<Peer>, Arc<Hosted>)> {
        self.peer.upgrade().zip(self.hosted.upgrade())
    }
}

impl Host for MeshHost {
    /// They reach the router together, so that those for one peer share a write.
    fn send(&self, _: &Job, plan: &Plan, from: ActorId, sent: Vec<(ActorId, Message)>) {
        let Some((peer, hosted)) = self.both() else { return };
        let (config, mut outgoing) = (&hosted.started_as.config, Vec::new());
        for (to, message) in sent {
            if let Message::Report(report) = message {
                hosted.output_metrics.add(
                    &peer,
                    hosted.epoch.program,
                    hosted.journal.end(),
                    &report,
                );
                hosted.journal.add(report, &peer.hosting.blobs, peer.setup.output.segment);
                continue;
            }
            let is_remote = lock(&peer.hosting.inner).router.is_remote(hosted.epoch, to.0);
            let mail = if is_remote {
                let may_lose = config.delivery == Delivery::BestEffort;
                let substitute = may_lose.then(|| message.without_events(plan)).flatten();
                Mail::Packed(message.encode().into(), substitute.map(|it| it.encode().into()))
            } else {
                Mail::Plain(message)
            };
            outgoing.push((to, mail));
        }
        peer.with_router(|router, _| {
            outgoing
                .into_iter()
                .for_each(|(to, mail)| router.send(hosted.epoch, from.0, to.0, mail))
        });
    }

    fn input(&self, want: Want) -> Option<Input> {
        let (peer, hosted) = self.both()?;
        supply::input(&peer, &hosted, want)
    }

    fn part(&self, actor: ActorId, barrier: Barrier, part: Part) {
        if let Some((peer, hosted)) = self.both() {
            hosted.parts.add(&peer, (actor, barrier), part, hosted.journal_of(&peer, actor));
        }
    }

    fn broke(&self, why: String) {
        if let Some((peer, hosted)) = self.both() {
            peer.fail(hosted.epoch, why);
        }
    }
}
