//! Input to a program and output from it, the same for a run and for a deployed program.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rete_protocol::feeders::Retention;
use rete_protocol::offsets::Advance;
use rete_protocol::replicas::StoredFeed;
use rete_protocol::state::{Batch, MeshState, Program, Refusal};
use tokio::time::sleep;

use super::ingest;
use super::messages::ReadOutput;
use super::part::Jobs;
use super::saved_output::saved_reports;
use super::target::{Target, busy, stopped, within};
use crate::api::{
    ApiError, Excerpt, Feeds, Reading, Reports, allowance, is_loopback_url, shares_machine,
};

const RETRY_AFTER: Duration = Duration::from_millis(20);

/// What a subscription has to say of its feeds.
#[derive(Default)]
pub struct Intake {
    /// The wall time that they are to have come at.
    pub arrived: Option<i64>,
    pub fingerprints: Vec<u64>,
    pub advance: Option<Advance>,
}

/// Fails while so much output waits for a sink that the program takes no input.
pub fn check_outbox(program: &Program) -> Result<(), ApiError> {
    program.outbox.overflow.into_iter().try_for_each(|limit| {
        Err(ApiError::Busy(format!(
            "program `{}` takes no input, as {} MiB of its output wait for a sink; `rete status` shows which, and why",
            program.config.name,
            limit >> 20
        )))
    })
}

impl Jobs {
    /// Stores feeds; repeats are ignored. Gives how many feeds the program has had from all
    /// senders, up to these at least.
    pub async fn feed(self: &Arc<Self>, target: Target<'_>, feeds: Feeds) -> Result<u64, ApiError> {
        let (cluster, ticket) = (&self.cluster, feeds.ticket);
        let limit = allowance(feeds.feeds.iter().map(Bytes::len).sum());
        let work = async {
            let mut found = target.resolve(cluster).await?;
            if found.config.ticket != ticket {
                cluster.catch_up().await.map_err(busy)?;
                found = target.resolve(cluster).await?;
            }
            if found.config.deployed && found.config.ticket == ticket && found.failure.is_none() {
                let checked =
                    ingest::check_small(self, &found, feeds.feeds.clone()).await.map_err(busy)?;
                let has_records = checked.map_err(|cause| ApiError::Input(cause.to_string()))?;
                // Deploying sends a feed without records, and may be what mends the sink.
                if has_records {
                    check_outbox(&found)?;
                }
            }
            self.store_for(Retention::Long, &found, feeds, Intake::default()).await
        };
        within(&self.store, limit, work).await
    }

    /// The same for feeds that are known to be sound. It says for how long a repeat must be known, and what they
    /// have taken from brokers.
    pub async fn store_for(
        self: &Arc<Self>,
        retention: Retention,
        found: &Program,
        feeds: Feeds,
        Intake { arrived, fingerprints, advance }: Intake,
    ) -> Result<u64, ApiError> {
        let (cluster, Feeds { ticket, feeder, first, feeds, bookmark_update, posting }) =
            (&self.cluster, feeds);
        let (program, next) = (found.epoch.program, first.saturating_add(feeds.len() as u64));
        let arrived = arrived.unwrap_or_else(&cluster.setup.wall_clock);
        let batch = Batch {
            program,
            ticket,
            feeder: Some(feeder),
            retention: Some(retention),
            first,
            arrived,
            feeds: feeds.into_iter().map(StoredFeed::Inline).collect(),
            fingerprints,
            advance,
            bookmark_update,
        };
        ingest::store(self, found, batch, posting).await.map_err(busy)?.map_err(|it| match it {
            Refusal::Invalid(_) => ApiError::Input(it.to_string()),
            Refusal::Backlog | Refusal::Fenced | Refusal::Changing | Refusal::TooManyFeeders => {
                ApiError::Busy(it.to_string())
            }
            Refusal::Changed => ApiError::Outdated(it.to_string()),
            Refusal::Stopped(stop) => stopped(found, &stop),
            _ => ApiError::Failed(it.to_string()),
        })?;
        let end = cluster.until_fed(program, |input| input.end_for(feeder, next)).await;
        end.ok_or_else(|| ApiError::Failed(Refusal::NoProgram.to_string()))
    }

    /// The reports after the reader's cursor, or none if none comes soon.
    pub async fn reports(
        &self,
        target: Target<'_>,
        mut reading: Reading,
    ) -> Result<Reports, ApiError> {
        let (cluster, before, patience) = (&self.cluster, self.cluster.state(), reading.patience());
        // The client must hear of a newcomer at once, as it may soon be the only peer left.
        let has_newcomer = |state: &MeshState| {
            state.members.iter().any(|member| before.member(member.profile.id).is_none())
        };
        let work = async {
            loop {
                let program = target.resolve(cluster).await?;
                let read = tokio::select! {
                    biased;
                    () = cluster.until(has_newcomer), if !reading.at_once => {
                        reading.at_once = true;
                        None
                    }
                    read = self.read(&program, reading) => read?,
                };
                if let Some(excerpt) = read {
                    return Ok((program, excerpt));
                }
            }
        };
        let (program, excerpt) = within(&self.store, patience, work).await?;
        if excerpt.reports.is_empty() {
            cluster.check_majority().map_err(busy)?;
        }
        // The loopback of another machine is of no use to the client.
        let (state, here) = (cluster.state(), &cluster.profile().address);
        let live = state.members.iter().filter(|it| it.alive).map(|it| &it.profile);
        let endpoints = live
            .filter(|it| !is_loopback_url(&it.http) || shares_machine(here, &it.address))
            .map(|it| it.http.clone());
        let holder = program.peer_of(Program::OUTPUT).and_then(|id| state.member(id));
        let (program, holder) = (program.epoch.program, holder.map(|it| it.profile.http.clone()));
        Ok(Reports { program, excerpt, endpoints: endpoints.collect(), holder })
    }

    /// None if it is worth trying again.
    async fn read(
        &self,
        program: &Arc<Program>,
        reading: Reading,
    ) -> Result<Option<Excerpt>, ApiError> {
        let cluster = &self.cluster;
        if let Some(stop) = &program.failure {
            let excerpt = saved_reports(&self.store, program, &reading).await.ok().flatten();
            let has_news =
                |it: &Excerpt| !it.reports.is_empty() || !reading.cursor().has_passed(&it.end);
            return excerpt.filter(has_news).map(Some).ok_or_else(|| stopped(program, stop));
        }
        let holder = program.actors[Program::OUTPUT as usize].peer;
        let is_over = |state: &MeshState| {
            state.running(program.epoch).and_then(|it| it.peer_of(Program::OUTPUT)) != Some(holder)
        };
        tokio::select! {
            biased;
            () = cluster.until(is_over) => {}
            response = cluster.call(holder, ReadOutput(program.epoch, reading)) => match response {
                Ok(excerpt) => return Ok(Some(excerpt)),
                Err(_) => sleep(RETRY_AFTER).await,
            },
        }
        Ok(None)
    }
}
