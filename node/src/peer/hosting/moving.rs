//! Performs the [`Step`]s of a move: saving an actor, sending its state, and restoring it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rete_dataflow::ActorId;
use rete_protocol::Digest;
use rete_protocol::router::Step;
use rete_protocol::state::{Command, Move, Program};
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::host::{Hosted, Restored};
use super::{blob_store, supply};
use crate::api::MoveTiming;
use crate::peer::requests::Request;
use crate::peer::{CALL_TIMEOUT, Peer, TICK, lock};
use crate::runtime::Withdrawn;

/// How long it may take to send and restore a state.
pub const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);
/// How often a state is offered before its move is aborted.
const OFFERS: u32 = 4;
/// How many of the moves to this peer its status shows.
const ARRIVALS_SHOWN: usize = 64;

/// The state of a frozen actor, as its source announces it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    moving: Move,
    chunks: Vec<Digest>,
    /// How long saving took.
    encode: Duration,
    /// How long the actor has been frozen.
    frozen: Duration,
}

/// The copies of actors that are here and do not run, by the numbers of their moves.
#[derive(Default)]
pub struct Transit {
    /// Each task that holds a frozen copy follows the steps of its move.
    frozen: BTreeMap<u64, watch::Sender<Step>>,
    dormant: BTreeMap<u64, Dormant>,
}

struct Dormant {
    restored: Restored,
    offered: Instant,
    /// Its pause is that up to the offer.
    timing: MoveTiming,
}

/// Called under the router's lock, so it waits for nothing.
pub(super) fn step(peer: &Arc<Peer>, hosted: &Arc<Hosted>, moving: Move, step: Step) {
    let (id, transit) = (ActorId(moving.actor), &mut *lock(&hosted.transit));
    if step == Step::Freeze {
        let (steps, watch) = watch::channel(step);
        transit.frozen.insert(moving.number, steps);
        let withdrawn = hosted.job.withdraw(id);
        return hosted.spawn(peer, depart(peer.clone(), hosted.clone(), moving, withdrawn, watch));
    }
    if let Some(steps) = transit.frozen.get(&moving.number) {
        steps.send_replace(step);
        if step == Step::Discard && id == ActorId::OUTPUT {
            hosted.journal.replace(Default::default());
        }
    }
    if step != Step::Commit {
        transit.frozen.remove(&moving.number);
    }
    match transit.dormant.remove(&moving.number) {
        Some(Dormant { restored, offered, mut timing }) if step == Step::Wake => {
            supply::expect_no_parts(peer, hosted);
            hosted.install(peer, id, restored);
            timing.pause_ms += millis(offered.elapsed());
            note_arrival(peer, timing);
        }
        None if step == Step::Wake => peer.fail(hosted.epoch, "a moved actor is missing".into()),
        unwanted => unwanted.into_iter().for_each(|copy| peer.discard(copy)),
    }
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

fn note_arrival(peer: &Peer, timing: MoveTiming) {
    let MoveTiming { actor, from, facts, bytes, pause_ms, .. } = &timing;
    tracing::info!(
        event = "actor_arrived",
        actor,
        from,
        facts,
        bytes,
        pause_ms = (pause_ms * 10.0).round() / 10.0,
        "an actor has moved here"
    );
    let mut arrivals = lock(&peer.hosting.arrivals);
    if arrivals.len() == ARRIVALS_SHOWN {
        arrivals.pop_front();
    }
    arrivals.push_back(timing);
}

/// Holds the frozen copy until the log has committed or aborted the move.
async fn depart(
    peer: Arc<Peer>,
    hosted: Arc<Hosted>,
    moving: Move,
    withdrawn: oneshot::Receiver<Withdrawn>,
    mut steps: watch::Receiver<Step>,
) -> Result<()> {
    let (id, mut copy) = (ActorId(moving.actor), withdrawn.await?);
    let (frozen, owned) = (Instant::now(), (peer.clone(), hosted.clone()));
    let save = move || copy.save().map(|saved| (copy, owned.1.chunks(&owned.0, id, saved)));
    let (copy, chunks) = peer.offload(save).await??;
    let present = chunks.iter().enumerate().filter(|(at, it)| *at == 0 || !it.is_absent());
    let (digests, encode) = (present.map(|(_, it)| it.digest).collect(), frozen.elapsed());
    let offer = Offer { moving, chunks: digests, encode, frozen: encode };

    let mut watch = steps.clone();
    let conclude = async {
        let handed = timeout(TRANSFER_TIMEOUT, hand_over(&peer, offer, frozen, &mut watch)).await;
        let verdict = match handed.context("it takes too long").flatten() {
            Ok(()) => Command::Commit(moving),
            Err(error) => {
                let Program { config, actors, .. } = &*hosted.started_as;
                tracing::warn!(
                    event = "move_aborted",
                    actor = format!("{}/{}", config.name, actors[moving.actor as usize].name),
                    reason = format!("{error:#}"),
                    "an actor stays here, as it cannot be moved"
                );
                Command::Abort(moving)
            }
        };
        loop {
            _ = peer.propose(verdict.clone()).await;
            sleep(TICK).await;
        }
    };
    let outcome = tokio::select! {
        biased;
        step = steps.wait_for(|step| matches!(step, Step::Thaw | Step::Discard)) => *step?,
        never = conclude => never,
    };
    if outcome == Step::Thaw {
        hosted.job.install(id, copy.actor);
    } else {
        peer.discard((copy, chunks));
    }
    Ok(())
}

async fn hand_over(
    peer: &Arc<Peer>,
    offer: Offer,
    frozen: Instant,
    steps: &mut watch::Receiver<Step>,
) -> Result<()> {
    for attempt in 1.. {
        let request = Request::Offer(Offer { frozen: frozen.elapsed(), ..offer.clone() });
        match peer.call(offer.moving.target, request).await {
            Ok(_) => break,
            Err(error) if attempt == OFFERS => return Err(error),
            Err(_) => sleep(TICK * attempt).await,
        }
    }
    peer.with_router(|router, _| router.handle_restored(&offer.moving));
    steps.wait_for(|step| *step == Step::Commit).await?;
    Ok(())
}

/// Fetches and restores an offered actor, and keeps it dormant.
pub async fn arrive(peer: &Arc<Peer>, offer: Offer) -> Result<()> {
    let (offered, moving) = (Instant::now(), offer.moving);
    let recorded = peer.until(|state| state.version >= moving.number);
    timeout(CALL_TIMEOUT, recorded).await.context("the target is behind the log")?;
    let state = peer.follow_log();
    ensure!(state.is_open(&moving) && moving.target == peer.id, "the move is over");
    let hosted = peer.hosting.get(moving.program).context("the program is over")?;

    let started = Instant::now();
    let chunks = blob_store::fetch(peer, &offer.chunks, &[moving.source]).await?;
    let (send, bytes) = (started.elapsed(), chunks.iter().map(|it| it.bytes.len() as u64).sum());
    let restored = hosted.restore(peer, ActorId(moving.actor), chunks).await?;
    let program = &hosted.started_as;
    let timing = MoveTiming {
        actor: format!("{}/{}", program.config.name, program.actors[moving.actor as usize].name),
        from: state.name_of(moving.source),
        facts: restored.actor.gauge().facts,
        bytes,
        pause_ms: millis(offer.frozen),
        encode_ms: millis(offer.encode),
        send_ms: millis(send),
        decode_ms: millis(started.elapsed() - send),
    };
    peer.with_router(|router, _| {
        ensure!(router.is_open(&moving), "the move is over");
        lock(&hosted.transit).dormant.insert(moving.number, Dormant { restored, offered, timing });
        Ok(())
    })
}
