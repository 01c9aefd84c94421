//! Starts and stops this peer's part of each program as the log and the peers' fates demand.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use rete_protocol::state::{MeshState, Program};
use rete_protocol::{MemberId, ProgramId};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::host::{self, CLIENT};
use super::requests::Request;
use super::{Peer, TICK, lock};
use crate::runtime::Pool;

/// The programs of which this peer holds an actor or the door.
pub struct Hosting {
    /// The worker threads, which all programs share.
    pub pool: Pool,
    programs: Mutex<BTreeMap<ProgramId, Hosted>>,
}

struct Hosted {
    door: MemberId,
    ticket: u64,
    failure: Option<String>,
    /// The latest attempt to tell the door of the failure.
    telling: Option<JoinHandle<()>>,
}

impl Hosting {
    /// Starts the worker threads.
    pub fn new(threads: u32) -> Self {
        Self { pool: Pool::new(threads as usize), programs: Mutex::default() }
    }

    /// The program that `door` deployed under `ticket`, once its channels are open here.
    pub fn program_of(&self, door: MemberId, ticket: u64) -> Option<ProgramId> {
        let programs = lock(&self.programs);
        programs.iter().find(|(_, it)| (it.door, it.ticket) == (door, ticket)).map(|(&id, _)| id)
    }

    /// Marks a program as failed, unless it is already. It is stopped within a tick.
    pub fn fail(&self, program: ProgramId, reason: String) {
        if let Some(hosted) = lock(&self.programs).get_mut(&program) {
            hosted.failure.get_or_insert(reason);
        }
    }

    /// Fails, with the reason, if the program is not running.
    pub fn check(&self, program: ProgramId) -> Result<(), String> {
        match lock(&self.programs).get(&program) {
            Some(hosted) => hosted.failure.clone().map_or(Ok(()), Err),
            None => Err("the mesh lost touch with the peer of this run, and ended it".into()),
        }
    }
}

/// Follows the log for as long as the peer lives.
pub async fn run(peer: Arc<Peer>) {
    let mut watch = peer.state.clone();
    let mut horizon = ProgramId::default();
    loop {
        let state = watch.borrow_and_update().clone();
        link_to_members(&peer, &state);
        if horizon < state.next_program {
            for (&id, program) in state.programs.range(horizon..) {
                if program.peers().contains(&peer.profile.id) {
                    start(&peer, id, program);
                }
            }
            horizon = state.next_program;
            peer.data.advance_horizon(horizon);
        }
        stop_ended(&peer, &state);
        if let Ok(Err(_)) = timeout(TICK, watch.changed()).await {
            return;
        }
    }
}

fn link_to_members(peer: &Peer, state: &MeshState) {
    let others = state.members.iter().filter(|it| it.alive && it.profile.id != peer.profile.id);
    let addresses = others.map(|it| (it.profile.id, it.profile.address.as_str()));
    peer.data.set_peers(&addresses.collect::<HashMap<_, _>>());
}

/// Channels open before the rules are compiled, so what arrives meanwhile waits in the inbox.
fn start(peer: &Arc<Peer>, id: ProgramId, program: &Program) {
    let routes = program.actors.iter().map(|placed| (placed.actor, placed.peer));
    let (inbox, deliveries) = crossbeam_channel::unbounded();
    peer.data.open(id, routes.chain([(CLIENT, program.door)]).collect(), inbox);
    let hosted =
        Hosted { door: program.door, ticket: program.ticket, failure: None, telling: None };
    lock(&peer.hosting.programs).insert(id, hosted);
    tracing::info!("program `{}` started", program.name);
    host::spawn(peer, id, program.clone(), deliveries);
}

/// Every peer judges for itself whether a program can go on, since without a majority the log
/// cannot say so.
fn stop_ended(peer: &Arc<Peer>, state: &MeshState) {
    lock(&peer.hosting.programs).retain(|&id, hosted| {
        let Some(program) = state.programs.get(&id) else {
            peer.data.close(id);
            peer.membership.beat_now();
            return false;
        };
        if hosted.failure.is_none() {
            hosted.failure = lost_peer(peer, state, program).map(|loss| {
                format!("{loss}, and held part of this run; run it again on the remaining peers")
            });
        }
        if let Some(reason) = &hosted.failure {
            peer.data.close(id);
            // Repeated until the door has removed the program.
            if hosted.door != peer.profile.id
                && hosted.telling.as_ref().is_none_or(JoinHandle::is_finished)
            {
                let (peer, door, abort) =
                    (peer.clone(), hosted.door, Request::Abort(id, reason.clone()));
                hosted.telling =
                    Some(tokio::spawn(async move { drop(peer.call(door, abort).await) }));
            }
        }
        true
    });
}

fn lost_peer(peer: &Peer, state: &MeshState, program: &Program) -> Option<String> {
    program.failure.clone().or_else(|| {
        let gone = program.peers().into_iter().find(|&id| peer.membership.is_gone(id))?;
        Some(format!("peer `{}` stopped answering", state.name_of(gone)))
    })
}
