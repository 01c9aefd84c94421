//! Asks every peer how it fares. Peers give running totals, so rates come from two readings.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use rete_protocol::state::MeshState;
use rete_protocol::{MemberId, ProgramId};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::events::{Event, EventLog};
use crate::peer::jobs::stats::{ActorStats, ProgramStats};
use crate::peer::jobs::{Jobs, measuring};
use crate::peer::lock::lock;
use crate::peer::net::rpc::{Lane, Message};

/// For this long, all who ask get the same reading.
const FRESH_FOR: Duration = Duration::from_millis(500);
/// An older reading says too little of the present to give rates.
const KEPT_FOR: Duration = Duration::from_secs(10);
/// A peer that is slower to answer is left out.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(800);

/// From a peer whose dashboard is open: how do you fare, and your part of this program?
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadStats(pub Option<ProgramId>);

impl Message for ReadStats {
    type Reply = PeerStats;
    const NAME: &str = "stats";

    fn lane(&self) -> Lane {
        Lane::Survey
    }
}

/// One peer's answer.
#[derive(Serialize, Deserialize)]
pub struct PeerStats {
    /// Its own clock.
    pub now: Duration,
    /// The processor time of all its actors' polls so far.
    pub busy: Duration,
    /// Roughly the memory of all its actors.
    pub bytes: u64,
    /// What it knows of the decisions of balancers.
    pub decisions: Vec<Event>,
    /// Its statistics of the program that was asked for.
    pub stats: Option<ProgramStats>,
}

/// The answers of the peers at one time.
pub struct Reading {
    /// When they were asked, by this peer's clock and by the wall clock.
    began: Duration,
    pub wall: i64,
    pub state: Arc<MeshState>,
    pub program: Option<ProgramId>,
    /// How many feeds the program had had.
    pub feeds: u64,
    pub peers: BTreeMap<MemberId, PeerStats>,
}

impl Reading {
    /// What each peer has of the program's present epoch.
    pub fn program_stats(&self) -> impl Iterator<Item = (MemberId, &ProgramStats)> {
        self.peers.keys().filter_map(|&id| Some((id, self.program_stats_of(id)?)))
    }

    /// The same for one peer.
    pub fn program_stats_of(&self, id: MemberId) -> Option<&ProgramStats> {
        let epoch = self.state.programs.get(&self.program?)?.epoch;
        self.peers.get(&id)?.stats.as_ref().filter(|stats| stats.epoch == epoch)
    }

    /// The statistics of an actor, and its peer. The log may lag behind a move, so this goes by the answers.
    pub fn actor(&self, actor: u32) -> Option<(MemberId, &ActorStats)> {
        self.program_stats().find_map(|(id, stats)| Some((id, stats.actors.get(&actor)?)))
    }
}

/// A reading, and the one before it.
#[derive(Clone)]
pub struct Pair {
    pub earlier: Option<Arc<Reading>>,
    pub later: Arc<Reading>,
}

impl Pair {
    /// Both answers of a peer, and the seconds between them.
    pub fn between(&self, id: MemberId) -> Option<(&PeerStats, &PeerStats, f64)> {
        let (earlier, later) = (self.earlier.as_ref()?.peers.get(&id)?, self.later.peers.get(&id)?);
        (earlier.now < later.now).then(|| (earlier, later, (later.now - earlier.now).as_secs_f64()))
    }
}

/// Takes readings, and answers those of others.
pub struct Readings {
    jobs: Arc<Jobs>,
    events: Arc<EventLog>,
    /// By program, so there are no more than the programs that were asked for within [`KEPT_FOR`].
    latest: Mutex<BTreeMap<Option<ProgramId>, Pair>>,
}

impl Readings {
    pub fn new(jobs: Arc<Jobs>, events: Arc<EventLog>) -> Self {
        Self { jobs, events, latest: Mutex::default() }
    }

    /// This peer's answer.
    pub async fn answer(&self, program: Option<ProgramId>) -> PeerStats {
        let mut answer = PeerStats {
            now: self.jobs.cluster.now(),
            busy: self.jobs.cluster.setup.pool.spent().busy,
            bytes: self.jobs.live_actors().iter().map(|(.., metrics)| metrics.gauge.bytes).sum(),
            decisions: lock(&self.events.latest).decisions.iter().cloned().collect(),
            stats: None,
        };
        if let Some(program) = program {
            answer.stats = measuring::measure(&self.jobs, program).await;
        }
        answer
    }

    /// A fresh reading of the mesh and of one program.
    pub async fn read(&self, program: Option<ProgramId>) -> Pair {
        let began = self.jobs.cluster.now();
        let last = {
            let mut latest = lock(&self.latest);
            latest.retain(|_, pair| began < pair.later.began + KEPT_FOR);
            latest.get(&program).cloned()
        };
        if let Some(last) = last.as_ref().filter(|last| began < last.later.began + FRESH_FOR) {
            return last.clone();
        }
        let wall = (self.jobs.cluster.setup.wall_clock)();
        let (state, feeds) = self.jobs.cluster.applied.read(|replicated| {
            (
                replicated.mesh.clone(),
                program.and_then(|id| replicated.input(id)).map_or(0, |it| it.end()),
            )
        });
        let alive = state
            .members
            .iter()
            .map(|it| it.profile.id)
            .filter(|&id| self.jobs.cluster.is_alive(id));
        let ask = async |id| {
            Some((
                id,
                timeout(ANSWER_TIMEOUT, self.jobs.cluster.call(id, ReadStats(program)))
                    .await
                    .ok()?
                    .ok()?,
            ))
        };
        let answers = join_all(alive.map(ask).collect::<Vec<_>>()).await;
        let peers = answers.into_iter().flatten().collect();
        let mut later = Reading { began, wall, state, program, feeds, peers };
        let earlier = last.map(|pair| pair.later);
        earlier.iter().for_each(|earlier| keep_usages(earlier, &mut later));
        let pair = Pair { earlier, later: Arc::new(later) };
        lock(&self.latest).insert(program, pair.clone());
        pair
    }
}

/// An actor that has just moved has not been measured on its new peer, but holds what it held.
fn keep_usages(earlier: &Reading, later: &mut Reading) {
    for stats in later.peers.values_mut().filter_map(|answer| answer.stats.as_mut()) {
        if earlier.state.running(stats.epoch).is_some() {
            for (&actor, actor_stats) in stats.actors.iter_mut().filter(|it| it.1.usage.is_none()) {
                actor_stats.usage = earlier.actor(actor).and_then(|(_, was)| was.usage.clone());
            }
        }
    }
}
