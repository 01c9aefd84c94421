//! What a program's output knows of late events, errors and the clock, asked for from any peer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use rete_dataflow::{Clock, Summary};
use rete_protocol::ProgramId;
use rete_protocol::state::Program;
use tokio::time::{sleep, timeout};

use super::HttpServer;
use crate::api::{Cursor, Status};
use crate::peer::requests::{Request, Response};
use crate::peer::{Peer, TICK, hosting, lock};

/// If the output's peer is slower to answer, what it last said has to do.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
/// While this many records wait for a slower source, requests and subscriptions wait too.
const MAX_AHEAD: u64 = 1 << 18;

/// For each program, where its output ended and its summary, when this peer last heard.
#[derive(Default)]
pub struct Summaries(Mutex<BTreeMap<ProgramId, (Cursor, Summary)>>);

impl Summaries {
    pub fn get(&self, program: ProgramId) -> (Cursor, Summary) {
        lock(&self.0).get(&program).cloned().unwrap_or_default()
    }

    pub(super) fn note_clock(&self, program: ProgramId, clock: Clock) {
        lock(&self.0).entry(program).or_default().1.clock = clock;
    }
}

/// Whether it got an answer.
async fn refresh(peer: &Arc<Peer>, program: &Program) -> bool {
    let ask = async {
        if program.failure.is_some() {
            return hosting::saved_summary(peer, program).await.ok().flatten();
        }
        match peer.call(program.peer_of(Program::OUTPUT)?, Request::Summary(program.epoch)).await {
            Ok(Response::Summary(end, summary)) => Some((end, summary)),
            _ => None,
        }
    };
    let answer = timeout(ANSWER_TIMEOUT, ask).await.ok().flatten();
    let (state, mut known) = (peer.state(), lock(&peer.summaries.0));
    let is_answered = answer.is_some();
    known.extend(answer.map(|answer| (program.epoch.program, answer)));
    known.retain(|id, _| state.programs.contains_key(id));
    is_answered
}

/// Reads the last summary of each program that has stopped, of which no heartbeat tells any more.
pub async fn sum_up_stopped(peer: Arc<Peer>) {
    let mut done = BTreeSet::new();
    loop {
        peer.tick().await;
        let state = peer.state();
        done.retain(|id| state.programs.contains_key(id));
        for (id, program) in &state.programs {
            let is_due =
                program.failure.is_some() && program.checkpoint.is_some() && !done.contains(id);
            if is_due && program.config.deployed && refresh(&peer, program).await {
                done.insert(*id);
            }
        }
    }
}

impl HttpServer {
    /// The mesh as this peer sees it, after it has asked how each program fares.
    pub async fn fresh_status(&self) -> Status {
        let state = self.0.state();
        join_all(state.programs.values().map(|program| refresh(&self.0, program))).await;
        self.status()
    }

    /// Waits while too much input waits for another source than `source`. If `asks`, it finds out
    /// first; otherwise it goes by what it last heard.
    pub(in crate::peer) async fn await_room(&self, id: ProgramId, source: u64, mut asks: bool) {
        while let Some(program) = self.0.state().programs.get(&id).filter(|it| it.failure.is_none())
        {
            if std::mem::replace(&mut asks, true) {
                refresh(&self.0, program).await;
            }
            let (_, Summary { clock, .. }) = self.0.summaries.get(id);
            if clock.ahead <= MAX_AHEAD || clock.holder().is_none_or(|it| it.id == source) {
                return;
            }
            sleep(TICK).await;
        }
    }
}
