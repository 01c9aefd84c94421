//! What peers measure, and the recent rates that follow from it.

#![expect(clippy::disallowed_methods, reason = "a load decides no result")]

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ActorKey;
use crate::MemberId;
use crate::state::{MeshState, Shard};

/// An actor's rate forgets the past at this pace, in seconds. It is short, so that the balancer
/// follows a load that shifts.
const RATE_MEMORY: f64 = 0.15;
/// A peer's share of its processors changes slowly, and is measured over this much busy time.
const SHARE_MEMORY: f64 = 3.0;

/// A peer measures its speed once, and equal machines come out up to this factor apart.
const SAME_SPEED: f64 = 1.45;

/// A peer's answer to the leader.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    /// Its own clock.
    pub now: Duration,
    /// How fast one of its threads does a standard piece of work, in pieces a second.
    pub speed: f64,
    /// The processor time of all its actors' polls so far.
    pub busy: Duration,
    /// How long those polls took by the clock, which is longer if other processes compete.
    pub taken: Duration,
    /// The members that it reaches only through another.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub relayed: Vec<MemberId>,
    /// Its actors.
    pub actors: BTreeMap<ActorKey, ActorLoad>,
}

/// What one actor has done on its present peer, and what it holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ActorLoad {
    /// The processor time of its polls.
    pub busy: Duration,
    /// The changes that it has sent, by receiver.
    pub sent: BTreeMap<u32, u64>,
    /// The changes that it has applied.
    pub applied: u64,
    /// The records that it has taken from its shares of feeds, which no actor has sent.
    pub shared: u64,
    /// The changes that it could apply now.
    pub ready: u64,
    /// Roughly its memory.
    pub bytes: u64,
}

#[derive(Debug)]
pub(super) struct PeerReading {
    pub last: Load,
    /// Whether it answered the latest call.
    pub fresh: bool,
    /// The part of a poll's time in which its thread had a processor.
    pub share: f64,
}

#[derive(Debug, Default)]
pub(super) struct ActorReading {
    /// Standard pieces of work a second.
    pub work: f64,
    /// The changes that it applies in a second.
    pub applied: f64,
    /// The records that it takes from shares in a second.
    pub shared: f64,
    /// Changes a second, by receiver.
    pub traffic: BTreeMap<u32, f64>,
    pub ready: u64,
    pub bytes: u64,
    /// When it was seen to have moved.
    pub moved: Option<Duration>,
    since: u64,
    shard: Option<Shard>,
    is_known: bool,
}

#[derive(Debug, Default)]
pub(super) struct Readings {
    pub peers: BTreeMap<MemberId, PeerReading>,
    pub actors: BTreeMap<ActorKey, ActorReading>,
}

fn blend(average: &mut f64, sample: f64, memories: f64) {
    *average += (sample - *average) * (1.0 - (-memories).exp());
}

impl Readings {
    pub fn update(&mut self, now: Duration, state: &MeshState, loads: BTreeMap<MemberId, Load>) {
        let mut before = std::mem::take(&mut self.actors);
        for (&id, program) in state.programs.iter().filter(|(_, it)| it.failure.is_none()) {
            // Its actors have other numbers once shards have been split or merged.
            if before.range((id, 0)..=(id, u32::MAX)).count() != program.actors.len() {
                before.retain(|key, _| key.0 != id);
            }
            for (actor, placed) in (0..).zip(&program.actors) {
                let new = ActorReading {
                    since: placed.since,
                    shard: placed.shard.clone(),
                    ..ActorReading::default()
                };
                let mut reading = before
                    .remove(&(id, actor))
                    .filter(|it| it.shard == placed.shard)
                    .unwrap_or(new);
                if std::mem::replace(&mut reading.since, placed.since) != placed.since {
                    reading.moved = Some(now);
                }
                self.actors.insert((id, actor), reading);
            }
        }
        self.peers.retain(|&id, peer| {
            peer.fresh = false;
            state.is_alive(id)
        });
        let speeds = loads.values().chain(self.peers.values().map(|peer| &peer.last));
        let fastest = speeds.map(|load| load.speed).fold(0.0, f64::max);
        // A newcomer has had no polls to measure. Taken for faster than busy peers, it would get too much.
        let shares = self.peers.values().map(|peer| peer.share);
        let usual = shares.reduce(f64::max).unwrap_or(1.0);
        for (id, mut load) in loads {
            if load.speed * SAME_SPEED >= fastest {
                load.speed = fastest;
            }
            let earlier = self.peers.remove(&id).filter(|peer| peer.last.now < load.now);
            let share = earlier.map_or(usual, |earlier| self.compare(&earlier, &load));
            self.peers.insert(id, PeerReading { last: load, fresh: true, share });
        }
    }

    /// Updates the rates of a peer's actors, and gives its new share.
    fn compare(&mut self, earlier: &PeerReading, load: &Load) -> f64 {
        let (before, mut share) = (&earlier.last, earlier.share);
        let seconds = (load.now - before.now).as_secs_f64();

        for (key, actor) in &load.actors {
            let Some(reading) = self.actors.get_mut(key) else { continue };
            (reading.ready, reading.bytes) = (actor.ready, actor.bytes);
            let Some(before) = before.actors.get(key).filter(|it| it.busy <= actor.busy) else {
                continue;
            };
            // The first reading is all that is known.
            let memories = if std::mem::replace(&mut reading.is_known, true) {
                seconds / RATE_MEMORY
            } else {
                f64::INFINITY
            };
            let busy = (actor.busy - before.busy).as_secs_f64();
            blend(&mut reading.work, load.speed * busy / seconds, memories);
            blend(
                &mut reading.applied,
                actor.applied.saturating_sub(before.applied) as f64 / seconds,
                memories,
            );
            blend(
                &mut reading.shared,
                actor.shared.saturating_sub(before.shared) as f64 / seconds,
                memories,
            );
            for (to, sent) in &actor.sent {
                let sent = sent.saturating_sub(*before.sent.get(to).unwrap_or(&0)) as f64;
                blend(reading.traffic.entry(*to).or_default(), sent / seconds, memories);
            }
        }
        let taken = load.taken.saturating_sub(before.taken).as_secs_f64();
        if taken > 0.0 {
            let sample = load.busy.saturating_sub(before.busy).as_secs_f64() / taken;
            blend(&mut share, sample.clamp(0.01, 1.0), taken / SHARE_MEMORY);
        }
        share
    }

    /// Whether some actor has not been measured yet.
    pub fn is_incomplete(&self) -> bool {
        self.actors.values().any(|actor| !actor.is_known)
    }

    /// The most threads' worth of work on any peer.
    pub fn busiest(&self) -> f64 {
        let threads = |load: &Load| {
            let actors = load.actors.keys().filter_map(|key| self.actors.get(key));
            actors.map(|actor| actor.work).sum::<f64>() / load.speed
        };
        self.peers.values().map(|peer| threads(&peer.last)).fold(0.0, f64::max)
    }
}
