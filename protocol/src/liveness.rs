//! Heartbeats, and which peers seem to be gone.
//!
//! This is one peer's opinion. The leader's opinion becomes a fact once it is in the log.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::state::Profile;
use crate::{Counters, MemberId, ProgramId};

/// How often a member publishes a heartbeat.
pub const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
/// A peer that has been silent for this long is gone.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(6);
/// A peer is also gone once this many dials in a row have failed, which finds a crash sooner.
pub const FAILED_DIALS: u32 = 2;
/// The most that one tick adds to a [`Silence`].
const LONGEST_TICK: Duration = Duration::from_millis(500);

/// What a member tells all others about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// Its mesh, named by the founder.
    pub mesh: MemberId,
    /// Its name, addresses and capacity.
    pub profile: Profile,
    /// The version of the mesh state in which it last saw itself as a member.
    pub version: u64,
    /// Its load: the actors that it holds.
    pub actors: u32,
    /// Its totals.
    pub counters: Counters,
    /// For each program whose output it holds, the items of output and the rejects so far.
    pub outputs: Vec<(ProgramId, u64, u64)>,
    /// The programs for whose checkpoint it searches in vain.
    pub stalled: Vec<ProgramId>,
}

/// How long a listener has heard nothing, counting only the time in which it was itself running.
/// A process that wakes from a pause therefore blames no one for it.
#[derive(Clone, Copy, Debug)]
pub struct Silence {
    length: Duration,
    last_tick: Duration,
}

impl Silence {
    /// A silence that begins `now`.
    pub fn new(now: Duration) -> Self {
        Self { length: Duration::ZERO, last_tick: now }
    }

    /// Lets time pass. Call this at least twice a second.
    pub fn handle_tick(&mut self, now: Duration) {
        self.length += now.saturating_sub(self.last_tick).min(LONGEST_TICK);
        self.last_tick = now;
    }

    /// Its length as of the last tick.
    pub fn length(&self) -> Duration {
        self.length
    }
}

/// A failure detector over the other members.
#[derive(Debug, Default)]
pub struct Liveness {
    peers: BTreeMap<MemberId, Watched>,
}

#[derive(Debug)]
struct Watched {
    silence: Silence,
    failed_dials: u32,
}

impl Liveness {
    /// Lets time pass, and from now on watches exactly `members`. A new one starts as alive.
    pub fn handle_tick(&mut self, now: Duration, members: impl IntoIterator<Item = MemberId>) {
        let mut before = std::mem::take(&mut self.peers);
        for id in members {
            let fresh = Watched { silence: Silence::new(now), failed_dials: 0 };
            let mut watched = before.remove(&id).unwrap_or(fresh);
            watched.silence.handle_tick(now);
            self.peers.insert(id, watched);
        }
    }

    /// Notes a sign of life. It may have been relayed and be stale, so failed dials still count.
    pub fn handle_heard(&mut self, now: Duration, id: MemberId) {
        if let Some(watched) = self.peers.get_mut(&id) {
            watched.silence = Silence::new(now);
        }
    }

    /// Notes whether an attempt to be connected to a member succeeded.
    pub fn handle_dial(&mut self, id: MemberId, connected: bool) {
        if let Some(watched) = self.peers.get_mut(&id) {
            watched.failed_dials =
                if connected { 0 } else { watched.failed_dials.saturating_add(1) };
        }
    }

    /// How long a member has been silent.
    pub fn silence(&self, id: MemberId) -> Duration {
        self.peers.get(&id).map_or(Duration::ZERO, |watched| watched.silence.length())
    }

    /// Whether the member seems to be gone.
    pub fn is_gone(&self, id: MemberId) -> bool {
        self.peers.get(&id).is_some_and(|watched| {
            watched.failed_dials >= FAILED_DIALS || watched.silence.length() >= SILENCE_LIMIT
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: MemberId = MemberId(1);

    fn watching() -> Liveness {
        let mut liveness = Liveness::default();
        liveness.handle_tick(Duration::ZERO, [PEER]);
        liveness
    }

    #[test]
    fn a_silent_peer_is_gone_until_it_is_heard_again() {
        let mut liveness = watching();
        for tick in 1..=30 {
            let now = tick * Duration::from_millis(250);
            liveness.handle_tick(now, [PEER]);
            assert_eq!(liveness.is_gone(PEER), now >= SILENCE_LIMIT);
        }
        liveness.handle_heard(Duration::from_secs(8), PEER);
        assert!(!liveness.is_gone(PEER));
    }

    #[test]
    fn a_pause_of_the_watcher_blames_no_one() {
        let mut liveness = watching();
        liveness.handle_tick(Duration::from_secs(3600), [PEER]);
        assert!(!liveness.is_gone(PEER));
    }

    #[test]
    fn failed_dials_outweigh_a_stale_heartbeat() {
        let mut liveness = watching();
        liveness.handle_dial(PEER, false);
        assert!(!liveness.is_gone(PEER));
        liveness.handle_dial(PEER, false);
        liveness.handle_heard(Duration::ZERO, PEER);
        assert!(liveness.is_gone(PEER));
        liveness.handle_dial(PEER, true);
        assert!(!liveness.is_gone(PEER));
    }
}
