//! Checkpoints: the gate's peer begins one, each actor's peer keeps its part for a while, and the
//! output's peer has the voters fetch all parts before it puts the checkpoint in the log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use rete_dataflow::{ActorId, Barrier, Message};
use rete_protocol::state::{Checkpoint, Command, Program};
use rete_protocol::{Digest, Epoch, MemberId};
use tokio::sync::watch;
use tokio::time::Instant;

use super::blob_store::Chunk;
use super::host::Hosted;
use crate::peer::requests::{Request, Response};
use crate::peer::{Peer, lock};
use crate::runtime::Mail;

/// The bytes of a checkpoint that are worth a second of matching. It takes a few times less to save
/// and copy them, so checkpoints slow a program little, and a replay is short.
const BYTES_PER_SECOND: f64 = 10e6;
/// A checkpoint is also due after this many feeds, or this many bytes of them.
const MOST_INPUT: (usize, usize) = (1024, 64 << 20);
/// And after this long, if there was any input.
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// How long a checkpoint that has not reached the log holds back the next.
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);
/// How many checkpoints of a program a peer keeps that are not in the log yet.
pub const MAX_PENDING: usize = 3;

/// The parts that the actors here have written, until a checkpoint in the log covers them.
#[derive(Default)]
pub struct Parts {
    /// By barrier and actor.
    written: Mutex<BTreeMap<Barrier, BTreeMap<u32, Vec<Chunk>>>>,
    /// The latest barrier that has reached the output here, and so has passed every actor.
    complete: watch::Sender<Barrier>,
}

impl Parts {
    pub fn add(&self, actor: ActorId, barrier: Barrier, chunks: Vec<Chunk>) {
        let mut written = lock(&self.written);
        written.entry(barrier).or_default().insert(actor.0, chunks);
        if written.len() > MAX_PENDING {
            written.pop_first();
        }
        if actor == ActorId::OUTPUT {
            self.complete.send_replace(barrier);
        }
    }
}

/// The number of its checkpoint, or 0.
pub fn number_of(program: &Program) -> u64 {
    program.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.number)
}

/// While the gate is here, sends it a barrier whenever a replay would take too long.
pub async fn begin(peer: Arc<Peer>, hosted: Arc<Hosted>) -> Result<()> {
    let every = peer.setup.checkpoint_every;
    let (mut last, mut begun, mut credited) = (0, Instant::now(), Duration::ZERO);
    loop {
        peer.tick_within(every).await;
        let Some(program) = peer.state().running(hosted.epoch).cloned() else { return Ok(()) };
        let safe = number_of(&program);
        lock(&hosted.parts.written).retain(|barrier, _| barrier.number > safe);
        let Some(metrics) = hosted.job.metrics(ActorId::GATE) else { continue };

        let bytes = program.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.bytes);
        let worth = every.max(Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND));
        let input = peer.applied.read(|it| it.input(hosted.epoch.program).map(|it| it.size()));
        let is_due = metrics.credited >= credited + worth
            || input.is_some_and(|size| size.0 >= MOST_INPUT.0 || size.1 >= MOST_INPUT.1)
            || begun.elapsed() >= LONGEST_INTERVAL;
        let position = metrics.gauge.position;
        let is_last = program
            .change
            .as_ref()
            .is_some_and(|it| position.drained && position.feeds == it.feeds);
        let wait = if safe < last && (!is_last || last == position.number) {
            GIVE_UP_AFTER
        } else if is_last {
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

/// Whenever a barrier has reached the output here, makes its checkpoint safe.
pub async fn finish(peer: Arc<Peer>, hosted: Arc<Hosted>) -> Result<()> {
    let mut complete = hosted.parts.complete.subscribe();
    loop {
        complete.changed().await?;
        let barrier = *complete.borrow_and_update();
        if let Err(error) = commit(&peer, &hosted, barrier).await {
            tracing::debug!("checkpoint {} is given up: {error:#}", barrier.number);
        }
    }
}

async fn commit(peer: &Arc<Peer>, hosted: &Hosted, barrier: Barrier) -> Result<()> {
    let (epoch, state) = (hosted.epoch, peer.state());
    let alive = state.members.iter().filter(|member| member.alive).map(|it| it.profile.id);
    let ask = async |id| (id, peer.call(id, Request::Parts(epoch, barrier)).await);
    let (mut found, mut bytes) = (BTreeMap::new(), 0);
    for (id, response) in join_all(alive.map(ask)).await {
        let Ok(Response::Parts(parts)) = response else { continue };
        // If an equal barrier came before and the actor has moved since, either of its parts will do.
        for (actor, digests, size) in parts {
            bytes += if found.insert(actor, (digests, id)).is_none() { size } else { 0 };
        }
    }
    ensure!(found.len() == hosted.started_as.actors.len(), "a part has gone");
    let (parts, sources): (_, Vec<_>) = found.into_values().unzip();
    let checkpoint = replicate(peer, epoch, barrier, bytes, parts, sources).await?;
    Ok(peer.propose(Command::Checkpoint(epoch, checkpoint)).await??)
}

/// Has most voters keep a checkpoint whose parts are all here.
pub async fn replicate_own(
    peer: &Arc<Peer>,
    epoch: Epoch,
    barrier: Barrier,
    parts: &[Vec<Chunk>],
) -> Result<Checkpoint> {
    let bytes = parts.iter().flatten().map(|chunk| chunk.bytes.len() as u64).sum();
    let digests = parts.iter().map(|part| part.iter().map(|chunk| chunk.digest).collect());
    replicate(peer, epoch, barrier, bytes, digests.collect(), vec![peer.id; parts.len()]).await
}

async fn replicate(
    peer: &Arc<Peer>,
    epoch: Epoch,
    Barrier { number, feeds, drained }: Barrier,
    bytes: u64,
    parts: Vec<Vec<Digest>>,
    sources: Vec<MemberId>,
) -> Result<Checkpoint> {
    let mut checkpoint =
        Checkpoint { number, feeds, drained, bytes, parts, holders: BTreeSet::new() };
    let (state, voters) = (peer.state(), peer.voters());
    let keep = |&id: &MemberId| {
        let (peer, request) =
            (peer.clone(), Request::StoreCheckpoint(epoch, checkpoint.clone(), sources.clone()));
        async move { peer.call(id, request).await.map(|_| id) }
    };
    let mut answers: FuturesUnordered<_> =
        voters.iter().filter(|&&id| state.takes_work(id)).map(keep).collect();
    while 2 * checkpoint.holders.len() <= voters.len() {
        let Some(answer) = answers.next().await else { bail!("too few voters have kept it") };
        checkpoint.holders.extend(answer);
    }
    ensure!(peer.voters() == voters, "the voters have changed");
    Ok(checkpoint)
}

/// The parts of a checkpoint that were written here.
pub fn parts(peer: &Peer, epoch: Epoch, barrier: Barrier) -> Vec<(u32, Vec<Digest>, u64)> {
    let Some(hosted) = peer.hosting.get(epoch.program).filter(|it| it.epoch == epoch) else {
        return Vec::new();
    };
    let written = lock(&hosted.parts.written);
    let parts = written.get(&barrier).into_iter().flatten().map(|(&actor, chunks)| {
        let bytes = chunks.iter().map(|chunk| chunk.bytes.len() as u64).sum();
        (actor, chunks.iter().map(|chunk| chunk.digest).collect(), bytes)
    });
    parts.collect()
}
