//! Starts and stops the epochs of programs as the log says.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rete_protocol::router::Event;
use rete_protocol::state::{MeshState, Program, Stop};
use tokio::sync::mpsc;

use super::host::MeshHost;
use super::hosted::{Hosted, PlanCell};
use super::part::Jobs;
use super::start::{Survivors, start_actors};
use super::{backlog, change, checkpoint, lifecycle, moving, stopping, supply, ticks};
use crate::peer::lock::lock;

/// By ticket. These outlive an epoch, so that a recovery compiles nothing.
type Plans = BTreeMap<u64, PlanCell>;

/// The only task that gives the router states of the mesh, so they come in order.
pub async fn follow_state(jobs: Arc<Jobs>) {
    let (mut watch, mut plans) = (jobs.cluster.applied.state.subscribe(), Plans::new());
    loop {
        let applied = watch.borrow_and_update().clone();
        let state = if jobs.cluster.is_member(&applied) { applied.clone() } else { Arc::default() };
        follow(&jobs, &state, &mut plans);
        jobs.followed.send_replace((applied.version, state));
        _ = watch.changed().await;
    }
}

fn follow(jobs: &Arc<Jobs>, state: &MeshState, plans: &mut Plans) {
    let (cluster, routing) = (&jobs.cluster, &mut *lock(&jobs.routing));
    // From the end of one epoch to the start of the next.
    let mut survivors = BTreeMap::new();
    routing.router.handle_state(cluster.now(), state);
    while let Some(event) = routing.perform(cluster) {
        if let Event::Start(program) = event {
            let (id, plan) =
                (program.epoch.program, plans.entry(program.config.ticket).or_default());
            routing.programs.insert(id, begin(jobs, program, plan.clone(), survivors.remove(&id)));
        } else if let Event::Stop(id) = event
            && let Some(hosted) = routing.programs.remove(&id)
        {
            survivors.extend(end(&hosted, state.programs.get(&id)).map(|it| (id, it)));
            cluster.discard(hosted);
            cluster.membership.beat_now();
        }
    }
    survivors.into_values().for_each(|it| cluster.discard(it));
    plans.retain(|&ticket, _| {
        routing.programs.values().any(|it| it.started_as.config.ticket == ticket)
    });
    jobs.write_now.notify_one();
}

/// Mailboxes exist before the rules are compiled, so what arrives meanwhile waits in them.
fn begin(
    jobs: &Arc<Jobs>,
    program: Arc<Program>,
    compiled: PlanCell,
    survivors: Option<Survivors>,
) -> Arc<Hosted> {
    let (moves, move_events) = mpsc::unbounded_channel();
    let hosted = Arc::new_cyclic(|hosted| {
        let host = MeshHost { jobs: Arc::downgrade(jobs), hosted: hosted.clone() };
        Hosted::new(jobs.store.clone(), program, (compiled, moves), host)
    });
    supply::expect_no_parts(&hosted);
    hosted.spawn(start_actors(hosted.clone(), survivors));
    hosted.spawn(moving::follow(jobs.clone(), hosted.clone(), move_events));
    hosted.spawn(checkpoint::begin(hosted.clone()));
    hosted.spawn(checkpoint::finish(jobs.clone(), hosted.clone()));
    hosted.spawn(guard_memory(hosted.clone()));
    if hosted.started_as.config.deployed {
        hosted.spawn(ticks::tell_time(hosted.clone()));
        hosted.spawn(backlog::enforce_retention(hosted.clone()));
        hosted.spawn(change::change_rules(jobs.clone(), hosted.clone()));
        hosted.spawn(lifecycle::record_end(jobs.clone(), hosted.clone()));
    }
    hosted
}

/// If `next` goes on with the same rules, gives the matchers that it may keep.
fn end(hosted: &Hosted, next: Option<&Arc<Program>>) -> Option<Survivors> {
    hosted.end_tasks();
    if next.is_some_and(|it| {
        it.failure.is_none() && it.config.ticket == hosted.started_as.config.ticket
    }) {
        return Some(Survivors::of(hosted));
    }
    hosted.job.stop();
    None
}

async fn guard_memory(hosted: Arc<Hosted>) -> Result<()> {
    let cluster = &hosted.store.cluster;
    let most = cluster.setup.program_memory;
    // A step that has passed its budget ends the program itself, with all its output and the rule's name.
    while hosted.actor_metrics().map(|(_, metrics)| metrics.gauge.bytes).sum::<u64>() <= most
        || hosted.actor_metrics().any(|(_, metrics)| metrics.gauge.has_overrun)
    {
        cluster.tick().await;
    }
    hosted.job.stop();
    let reason = format!(
        "its facts and matches on peer `{}` passed {} MiB; give its events an `expires`, add peers, or raise --program-memory",
        cluster.setup.profile.name,
        most >> 20
    );
    stopping::stop(cluster, hosted.epoch, Stop { reason, by_rules: true });
    Ok(())
}
