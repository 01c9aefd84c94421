//! Setting a deployed program's subscriptions and sinks, and showing how they fare.

use bytes::Bytes;
use rete_protocol::MemberId;
use rete_protocol::frame::to_cbor;
use rete_protocol::state::{Command, Connector, Connectors, MeshState, Program, Progress};

use super::{HttpServer, Target, busy, within};
use crate::api::{ApiError, ConnectorStatus, Health, POLL};
use crate::connect::{Route, Settings};
use crate::peer::{connectors, hosting};

impl HttpServer {
    /// Replaces a program's connectors. A new sink starts after the item with the id `after`.
    pub async fn connect(
        &self,
        name: &str,
        settings: Settings,
        after: u64,
    ) -> Result<(), ApiError> {
        settings.reading.check().map_err(ApiError::Input)?;
        let (peer, encoded) = (&self.0, Bytes::from(to_cbor(&settings)));
        let work = async {
            loop {
                peer.catch_up().await.map_err(busy)?;
                let program = self.find(Target::Deployed(name)).await?;
                let is_empty = settings.inputs.is_empty() && settings.sinks.is_empty();
                let old = &program.connectors;
                if old.settings == encoded || is_empty && old.states.is_empty() {
                    return Ok(());
                }
                let plan = hosting::plan(peer, &program).await.map_err(busy)?;
                let checked = settings.clone();
                let checked = peer.offload(move || checked.check(&plan)).await.map_err(busy)?;
                checked.map_err(ApiError::Input)?;
                let inputs = settings
                    .inputs
                    .iter()
                    .map(|it| (connectors::key(it, false), Connector::default()));
                let sinks = settings.sinks.iter().map(|sink| {
                    let position = inherited(&program, &settings, sink).unwrap_or(after);
                    let progress = Progress::Sink { position, missed: 0 };
                    (connectors::key(sink, true), Connector { progress, ..Connector::default() })
                });
                let (revision, states) = (old.revision + 1, inputs.chain(sinks).collect());
                let next =
                    Connectors { revision, settings: encoded.clone(), states, origin: old.origin };
                _ = peer
                    .propose(Command::Connect(program.epoch.program, next))
                    .await
                    .map_err(busy)?;
            }
        };
        within(peer, 2 * POLL, work).await
    }
}

/// Where the sinks were that `sink` replaces, so that mending a URL loses nothing.
fn inherited(program: &Program, new: &Settings, sink: &Route) -> Option<u64> {
    let is_replaced = |old: &Route| {
        old.template == sink.template && new.sinks.iter().all(|it| it.key() != old.key())
    };
    let replaced = connectors::settings(program).sinks.into_iter().filter(is_replaced);
    let position =
        |old: Route| match program.connectors.states.get(&connectors::key(&old, true))?.progress {
            Progress::Sink { position, .. } => Some(position),
            Progress::Subscription { .. } => None,
        };
    replaced.filter_map(position).min()
}

/// The subscriptions and the sinks of a program that has had `output` items.
pub(super) fn statuses(
    mesh: &MeshState,
    leader: Option<MemberId>,
    program: &Program,
    output: u64,
) -> [Vec<ConnectorStatus>; 2] {
    let settings = connectors::settings(program);
    let status = |route: &Route, is_sink: bool| {
        let key = connectors::key(route, is_sink);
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
