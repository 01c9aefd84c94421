//! Performs the [`Step`]s of a move: saving an actor, sending its state, and restoring it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rete_dataflow::ActorId;
use rete_protocol::router::Step;
use rete_protocol::state::{Command, Move, Program};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::hosted::{Dormant, Hosted, MoveEvent};
use super::messages::Offer;
use super::part::Jobs;
use super::{stopping, supply};
use crate::api::MoveTiming;
use crate::peer::cluster::TICK;
use crate::peer::lock::lock;
use crate::peer::net::rpc::{CALL_TIMEOUT, TRANSFER_TIMEOUT};
use crate::runtime::Withdrawn;

/// How often a state is offered before its move is aborted.
const OFFERS: u32 = 4;
/// How many of the moves to this peer its status shows.
const ARRIVALS_SHOWN: usize = 64;

/// The copies of actors that are here and do not run, by the numbers of their moves.
#[derive(Default)]
struct Transit {
    /// Each task that holds a frozen copy follows the steps of its move.
    frozen: BTreeMap<u64, watch::Sender<Step>>,
    dormant: BTreeMap<u64, Dormant>,
}

/// Performs the moves of one epoch. Messages for an actor wait in its mailbox meanwhile.
pub async fn follow(
    jobs: Arc<Jobs>,
    hosted: Arc<Hosted>,
    mut events: mpsc::UnboundedReceiver<(Move, MoveEvent)>,
) -> Result<()> {
    let mut transit = Transit::default();
    while let Some((moving, event)) = events.recv().await {
        match event {
            MoveEvent::Step(step) => take_step(&jobs, &hosted, &mut transit, moving, step),
            MoveEvent::Arrived(copy) => _ = transit.dormant.insert(moving.number, *copy),
        }
    }
    Ok(())
}

fn take_step(
    jobs: &Arc<Jobs>,
    hosted: &Arc<Hosted>,
    transit: &mut Transit,
    moving: Move,
    step: Step,
) {
    let id = ActorId(moving.actor);
    if step == Step::Freeze {
        let (steps, watch) = watch::channel(step);
        transit.frozen.insert(moving.number, steps);
        let withdrawn = hosted.job.withdraw(id);
        return hosted.spawn(depart(jobs.clone(), hosted.clone(), moving, withdrawn, watch));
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
            supply::expect_no_parts(hosted);
            hosted.install(id, restored);
            timing.pause_ms += millis(offered.elapsed());
            note_arrival(jobs, timing);
        }
        None if step == Step::Wake => {
            stopping::fail(&jobs.cluster, hosted.epoch, "a moved actor is missing".into())
        }
        unwanted => unwanted.into_iter().for_each(|copy| jobs.cluster.discard(copy)),
    }
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

fn note_arrival(jobs: &Jobs, timing: MoveTiming) {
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
    let mut arrivals = lock(&jobs.arrivals);
    if arrivals.len() == ARRIVALS_SHOWN {
        arrivals.pop_front();
    }
    arrivals.push_back(timing);
}

/// Holds the frozen copy until the log has committed or aborted the move.
async fn depart(
    jobs: Arc<Jobs>,
    hosted: Arc<Hosted>,
    moving: Move,
    withdrawn: oneshot::Receiver<Withdrawn>,
    mut steps: watch::Receiver<Step>,
) -> Result<()> {
    let (id, mut copy) = (ActorId(moving.actor), withdrawn.await?);
    let (frozen, owned) = (Instant::now(), hosted.clone());
    let save = move || copy.save().map(|saved| (copy, owned.chunks(id, saved)));
    let (copy, chunks) = jobs.cluster.offload(save).await??;
    let present = chunks.iter().enumerate().filter(|(at, it)| *at == 0 || !it.is_absent());
    let (digests, encode) = (present.map(|(_, it)| it.digest).collect(), frozen.elapsed());
    let offer = Offer { moving, chunks: digests, encode, frozen: encode };

    let mut watch = steps.clone();
    let conclude = async {
        let handed = timeout(TRANSFER_TIMEOUT, hand_over(&jobs, offer, frozen, &mut watch)).await;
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
            _ = jobs.cluster.propose(verdict.clone()).await;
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
        jobs.cluster.discard((copy, chunks));
    }
    Ok(())
}

async fn hand_over(
    jobs: &Arc<Jobs>,
    offer: Offer,
    frozen: Instant,
    steps: &mut watch::Receiver<Step>,
) -> Result<()> {
    for attempt in 1.. {
        let request = Offer { frozen: frozen.elapsed(), ..offer.clone() };
        match jobs.cluster.call(offer.moving.target, request).await {
            Ok(()) => break,
            Err(error) if attempt == OFFERS => return Err(error),
            Err(_) => sleep(TICK * attempt).await,
        }
    }
    jobs.with_router(|router, _| router.handle_restored(&offer.moving));
    steps.wait_for(|step| *step == Step::Commit).await?;
    Ok(())
}

/// Fetches and restores an offered actor, and keeps it dormant.
pub async fn arrive(jobs: &Arc<Jobs>, offer: Offer) -> Result<()> {
    let (offered, moving) = (Instant::now(), offer.moving);
    let recorded = jobs.cluster.until(|state| state.version >= moving.number);
    timeout(CALL_TIMEOUT, recorded).await.context("the target is behind the log")?;
    let state = jobs.caught_up().await;
    ensure!(state.is_open(&moving) && moving.target == jobs.cluster.id, "the move is over");
    let hosted = jobs.get(moving.program).context("the program is over")?;

    let started = Instant::now();
    let chunks = jobs.store.fetch(&offer.chunks, &[moving.source]).await?;
    let (send, bytes) = (started.elapsed(), chunks.iter().map(|it| it.bytes.len() as u64).sum());
    let restored = hosted.restore(ActorId(moving.actor), chunks).await?;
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
    jobs.with_router(|router, _| {
        ensure!(router.is_open(&moving), "the move is over");
        // Under the lock, so that it comes before the step that ends the move.
        _ = hosted
            .moves
            .send((moving, MoveEvent::Arrived(Box::new(Dormant { restored, offered, timing }))));
        Ok(())
    })
}
