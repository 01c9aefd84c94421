//! Changes the rules of a deployed program.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use rete_dataflow::{ActorId, Carried, carry_over_and_fill, carry_over_paged};
use rete_protocol::frame::to_cbor;
use rete_protocol::state::{Change, Checkpoint, Command, Consent, MeshState, Part, Program};
use tokio::time::sleep;

use super::hosted::Hosted;
use super::part::Jobs;
use super::rerun::{self, Deadlines, Past};
use super::{checkpoint, planning, saved};
use crate::peer::cluster::TICK;
use crate::peer::store::messages::Pace;

/// What stands before the summary of a change that was not made: because it was only to be described,
/// or because it would have lost something.
pub const PREVIEWED: &str = "it was a dry run";
pub const DECLINED: &str = "it would lose something";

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
    let last = past.bases.last().filter(|it| it.0.feeds == safe.feeds).cloned();
    let (last, pager) = last.context("no peer that answers has the checkpoint")?;
    pasts.push(past);
    let (owned, actors, change) = (jobs.clone(), change.actors.clone(), change.clone());
    let (id, own_pager) = (hosted.epoch.program, pager.clone());
    let convert = move |deadlines: Deadlines| {
        let new = planning::compile(&change.config, &change.actors, u64::MAX)?;
        // Each new part with the peer that has it, and its chunks if that is this one.
        let mut made = BTreeMap::new();
        let mut keep = |actor: ActorId, bytes| {
            let part = match own_pager.as_ref().filter(|_| actor != ActorId::OUTPUT) {
                Some(pager) => {
                    (pager.stash(id, actor, bytes).map_err(|it| format!("{it:#}"))?, None)
                }
                None => {
                    let chunks = saved::chunks(&owned.store.blobs, actor, bytes);
                    ((saved::part(&chunks), owned.cluster.id), Some(chunks))
                }
            };
            made.insert(actor, part);
            Ok(())
        };
        let approve = |carried: &Carried| approve(change.consent, carried);
        let carried = deadlines.with(&pasts, |histories| {
            if let Some(paged) = histories.last().and_then(|it| it.bases.last()?.paged) {
                return carry_over_paged((&last.plan, paged), &new, approve, keep);
            }
            let own = Vec::from_iter(last.parts.iter().map(|it| &**it));
            let mut carried = carry_over_and_fill(histories, &own, &new)?;
            approve(&carried)?;
            carried.parts.drain(..).zip(0..).try_for_each(|(it, id)| keep(ActorId(id), it))?;
            Ok(carried)
        });
        anyhow::Ok((made, carried.map_err(anyhow::Error::msg)?))
    };
    let (made, Carried { summary, frontier, .. }) =
        match rerun::offload(&jobs.store, convert).await.flatten() {
            Ok(converted) => converted,
            Err(error) => return Ok(Err(format!("{error:#}"))),
        };
    let (parts, sources): (Vec<_>, Vec<_>) = made.values().map(|it| it.0.clone()).unzip();
    let parts =
        parts.into_iter().zip(actors).map(|(it, placed)| Part { shard: placed.shard, ..it });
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
    let output = Program::OUTPUT as usize;
    first.parts[output].chunks.extend(saved::own(ActorId::OUTPUT, &safe.parts[output].chunks).1);
    Ok(Ok((
        checkpoint::replicate(&jobs.cluster, hosted.epoch, first, &sources, Pace::Fast).await?,
        summary,
    )))
}

/// Fails with the summary if the change is not to be made.
fn approve(consent: Consent, carried: &Carried) -> Result<(), String> {
    let summary = carried.summary.trim_end();
    match consent {
        Consent::DryRun if carried.loses => {
            Err(format!("{PREVIEWED}, but only with --force\n{summary}"))
        }
        Consent::DryRun => Err(format!("{PREVIEWED}\n{summary}")),
        Consent::Lossless if carried.loses => Err(format!("{DECLINED}\n{summary}")),
        Consent::Lossless | Consent::Force => Ok(()),
    }
}
