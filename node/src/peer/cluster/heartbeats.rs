//! Heartbeats in and out, and a connection to every member.

use std::sync::Arc;
use std::time::Duration;

use rete_protocol::frame::{from_cbor, to_cbor};
use rete_protocol::liveness::{HEARTBEAT_EVERY, Heartbeat};
use rete_protocol::{Counters, MemberId, ProgramId};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::leader;
use super::messages::{Dismiss, Founder};
use super::part::Cluster;
use crate::peer::lock::lock;
use crate::peer::net::transport::Gossip;

/// A member that has been silent for this long is asked directly.
const ASK_AFTER: Duration = Duration::from_secs(3);

/// After this long, its connection is closed. Not every kernel notices by itself that the other end has moved.
const HANG_UP_AFTER: Duration = Duration::from_secs(12);

/// A live member that cannot be dialled is dialled once more after this long.
const REDIAL_AFTER: Duration = Duration::from_millis(100);

/// What the other parts of this peer have to say in a [`Heartbeat`].
pub struct News {
    pub counters: Counters,
    pub outputs: Vec<(ProgramId, u64, u64)>,
    pub stalled: Vec<ProgramId>,
}

/// Publishes a heartbeat every [`HEARTBEAT_EVERY`] while this peer is a member.
pub async fn publish(cluster: Arc<Cluster>, news: impl Fn() -> News) {
    let me = cluster.id;
    loop {
        let state = cluster.state();
        if let Some(mesh) = state.founder.filter(|_| cluster.is_member(&state)) {
            let actors = state.programs.values().flat_map(|program| &program.actors);
            let News { counters, outputs, stalled } = news();
            let heartbeat = Heartbeat {
                mesh,
                profile: cluster.profile(),
                version: state.version,
                actors: actors.filter(|placed| placed.peer == me).count() as u32,
                counters,
                outputs,
                stalled,
            };
            cluster.setup.network.publish(to_cbor(&heartbeat)).await;
        }
        let _ = timeout(HEARTBEAT_EVERY, cluster.membership.beat_now.notified()).await;
    }
}

/// Takes in the heartbeats of the others.
pub async fn read(cluster: Arc<Cluster>, mut gossip: mpsc::Receiver<Gossip>) {
    while let Some((author, bytes)) = gossip.recv().await {
        let state = cluster.state();
        let Ok(heartbeat) = from_cbor::<Heartbeat>(&bytes) else {
            continue;
        };
        if heartbeat.profile.id != author || state.founder != Some(heartbeat.mesh) {
            continue;
        }
        if state.member(author).is_some() {
            cluster.membership.heard(author);
            let mut view = lock(&cluster.membership.view);
            view.outputs.extend(
                heartbeat.outputs.iter().map(|&(id, items, rejects)| (id, (items, rejects))),
            );
            view.stalled.insert(author, heartbeat.stalled);
            view.counters.insert(author, (heartbeat.profile.incarnation, heartbeat.counters));
        } else {
            // It is either newer than this peer's state, or was forgotten while it was paused.
            let forgotten = heartbeat.version <= state.version && leader::leads(&cluster);
            contact(&cluster, author, &heartbeat.profile.address, forgotten);
        }
    }
}

/// Keeps dialling the members, and lets their silences grow.
pub async fn watch_members(cluster: Arc<Cluster>) {
    loop {
        let state = cluster.state();
        let others = state.members.iter().map(|member| &member.profile);
        let others = others.filter(|profile| profile.id != cluster.id);
        {
            let mut view = lock(&cluster.membership.view);
            let now = cluster.membership.started.elapsed();
            view.liveness.handle_tick(now, others.clone().map(|profile| profile.id));
            view.outputs.retain(|id, _| state.programs.contains_key(id));
            view.stalled.retain(|&id, _| state.is_alive(id));
            view.counters.retain(|&id, _| state.member(id).is_some());
        }
        for profile in others {
            contact(&cluster, profile.id, &profile.address, false);
        }
        cluster.tick().await;
    }
}

fn contact(cluster: &Arc<Cluster>, id: MemberId, address: &str, dismiss: bool) {
    if !lock(&cluster.membership.view).busy.insert(id) {
        return;
    }
    let (cluster, address) = (cluster.clone(), address.to_owned());
    tokio::spawn(async move {
        let dial = async || {
            let connected = cluster.setup.network.connect(&address).await.is_ok();
            lock(&cluster.membership.view).liveness.handle_dial(id, connected);
            connected
        };
        let mut connected = dial().await;
        if !connected && cluster.is_alive(id) {
            sleep(REDIAL_AFTER).await;
            connected = dial().await;
            cluster.membership.crashes.send_if_modified(|()| !connected);
        }
        if dismiss {
            let _ = cluster.rpc.call(&address, Dismiss).await;
        } else if !connected && !cluster.state().is_alive(id) {
            sleep(HEARTBEAT_EVERY).await;
        } else if connected && cluster.membership.silence(id) >= ASK_AFTER {
            ask_after(&cluster, id, &address).await;
        }
        lock(&cluster.membership.view).busy.remove(&id);
    });
}

/// Gossip can fail for good on a connection that still works, and that must not lose a member.
async fn ask_after(cluster: &Cluster, id: MemberId, address: &str) {
    match cluster.rpc.call_within(2 * HEARTBEAT_EVERY, address, Founder).await {
        Ok(mesh) if mesh == cluster.state().founder => cluster.membership.heard(id),
        _ => {
            if cluster.membership.silence(id) >= HANG_UP_AFTER {
                cluster.setup.network.hang_up(id);
            }
            sleep(HEARTBEAT_EVERY).await;
        }
    }
}
