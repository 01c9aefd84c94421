//! What a program's output knows of late events, errors and the clock, asked for from any peer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use rete_dataflow::{Clock, Summary};
use rete_protocol::ProgramId;
use rete_protocol::state::Program;
use tokio::time::{sleep, timeout};

use super::messages::ReadSummary;
use super::saved_output::saved_summary;
use crate::api::Cursor;
use crate::peer::cluster::TICK;
use crate::peer::lock::lock;
use crate::peer::store::Store;

/// If the output's peer is slower to answer, what it last said has to do.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
/// While this many records wait for a slower source, requests and subscriptions wait too.
const MAX_AHEAD: u64 = 1 << 18;

/// For each program, where its output ended and its summary, when this peer last heard.
pub struct Summaries {
    store: Arc<Store>,
    known: Mutex<BTreeMap<ProgramId, (Cursor, Summary)>>,
}

impl Summaries {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { store, known: Mutex::default() }
    }

    pub fn get(&self, program: ProgramId) -> (Cursor, Summary) {
        lock(&self.known).get(&program).cloned().unwrap_or_default()
    }

    pub fn note_clock(&self, program: ProgramId, clock: Clock) {
        lock(&self.known).entry(program).or_default().1.clock = clock;
    }

    /// Whether it got an answer.
    async fn refresh(&self, program: &Program) -> bool {
        let ask = async {
            if program.failure.is_some() {
                return saved_summary(&self.store, program).await.ok().flatten();
            }
            self.store
                .cluster
                .call(program.peer_of(Program::OUTPUT)?, ReadSummary(program.epoch))
                .await
                .ok()
        };
        let answer = timeout(ANSWER_TIMEOUT, ask).await.ok().flatten();
        let (state, mut known) = (self.store.cluster.state(), lock(&self.known));
        let is_answered = answer.is_some();
        known.extend(answer.map(|answer| (program.epoch.program, answer)));
        known.retain(|id, _| state.programs.contains_key(id));
        is_answered
    }

    /// Reads the last summary of each program that has stopped, of which no heartbeat tells any more.
    pub async fn sum_up_stopped(self: Arc<Self>) {
        let mut done = BTreeSet::new();
        loop {
            self.store.cluster.tick().await;
            let state = self.store.cluster.state();
            done.retain(|id| state.programs.contains_key(id));
            for (id, program) in &state.programs {
                let is_due =
                    program.failure.is_some() && program.checkpoint.is_some() && !done.contains(id);
                if is_due && program.config.deployed && self.refresh(program).await {
                    done.insert(*id);
                }
            }
        }
    }

    /// Asks how each program fares.
    pub async fn refresh_all(&self) {
        let state = self.store.cluster.state();
        join_all(state.programs.values().map(|program| self.refresh(program))).await;
    }

    /// Waits while too much input waits for another source than `source`. If `asks`, it finds out
    /// first; otherwise it goes by what it last heard.
    pub async fn await_room(&self, id: ProgramId, source: u64, mut asks: bool) {
        while let Some(program) =
            self.store.cluster.state().programs.get(&id).filter(|it| it.failure.is_none())
        {
            if std::mem::replace(&mut asks, true) {
                self.refresh(program).await;
            }
            let (_, Summary { clock, .. }) = self.get(id);
            if clock.ahead <= MAX_AHEAD || clock.holder().is_none_or(|it| it.id == source) {
                return;
            }
            sleep(TICK).await;
        }
    }
}
