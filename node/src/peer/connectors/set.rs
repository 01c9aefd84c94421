//! The connectors that one task holds, and what it tells the log of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use rete_protocol::offsets::Reader;
use rete_protocol::state::{Command, Connector, Fault, MeshState, Program, Progress};
use tokio::sync::watch;
use tokio::time::sleep;

use super::logged::key;
use crate::connect::{Route, Settings};
use crate::peer::cluster::TICK;
use crate::peer::jobs::Jobs;

/// The connectors of one task, as long as this peer holds them.
pub struct ConnectorSet {
    pub jobs: Arc<Jobs>,
    /// The program when this began.
    pub program: Arc<Program>,
    pub settings: Settings,
    /// Which reader it is, if they are the subscriptions to Kafka.
    pub reader: Option<Reader>,
    /// What the log is to say of them.
    pub states: watch::Sender<BTreeMap<u64, Connector>>,
}

impl ConnectorSet {
    /// Notes how a connector fares, and its progress if it has made any.
    pub fn note(
        &self,
        route: &Route,
        is_sink: bool,
        fault: Option<Fault>,
        progress: Option<Progress>,
    ) {
        self.states.send_if_modified(|states| {
            let index = self.reader.map_or(0, |it| it.index);
            let state = states.entry(key(route, is_sink).wrapping_add(index.into())).or_default();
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
            let new = Connector {
                holder: Some(self.jobs.cluster.id),
                fault,
                progress,
                reader: self.reader,
            };
            std::mem::replace(state, new) != *state
        });
    }

    /// Puts each change in the log, but no more than one in a tick.
    pub async fn report(&self) {
        let (id, revision) = (self.program.epoch.program, self.program.connectors.revision);
        let mut states = self.states.subscribe();
        loop {
            let latest = states.borrow_and_update().clone();
            let is_logged = |state: &MeshState| {
                state.programs.get(&id).is_none_or(|it| {
                    latest.iter().all(|(key, own)| it.connectors.states.get(key) == Some(own))
                })
            };
            if is_logged(&self.jobs.cluster.state()) {
                // The last report of an earlier holder may still come in.
                tokio::select! {
                    _ = states.changed() => {}
                    () = self.jobs.cluster.until(|state| !is_logged(state)) => {}
                }
            } else {
                _ = self
                    .jobs
                    .cluster
                    .propose(Command::ReportConnectors(id, revision, latest))
                    .await;
                sleep(TICK).await;
            }
        }
    }
}
