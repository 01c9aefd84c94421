//! The subscriptions and sinks of deployed programs. One peer holds the subscriptions of a program, and one each of
//! its sinks. When that peer goes, another goes on from what the log says.

mod inputs;
mod sinks;
mod unsubscribes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::pending;
use rete_protocol::frame::from_cbor;
use rete_protocol::state::{Command, Connector, Connectors, Fault, MeshState, Program, Progress};
use rete_protocol::{MemberId, ProgramId, replicas};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Peer, TICK};
use crate::api::shares_machine;
use crate::connect::{Owner, Route, Session, Settings, hash};

/// The key of a sink, or none for all the subscriptions of a program.
type Task = Option<u64>;

/// The connectors of one task, as long as this peer holds them.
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
    let mesh = state.founder.map(|id| id.to_string()).unwrap_or_default();
    hash([mesh.as_bytes(), &program.0.to_le_bytes()])
}

fn sessions_of(state: &MeshState, program: ProgramId, connectors: &Connectors) -> Vec<Session> {
    let round_of = |key| match connectors.states.get(&key)?.progress {
        Progress::Subscription { accepted: true, round, .. } => Some(round),
        _ => None,
    };
    let settings = from_cbor(&connectors.settings).unwrap_or_default();
    Session::all(
        &settings,
        Owner::Program(connectors.origin.map_or(identity(state, program), |it| it.sessions)),
        round_of,
    )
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

fn task_of(key: u64, state: &Connector) -> Task {
    matches!(state.progress, Progress::Sink { .. }).then_some(key)
}

/// The peer that has a task keeps it. A new one goes by its hash, but to the leader's machine if it names loopback.
fn holder(state: &MeshState, leader: MemberId, program: &Program, task: Task) -> Option<MemberId> {
    let own = program.connectors.states.iter().filter(|(key, it)| task_of(**key, it) == task);
    if let Some(holder) = own.filter_map(|(_, it)| it.holder).find(|&id| state.takes_work(id)) {
        return Some(holder);
    }
    let Settings { inputs, sinks, .. } = settings(program);
    let is_local = match task {
        Some(task) => sinks.iter().any(|it| key(it, true) == task && it.is_on_loopback()),
        None => inputs.iter().any(Route::is_on_loopback),
    };
    let address = |id| state.member(id).map_or("", |it| &it.profile.address);
    let mut candidates =
        replicas::candidates(state, task.unwrap_or(0) ^ program.epoch.program.0, &[]).into_iter();
    candidates.find(|&id| !is_local || shares_machine(address(id), address(leader)))
}

/// Runs the tasks that this peer holds while it hears a leader. The leader also carries out the unsubscribes.
pub async fn run(peer: Arc<Peer>) {
    let mut held: BTreeMap<_, JoinSet<()>> = BTreeMap::new();
    let mut unsubscribing: BTreeMap<u64, JoinSet<()>> = BTreeMap::new();
    let mut watch = peer.applied.state.subscribe();
    loop {
        let state = watch.borrow_and_update().clone();
        let (leader, mut own) = (peer.leader().filter(|_| peer.is_member(&state)), BTreeMap::new());
        for (&id, program) in &state.programs {
            let Connectors { states, revision, .. } = &program.connectors;
            for task in BTreeSet::from_iter(states.iter().map(|(&key, it)| task_of(key, it))) {
                if leader.and_then(|leader| holder(&state, leader, program, task)) == Some(peer.id)
                {
                    own.insert((id, task, *revision, program.failure.is_some()), program);
                }
            }
        }
        held.retain(|key, _| own.contains_key(key));
        for (key, program) in own {
            held.entry(key).or_insert_with(|| {
                JoinSet::from_iter([hold(peer.clone(), program.clone(), key.1)])
            });
        }
        let leads = leader == Some(peer.id);
        unsubscribing.retain(|number, _| leads && state.unsubscribes.contains_key(number));
        for (&number, it) in state.unsubscribes.iter().filter(|_| leads) {
            unsubscribing.entry(number).or_insert_with(|| {
                JoinSet::from_iter([unsubscribes::run(peer.clone(), number, it.clone())])
            });
        }
        tokio::select! { biased; _ = watch.changed() => {} () = peer.tick() => {} }
    }
}

async fn hold(peer: Arc<Peer>, program: Arc<Program>, task: Task) {
    loop {
        hold_once(peer.clone(), &program, task).await;
        sleep(TICK).await;
    }
}

async fn hold_once(peer: Arc<Peer>, program: &Program, task: Task) {
    // The holder before may have stored what this peer has not applied yet.
    while peer.catch_up().await.is_err() {
        sleep(TICK).await;
    }
    let latest = peer.state().programs.get(&program.epoch.program).cloned();
    let Some(program) = latest.filter(|it| it.connectors.revision == program.connectors.revision)
    else {
        return pending().await;
    };
    let mut states = program.connectors.states.clone();
    states.retain(|&key, it| task_of(key, it) == task);
    let connectors = ConnectorSet {
        peer,
        settings: settings(&program),
        program,
        states: watch::Sender::new(states),
    };
    match connectors.settings.sinks.iter().find(|it| Some(key(it, true)) == task) {
        Some(route) => _ = tokio::join!(connectors.report(), sinks::serve(&connectors, route)),
        None => {
            tokio::select! { biased; () = connectors.report() => {} () = inputs::serve(&connectors) => {} }
        }
    }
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
                state.programs.get(&id).is_none_or(|it| {
                    latest.iter().all(|(key, own)| it.connectors.states.get(key) == Some(own))
                })
            };
            if is_logged(&self.peer.state()) {
                // The last report of an earlier holder may still come in.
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
