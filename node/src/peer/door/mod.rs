//! What clients can ask of any peer. A door keeps nothing for them, so they may change doors at any
//! time and repeat any request.

mod deploying;
mod guard;
pub mod http;
mod invite;
mod placement;
mod server;
mod status;
mod steering;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use rete_protocol::state::{Batch, Command, MeshState, Program, Refusal};
use rete_protocol::{Epoch, MemberId, ProgramId};
use tokio::time::{sleep, timeout};

use super::api::{
    Cursor, POLL, Reports, RunRequest, Status, Trouble, allowance, is_loopback_url, shares_machine,
};
use super::requests::{Request, Response};
use super::{Peer, TICK, lock};

/// A run whose client has not asked for reports for this long is removed.
const LEASE: Duration = Duration::from_secs(10);
/// The same while a peer is lost, since the client may be cut off with it.
const LONG_LEASE: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_millis(20);

/// A peer as its clients see it.
#[derive(Clone)]
pub struct Door(pub(super) Arc<Peer>);

fn busy(error: anyhow::Error) -> Trouble {
    Trouble::Busy(format!("{error:#}"))
}

/// Gives up in time for the client to hear why.
async fn within<T>(
    peer: &Peer,
    limit: Duration,
    work: impl Future<Output = Result<T, Trouble>>,
) -> Result<T, Trouble> {
    let late = || peer.problem().unwrap_or_else(|| "the mesh is slow to answer".into());
    timeout(limit, work).await.unwrap_or_else(|_| Err(Trouble::Busy(late())))
}

impl Door {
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

    /// Deploys the program of a run, under a random number that the client chose.
    pub async fn start_run(&self, ticket: u64, request: RunRequest) -> Result<(), Trouble> {
        deploying::deploy(&self.0, ticket, request).await
    }

    /// Puts feeds in the log. `first` is the number of the first, from 0; repeats are ignored.
    pub async fn feed(&self, ticket: u64, first: u64, feeds: Vec<Bytes>) -> Result<(), Trouble> {
        let limit = allowance(feeds.iter().map(Bytes::len).sum());
        let work = async {
            let program = self.run(ticket).await?.epoch.program;
            let batch = Batch { program, feeder: ticket, first, feeds };
            self.0.propose(Command::Feed(batch)).await.map_err(busy)?.map_err(|it| match it {
                Refusal::Backlog => Trouble::Busy(it.to_string()),
                _ => Trouble::Failed(it.to_string()),
            })
        };
        within(&self.0, limit, work).await
    }

    /// The reports after `cursor`, or none if none comes within [`POLL`].
    pub async fn reports(&self, ticket: u64, cursor: Cursor) -> Result<Reports, Trouble> {
        let peer = &self.0;
        let work = async {
            loop {
                let program = self.run(ticket).await?;
                let (id, holder) =
                    (program.epoch.program, program.actors[Program::OUTPUT as usize].peer);
                let is_over = |state: &MeshState| {
                    state.running(program.epoch).and_then(|it| it.peer_of(Program::OUTPUT))
                        != Some(holder)
                };
                tokio::select! {
                    biased;
                    () = peer.until(is_over) => {}
                    response = peer.call(holder, Request::Reports(id, cursor)) => match response {
                        Ok(Response::Reports(reports)) => return Ok(reports),
                        _ => sleep(RETRY_AFTER).await,
                    },
                }
            }
        };
        let reports = within(peer, cursor.patience(), work).await?;
        if reports.is_empty() {
            peer.check_majority().map_err(busy)?;
        }
        let state = peer.state();
        Ok(Reports { reports, doors: self.doors(&state) })
    }

    /// The URLs of the live peers, less those on the loopback of other machines.
    fn doors(&self, state: &MeshState) -> Vec<String> {
        let here = &self.0.setup.profile.address;
        let live = state.members.iter().filter(|it| it.alive).map(|it| &it.profile);
        let usable =
            live.filter(|it| !is_loopback_url(&it.http) || shares_machine(here, &it.address));
        usable.map(|it| it.http.clone()).collect()
    }

    /// Removes the program of a run.
    pub async fn end_run(&self, ticket: u64) -> Result<(), Trouble> {
        let peer = &self.0;
        let work = async {
            peer.catch_up().await.map_err(busy)?;
            if let Some(program) = peer.state().program_of(ticket) {
                _ = peer.propose(Command::Remove(program.epoch.program)).await.map_err(busy)?;
                peer.until(|state| state.program_of(ticket).is_none()).await;
            }
            Ok(())
        };
        within(peer, 2 * POLL, work).await
    }

    /// The program of a run, unless it has failed or gone.
    async fn run(&self, ticket: u64) -> Result<Arc<Program>, Trouble> {
        if self.0.state().program_of(ticket).is_none() {
            self.0.catch_up().await.map_err(busy)?;
        }
        let program = self.0.state().program_of(ticket).cloned().ok_or_else(|| {
            Trouble::Failed(format!(
                "the mesh has ended this run, as it heard nothing from its client for {} s; run it again",
                LEASE.as_secs()
            ))
        })?;
        program.failure.clone().map_or(Ok(program), |reason| Err(Trouble::Failed(reason)))
    }
}

/// For each run whose output is here, the part of its lease that has passed since its client last
/// asked for reports. None passes while this peer is paused or the mesh has no leader.
#[derive(Default)]
pub struct Leases(Mutex<BTreeMap<ProgramId, f64>>);

impl Leases {
    pub fn renew(&self, program: ProgramId) {
        lock(&self.0).remove(&program);
    }

    /// Counts a tick for `programs`, forgets all others, and gives those whose lease has run out.
    fn tick(&self, lease: Duration, programs: impl Iterator<Item = ProgramId>) -> Vec<ProgramId> {
        let mut ticks = lock(&self.0);
        *ticks = programs
            .map(|id| (id, ticks.get(&id).unwrap_or(&0.0) + TICK.div_duration_f64(lease)))
            .collect();
        ticks.iter().filter(|(_, used)| **used >= 1.0).map(|(&id, _)| id).collect()
    }
}

/// Removes the runs whose clients have vanished.
pub(super) async fn remove_abandoned(peer: Arc<Peer>) {
    loop {
        sleep(TICK).await;
        let (state, is_well) = (peer.state(), peer.problem().is_none());
        let here =
            state.programs.iter().filter(|(_, it)| it.peer_of(Program::OUTPUT) == Some(peer.id));
        let is_whole = state.members.iter().all(|member| peer.is_alive(member.profile.id));
        let lease = if is_whole { LEASE } else { LONG_LEASE };
        for id in peer.leases.tick(lease, here.map(|(&id, _)| id).filter(|_| is_well)) {
            // Its output may have gone elsewhere while this peer was cut off.
            let is_current = peer.catch_up().await.is_ok() && peer.state().is_alive(peer.id);
            if is_current
                && peer
                    .state()
                    .programs
                    .get(&id)
                    .is_some_and(|it| it.epoch == state.programs[&id].epoch)
            {
                tracing::info!(
                    "removing `{}`, as its client has gone",
                    state.programs[&id].order.name
                );
                _ = peer.propose(Command::Remove(id)).await;
            }
        }
    }
}
