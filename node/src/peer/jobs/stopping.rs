//! Ends a program through the log.

use std::sync::Arc;

use rete_protocol::Epoch;
use rete_protocol::state::{Command, Program, Stop};
use tokio::time::sleep;

use super::messages::Conclude;
use crate::peer::cluster::{Cluster, TICK};

/// How often the output's peer is asked to keep the last output, before a program stops without it.
const CONCLUSIONS: u32 = 20;

/// Ends a program through no fault of its rules.
pub fn fail(cluster: &Arc<Cluster>, epoch: Epoch, cause: String) {
    let reason = format!("it failed on peer `{}`: {cause}", cluster.setup.profile.name);
    stop(cluster, epoch, Stop { reason, by_rules: false });
}

/// Ends a program through the log, however long the mesh takes to agree.
pub fn stop(cluster: &Arc<Cluster>, epoch: Epoch, stop: Stop) {
    tracing::warn!("stopping a program: {}", stop.reason);
    let cluster = cluster.clone();
    cluster.clone().tasks.spawn(async move {
        for _ in 0..CONCLUSIONS {
            let program = cluster.state().running(epoch).filter(|it| it.config.deployed).cloned();
            let Some(holder) = program.and_then(|it| it.peer_of(Program::OUTPUT)) else {
                break;
            };
            if cluster.call(holder, Conclude(epoch, stop.clone())).await.is_ok() {
                break;
            }
            sleep(TICK).await;
        }
        while cluster.state().running(epoch).is_some() {
            _ = cluster.propose(Command::Fail(epoch, stop.clone(), None)).await;
            sleep(TICK).await;
        }
    });
}
