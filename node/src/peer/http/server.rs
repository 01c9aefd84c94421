//! The parts of a peer, as the routes and the simulator call them.

use std::sync::Arc;

use rete_dataflow::Spec;
use rete_protocol::balance::Reshard;
use rete_protocol::frame::from_cbor;
use rete_protocol::replicas::{Holders, StoredFeed};
use rete_protocol::state::{Command, MeshState, Program, ProgramConfig};
use rete_protocol::{Epoch, MemberId};

use crate::api::{ApiError, Deployed, Feeds, POLL, Reading, Reports, Status};
use crate::peer::cluster::Cluster;
use crate::peer::connectors;
use crate::peer::jobs::target::{Target, busy, within};
use crate::peer::jobs::{self, Jobs};
use crate::peer::monitor::{self, Monitor};
use crate::peer::store::Store;

/// A peer as its clients see it.
#[derive(Clone)]
pub struct HttpServer {
    pub(super) cluster: Arc<Cluster>,
    pub(super) store: Arc<Store>,
    pub(super) jobs: Arc<Jobs>,
    pub(super) monitor: Monitor,
}

pub(super) fn spec_of(config: &ProgramConfig) -> Result<Spec, ApiError> {
    from_cbor(&config.spec).map_err(|it| ApiError::Failed(it.to_string()))
}

impl HttpServer {
    pub(in crate::peer) fn new(jobs: Arc<Jobs>, monitor: Monitor) -> Self {
        Self { cluster: jobs.cluster.clone(), store: jobs.store.clone(), jobs, monitor }
    }

    /// Stores feeds; repeats are ignored. Gives how many feeds the program has had from all senders, up to these at least.
    pub async fn feed(&self, target: Target<'_>, feeds: Feeds) -> Result<u64, ApiError> {
        self.jobs.feed(target, feeds).await
    }

    /// The reports after the reader's cursor, or none if none comes soon.
    pub async fn reports(&self, target: Target<'_>, reading: Reading) -> Result<Reports, ApiError> {
        self.jobs.reports(target, reading).await
    }

    /// The mesh as this peer sees it, after it has asked how each program fares.
    pub async fn fresh_status(&self) -> Status {
        monitor::fresh_status(&self.jobs).await
    }

    /// The mesh as this peer sees it.
    pub fn status(&self) -> Status {
        monitor::status(&self.jobs)
    }

    /// The mesh as far as this peer has applied the log.
    pub fn state(&self) -> Arc<MeshState> {
        self.cluster.state()
    }

    /// Whether this peer takes itself for the leader.
    pub fn leads(&self) -> bool {
        self.cluster.leader() == Some(self.cluster.id)
    }

    /// Who votes, as far as this peer knows.
    pub fn voters(&self) -> Vec<MemberId> {
        self.cluster.voters()
    }

    /// The actors that may run on this peer now.
    pub fn live_actors(&self) -> Vec<(Epoch, u32)> {
        self.jobs.live_actors().into_iter().map(|(epoch, actor, _)| (epoch, actor)).collect()
    }

    /// A feed of a deployed program with its time of arrival, as long as this peer has it.
    pub fn stored(&self, name: &str, number: u64) -> Option<(i64, bytes::Bytes)> {
        let id = Target::Deployed(name).find(&self.cluster.state())?.epoch.program;
        match self.cluster.applied.read(|replicated| replicated.input(id)?.get(number).cloned())? {
            (arrived, StoredFeed::Inline(bytes)) => Some((arrived, bytes)),
            (arrived, StoredFeed::Beside(blob)) => {
                Some((arrived, self.store.feeds.whole(id, &blob)?.bytes.clone()))
            }
        }
    }

    /// The holders of each feed and each part of a checkpoint that lies beside the log.
    pub fn holders(&self) -> Vec<Holders> {
        self.cluster.applied.read(|replicated| replicated.holders().cloned().collect())
    }

    /// Splits or merges shards, as the balancer would.
    pub async fn reshard(&self, reshard: Reshard) -> Result<(), ApiError> {
        jobs::reshard(&self.jobs, &reshard).await.map_err(busy)
    }

    /// The rules and options of a deployed program.
    pub async fn describe(&self, name: &str) -> Result<Deployed, ApiError> {
        let work = async {
            self.cluster.catch_up().await.map_err(busy)?;
            let program = self.find(Target::Deployed(name)).await?;
            let spec = spec_of(&program.config)?;
            let (feeds, bookmarks) = self.cluster.applied.read(|replicated| {
                let input = replicated.input(program.epoch.program);
                let bookmarks = input.iter().flat_map(|input| input.bookmarks().iter());
                let bookmarks = bookmarks.map(|(feeder, it)| (feeder, it.clone())).collect();
                (input.map_or(0, |input| input.end()), bookmarks)
            });
            let (ticket, delivery) = (program.config.ticket, program.config.delivery);
            let connectors = connectors::settings(&program).into();
            Ok(Deployed { ticket, spec, delivery, connectors, feeds, bookmarks })
        };
        within(&self.store, 2 * POLL, work).await
    }

    /// Stops a program and forgets it, with its facts and its output.
    pub async fn remove(&self, target: Target<'_>) -> Result<(), ApiError> {
        let cluster = &self.cluster;
        let work = async {
            cluster.catch_up().await.map_err(busy)?;
            if let Some(id) = target.find(&cluster.state()).map(|program| program.epoch.program) {
                _ = cluster.propose(Command::Remove(id)).await.map_err(busy)?;
                cluster.until(|state| !state.programs.contains_key(&id)).await;
            }
            Ok(())
        };
        within(&self.store, 2 * POLL, work).await
    }

    pub(super) async fn find(&self, target: Target<'_>) -> Result<Arc<Program>, ApiError> {
        target.resolve(&self.cluster).await
    }
}
