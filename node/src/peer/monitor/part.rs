//! Starts the monitor's tasks, and serves its messages.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::events::{Decided, EventLog};
use super::readings::{ReadStats, Readings};
use super::trend::{ReadTrend, Trends};
use crate::peer::jobs::Jobs;

/// What this peer remembers for its operators.
#[derive(Clone)]
pub struct Monitor {
    pub(super) jobs: Arc<Jobs>,
    pub events: Arc<EventLog>,
    pub(super) readings: Arc<Readings>,
    pub trends: Arc<Trends>,
}

impl Monitor {
    /// One that notes events from now on.
    pub fn start(jobs: &Arc<Jobs>, tasks: &mut JoinSet<()>) -> Self {
        let (events, rpc) = (Arc::new(EventLog::new(jobs.cluster.clone())), &jobs.cluster.rpc);
        let readings = Arc::new(Readings::new(jobs.clone(), events.clone()));
        let trends = Arc::new(Trends::new(jobs.clone()));
        rpc.serve(&events, async |it: Arc<EventLog>, _, Decided(event)| {
            it.keep_decision(event);
            Ok(())
        });
        rpc.serve(&readings, async |it: Arc<Readings>, _, ReadStats(of)| Ok(it.answer(of).await));
        rpc.serve(&trends, async |it: Arc<Trends>, _, ReadTrend(of)| Ok(it.samples(of)));
        tasks.spawn(events.clone().follow());
        Self { jobs: jobs.clone(), events, readings, trends }
    }
}
