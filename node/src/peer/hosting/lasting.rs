//! What a deployed program needs besides its actors: idle time, changes of rules, and an orderly end.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rete_protocol::state::{Batch, Change, Checkpoint, Command, MeshState, Program, Stop};
use rete_rules::{ActorId, Barrier, Ending, Feed, Idle, Message, Stage};
use tokio::time::{Instant, sleep, timeout};

use super::host::{self, Hosted};
use super::{checkpoint, shelf};
use crate::peer::{Peer, TICK};

/// A member that has been silent for this long may be holding up a feeder.
const SUSPECT_AFTER: Duration = Duration::from_secs(2);

/// An idle clock moves in steps of a fifth of `--idle`, and at most this.
const LONGEST_IDLE_STEP: Duration = Duration::from_secs(1);

/// While the gate is here and no input comes, puts the passing of time in the log.
pub async fn count_idleness(peer: Arc<Peer>, hosted: Arc<Hosted>) -> Result<()> {
    let Some(idle) = hosted.plan(&peer).await?.spec().idle else { return Ok(()) };
    let (idle, id) = (Duration::from_nanos(idle as u64), hosted.epoch.program);
    let step = (idle / 5).min(LONGEST_IDLE_STEP).saturating_sub(TICK / 2);
    // How the mesh last looked, since when, and how much of that time the log has.
    let (mut seen, mut since, mut counted) = (None, Instant::now(), Duration::ZERO);
    loop {
        let before = Instant::now();
        peer.tick_within(idle.max(TICK / 5)).await;
        let (state, end) =
            peer.ledger.read(|it| (it.mesh.clone(), it.input(id).map_or(0, |input| input.end())));
        let gauge = hosted.job.meter(ActorId::GATE).map(|meter| meter.gauge);
        let waits = gauge.is_some_and(|it| {
            it.has_clock && it.is_settled && it.position.drained && it.position.feeds == end
        });
        let alive: Vec<_> =
            state.members.iter().filter(|it| it.alive).map(|it| it.profile.id).collect();
        let is_well = before.elapsed() < SUSPECT_AFTER
            && alive.iter().all(|&id| peer.membership.silence(id) < SUSPECT_AFTER)
            && state.running(hosted.epoch).is_some_and(|program| {
                // What a broker holds for a subscription that is down would all be late.
                program.change.is_none()
                    && peer.leader().is_some_and(|it| program.connectors.are_heard_by(it))
            });
        let mut now =
            peer.leader().filter(|_| is_well && gauge.is_some()).map(|leader| (leader, alive, end));
        if now.is_none() || now != seen || (!waits && counted.is_zero()) {
            (since, counted) = (Instant::now(), Duration::ZERO);
        } else if waits && since.elapsed() >= idle.max(counted + step) {
            let passed = since.elapsed();
            let idle = Some(Idle { nanos: (passed - counted).as_nanos() as i64, feed: end });
            let feeds = vec![
                Message::Feed(Feed { stage: Stage::Stream, idle, ..Feed::default() })
                    .encode()
                    .into(),
            ];
            let ticket = hosted.started_as.order.ticket;
            let batch = Batch {
                program: id,
                ticket,
                feeder: None,
                first: end,
                arrived: 0,
                feeds,
                marks: Vec::new(),
            };
            let logged = async {
                peer.propose(Command::Feed(batch)).await.ok()?.ok()?;
                peer.until_fed(id, |input| (input.end() > end).then_some(())).await
            };
            let is_logged = timeout(SUSPECT_AFTER, logged).await.is_ok_and(|it| it.is_some());
            now = now.filter(|_| is_logged).map(|(leader, alive, end)| (leader, alive, end + 1));
            counted = passed;
        }
        seen = now;
    }
}

/// When the program has ended by itself, keeps its last output and has the log stop it, so that it
/// holds no memory and no recovery runs its last step again.
pub async fn record_end(peer: Arc<Peer>, hosted: Arc<Hosted>) -> Result<()> {
    loop {
        let (reason, by_rules) = match hosted.journal.ending().await? {
            Ending::Done | Ending::Halted => ("a rule called `halt`".into(), true),
            Ending::Overrun(why) => (why, true),
            Ending::Broken(why) => (why, false),
        };
        let parts = vec![Vec::new(), hosted.pieces(&peer, ActorId::OUTPUT, Vec::new())];
        let barrier = Barrier { number: u64::MAX, feeds: u64::MAX, drained: true };
        // The output may have moved on since.
        if hosted.job.meter(ActorId::OUTPUT).is_some()
            && let Ok(last) = checkpoint::spread_own(&peer, hosted.epoch, barrier, &parts).await
        {
            _ = peer
                .propose(Command::Fail(hosted.epoch, Stop { reason, by_rules }, Some(last)))
                .await;
        }
        sleep(TICK).await;
    }
}

/// While the output is here, carries out a change of rules once a checkpoint covers all the input.
pub async fn change_rules(peer: Arc<Peer>, hosted: Arc<Hosted>) -> Result<()> {
    let id = hosted.epoch.program;
    loop {
        let is_ready = |state: &MeshState| {
            let program = state
                .running(hosted.epoch)
                .filter(|it| it.peer_of(Program::OUTPUT) == Some(peer.id));
            program.is_some_and(|program| program.change_is_ready())
        };
        peer.until(is_ready).await;
        let state = peer.state();
        if let Some(program) = state.programs.get(&id).filter(|_| is_ready(&state))
            && let (Some(change), Some(safe)) = (&program.change, &program.checkpoint)
        {
            match carry_over(&peer, &hosted, program, change, safe).await {
                Ok(result) => {
                    _ = peer
                        .propose(Command::Replace(hosted.epoch, change.order.ticket, result))
                        .await
                }
                Err(error) => tracing::debug!("cannot change the rules yet: {error:#}"),
            }
        }
        sleep(TICK).await;
    }
}

/// The inner error is for the user, and leaves the program as it is.
async fn carry_over(
    peer: &Arc<Peer>,
    hosted: &Hosted,
    program: &Program,
    change: &Change,
    safe: &Checkpoint,
) -> Result<Result<(Checkpoint, String), String>> {
    let (old, holders, mut saved) =
        (hosted.plan(peer).await?, shelf::likely_holders(peer, program), Vec::new());
    for part in &safe.parts {
        saved.push(shelf::fetch(peer, part, &holders).await?);
    }
    let (owned, change) = (peer.clone(), change.clone());
    let convert = move || {
        let new = host::compile(&change.order, &change.actors, u64::MAX)?;
        let own: Option<Vec<_>> = saved.iter().map(|part| Some(&*part.first()?.bytes)).collect();
        let carried = rete_rules::carry_over(&old, &own.context("a part is empty")?, &new)
            .map_err(|why| anyhow!(why))?;
        let mut parts: Vec<_> =
            carried.parts.into_iter().map(|it| vec![owned.hosting.shelf.put(it.into())]).collect();
        let output = Program::OUTPUT as usize;
        parts[output].extend_from_slice(&saved[output][1..]);
        anyhow::Ok((parts, carried.summary))
    };
    let (parts, summary) = match peer.offload(convert).await.flatten() {
        Ok(converted) => converted,
        Err(error) => return Ok(Err(format!("{error:#}"))),
    };
    let barrier = Barrier { number: safe.number + 1, feeds: safe.feeds, drained: true };
    Ok(Ok((checkpoint::spread_own(peer, hosted.epoch, barrier, &parts).await?, summary)))
}
