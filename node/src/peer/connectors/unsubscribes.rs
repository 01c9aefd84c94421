//! Tells brokers of the subscriptions that programs have given up, however late they can be reached.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use rete_protocol::state::{Command, MeshState, PendingUnsubscribe, Program};
use tokio::time::{sleep, timeout};

use super::logged::{key, sessions_of, settings};
use crate::connect::{Backoff, Session};
use crate::peer::cluster::{Cluster, TICK};

/// How long one leader tries.
const LONGEST_TRY: Duration = Duration::from_secs(7 * 24 * 3600);

/// Carries out the unsubscribe with this number, and has the log forget it.
pub(super) async fn run(cluster: Arc<Cluster>, number: u64, pending: PendingUnsubscribe) {
    while cluster.catch_up().await.is_err() {
        sleep(TICK).await;
    }
    let old = sessions_of(&cluster.state(), pending.program, &pending.connectors);
    let all = join_all(old.iter().map(|session| unsubscribe(&cluster, &pending, session)));
    if timeout(LONGEST_TRY, all).await.is_err() {
        tracing::warn!("a broker could not be told that a subscription has been removed");
    }
    loop {
        _ = cluster.propose(Command::Unsubscribed(number)).await;
        sleep(4 * TICK).await;
    }
}

async fn unsubscribe(cluster: &Cluster, pending: &PendingUnsubscribe, old: &Session) {
    let mut backoff = Backoff::new(old.key());
    loop {
        let state = cluster.state();
        let is_told = match successor(&state, old) {
            Some((program, _)) if program.epoch.program != pending.program => true,
            // It unsubscribes on its own connection, before it says that it works.
            Some((program, new)) => {
                old.topic_filters().iter().all(|it| new.topic_filters().contains(it))
                    || works(&state, program, &new)
            }
            None if old.is_named()
                && running(&state).all(|it| it.epoch.program != pending.program) =>
            {
                true
            }
            None => tokio::select! {
                biased;
                () = cluster.until(|state| successor(state, old).is_some()) => false,
                ended = old.clone().end() => ended.is_ok(),
            },
        };
        if is_told {
            return;
        }
        backoff.pause().await;
    }
}

fn running(state: &MeshState) -> impl Iterator<Item = &Program> {
    state.programs.values().map(|it| &**it).filter(|it| it.failure.is_none())
}

/// The program that has this session now.
fn successor<'a>(state: &'a MeshState, old: &Session) -> Option<(&'a Program, Session)> {
    running(state).find_map(|program| {
        let sessions = sessions_of(state, program.epoch.program, &program.connectors);
        Some((program, sessions.into_iter().find(|it| it.is_same(old))?))
    })
}

fn works(mesh: &MeshState, program: &Program, session: &Session) -> bool {
    settings(program).inputs.iter().enumerate().any(|(input, route)| {
        let state = program.connectors.states.get(&key(route, false));
        session.has(input)
            && state.is_some_and(|it| {
                it.holder.is_some_and(|id| mesh.takes_work(id)) && it.fault.is_none()
            })
    })
}
