//! Puts the passing of wall time in a deployed program's input, so that all that depends on it is
//! decided the same in a replay: silent sources, idleness, and events that wait for their time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rete_dataflow::{ActorId, Feed, Message, Stage, Tick};
use rete_protocol::state::{Command, MeshState};
use tokio::time::{Instant, timeout};

use super::hosted::Hosted;
use crate::peer::cluster::{Cluster, TICK};

/// A member that has been silent for this long may be holding up a sender.
const SUSPECT_AFTER: Duration = Duration::from_secs(2);
const SHORTEST_WAIT: Duration = Duration::from_millis(50);

/// Whether senders can store input just now.
fn is_well(cluster: &Cluster, state: &MeshState, hosted: &Hosted) -> bool {
    let mut alive = state.members.iter().filter(|member| member.alive);
    alive.all(|member| cluster.membership.silence(member.profile.id) < SUSPECT_AFTER)
        && state
            .running(hosted.epoch)
            .is_some_and(|program| program.change.is_none() && program.outbox.overflow.is_none())
}

/// Runs while the gate is here. Time in which senders may have been kept waiting is left out.
pub async fn tell_time(hosted: Arc<Hosted>) -> Result<()> {
    let cluster = &hosted.store.cluster;
    let (id, mut every) = (hosted.epoch.program, TICK);
    // Since when time is untold, and the feeds and slices that there were then.
    let (mut since, mut backlog, mut leader) = (Instant::now(), (0, 0), None);
    loop {
        let before = Instant::now();
        cluster.tick_within(every.max(SHORTEST_WAIT)).await;
        let (state, end) = cluster
            .applied
            .read(|it| (it.mesh.clone(), it.input(id).map_or(0, |input| input.end())));
        let gauge =
            hosted.job.metrics(ActorId::GATE).map(|metrics| metrics.gauge).unwrap_or_default();
        let led_by =
            std::mem::replace(&mut leader, cluster.leader()).filter(|&it| leader == Some(it));
        every = gauge.tick_every.unwrap_or(TICK);
        if led_by.is_some()
            && gauge.tick_every.is_some()
            && before.elapsed() < SUSPECT_AFTER
            && is_well(cluster, &state, &hosted)
        {
            let keeps_up = gauge.frontier.feeds >= backlog.0 && gauge.settled_slices >= backlog.1;
            if !keeps_up || since.elapsed() + every.min(TICK) / 2 < every {
                continue;
            }
            let nanos = since.elapsed().min(every + TICK).as_nanos() as i64;
            let is_heard = state.programs[&id].connectors.are_heard(&state);
            let tick = Some(Tick { now: (cluster.setup.wall_clock)(), nanos, is_heard });
            // It must not end the first step.
            let feed = Message::Feed(Feed { stage: Stage::Load, tick, ..Feed::default() });
            since = Instant::now();
            let told = cluster.propose(Command::Tick(hosted.epoch, feed.encode().into()));
            if timeout(SUSPECT_AFTER, told).await.is_err() {
                since = Instant::now();
            }
        } else {
            since = Instant::now();
        }
        backlog = (end, gauge.frontier.slices);
    }
}
