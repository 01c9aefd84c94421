//! This peer's view of who lives.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use rete_protocol::liveness::Liveness;
use rete_protocol::state::Profile;
use rete_protocol::{Counters, MemberId, ProgramId};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::peer::lock::lock;

/// What this peer has heard of the others.
pub struct Membership {
    pub(super) started: Instant,
    pub(super) view: Mutex<View>,
    pub(super) beat_now: Notify,
    /// Changes when dials have shown that a member is gone.
    pub(super) crashes: watch::Sender<()>,
}

#[derive(Default)]
pub(super) struct View {
    pub(super) liveness: Liveness,
    /// Each with the incarnation that it is from.
    pub(super) counters: HashMap<MemberId, (u64, Counters)>,
    pub(super) outputs: HashMap<ProgramId, (u64, u64)>,
    pub(super) stalled: HashMap<MemberId, Vec<ProgramId>>,
    /// Peers that a task is dialling or dismissing, so that each has at most one.
    pub(super) busy: HashSet<MemberId>,
}

impl Membership {
    /// A view in which nobody is known.
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            view: Mutex::default(),
            beat_now: Notify::new(),
            crashes: watch::Sender::default(),
        }
    }

    /// Whether a member seems to be gone, whatever the log says.
    pub fn is_gone(&self, id: MemberId) -> bool {
        lock(&self.view).liveness.is_gone(id)
    }

    /// Notes a sign of life.
    pub fn heard(&self, id: MemberId) {
        lock(&self.view).liveness.handle_heard(self.started.elapsed(), id);
    }

    /// Forgets the dials that failed before a member started again.
    pub fn welcome(&self, id: MemberId) {
        lock(&self.view).liveness.handle_dial(id, true);
    }

    /// A member's totals in its latest heartbeat.
    pub fn counters(&self, profile: &Profile) -> Counters {
        let view = lock(&self.view);
        view.counters
            .get(&profile.id)
            .filter(|it| it.0 == profile.incarnation)
            .map(|it| it.1)
            .unwrap_or_default()
    }

    /// A program's items of output and its rejects, in the latest heartbeat that had them.
    pub fn output(&self, program: ProgramId) -> (u64, u64) {
        lock(&self.view).outputs.get(&program).copied().unwrap_or_default()
    }

    /// The programs that wait for their checkpoint on a member, by its latest heartbeat.
    pub fn stalled(&self, id: MemberId) -> Vec<ProgramId> {
        lock(&self.view).stalled.get(&id).cloned().unwrap_or_default()
    }

    /// How long a member has been silent.
    pub fn silence(&self, id: MemberId) -> Duration {
        lock(&self.view).liveness.silence(id)
    }

    /// Publishes the next heartbeat at once, because there is news in it.
    pub fn beat_now(&self) {
        self.beat_now.notify_one();
    }
}
