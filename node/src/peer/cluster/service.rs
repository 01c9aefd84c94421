//! Starts the tasks of a member, and serves its messages.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::messages::{Dismiss, Founder, Join, Ping, Propose, Version};
use super::part::Cluster;
use super::{heartbeats, joining, leader};
use crate::peer::net::transport::Gossip;
use crate::peer::raft;

/// From now on the peer takes the requests of others, so all its parts must serve theirs by now.
pub fn start(
    cluster: &Arc<Cluster>,
    gossip: mpsc::Receiver<Gossip>,
    tasks: &mut JoinSet<()>,
) -> Result<()> {
    let (rpc, listener) = (&cluster.rpc, cluster.clone());
    rpc.serve(cluster, async |it: Arc<Cluster>, from, Join(profile, mesh)| {
        joining::forward_join(&it, from, profile, mesh).await
    });
    rpc.serve(cluster, async |it: Arc<Cluster>, _, Propose(command)| {
        leader::decide(&it, command).await
    });
    rpc.serve(cluster, async |it: Arc<Cluster>, _, Version| leader::version(&it).await);
    rpc.serve(cluster, async |_, _, Ping| Ok(()));
    rpc.serve(cluster, async |it: Arc<Cluster>, _, Founder| Ok(it.state().founder));
    rpc.serve(cluster, async |it: Arc<Cluster>, _, Dismiss| {
        it.dismissed.notify_one();
        Ok(())
    });
    rpc.listen(move |from| listener.membership.heard(from))?;
    tasks.spawn(leader::hasten_election(cluster.clone()));
    tasks.spawn(heartbeats::read(cluster.clone(), gossip));
    tasks.spawn(heartbeats::watch_members(cluster.clone()));
    tasks.spawn(raft::maintain(
        cluster.raft.clone(),
        cluster.applied.clone(),
        cluster.fatal.clone(),
    ));
    tasks.spawn(leader::run(cluster.clone()));
    Ok(())
}
