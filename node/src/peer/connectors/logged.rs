//! What the log says of a program's connectors.

use rete_protocol::ProgramId;
use rete_protocol::frame::from_cbor;
use rete_protocol::state::{Connectors, MeshState, Program, Progress};

use crate::connect::{Owner, Route, Session, Settings, hash};

/// The settings that the log has for a program.
pub fn settings(program: &Program) -> Settings {
    from_cbor(&program.connectors.settings).unwrap_or_default()
}

/// The key of a connector in the log. One route may be both a subscription and a sink.
pub fn key(route: &Route, is_sink: bool) -> u64 {
    route.key() ^ u64::from(is_sink)
}

/// Tells a program from all others, on any mesh.
pub fn identity(state: &MeshState, program: ProgramId) -> u64 {
    let mesh = state.founder.map(|id| id.to_string()).unwrap_or_default();
    hash([mesh.as_bytes(), &program.0.to_le_bytes()])
}

pub fn sessions_of(state: &MeshState, program: ProgramId, connectors: &Connectors) -> Vec<Session> {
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
pub fn sessions(state: &MeshState, program: &Program) -> Vec<Session> {
    let id = program.epoch.program;
    let mut sessions = sessions_of(state, id, &program.connectors);
    for pending in state.unsubscribes.values().filter(|it| it.program == id) {
        for old in sessions_of(state, id, &pending.connectors) {
            sessions.iter_mut().filter(|it| it.is_same(&old)).for_each(|it| it.follow(&old));
        }
    }
    sessions
}
