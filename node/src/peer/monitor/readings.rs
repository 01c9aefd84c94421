//! Asks every peer how it fares. Peers give running totals, so rates come from two readings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use rete_protocol::state::MeshState;
use rete_protocol::{MemberId, ProgramId};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::events::Event;
use crate::peer::hosting::share::{self, Share, Standing};
use crate::peer::requests::{Request, Response};
use crate::peer::{Peer, lock};

/// For this long, all who ask get the same reading.
const FRESH_FOR: Duration = Duration::from_millis(500);
/// An older reading says too little of the present to give rates.
const KEPT_FOR: Duration = Duration::from_secs(10);
/// A peer that is slower to answer is left out.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(800);

/// One peer's answer.
#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// Its own clock.
    pub now: Duration,
    /// The processor time of all its actors' turns so far.
    pub busy: Duration,
    /// Roughly the memory of all its actors.
    pub bytes: u64,
    /// What its balancer has decided while it led.
    pub decisions: Vec<Event>,
    /// Its share of the program that was asked for.
    pub share: Option<Share>,
}

/// This peer's answer.
pub async fn survey(peer: &Peer, program: Option<ProgramId>) -> Survey {
    let mut survey = Survey {
        now: peer.now(),
        busy: peer.setup.pool.spent().busy,
        bytes: peer.hosting.live_actors().iter().map(|(.., meter)| meter.gauge.bytes).sum(),
        decisions: lock(&peer.monitor.events).decisions.iter().cloned().collect(),
        share: None,
    };
    if let Some(program) = program {
        survey.share = share::measure(peer, program).await;
    }
    survey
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
    pub surveys: BTreeMap<MemberId, Survey>,
}

impl Reading {
    /// What each peer has of the program's present epoch.
    pub fn shares(&self) -> impl Iterator<Item = (MemberId, &Share)> {
        self.surveys.keys().filter_map(|&id| Some((id, self.share(id)?)))
    }

    /// The same for one peer.
    pub fn share(&self, id: MemberId) -> Option<&Share> {
        let epoch = self.state.programs.get(&self.program?)?.epoch;
        self.surveys.get(&id)?.share.as_ref().filter(|share| share.epoch == epoch)
    }

    /// How an actor stands, and where. The log may lag behind a move, so this goes by the answers.
    pub fn actor(&self, actor: u32) -> Option<(MemberId, &Standing)> {
        self.shares().find_map(|(id, share)| Some((id, share.actors.get(&actor)?)))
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
    pub fn between(&self, id: MemberId) -> Option<(&Survey, &Survey, f64)> {
        let (earlier, later) =
            (self.earlier.as_ref()?.surveys.get(&id)?, self.later.surveys.get(&id)?);
        (earlier.now < later.now).then(|| (earlier, later, (later.now - earlier.now).as_secs_f64()))
    }
}

/// By program, so there are no more than the programs that were asked for within [`KEPT_FOR`].
pub type Latest = BTreeMap<Option<ProgramId>, Pair>;

/// A fresh reading of the mesh and of one program.
pub async fn read(peer: &Arc<Peer>, program: Option<ProgramId>) -> Pair {
    let began = peer.now();
    let last = {
        let mut latest = lock(&peer.monitor.readings);
        latest.retain(|_, pair| began < pair.later.began + KEPT_FOR);
        latest.get(&program).cloned()
    };
    if let Some(last) = last.as_ref().filter(|last| began < last.later.began + FRESH_FOR) {
        return last.clone();
    }
    let wall = (peer.setup.wall_clock)();
    let (state, feeds) = peer.ledger.read(|ledger| {
        (ledger.mesh.clone(), program.and_then(|id| ledger.input(id)).map_or(0, |it| it.end()))
    });
    let alive = state.members.iter().map(|it| it.profile.id).filter(|&id| peer.is_alive(id));
    let ask =
        async |id| match timeout(ANSWER_TIMEOUT, peer.call(id, Request::Survey(program))).await {
            Ok(Ok(Response::Survey(survey))) => Some((id, *survey)),
            _ => None,
        };
    let answers = join_all(alive.map(ask).collect::<Vec<_>>()).await;
    let surveys = answers.into_iter().flatten().collect();
    let mut later = Reading { began, wall, state, program, feeds, surveys };
    let earlier = last.map(|pair| pair.later);
    earlier.iter().for_each(|earlier| keep_weights(earlier, &mut later));
    let pair = Pair { earlier, later: Arc::new(later) };
    lock(&peer.monitor.readings).insert(program, pair.clone());
    pair
}

/// An actor that has just moved has not been weighed on its new peer, but holds what it held.
fn keep_weights(earlier: &Reading, later: &mut Reading) {
    for share in later.surveys.values_mut().filter_map(|survey| survey.share.as_mut()) {
        if earlier.state.running(share.epoch).is_some() {
            for (&actor, standing) in share.actors.iter_mut().filter(|it| it.1.usage.is_none()) {
                standing.usage = earlier.actor(actor).and_then(|(_, was)| was.usage.clone());
            }
        }
    }
}
