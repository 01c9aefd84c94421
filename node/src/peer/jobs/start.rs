//! Starts the actors of an epoch that are placed here. A matcher that was here in the epoch before keeps its state
//! if it can. The others come from the checkpoint, whose shards may have had other key groups.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use rete_dataflow::{Actor, ActorId, Frontier, Plan};
use rete_protocol::frame::from_cbor;
use rete_protocol::state::{Checkpoint, Part, Program};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::hosted::{Hosted, Restored};
use super::journal::Contents;
use super::{planning, saved};
use crate::peer::store::{Chunk, Store, blobs};
use crate::runtime::{Job, Withdrawn};

/// How long the matchers of the epoch before get to finish what they are at.
const LAST_POLL: Duration = Duration::from_secs(1);

/// The matchers of an epoch that is over. Dropping this ends their polls.
pub struct Survivors {
    job: Job,
    matchers: Vec<oneshot::Receiver<Withdrawn>>,
}

impl Survivors {
    pub fn of(hosted: &Hosted) -> Self {
        let matchers =
            hosted.actor_metrics().map(|(actor, _)| actor).filter(|&it| it > Program::OUTPUT);
        let matchers = matchers.map(|actor| hosted.job.withdraw(ActorId(actor))).collect();
        Self { job: hosted.job.clone(), matchers }
    }

    async fn collect(mut self) -> Vec<Actor> {
        let (deadline, mut actors) = (Instant::now() + LAST_POLL, Vec::new());
        for matcher in &mut self.matchers {
            actors.extend(
                timeout_at(deadline, matcher).await.ok().and_then(Result::ok).map(|it| it.actor),
            );
        }
        actors
    }
}

impl Drop for Survivors {
    fn drop(&mut self) {
        self.job.stop();
    }
}

pub async fn start_actors(hosted: Arc<Hosted>, survivors: Option<Survivors>) -> Result<()> {
    let store = &hosted.store;
    let survivors =
        if let Some(survivors) = survivors { survivors.collect().await } else { Vec::new() };
    let (program, plan) = (&hosted.started_as, hosted.plan().await?);
    let mut actors = Vec::from_iter(program.actors_on(store.cluster.id).map(ActorId));
    let frontier = program
        .checkpoint
        .as_ref()
        .map_or(Some(Frontier::default()), |it| from_cbor(it.frontier.as_ref()?).ok());
    let mut kept = Vec::new();
    if let Some(frontier) = frontier.filter(|_| !survivors.is_empty()) {
        let owned = (hosted.clone(), plan.clone(), actors.clone());
        kept = store
            .cluster
            .offload(move || rewind(&owned.0.job, &owned.1, &owned.2, survivors, frontier))
            .await?;
    } else {
        store.cluster.discard(survivors);
    }
    actors.retain(|it| !kept.contains(it));
    let earlier = program
        .checkpoint
        .as_ref()
        .map(|it| anyhow::Ok((it, planning::plan_at(&plan, it)?)))
        .transpose()?;
    let start = async |id: ActorId| {
        let restored = match &earlier {
            Some((checkpoint, earlier)) => {
                restore(store, program, (&plan, id), (checkpoint, earlier)).await?
            }
            None => {
                let plan = plan.clone();
                Restored {
                    actor: store.cluster.offload(move || Actor::new(&plan, id)).await?,
                    journal: None,
                }
            }
        };
        hosted.install(id, restored);
        anyhow::Ok(())
    };
    for some in actors.chunks(store.cluster.setup.profile.threads as usize + 1) {
        try_join_all(some.iter().copied().map(start)).await?;
    }
    if actors.len() + kept.len() > 0 {
        tracing::info!(
            event = "actors_started",
            program = program.config.name,
            actors = actors.len() + kept.len(),
            kept = kept.len(),
            from_checkpoint = program.checkpoint.is_some(),
            "actors started here"
        );
    }
    Ok(())
}

/// Lets those of the `survivors` go on that can, and gives their new ids.
fn rewind(
    job: &Job,
    plan: &Arc<Plan>,
    here: &[ActorId],
    survivors: Vec<Actor>,
    frontier: Frontier,
) -> Vec<ActorId> {
    let go_on = |old: Actor| {
        let (shard, mut sent) = (old.plan().shard_id(old.id()), Vec::new());
        let id = *here.iter().find(|&&id| plan.shard_id(id) == shard)?;
        let actor = old.rewound((plan, id), frontier, &mut sent)?;
        job.send(id, plan, &mut sent);
        job.install(id, actor);
        Some(id)
    };
    survivors.into_iter().filter_map(go_on).collect()
}

async fn restore(
    store: &Arc<Store>,
    program: &Program,
    (plan, id): (&Arc<Plan>, ActorId),
    (checkpoint, earlier): (&Checkpoint, &Arc<Plan>),
) -> Result<Restored> {
    let (own, earlier) = (plan.clone(), earlier.clone());
    #[cfg(feature = "planted-bugs")]
    let own = planted::distorted(store, own, id, &earlier);
    let (mut parts, mut journal) = (Vec::new(), None);
    for source in own.sources_in(&earlier, id) {
        let part = &checkpoint.parts[source.0 as usize];
        parts.push(store.recover(program, saved::own(id, &part.chunks).0, &part.holders).await?);
        if id == ActorId::OUTPUT {
            journal = Some(Contents::restore(&recover_journal(store, program, part).await?)?);
        }
    }
    let resume = move || {
        let parts = Vec::from_iter(parts.into_iter().map(|it| blobs::join(&it)));
        Actor::resume((&own, id), &earlier, &Vec::from_iter(parts.iter().map(|it| &it[..])))
    };
    let actor = store.cluster.offload(resume).await??;
    #[cfg(feature = "planted-bugs")]
    let actor =
        if Arc::ptr_eq(actor.plan(), plan) { actor } else { Actor::restore(plan, &actor.save())? };
    Ok(Restored { actor, journal })
}

/// The head of the journal, and those segments that belong in memory.
async fn recover_journal(store: &Arc<Store>, program: &Program, part: &Part) -> Result<Vec<Chunk>> {
    let mut chunks =
        store.recover(program, part.chunks.get(1..2).unwrap_or_default(), &part.holders).await?;
    let most =
        if program.config.deployed { store.cluster.setup.output.in_memory } else { u64::MAX };
    let recent = Vec::from_iter(Contents::restore(&chunks)?.recent(most));
    chunks.extend(store.recover(program, &recent, &part.holders).await?);
    Ok(chunks)
}

#[cfg(feature = "planted-bugs")]
mod planted {
    use rete_protocol::Bug;

    use super::*;

    /// `plan`, with a boundary of a new shard in the wrong place.
    pub fn distorted(store: &Store, plan: Arc<Plan>, id: ActorId, earlier: &Plan) -> Arc<Plan> {
        let own = plan.actors()[id.0 as usize].keys.as_ref();
        let mut ranges = Vec::from_iter(plan.actors().iter().filter_map(|it| it.keys.clone()));
        let is_new = earlier.actors().iter().all(|it| it.keys.as_ref() != own);
        let at = ranges
            .windows(2)
            .position(|two| is_new && Some(&two[0]) == own && two[0].unit == two[1].unit);
        let (at, boundary) = match (at, store.cluster.setup.bug) {
            (Some(at), Some(Bug::LostKeyGroups)) => (at, ranges[at].groups.start + 1),
            (Some(at), Some(Bug::DoubledKeyGroups)) => (at, ranges[at + 1].groups.end - 1),
            _ => return plan,
        };
        (ranges[at].groups.end, ranges[at + 1].groups.start) = (boundary, boundary);
        plan.with_ranges(&ranges).unwrap_or(plan)
    }
}
