//! The subscriptions and sinks of deployed programs. The leader holds them all, so they go on from
//! what the log says when it changes.

mod inputs;
mod sinks;
mod unsubscribes;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use rete_protocol::ProgramId;
use rete_protocol::frame::from_cbor;
use rete_protocol::state::{Command, Connector, Connectors, Fault, MeshState, Program, Progress};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Peer, TICK};
use crate::connect::{Owner, Route, Session, Settings, hash};

/// The connectors of one program, as long as this peer holds them.
struct ConnectorSet {
    peer: Arc<Peer>,
    /// The program when this began.
    program: Arc<Program>,
    settings: Settings,
    /// What the log is to say of them.
    states: watch::Sender<BTreeMap<u64, Connector>>,
}

/// The settings that the log has for a program.
pub fn settings(program: &Program) -> Settings {
    from_cbor(&program.connectors.settings).unwrap_or_default()
}

/// The key of a connector in the log. One route may be both a subscription and a sink.
pub fn key(route: &Route, is_sink: bool) -> u64 {
    route.key() ^ u64::from(is_sink)
}

/// Tells a program from all others, on any mesh.
pub(super) fn identity(state: &MeshState, program: ProgramId) -> u64 {
    hash([
        state.founder.map(|id| id.to_string()).unwrap_or_default().as_bytes(),
        &program.0.to_le_bytes(),
    ])
}

fn sessions_of(state: &MeshState, program: ProgramId, connectors: &Connectors) -> Vec<Session> {
    let round_of = |key| match connectors.states.get(&key)?.progress {
        Progress::Subscription { accepted: true, round, .. } => Some(round),
        _ => None,
    };
    let settings = from_cbor(&connectors.settings).unwrap_or_default();
    Session::all(&settings, Owner::Program(identity(state, program)), round_of)
}

/// A program's sessions, each of which knows what it has given up.
fn sessions(state: &MeshState, program: &Program) -> Vec<Session> {
    let id = program.epoch.program;
    let mut sessions = sessions_of(state, id, &program.connectors);
    for pending in state.unsubscribes.values().filter(|it| it.program == id) {
        for old in sessions_of(state, id, &pending.connectors) {
            sessions.iter_mut().filter(|it| it.is_same(&old)).for_each(|it| it.follow(&old));
        }
    }
    sessions
}

/// While this peer leads, keeps one task for each program that has connectors, and one for each unsubscribe.
pub async fn run(peer: Arc<Peer>) {
    let mut held: BTreeMap<ProgramId, (Arc<Program>, JoinSet<()>)> = BTreeMap::new();
    let mut unsubscribing: BTreeMap<u64, JoinSet<()>> = BTreeMap::new();
    let mut watch = peer.applied.state.subscribe();
    loop {
        let state = watch.borrow_and_update().clone();
        if peer.leader() != Some(peer.id) {
            held.clear();
            unsubscribing.clear();
        } else {
            held.retain(|id, (old, _)| {
                let new = state.programs.get(id);
                let phase = |it: &Program| (it.connectors.revision, it.failure.is_some());
                new.is_some_and(|new| phase(new) == phase(old))
            });
            unsubscribing.retain(|number, _| state.unsubscribes.contains_key(number));
            for (&number, it) in &state.unsubscribes {
                unsubscribing.entry(number).or_insert_with(|| {
                    JoinSet::from_iter([unsubscribes::run(peer.clone(), number, it.clone())])
                });
            }
            for (&id, program) in
                state.programs.iter().filter(|it| !it.1.connectors.states.is_empty())
            {
                held.entry(id).or_insert_with(|| {
                    (program.clone(), JoinSet::from_iter([hold(peer.clone(), program.clone())]))
                });
            }
        }
        tokio::select! { biased; _ = watch.changed() => {} () = peer.tick() => {} }
    }
}

async fn hold(peer: Arc<Peer>, program: Arc<Program>) {
    // A new leader may not have applied all that the old one stored.
    while peer.catch_up().await.is_err() {
        sleep(TICK).await;
    }
    let latest = peer.state().programs.get(&program.epoch.program).cloned();
    let Some(program) = latest.filter(|it| it.connectors.revision == program.connectors.revision)
    else {
        return;
    };
    let states = watch::Sender::new(program.connectors.states.clone());
    let connectors = ConnectorSet { peer, settings: settings(&program), program, states };
    let sinks = connectors.settings.sinks.iter().map(|route| sinks::serve(&connectors, route));
    tokio::join!(connectors.report(), inputs::serve(&connectors), join_all(sinks));
}

impl ConnectorSet {
    /// Notes how a connector fares, and its progress if it has made any.
    fn note(&self, route: &Route, is_sink: bool, fault: Option<Fault>, progress: Option<Progress>) {
        self.states.send_if_modified(|states| {
            let state = states.entry(key(route, is_sink)).or_default();
            let program = &self.program.config.name;
            match (&state.fault, &fault) {
                (None, Some(fault)) => tracing::warn!(
                    event = "connector_failed",
                    program,
                    connector = route.to_string(),
                    reason = fault.reason,
                    "a connector does not work"
                ),
                (Some(_), None) => tracing::info!(
                    event = "connector_restored",
                    program,
                    connector = route.to_string(),
                    "a connector works again"
                ),
                _ => {}
            }
            let progress = progress.unwrap_or(state.progress);
            let new = Connector { holder: Some(self.peer.id), fault, progress };
            std::mem::replace(state, new) != *state
        });
    }

    /// Puts each change in the log, but no more than one in a tick.
    async fn report(&self) {
        let (id, revision) = (self.program.epoch.program, self.program.connectors.revision);
        let mut states = self.states.subscribe();
        loop {
            let latest = states.borrow_and_update().clone();
            let is_logged = |state: &MeshState| {
                state.programs.get(&id).is_none_or(|it| it.connectors.states == latest)
            };
            if is_logged(&self.peer.state()) {
                // The last report of an earlier leader may still come in.
                tokio::select! {
                    _ = states.changed() => {}
                    () = self.peer.until(|state| !is_logged(state)) => {}
                }
            } else {
                _ = self.peer.propose(Command::ReportConnectors(id, revision, latest)).await;
                sleep(TICK).await;
            }
        }
    }
}
