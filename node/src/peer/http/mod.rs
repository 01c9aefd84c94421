//! What clients can ask of any peer. The HTTP server keeps nothing for them, so they may change
//! peers at any time and repeat any request.

mod admin;
mod auth;
mod backups;
mod connectors;
mod dead_letters;
mod deploying;
mod events;
mod facts;
mod inspecting;
mod invite;
mod leases;
mod listener;
mod monitoring;
mod output;
mod page;
mod placement;
mod programs;
mod queries;
mod redeploy;
pub mod routes;
mod status;
mod streams;
mod summaries;

use std::sync::Arc;
use std::time::Duration;

use rete_dataflow::Spec;
use rete_protocol::balance::Reshard;
use rete_protocol::frame::from_cbor;
use rete_protocol::replicas::{Holders, StoredFeed};
use rete_protocol::state::{Command, MeshState, Program, ProgramConfig, Stop};
use rete_protocol::{Epoch, MemberId};
use tokio::time::timeout;

use super::Peer;
use crate::api::{ApiError, Deployed, POLL, Status};
pub(super) use leases::{Leases, remove_abandoned};
pub(super) use summaries::{Summaries, sum_up_stopped};

/// How a client names a program.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// A run, by the random number that its client chose.
    Run(u64),
    /// A deployed program, by its name.
    Deployed(&'a str),
}

impl Target<'_> {
    fn find(self, state: &MeshState) -> Option<Arc<Program>> {
        match self {
            Self::Run(ticket) => state.program_of(ticket).filter(|it| !it.config.deployed).cloned(),
            Self::Deployed(name) => {
                state.program_named(name).filter(|it| it.config.deployed).cloned()
            }
        }
    }
}

/// What a client is told of a program that has stopped.
fn stopped(program: &Program, stop: &Stop) -> ApiError {
    let message = format!("program `{}` has stopped: {}", program.config.name, stop.reason);
    if stop.by_rules { ApiError::Input(message) } else { ApiError::Failed(message) }
}

/// A peer as its clients see it.
#[derive(Clone)]
pub struct HttpServer(pub(super) Arc<Peer>);

fn busy(error: anyhow::Error) -> ApiError {
    ApiError::Busy(format!("{error:#}"))
}

fn spec_of(config: &ProgramConfig) -> Result<Spec, ApiError> {
    from_cbor(&config.spec).map_err(|it| ApiError::Failed(it.to_string()))
}

/// Gives up in time for the client to hear why.
async fn within<T>(
    peer: &Peer,
    limit: Duration,
    work: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let late = || peer.blocker().unwrap_or_else(|| "the mesh is slow to answer".into());
    timeout(limit, work).await.unwrap_or_else(|_| Err(ApiError::Busy(late())))
}

impl HttpServer {
    /// The mesh as this peer sees it.
    pub fn status(&self) -> Status {
        status::status(&self.0)
    }

    /// The mesh as far as this peer has applied the log.
    pub fn state(&self) -> Arc<MeshState> {
        self.0.state()
    }

    /// Whether this peer takes itself for the leader.
    pub fn leads(&self) -> bool {
        self.0.leader() == Some(self.0.id)
    }

    /// Who votes, as far as this peer knows.
    pub fn voters(&self) -> Vec<MemberId> {
        self.0.voters()
    }

    /// The actors that may run on this peer now.
    pub fn live_actors(&self) -> Vec<(Epoch, u32)> {
        self.0.hosting.live_actors().into_iter().map(|(epoch, actor, _)| (epoch, actor)).collect()
    }

    /// A feed of a deployed program with its time of arrival, as long as this peer has it.
    pub fn stored(&self, name: &str, number: u64) -> Option<(i64, bytes::Bytes)> {
        let id = Target::Deployed(name).find(&self.0.state())?.epoch.program;
        match self.0.applied.read(|replicated| replicated.input(id)?.get(number).cloned())? {
            (arrived, StoredFeed::Inline(bytes)) => Some((arrived, bytes)),
            (arrived, StoredFeed::Beside(blob)) => {
                Some((arrived, self.0.hosting.feeds.whole(id, &blob)?.bytes.clone()))
            }
        }
    }

    /// The holders of each feed and each part of a checkpoint that lies beside the log.
    pub fn holders(&self) -> Vec<Holders> {
        self.0.applied.read(|replicated| replicated.holders().cloned().collect())
    }

    /// Splits or merges shards, as the balancer would.
    pub async fn reshard(&self, reshard: Reshard) -> Result<(), ApiError> {
        super::hosting::reshard::reshard(&self.0, &reshard).await.map_err(busy)
    }

    /// The rules and options of a deployed program.
    pub async fn describe(&self, name: &str) -> Result<Deployed, ApiError> {
        let work = async {
            self.0.catch_up().await.map_err(busy)?;
            let program = self.find(Target::Deployed(name)).await?;
            let spec = spec_of(&program.config)?;
            let (feeds, bookmarks) = self.0.applied.read(|replicated| {
                let input = replicated.input(program.epoch.program);
                let bookmarks = input.iter().flat_map(|input| input.bookmarks().iter());
                let bookmarks = bookmarks.map(|(feeder, it)| (feeder, it.clone())).collect();
                (input.map_or(0, |input| input.end()), bookmarks)
            });
            let (ticket, delivery) = (program.config.ticket, program.config.delivery);
            let connectors = super::connectors::settings(&program).into();
            Ok(Deployed { ticket, spec, delivery, connectors, feeds, bookmarks })
        };
        within(&self.0, 2 * POLL, work).await
    }

    /// Stops a program and forgets it, with its facts and its output.
    pub async fn remove(&self, target: Target<'_>) -> Result<(), ApiError> {
        let peer = &self.0;
        let work = async {
            peer.catch_up().await.map_err(busy)?;
            if let Some(id) = target.find(&peer.state()).map(|program| program.epoch.program) {
                _ = peer.propose(Command::Remove(id)).await.map_err(busy)?;
                peer.until(|state| !state.programs.contains_key(&id)).await;
            }
            Ok(())
        };
        within(peer, 2 * POLL, work).await
    }

    async fn find(&self, target: Target<'_>) -> Result<Arc<Program>, ApiError> {
        if target.find(&self.0.state()).is_none() {
            self.0.catch_up().await.map_err(busy)?;
        }
        let state = self.0.state();
        target.find(&state).ok_or_else(|| match target {
Target::Run(_) => ApiError::Failed(format!("the mesh has ended this run, as it heard nothing from its client for {} s; run it again", leases::LEASE.as_secs())),
Target::Deployed(name) => {
let configs = state.programs.values().map(|program| &program.config).filter(|it| it.deployed);
let hint = placement::suggestion(name, configs.map(|config| config.name.as_str()));
ApiError::Unknown(format!("no program named `{name}` is deployed{hint} (`rete status` lists them)"))
}
})
    }
}
