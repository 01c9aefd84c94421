//! How a program's subscriptions and sinks fare.

use rete_protocol::MemberId;
use rete_protocol::state::{MeshState, Program, Progress};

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
        let holder = state
            .holder
            .filter(|&holder| leader.is_some() && mesh.takes_work(holder) && !is_paused);
        let fault = state.fault.as_ref().filter(|_| holder.is_some());
        let (behind, missed) = match state.progress {
            Progress::Sink { position, missed } => {
                (Some(output.saturating_sub(position)), Some(missed))
            }
            Progress::Subscription { lag, .. } => (lag, None),
        };
        let health = match fault {
            _ if is_paused => Health::Paused,
            Some(fault) if fault.refused => Health::Refused,
            Some(_) => Health::Failing,
            None if holder.is_some() => Health::Ok,
            None => Health::Starting,
        };
        Some(ConnectorStatus {
            name: route.to_string(),
            peer: holder.map(|id| mesh.name_of(id)),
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
