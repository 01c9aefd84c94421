//! What a deployed program needs besides its actors: changes of rules, and an orderly end.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use rete_dataflow::{ActorId, Barrier, Ending, carry_over_and_fill};
use rete_protocol::Epoch;
use rete_protocol::state::{Change, Checkpoint, Command, Consent, MeshState, Program, Stop};
use tokio::time::sleep;

use super::host::{self, Hosted};
use super::rerun::{self, Deadlines};
use super::{blob_store, checkpoint, history};
use crate::peer::api::Cursor;
use crate::peer::{Peer, TICK};

/// What stands before the summary of a change that was not made: because it was only to be described,
/// or because it would have lost something.
pub const PREVIEWED: &str = "it was a dry run";
pub const DECLINED: &str = "it would lose something";

/// When the program has ended by itself, keeps its last output and has the log stop it, so that it
/// holds no memory and no recovery runs its last step again.
pub async fn record_end(peer: Arc<Peer>, hosted: Arc<Hosted>) -> Result<()> {
    loop {
        let (reason, by_rules) = match hosted.journal.ending().await? {
            Ending::Done | Ending::Halted => ("a rule called `halt`".into(), true),
            Ending::Overrun(why) => (why, true),
            Ending::Broken(why) => (why, false),
        };
        // The output may have moved on since.
        if hosted.job.metrics(ActorId::OUTPUT).is_some() {
            _ = stop_with_output(&peer, &hosted, Stop { reason, by_rules }).await;
        }
        sleep(TICK).await;
    }
}

/// The same for a program that is stopped from outside, so that its sinks get all that it has put out.
/// Does nothing if the output has not begun here, as then the checkpoint has all there is.
pub async fn conclude(peer: &Arc<Peer>, epoch: Epoch, stop: Stop) -> Result<()> {
    let state = peer.follow_log();
    let program = state.running(epoch).filter(|it| it.has_output_on(peer.id));
    let hosted =
        peer.hosting.get(epoch.program).filter(|it| it.epoch == epoch && program.is_some());
    let hosted = hosted.context("the output is not here")?;
    hosted.job.stop();
    if hosted.journal.end() == Cursor::default() {
        return Ok(());
    }
    stop_with_output(peer, &hosted, stop).await
}

async fn stop_with_output(peer: &Arc<Peer>, hosted: &Hosted, stop: Stop) -> Result<()> {
    let parts = vec![Vec::new(), hosted.chunks(peer, ActorId::OUTPUT, Vec::new())];
    let barrier = Barrier { number: u64::MAX, feeds: u64::MAX, drained: true };
    let last = checkpoint::replicate_own(peer, hosted.epoch, barrier, &parts).await?;
    Ok(peer.propose(Command::Fail(hosted.epoch, stop, Some(last))).await??)
}

/// While the output is here, carries out a change of rules once a checkpoint covers all the input.
pub async fn change_rules(peer: Arc<Peer>, hosted: Arc<Hosted>) -> Result<()> {
    let id = hosted.epoch.program;
    loop {
        let is_ready = |state: &MeshState| {
            let program = state.running(hosted.epoch).filter(|it| it.has_output_on(peer.id));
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
                        .propose(Command::Replace(hosted.epoch, change.config.ticket, result))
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
        (hosted.plan(peer).await?, blob_store::likely_holders(peer, program), Vec::new());
    for part in &safe.parts {
        // What follows an actor's own state is the journal, which stays as it is.
        let (own, journal) = part.split_at(part.len().min(1));
        let own = blob_store::fetch(peer, own, &holders).await?.into_iter();
        saved.push(Vec::from_iter(own.chain(journal.iter().copied().map(blob_store::absent))));
    }
    history::keep_plan(peer, program, &old);
    let (_, past) = history::recall(peer, hosted.epoch.program).await?;
    let (owned, change) = (peer.clone(), change.clone());
    let convert = move |deadlines: Deadlines| {
        let new = host::compile(&change.config, &change.actors, u64::MAX)?;
        let own: Option<Vec<_>> = saved.iter().map(|part| Some(&*part.first()?.bytes)).collect();
        let all = past
            .earlier
            .iter()
            .filter_map(|it| Some((it.plan.as_ref()?, it)))
            .chain([(&old, &past)]);
        let histories = Vec::from_iter(all.map(|(plan, past)| deadlines.history(plan, past)));
        let carried = carry_over_and_fill(&histories, &own.context("a part is empty")?, &new)
            .map_err(|why| anyhow!(why))?;
        let summary = carried.summary.trim_end();
        match change.consent {
            Consent::DryRun if carried.loses => {
                bail!("{PREVIEWED}, but only with --force\n{summary}")
            }
            Consent::DryRun => bail!("{PREVIEWED}\n{summary}"),
            Consent::Lossless if carried.loses => bail!("{DECLINED}\n{summary}"),
            Consent::Lossless | Consent::Force => {}
        }
        let mut parts: Vec<_> =
            carried.parts.into_iter().map(|it| vec![owned.hosting.blobs.put(it.into())]).collect();
        let output = Program::OUTPUT as usize;
        parts[output].extend_from_slice(&saved[output][1..]);
        anyhow::Ok((parts, carried.summary))
    };
    let (parts, summary) = match rerun::offload(peer, convert).await.flatten() {
        Ok(converted) => converted,
        Err(error) => return Ok(Err(format!("{error:#}"))),
    };
    let barrier = Barrier { number: safe.number + 1, feeds: safe.feeds, drained: true };
    Ok(Ok((checkpoint::replicate_own(peer, hosted.epoch, barrier, &parts).await?, summary)))
}
