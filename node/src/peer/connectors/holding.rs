//! Which peer holds which connectors.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::pending;
use rete_protocol::state::{Connector, Connectors, MeshState, Program, Progress};
use rete_protocol::{MemberId, replicas};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::logged::{key, settings};
use super::set::ConnectorSet;
use super::{inputs, sinks, unsubscribes};
use crate::api::shares_machine;
use crate::connect::{Route, Settings};
use crate::peer::cluster::TICK;
use crate::peer::jobs::Jobs;

/// The key of a sink, or none for all the subscriptions of a program.
type Task = Option<u64>;

fn task_of(key: u64, state: &Connector) -> Task {
    matches!(state.progress, Progress::Sink { .. }).then_some(key)
}

/// The peer that has a task keeps it. A new one goes by its hash, but to the leader's machine if it names loopback.
fn holder(state: &MeshState, leader: MemberId, program: &Program, task: Task) -> Option<MemberId> {
    let own = program.connectors.states.iter().filter(|(key, it)| task_of(**key, it) == task);
    if let Some(holder) = own.filter_map(|(_, it)| it.holder).find(|&id| state.takes_work(id)) {
        return Some(holder);
    }
    let Settings { inputs, sinks, .. } = settings(program);
    let is_local = match task {
        Some(task) => sinks.iter().any(|it| key(it, true) == task && it.is_on_loopback()),
        None => inputs.iter().any(Route::is_on_loopback),
    };
    let address = |id| state.member(id).map_or("", |it| &it.profile.address);
    let mut candidates =
        replicas::candidates(state, task.unwrap_or(0) ^ program.epoch.program.0, &[]).into_iter();
    candidates.find(|&id| !is_local || shares_machine(address(id), address(leader)))
}

/// Runs the tasks that this peer holds while it hears a leader. The leader also carries out the unsubscribes.
pub async fn run(jobs: Arc<Jobs>) {
    let mut held: BTreeMap<_, JoinSet<()>> = BTreeMap::new();
    let mut unsubscribing: BTreeMap<u64, JoinSet<()>> = BTreeMap::new();
    let mut watch = jobs.cluster.applied.state.subscribe();
    loop {
        let state = watch.borrow_and_update().clone();
        let (leader, mut own) =
            (jobs.cluster.leader().filter(|_| jobs.cluster.is_member(&state)), BTreeMap::new());
        for (&id, program) in &state.programs {
            let Connectors { states, revision, .. } = &program.connectors;
            for task in BTreeSet::from_iter(states.iter().map(|(&key, it)| task_of(key, it))) {
                if leader.and_then(|leader| holder(&state, leader, program, task))
                    == Some(jobs.cluster.id)
                {
                    own.insert((id, task, *revision, program.failure.is_some()), program);
                }
            }
        }
        held.retain(|key, _| own.contains_key(key));
        for (key, program) in own {
            held.entry(key).or_insert_with(|| {
                JoinSet::from_iter([hold(jobs.clone(), program.clone(), key.1)])
            });
        }
        let leads = leader == Some(jobs.cluster.id);
        unsubscribing.retain(|number, _| leads && state.unsubscribes.contains_key(number));
        for (&number, it) in state.unsubscribes.iter().filter(|_| leads) {
            unsubscribing.entry(number).or_insert_with(|| {
                JoinSet::from_iter([unsubscribes::run(jobs.cluster.clone(), number, it.clone())])
            });
        }
        tokio::select! { biased; _ = watch.changed() => {} () = jobs.cluster.tick() => {} }
    }
}

async fn hold(jobs: Arc<Jobs>, program: Arc<Program>, task: Task) {
    loop {
        hold_once(jobs.clone(), &program, task).await;
        sleep(TICK).await;
    }
}

async fn hold_once(jobs: Arc<Jobs>, program: &Program, task: Task) {
    // The holder before may have stored what this peer has not applied yet.
    while jobs.cluster.catch_up().await.is_err() {
        sleep(TICK).await;
    }
    let latest = jobs.cluster.state().programs.get(&program.epoch.program).cloned();
    let Some(program) = latest.filter(|it| it.connectors.revision == program.connectors.revision)
    else {
        return pending().await;
    };
    let mut states = program.connectors.states.clone();
    states.retain(|&key, it| task_of(key, it) == task);
    let connectors = ConnectorSet {
        jobs,
        settings: settings(&program),
        program,
        states: watch::Sender::new(states),
    };
    match connectors.settings.sinks.iter().find(|it| Some(key(it, true)) == task) {
        Some(route) => _ = tokio::join!(connectors.report(), sinks::serve(&connectors, route)),
        None => {
            tokio::select! { biased; () = connectors.report() => {} () = inputs::serve(&connectors) => {} }
        }
    }
}
