//! Which peer holds which connectors.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::{join, pending};
use rete_protocol::offsets::Reader;
use rete_protocol::state::{MeshState, Program};
use rete_protocol::{MemberId, replicas};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::logged::{key, settings};
use super::set::ConnectorSet;
use super::{inputs, sinks, unsubscribes};
use crate::api::shares_machine;
use crate::connect::{Route, Settings};
use crate::peer::cluster::{Cluster, TICK};
use crate::peer::jobs::Jobs;

/// The connectors that one peer holds together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    /// All subscriptions to brokers of MQTT.
    Mqtt,
    /// Some partitions of all topics of Kafka.
    Kafka(Reader),
    /// The sink with this key.
    Sink(u64),
}

impl Task {
    /// Its connectors, each with the key of its state.
    fn routes(self, settings: &Settings) -> impl Iterator<Item = (u64, &Route)> {
        let inputs = settings.inputs.iter().filter_map(move |it| match self {
            Self::Mqtt if !it.is_kafka() => Some((key(it, false), it)),
            Self::Kafka(reader) if it.is_kafka() => {
                Some((key(it, false).wrapping_add(reader.index.into()), it))
            }
            _ => None,
        });
        inputs.chain(
            settings
                .sinks
                .iter()
                .map(|it| (key(it, true), it))
                .filter(move |it| self == Self::Sink(it.0)),
        )
    }
}

/// The tasks of a program, each with its peer.
fn deal(
    cluster: &Cluster,
    state: &MeshState,
    leader: MemberId,
    program: &Program,
) -> Vec<(Task, MemberId)> {
    let (settings, id) = (settings(program), program.epoch.program);
    // They go by their hash, but to the leader's machine if they name loopback.
    let candidates = |task: Task| {
        let is_local = task.routes(&settings).any(|(_, it)| it.is_on_loopback());
        let address = |id| state.member(id).map_or("", |it| &it.profile.address);
        let mut all = replicas::candidates(
            state,
            id.0 ^ if let Task::Sink(key) = task { key } else { 0 },
            &[],
        );
        all.retain(|&id| !is_local || shares_machine(address(id), address(leader)));
        all
    };
    // The peer that has one keeps it.
    let hold = |task: Task| {
        task.routes(&settings).next()?;
        let mut holders = task
            .routes(&settings)
            .filter_map(|(key, _)| program.connectors.states.get(&key)?.holder);
        Some((
            task,
            holders
                .find(|&id| state.takes_work(id))
                .or_else(|| candidates(task).first().copied())?,
        ))
    };
    let whole = settings.sinks.iter().map(|it| Task::Sink(key(it, true))).chain([Task::Mqtt]);

    // The first reader stores where each partition starts, which tells how many there are.
    let kafka = Task::Kafka(Reader::ONLY);
    let partitions = |(key, _)| {
        cluster.applied.read(|it| it.input(id).map_or(0, |it| it.offsets().of_topic(key).count()))
    };
    let partitions = kafka.routes(&settings).map(partitions).reduce(|all, more| all + more);
    let mut readers = candidates(kafka);
    readers.truncate(partitions.map_or(0, |it| it.clamp(1, Reader::MOST as usize)));
    let count = readers.len() as u32;
    whole
        .filter_map(hold)
        .chain((0..count).map(|index| Task::Kafka(Reader { index, count })).zip(readers))
        .collect()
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
        for (&id, program) in state.programs.iter().filter(|it| !it.1.connectors.states.is_empty())
        {
            let tasks = leader.map(|leader| deal(&jobs.cluster, &state, leader, program));
            for (task, _) in tasks.into_iter().flatten().filter(|it| it.1 == jobs.cluster.id) {
                own.insert(
                    (id, task, program.connectors.revision, program.failure.is_some()),
                    program,
                );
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
    let (settings, logged) = (settings(&program), &program.connectors.states);
    let states =
        task.routes(&settings).filter_map(|(key, _)| Some((key, logged.get(&key)?.clone())));
    let (states, reader) = (
        watch::Sender::new(states.collect()),
        if let Task::Kafka(it) = task { Some(it) } else { None },
    );
    let set = ConnectorSet { jobs, settings, program, reader, states };
    let serve = async {
        match (task, task.routes(&set.settings).next()) {
            (Task::Sink(_), Some((_, route))) => join(sinks::serve(&set, route), pending()).await.1,
            _ => inputs::serve(&set).await,
        }
    };
    tokio::select! { biased; () = set.report() => {} () = serve => {} }
}
