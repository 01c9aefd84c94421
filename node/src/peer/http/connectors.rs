//! Setting a deployed program's subscriptions and sinks.

use bytes::Bytes;
use rete_protocol::frame::to_cbor;
use rete_protocol::state::{Command, Connector, Connectors, Program, Progress};

use super::server::HttpServer;
use crate::api::{ApiError, POLL};
use crate::connect::{Route, Settings};
use crate::peer::connectors;
use crate::peer::jobs::target::{Target, busy, within};

impl HttpServer {
    /// Replaces a program's connectors. A new sink starts after the item with the id `after`.
    pub async fn connect(
        &self,
        name: &str,
        settings: Settings,
        after: u64,
    ) -> Result<(), ApiError> {
        settings.reading.check().map_err(ApiError::Input)?;
        let (cluster, encoded) = (&self.cluster, Bytes::from(to_cbor(&settings)));
        let work = async {
            loop {
                cluster.catch_up().await.map_err(busy)?;
                let program = self.find(Target::Deployed(name)).await?;
                let is_empty = settings.inputs.is_empty() && settings.sinks.is_empty();
                let old = &program.connectors;
                if old.settings == encoded || is_empty && old.states.is_empty() {
                    return Ok(());
                }
                let plan = self.jobs.plan(&program).await.map_err(busy)?;
                let checked = settings.clone();
                let checked = cluster.offload(move || checked.check(&plan)).await.map_err(busy)?;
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
                let next = Connectors { revision, settings: encoded.clone(), states, origin: None };
                _ = cluster
                    .propose(Command::Connect(program.epoch.program, next))
                    .await
                    .map_err(busy)?;
            }
        };
        within(&self.store, 2 * POLL, work).await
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
