//! How a program's subscriptions and sinks fare.

use rete_protocol::MemberId;
use rete_protocol::state::{Connector, MeshState, Program, Progress};

use super::logged::{key, settings};
use crate::api::{ConnectorStatus, Health};
use crate::connect::Route;

/// The subscriptions and the sinks of a program that has had `output` items.
pub fn statuses(
    mesh: &MeshState,
    leader: Option<MemberId>,
    program: &Program,
    output: u64,
) -> [Vec<ConnectorStatus>; 2] {
    let settings = settings(program);
    let status = |route: &Route, is_sink: bool| {
        let key = key(route, is_sink);
        let state = program.connectors.states.get(&key)?;
        let dead = program.outbox.dead_after(0).filter(|(_, letter)| letter.sink == key);
        let is_paused = !is_sink && (settings.paused || program.failure.is_some());
        let holder_of = |it: &Connector| {
            it.holder.filter(|&id| leader.is_some() && mesh.takes_work(id) && !is_paused)
        };
        let parts = program.connectors.parts_of(key);
        let held = parts.clone().flatten().filter(|it| holder_of(it).is_some());
        let (holder, fault) = (holder_of(state), held.clone().find_map(|it| it.fault.as_ref()));
        let is_held = held.clone().count() == parts.clone().count();
        let lag = |it: Option<&Connector>| match it?.progress {
            Progress::Subscription { lag, .. } => lag,
            Progress::Sink { .. } => None,
        };
        let (behind, missed) = match state.progress {
            Progress::Sink { position, missed } => {
                (Some(output.saturating_sub(position)), Some(missed))
            }
            Progress::Subscription { .. } => (parts.map(lag).sum(), None),
        };
        let health = match fault {
            _ if is_paused => Health::Paused,
            Some(fault) if fault.refused => Health::Refused,
            Some(_) => Health::Failing,
            None if is_held => Health::Ok,
            None => Health::Starting,
        };
        Some(ConnectorStatus {
            name: route.to_string(),
            peer: holder.map(|id| mesh.name_of(id)),
            readers: held
                .filter_map(|it| it.reader.and(it.holder))
                .map(|id| mesh.name_of(id))
                .collect(),
            state: health,
            error: fault.map(ToString::to_string),
            behind,
            missed,
            dead_letters: is_sink.then(|| dead.count()),
        })
    };
    [(&settings.inputs, false), (&settings.sinks, true)]
        .map(|(routes, are_sinks)| routes.iter().filter_map(|it| status(it, are_sinks)).collect())
}
