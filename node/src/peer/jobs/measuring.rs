//! Measures the programs on this peer, when somebody asks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::future::join_all;
use rete_dataflow::{ActorId, Plan, Usage};
use rete_protocol::balance::{ActorLoad, Load};
use rete_protocol::state::Program;
use rete_protocol::{Epoch, ProgramId};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::hosted::Hosted;
use super::journal::Journal;
use super::output_metrics::Totals;
use super::part::Jobs;
use super::saved_output::saved_journal;
use super::stats::{ActorStats, CachedUsage, ProgramStats, Recent, largest, recent};
use crate::api::RuleMemory;
use crate::peer::lock::lock;
use crate::runtime::Metrics;

/// The least time between two walks of an actor's memory.
const MEASURE_EVERY: Duration = Duration::from_secs(1);
/// How long a request waits for such walks. After that it takes the results of earlier ones.
const WALK_TIMEOUT: Duration = Duration::from_millis(200);
/// After a walk, an actor is left alone for this many times as long as it took.
const REST_PER_WALK: u32 = 100;
/// The most rules of one actor that are named. The memory of the others is summed.
const RULES_NAMED: usize = 64;
/// This peer's running totals, for the balancer.
pub fn load(jobs: &Jobs) -> Load {
    let actors = jobs.live_actors().into_iter().map(|(epoch, actor, metrics)| {
        let Metrics { busy, applied, shared, sent, gauge, .. } = metrics;
        (
            (epoch.program, actor),
            ActorLoad { busy, applied, shared, sent, ready: gauge.ready, bytes: gauge.bytes },
        )
    });
    let (spent, speed) = (jobs.cluster.setup.pool.spent(), jobs.cluster.setup.speed);
    let (now, relayed) = (jobs.cluster.now(), jobs.cluster.setup.network.relayed());
    Load { now, speed, busy: spent.busy, taken: spent.taken, relayed, actors: actors.collect() }
}

/// What each program has done here in its present epoch.
pub fn totals(jobs: &Jobs) -> Vec<(Epoch, Totals)> {
    jobs.all().iter().map(|it| (it.epoch, totals_of(jobs, it))).collect()
}

fn totals_of(jobs: &Jobs, hosted: &Hosted) -> Totals {
    Totals {
        records: hosted.job.records(),
        ..hosted.output_metrics.totals(&jobs.cluster, hosted.epoch.program)
    }
}

/// The plan of an epoch, unless it is still being compiled.
pub fn compiled(jobs: &Jobs, epoch: Epoch) -> Option<Arc<Plan>> {
    jobs.get(epoch.program).filter(|it| it.epoch == epoch)?.plan.get().cloned()
}

/// Measures a program.
pub async fn measure(jobs: &Jobs, program: ProgramId) -> Option<ProgramStats> {
    let hosted = jobs.get(program)?;
    let walks = Vec::from_iter(
        hosted.actor_metrics().filter_map(|(id, _)| walk(jobs.cluster.now(), &hosted, id)),
    );
    _ = timeout(WALK_TIMEOUT, join_all(walks)).await;
    let stats_of = |(actor, Metrics { busy, shared, mut sent, lines, gauge, .. })| {
        sent.extend((lines > 0).then_some((ActorId::OUTPUT.0, lines)));
        let actor_stats = ActorStats {
            busy,
            sent,
            shared,
            facts: gauge.facts,
            bytes: gauge.bytes,
            records: gauge.records,
            has_clock: gauge.has_clock,
            has_idled: gauge.has_idled,
            frontier: gauge.frontier,
            usage: lock(&hosted.stats_cache).usages.get(&actor).and_then(|it| it.usage.clone()),
        };
        (actor, actor_stats)
    };
    let actors: BTreeMap<_, _> = hosted.actor_metrics().map(stats_of).collect();
    lock(&hosted.stats_cache).usages.retain(|actor, _| actors.contains_key(actor));
    let (epoch, totals) = (hosted.epoch, totals_of(jobs, &hosted));
    // A run keeps only the output that its client has not read.
    let recent = if hosted.started_as.config.deployed && actors.contains_key(&ActorId::OUTPUT.0) {
        jobs.cluster.offload(move || recent(&hosted.journal, &hosted.stats_cache)).await.ok()
    } else {
        None
    };
    Some(ProgramStats { epoch, totals, actors, recent })
}

/// Has a worker measure the memory of an actor again, if that is due. Tells when it has done so.
fn walk(now: Duration, hosted: &Hosted, id: u32) -> Option<oneshot::Receiver<()>> {
    let usages = &mut lock(&hosted.stats_cache).usages;
    let cached = Some(usages.entry(id).or_default()).filter(|it| it.due <= now)?;
    cached.due = now + MEASURE_EVERY;
    let (stats_cache, (done, is_done)) = (hosted.stats_cache.clone(), oneshot::channel());
    hosted.job.probe(ActorId(id), move |actor| {
        let started = Instant::now();
        let usage = actor.usage().into_iter().map(|Usage { rule, keys, bytes }| RuleMemory {
            rule,
            keys,
            bytes,
        });
        let usage = Some(largest(usage, RULES_NAMED));
        let due = now + MEASURE_EVERY.max(REST_PER_WALK * started.elapsed());
        lock(&stats_cache).usages.insert(id, CachedUsage { usage, due });
        _ = done.send(());
    });
    Some(is_done)
}

/// The latest output and rejects in the checkpoint of a program that has stopped.
pub async fn saved_recent(jobs: &Jobs, program: &Program) -> Option<Recent> {
    let journal = Journal::default();
    journal.replace(saved_journal(&jobs.store, program).await.ok()?.unwrap_or_default());
    jobs.cluster.offload(move || recent(&journal, &Mutex::default())).await.ok()
}
