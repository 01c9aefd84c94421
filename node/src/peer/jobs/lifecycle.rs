//! The orderly end of a deployed program.

use std::sync::Arc;

use anyhow::{Context, Result};
use rete_dataflow::{ActorId, Ending};
use rete_protocol::Epoch;
use rete_protocol::state::{Checkpoint, Command, Part, Stop};
use tokio::time::sleep;

use super::hosted::Hosted;
use super::part::Jobs;
use super::{checkpoint, saved};
use crate::api::Cursor;
use crate::peer::cluster::TICK;
use crate::peer::store::messages::Pace;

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
        checkpoint::replicate(&jobs.cluster, hosted.epoch, last, &[jobs.cluster.id; 2], Pace::Fast)
            .await?;
    Ok(jobs.cluster.propose(Command::Fail(hosted.epoch, stop, Some(last))).await??)
}
