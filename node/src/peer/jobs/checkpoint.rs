//! Checkpoints: the gate's peer begins one, each actor's peer keeps its part for a while, and the
//! output's peer has three peers fetch each part before it puts the checkpoint in the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use rete_dataflow::{ActorId, Barrier, Message};
use rete_protocol::frame::to_cbor;
use rete_protocol::state::{Checkpoint, Command, Part, Placed, Program};
use rete_protocol::{Epoch, MemberId};
use tokio::time::Instant;

use super::hosted::Hosted;
use super::messages::{ListParts, Written};
use super::part::Jobs;
use crate::peer::cluster::{Cluster, replication};
use crate::peer::net::rpc::CALL_TIMEOUT;
use crate::peer::store::messages::{KeepParts, Pace};
use crate::peer::store::{number_of, seed};
use crate::runtime::Mail;

/// The bytes of a checkpoint that are worth a second of matching. It takes a few times less to save
/// and copy them, so checkpoints slow a program little, and a replay is short.
const BYTES_PER_SECOND: f64 = 10e6;
/// A checkpoint is also due after this many feeds, or this many bytes of them.
const MOST_INPUT: (usize, usize) = (4096, 64 << 20);
/// And after this long, if there was any input.
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// How long a checkpoint that has not reached the log holds back the next.
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);
/// While the gate is here, sends it a barrier whenever a replay would take too long.
pub async fn begin(hosted: Arc<Hosted>) -> Result<()> {
    let cluster = &hosted.store.cluster;
    let every = cluster.setup.checkpoint_every;
    let (mut last, mut begun, mut credited) = (0, Instant::now(), Duration::ZERO);
    let (replayed, started) = (cluster.feeds_of(hosted.epoch.program), Instant::now());
    loop {
        cluster.tick_within(every).await;
        let Some(program) = cluster.state().running(hosted.epoch).cloned() else { return Ok(()) };
        let safe = number_of(&program);
        hosted.parts.drop_up_to(safe);
        let Some(metrics) = hosted.job.metrics(ActorId::GATE) else { continue };

        // Matchers that have kept their state have no part in a checkpoint until the replay reaches them.
        if metrics.gauge.frontier.feeds < replayed && started.elapsed() < GIVE_UP_AFTER {
            continue;
        }
        let bytes = program.checkpoint.as_ref().map_or(0, Checkpoint::bytes);
        let worth = every.max(Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND));
        let input = cluster.applied.read(|it| it.input(hosted.epoch.program).map(|it| it.size()));
        let is_wanted = hosted.parts.wanted.load(Ordering::Relaxed) > safe;
        let is_due = is_wanted
            || metrics.credited >= credited + worth
            || input.is_some_and(|size| size.0 >= MOST_INPUT.0 || size.1 >= MOST_INPUT.1)
            || begun.elapsed() >= LONGEST_INTERVAL;
        let position = metrics.gauge.position;
        let is_last = program
            .change
            .as_ref()
            .is_some_and(|it| position.drained && position.feeds == it.feeds);
        let wait = if safe < last && (!is_last || last == position.number) {
            GIVE_UP_AFTER
        } else if is_last || is_wanted {
            Duration::ZERO
        } else {
            every / 4
        };
        if (is_due || is_last) && begun.elapsed() >= wait && position.number > safe {
            (last, begun, credited) = (position.number, Instant::now(), metrics.credited);
            let barrier = Mail::Plain(Message::Barrier(position));
            hosted.job.deliver(ActorId::CLIENT, ActorId::GATE, barrier);
        }
    }
}

/// Returns once a checkpoint covers what the gate, which is here, has sent by now.
pub async fn take(jobs: &Jobs, epoch: Epoch) -> Result<()> {
    let hosted = jobs.of(epoch)?;
    let number =
        hosted.job.metrics(ActorId::GATE).context("the gate is not here")?.gauge.position.number;
    hosted.parts.wanted.fetch_max(number, Ordering::Relaxed);
    let is_over = |it: &Arc<Program>| {
        number_of(it) >= number || it.peer_of(Program::GATE) != Some(jobs.cluster.id)
    };
    jobs.cluster.until(|state| state.running(epoch).is_none_or(is_over)).await;
    Ok(())
}

/// Whenever a barrier has reached the output here, makes its checkpoint safe.
pub async fn finish(jobs: Arc<Jobs>, hosted: Arc<Hosted>) -> Result<()> {
    let mut complete = hosted.parts.complete.subscribe();
    loop {
        complete.changed().await?;
        let barrier = *complete.borrow_and_update();
        if let Err(error) = commit(&jobs, &hosted, barrier).await {
            tracing::debug!("checkpoint {} is given up: {error:#}", barrier.number);
        }
    }
}

async fn commit(jobs: &Arc<Jobs>, hosted: &Hosted, barrier: Barrier) -> Result<()> {
    let (epoch, state) = (hosted.epoch, jobs.cluster.state());
    let alive = state.members.iter().filter(|member| member.alive).map(|it| it.profile.id);
    let ask = async |id| (id, jobs.cluster.call(id, ListParts(epoch, barrier)).await);
    let mut found = BTreeMap::new();
    for (id, response) in join_all(alive.map(ask)).await {
        let Ok(parts) = response else { continue };
        // If an equal barrier came before and the actor has moved since, either of its parts will do.
        found.extend(parts.into_iter().map(|part| (part.actor, (part, id))));
    }
    let actors = &hosted.started_as.actors;
    ensure!(found.len() == actors.len(), "a part has gone");
    let (written, sources): (Vec<_>, Vec<_>) = found.into_values().unzip();
    let (Barrier { number, feeds, drained }, frontier) =
        (barrier, written[Program::OUTPUT as usize].frontier);
    let part = |(it, placed): (&Written, &Placed)| Part {
        chunks: it.chunks.clone(),
        bytes: it.bytes,
        shard: placed.shard.clone(),
        ..Part::default()
    };
    let mut checkpoint = Checkpoint {
        number,
        feeds,
        drained,
        parts: written.iter().zip(actors).map(part).collect(),
        waiting: written[Program::GATE as usize].waiting.clone(),
        frontier: written
            .iter()
            .all(|it| it.frontier == frontier)
            .then(|| to_cbor(&frontier).into()),
        can_regroup: written.iter().all(|it| it.can_regroup),
        is_base: false,
    };
    checkpoint.waiting.sort_unstable();
    checkpoint.is_base = jobs.histories.wants(epoch.program, &checkpoint);
    let wanted = hosted.parts.wanted.load(Ordering::Relaxed);
    let is_awaited =
        state.running(epoch).is_some_and(|it| it.change.is_some() || wanted > number_of(it));
    let pace = if is_awaited { Pace::Fast } else { Pace::Slow };
    let checkpoint = replicate(&jobs.cluster, epoch, checkpoint, &sources, pace).await?;
    Ok(jobs.cluster.propose(Command::Checkpoint(epoch, checkpoint)).await??)
}

/// Has each part kept by three peers, which fetch it from its source.
pub async fn replicate(
    cluster: &Cluster,
    epoch: Epoch,
    mut checkpoint: Checkpoint,
    sources: &[MemberId],
    pace: Pace,
) -> Result<Checkpoint> {
    let candidates = (0..).zip(sources).map(|(actor, source)| {
        // The output's part is mostly old output, which is to stay where it is when the actor moves.
        let first = if actor == Program::OUTPUT { &[] } else { std::slice::from_ref(source) };
        replication::candidates(cluster, seed(epoch.program, actor), first)
    });
    let keep = |id, actors: Vec<usize>| {
        let parts =
            actors.iter().map(|&it| (it as u32, checkpoint.parts[it].chunks.clone(), sources[it]));
        cluster
            .call(id, KeepParts { epoch, number: checkpoint.number, parts: parts.collect(), pace })
    };
    let patience =
        CALL_TIMEOUT / 10 + Duration::from_secs_f64(checkpoint.bytes() as f64 / BYTES_PER_SECOND);
    let holders = replication::replicate(cluster, candidates.collect(), patience, keep).await?;
    checkpoint.parts.iter_mut().zip(holders).for_each(|(part, holders)| part.holders = holders);
    Ok(checkpoint)
}
