//! Heartbeats in and out, a connection to every member, and this peer's view of who lives.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rete_protocol::frame::{from_cbor, to_cbor};
use rete_protocol::liveness::{HEARTBEAT_EVERY, Heartbeat, Liveness};
use rete_protocol::state::Profile;
use rete_protocol::{Counters, MemberId, ProgramId};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::net::Gossip;
use super::requests::{Request, Response};
use super::{CALL_TIMEOUT, Peer, leader, lock, monitor};

/// A member that has been silent for this long is asked directly.
const ASK_AFTER: Duration = Duration::from_secs(3);

/// After this long, its connection is closed. Not every kernel notices by itself that the other end has moved.
const HANG_UP_AFTER: Duration = Duration::from_secs(12);

/// A live member that cannot be dialled is dialled once more after this long.
const REDIAL_AFTER: Duration = Duration::from_millis(100);

/// What this peer has heard of the others.
pub struct Membership {
    started: Instant,
    view: Mutex<View>,
    beat_now: Notify,
    /// Changes when dials have shown that a member is gone.
    pub crashes: watch::Sender<()>,
}

#[derive(Default)]
struct View {
    liveness: Liveness,
    /// Each with the incarnation that it is from.
    counters: HashMap<MemberId, (u64, Counters)>,
    outputs: HashMap<ProgramId, (u64, u64)>,
    stalled: HashMap<MemberId, Vec<ProgramId>>,
    /// Peers that a task is dialling or dismissing, so that each has at most one.
    busy: HashSet<MemberId>,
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

/// Publishes a heartbeat every [`HEARTBEAT_EVERY`] while this peer is a member.
pub async fn publish_heartbeats(peer: Arc<Peer>) {
    let me = peer.id;
    loop {
        let state = peer.state();
        if let Some(mesh) = state.founder.filter(|_| peer.is_member(&state)) {
            let actors = state.programs.values().flat_map(|program| &program.actors);
            let heartbeat = Heartbeat {
                mesh,
                profile: peer.profile(),
                version: state.version,
                actors: actors.filter(|placed| placed.peer == me).count() as u32,
                counters: peer.hosting.counters(),
                outputs: peer.hosting.outputs(),
                stalled: peer.hosting.stalls.programs(),
            };
            peer.setup.network.publish(to_cbor(&heartbeat)).await;
        }
        let _ = timeout(HEARTBEAT_EVERY, peer.membership.beat_now.notified()).await;
    }
}

/// Takes in the heartbeats of the others.
pub async fn read_heartbeats(peer: Arc<Peer>, mut gossip: mpsc::Receiver<Gossip>) {
    while let Some((author, bytes)) = gossip.recv().await {
        let state = peer.state();
        let Ok(heartbeat) = from_cbor::<Heartbeat>(&bytes) else {
            continue;
        };
        if heartbeat.profile.id != author || state.founder != Some(heartbeat.mesh) {
            continue;
        }
        if state.member(author).is_some() {
            peer.membership.heard(author);
            let mut view = lock(&peer.membership.view);
            view.outputs.extend(
                heartbeat.outputs.iter().map(|&(id, items, rejects)| (id, (items, rejects))),
            );
            view.stalled.insert(author, heartbeat.stalled);
            view.counters.insert(author, (heartbeat.profile.incarnation, heartbeat.counters));
        } else {
            // It is either newer than this peer's state, or was forgotten while it was paused.
            let forgotten = heartbeat.version <= state.version && leader::leads(&peer);
            contact(&peer, author, &heartbeat.profile.address, forgotten);
        }
    }
}

/// Keeps dialling the members, and lets their silences grow.
pub async fn watch_members(peer: Arc<Peer>) {
    loop {
        let state = peer.state();
        let others = state.members.iter().map(|member| &member.profile);
        let others = others.filter(|profile| profile.id != peer.id);
        {
            let mut view = lock(&peer.membership.view);
            let now = peer.membership.started.elapsed();
            view.liveness.handle_tick(now, others.clone().map(|profile| profile.id));
            view.outputs.retain(|id, _| state.programs.contains_key(id));
            view.stalled.retain(|&id, _| state.is_alive(id));
            view.counters.retain(|&id, _| state.member(id).is_some());
        }
        for profile in others {
            contact(&peer, profile.id, &profile.address, false);
        }
        monitor::note_leader(&peer);
        peer.tick().await;
    }
}

fn contact(peer: &Arc<Peer>, id: MemberId, address: &str, dismiss: bool) {
    if !lock(&peer.membership.view).busy.insert(id) {
        return;
    }
    let (peer, address) = (peer.clone(), address.to_owned());
    tokio::spawn(async move {
        let dial = async || {
            let connected = peer.setup.network.connect(&address).await.is_ok();
            lock(&peer.membership.view).liveness.handle_dial(id, connected);
            connected
        };
        let mut connected = dial().await;
        if !connected && peer.is_alive(id) {
            sleep(REDIAL_AFTER).await;
            connected = dial().await;
            peer.membership.crashes.send_if_modified(|()| !connected);
        }
        if dismiss {
            let _ = peer.control.call(&address, Request::Dismiss, CALL_TIMEOUT).await;
        } else if !connected && !peer.state().is_alive(id) {
            sleep(HEARTBEAT_EVERY).await;
        } else if connected && peer.membership.silence(id) >= ASK_AFTER {
            ask_after(&peer, id, &address).await;
        }
        lock(&peer.membership.view).busy.remove(&id);
    });
}

/// Gossip can fail for good on a connection that still works, and that must not lose a member.
async fn ask_after(peer: &Peer, id: MemberId, address: &str) {
    match peer.control.call(address, Request::Mesh, 2 * HEARTBEAT_EVERY).await {
        Ok(Response::Mesh(mesh)) if mesh == peer.state().founder => peer.membership.heard(id),
        _ => {
            if peer.membership.silence(id) >= HANG_UP_AFTER {
                peer.setup.network.hang_up(id);
            }
            sleep(HEARTBEAT_EVERY).await;
        }
    }
}
