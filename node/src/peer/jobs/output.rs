//! Serves the output of the programs whose output actor is here.

use anyhow::{Context, Result, bail};
use rete_dataflow::{ActorId, Summary};
use rete_protocol::Epoch;
use rete_protocol::state::{MeshState, Program};

use super::part::Jobs;
use super::saved_output::excerpt;
use crate::api::{Cursor, Excerpt, Reading};

/// What follows a reader's cursor, or nothing if nothing comes soon.
pub async fn read(jobs: &Jobs, epoch: Epoch, reading: &Reading) -> Result<Excerpt> {
    jobs.leases.renew(epoch.program);
    let (cluster, hosted) = (&jobs.cluster, jobs.of(epoch)?);
    let is_here = |state: &MeshState| {
        state.running(epoch).and_then(|it| it.peer_of(Program::OUTPUT)) == Some(cluster.id)
    };
    let contents = tokio::select! {
        biased;
        () = cluster.until(|state| !is_here(state)) => bail!("the output is on another peer"),
        contents = hosted.journal.read(reading, !hosted.started_as.config.deployed) => contents,
    };
    let program = cluster.state().programs.get(&epoch.program).cloned().context("it has gone")?;
    excerpt(&jobs.store, &program, &contents, reading).await
}

/// Where the output ends, and how the program fares.
pub fn summary(jobs: &Jobs, epoch: Epoch) -> Result<(Cursor, Summary)> {
    let hosted = jobs.of(epoch).ok().filter(|it| it.job.metrics(ActorId::OUTPUT).is_some());
    Ok(hosted.context("the output is not here")?.journal.summary())
}
