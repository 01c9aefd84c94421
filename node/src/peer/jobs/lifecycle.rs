//! What a deployed program needs besides its actors: changes of rules, and an orderly end.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use rete_dataflow::{ActorId, Ending, carry_over_and_fill};
use rete_protocol::Epoch;
use rete_protocol::frame::to_cbor;
use rete_protocol::state::{Change, Checkpoint, Command, Consent, MeshState, Part, Program, Stop};
use tokio::time::sleep;

use super::hosted::Hosted;
use super::part::Jobs;
use super::rerun::{self, Deadlines, Past};
use super::{checkpoint, planning, saved};
use crate::api::Cursor;
use crate::peer::cluster::TICK;

/// What stands before the summary of a change that was not made: because it was only to be described,
/// or because it would have lost something.
pub const PREVIEWED: &str = "it was a dry run";
pub const DECLINED: &str = "it would lose something";

/// When the program has ended by itself, keeps its last output and has the log stop it, so that it
/// holds no memory and no recovery runs its last step again.
pub async fn record_end(jobs: Arc<Jobs>, hosted: Arc<Hosted>) -> Result<()> {
    loop {
        let (reason, by_rules) = match hosted.journal.ending().await? {
            Ending::Done | Ending::Halted => ("a rule called `halt`".into(), true),
            Ending::Overrun(why) => (why, true),
            Ending::Broken(why) => (why, false),
        };
        // The output may have moved on since.
        if hosted.job.metrics(ActorId::OUTPUT).is_some() {
            _ = stop_with_output(&jobs, &hosted, Stop { reason, by_rules }).await;
        }
        sleep(TICK).await;
    }
}

/// The same for a program that is stopped from outside, so that its sinks get all that it has put out.
/// Does nothing if the output has not begun here, as then the checkpoint has all there is.
pub async fn conclude(jobs: &Arc<Jobs>, epoch: Epoch, stop: Stop) -> Result<()> {
    let state = jobs.caught_up().await;
    let program = state.running(epoch).filter(|it| it.has_output_on(jobs.cluster.id));
    let hosted = jobs.get(epoch.program).filter(|it| it.epoch == epoch && program.is_some());
    let hosted = hosted.context("the output is not here")?;
    hosted.job.stop();
    if hosted.journal.end() == Cursor::default() {
        return Ok(());
    }
    stop_with_output(jobs, &hosted, stop).await
}

async fn stop_with_output(jobs: &Arc<Jobs>, hosted: &Hosted, stop: Stop) -> Result<()> {
    let chunks = hosted.chunks(ActorId::OUTPUT, Vec::new());
    let parts = vec![Part::default(), saved::part(&chunks)];
    let last = Checkpoint {
        number: u64::MAX,
        feeds: u64::MAX,
        drained: true,
        parts,
        ..Checkpoint::default()
    };
    let last =
        checkpoint::replicate(&jobs.cluster, hosted.epoch, last, &[jobs.cluster.id; 2]).await?;
    Ok(jobs.cluster.propose(Command::Fail(hosted.epoch, stop, Some(last))).await??)
}

/// While the output is here, carries out a change of rules once a checkpoint covers all the input.
pub async fn change_rules(jobs: Arc<Jobs>, hosted: Arc<Hosted>) -> Result<()> {
    let id = hosted.epoch.program;
    loop {
        let is_ready = |state: &MeshState| {
            let program =
                state.running(hosted.epoch).filter(|it| it.has_output_on(jobs.cluster.id));
            program.is_some_and(|program| program.change_is_ready())
        };
        jobs.cluster.until(is_ready).await;
        let state = jobs.cluster.state();
        if let Some(program) = state.programs.get(&id).filter(|_| is_ready(&state))
            && let (Some(change), Some(safe)) = (&program.change, &program.checkpoint)
        {
            match carry_over(&jobs, &hosted, program, change, safe).await {
                Ok(result) => {
                    _ = jobs
                        .cluster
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
    jobs: &Arc<Jobs>,
    hosted: &Hosted,
    program: &Program,
    change: &Change,
    safe: &Checkpoint,
) -> Result<Result<(Checkpoint, String), String>> {
    let old = planning::plan_at(&hosted.plan().await?, safe)?;
    jobs.histories.keep_plan(program, &old);
    let (_, history) = jobs.histories.recall(hosted.epoch.program)?;
    let mut pasts = Vec::new();
    for earlier in &history.earlier {
        if let Some(plan) = earlier.plan.clone() {
            pasts.extend(Past::fetch(&jobs.store, plan, earlier).await);
        }
    }
    let past = Past::fetch(&jobs.store, old, &history).await?;
    let last = past.bases.last().filter(|it| it.feeds == safe.feeds).cloned();
    let last = last.context("no peer that answers has the checkpoint")?;
    pasts.push(past);
    let (owned, actors, change) = (jobs.clone(), change.actors.clone(), change.clone());
    let convert = move |deadlines: Deadlines| {
        let new = planning::compile(&change.config, &change.actors, u64::MAX)?;
        let histories = Vec::from_iter(pasts.iter().map(|past| deadlines.history(past)));
        let own = Vec::from_iter(last.parts.iter().map(|it| &**it));
        let carried = carry_over_and_fill(&histories, &own, &new).map_err(|why| anyhow!(why))?;
        let summary = carried.summary.trim_end();
        match change.consent {
            Consent::DryRun if carried.loses => {
                bail!("{PREVIEWED}, but only with --force\n{summary}")
            }
            Consent::DryRun => bail!("{PREVIEWED}\n{summary}"),
            Consent::Lossless if carried.loses => bail!("{DECLINED}\n{summary}"),
            Consent::Lossless | Consent::Force => {}
        }
        let parts = carried
            .parts
            .into_iter()
            .zip(0..)
            .map(|(it, id)| saved::chunks(&owned.store.blobs, ActorId(id), it));
        anyhow::Ok((Vec::from_iter(parts), carried.summary, carried.frontier))
    };
    let (chunks, summary, frontier) = match rerun::offload(&jobs.store, convert).await.flatten() {
        Ok(converted) => converted,
        Err(error) => return Ok(Err(format!("{error:#}"))),
    };
    let parts = chunks
        .iter()
        .zip(actors)
        .map(|(it, placed)| Part { shard: placed.shard, ..saved::part(it) });
    let (number, feeds) = (safe.number + 1, safe.feeds);
    let mut first = Checkpoint {
        number,
        feeds,
        drained: true,
        parts: parts.collect(),
        frontier: Some(to_cbor(&frontier).into()),
        ..Checkpoint::default()
    };
    // What follows the output's own state is the journal, which stays as it is.
    let (output, sources) = (Program::OUTPUT as usize, vec![jobs.cluster.id; chunks.len()]);
    first.parts[output].chunks.extend(saved::own(ActorId::OUTPUT, &safe.parts[output].chunks).1);
    Ok(Ok((checkpoint::replicate(&jobs.cluster, hosted.epoch, first, &sources).await?, summary)))
}
