//! Starts the tasks that host programs, and serves their messages.

use std::sync::Arc;

use anyhow::Result;
use tokio::task::JoinSet;

use super::messages::{
    Conclude, Ingest, Inspect, ListParts, Offer, ReadLoad, ReadOutput, ReadSummary, TakeCheckpoint,
};
use super::part::Jobs;
use super::{
    checkpoint, following, ingest, inspection, leases, lifecycle, links, measuring, moving, output,
};
use crate::peer::store::Store;

/// Jobs that follow the log from now on.
pub fn start(store: &Arc<Store>, tasks: &mut JoinSet<()>) -> Result<Arc<Jobs>> {
    let (jobs, rpc) = (&Arc::new(Jobs::new(store)), &store.cluster.rpc);
    rpc.serve(jobs, async |it: Arc<Jobs>, _, ReadLoad| Ok(measuring::load(&it)));
    rpc.serve(jobs, async |it: Arc<Jobs>, _, offer: Offer| moving::arrive(&it, offer).await);
    rpc.serve(jobs, async |it: Arc<Jobs>, _, ListParts(epoch, barrier)| {
        Ok(it.of(epoch)?.parts.at(barrier).await)
    });
    rpc.serve(jobs, async |it: Arc<Jobs>, _, TakeCheckpoint(epoch)| {
        checkpoint::take(&it, epoch).await
    });
    rpc.serve(jobs, async |it: Arc<Jobs>, _, Ingest(batch, follows)| {
        ingest::ingest(&it, batch, follows).await
    });
    rpc.serve(jobs, async |it: Arc<Jobs>, _, ReadOutput(epoch, reading)| {
        output::read(&it, epoch, &reading).await
    });
    rpc.serve(jobs, async |it: Arc<Jobs>, _, ReadSummary(epoch)| output::summary(&it, epoch));
    rpc.serve(jobs, async |it: Arc<Jobs>, _, Conclude(epoch, stop)| {
        lifecycle::conclude(&it, epoch, stop).await
    });
    rpc.serve(jobs, async |it: Arc<Jobs>, _, Inspect(program, inquiry)| {
        inspection::answer(&it, program, inquiry).await
    });
    links::accept(jobs)?;
    tasks.spawn(links::run(jobs.clone()));
    tasks.spawn(links::run_timer(jobs.clone()));
    tasks.spawn(following::follow_state(jobs.clone()));
    tasks.spawn(follow_input(jobs.clone()));
    tasks.spawn(jobs.histories.clone().keep());
    tasks.spawn(jobs.summaries.clone().sum_up_stopped());
    tasks.spawn(leases::remove_abandoned(jobs.cluster.clone(), jobs.leases.clone()));
    Ok(jobs.clone())
}

/// Wakes the actors that wait for input whenever some may have come.
async fn follow_input(jobs: Arc<Jobs>) {
    let mut fed = jobs.cluster.applied.fed.subscribe();
    loop {
        tokio::select! {
            biased;
            _ = fed.changed() => jobs.histories.follow(),
            () = jobs.store.new_parts() => {}
        }
        jobs.wake_wanting();
    }
}
