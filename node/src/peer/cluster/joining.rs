//! Founding a mesh, and joining one.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::{BasicNode, ServerState};
use rete_protocol::MemberId;
use rete_protocol::liveness::SILENCE_LIMIT;
use rete_protocol::state::{Command, Outcome, Profile, Refusal};
use tokio::time::{Instant, sleep, timeout};

use super::messages::Join;
use super::part::Cluster;
use super::{leader, replication};
use crate::peer::net::handshake::Unconnected;

/// How long a bootstrap peer may take to start listening, if it was started at the same moment.
const REACH_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the whole of joining may take.
const JOIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a leader gets to notice that an earlier peer of the same name has crashed.
const NAME_TIMEOUT: Duration = SILENCE_LIMIT.saturating_add(Duration::from_secs(2));
/// How long a newcomer waits for checkpoints and input to be copied. Their holders may be gone for good.
const COPY_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(200);

/// The wait for a name that a crashed peer may still hold. It starts with the first refusal, since
/// that peer may have led, and nobody can lose it before there is a new leader.
#[derive(Default)]
pub struct NameWait(Option<Instant>);

impl NameWait {
    /// Notes that the name was refused, and tells whether to ask again.
    pub fn goes_on(&mut self) -> bool {
        self.0.get_or_insert_with(Instant::now).elapsed() < NAME_TIMEOUT
    }
}

/// Makes this peer the only member and the leader of a new mesh.
pub async fn found(cluster: &Cluster) -> Result<()> {
    let me = &cluster.setup.profile;
    // An earlier incarnation may have got that far.
    if !cluster.raft.is_initialized().await? {
        cluster.raft.initialize(BTreeMap::from([(me.id.0, BasicNode::new(&me.address))])).await?;
    }
    cluster.raft.wait(Some(JOIN_TIMEOUT)).state(ServerState::Leader, "founding").await?;
    let deadline = Instant::now() + JOIN_TIMEOUT;
    while let Err(error) = leader::decide(cluster, Command::Join(me.clone())).await {
        ensure!(Instant::now() < deadline, error.context("cannot found a mesh"));
        sleep(RETRY_AFTER / 10).await;
    }
    tracing::info!(
        event = "mesh_founded",
        peer = me.name,
        address = me.address,
        "founded a new mesh; `rete invite` tells how to join it"
    );
    Ok(())
}

/// Joins through the first of the addresses that answers. Only one is asked, since they might
/// belong to different meshes.
pub async fn join(cluster: &Cluster, bootstrap: &[String]) -> Result<()> {
    let contact = reach_any(cluster, bootstrap).await?;
    ask_to_join(cluster, &contact)
        .await
        .with_context(|| format!("cannot join through {contact}"))?;

    let admitted = cluster.until(|state| cluster.is_member(state));
    timeout(JOIN_TIMEOUT, admitted).await.context("admitted, but the leader sent no log")?;
    // A mesh of three must survive any one loss once its third peer is ready.
    let spared = async {
        while !replication::has_spares(cluster) {
            sleep(RETRY_AFTER / 10).await;
        }
    };
    if timeout(COPY_TIMEOUT, spared).await.is_err() {
        tracing::warn!("some data is not on two peers yet, so a loss could stall its program");
    }
    tracing::info!(event = "mesh_joined", peer = cluster.setup.profile.name, "joined the mesh");
    Ok(())
}

/// If none can be reached, the first failure is told: a refusal comes before any time-out.
async fn reach_any(cluster: &Cluster, bootstrap: &[String]) -> Result<String> {
    let mut tries: FuturesUnordered<_> = bootstrap.iter().map(|it| reach(cluster, it)).collect();
    let mut first = tries.next().await.context("there is no bootstrap address")?;
    while first.is_err()
        && let Some(next) = tries.next().await
    {
        first = first.or_else(|error| next.map_err(|_| error));
    }
    first
}

/// The full address of the peer that listens at `address`.
async fn reach(cluster: &Cluster, address: &str) -> Result<String> {
    let deadline = Instant::now() + REACH_TIMEOUT;
    loop {
        match cluster.setup.network.connect(address).await {
            Ok(full) => return Ok(full),
            Err(cause) if matches!(cause.downcast_ref(), Some(Unconnected::Refused(_))) => {
                bail!("cannot join through {address}: {cause}")
            }
            Err(_) if Instant::now() < deadline => sleep(RETRY_AFTER).await,
            Err(cause) => bail!(
                "cannot reach the bootstrap peer at {address}: {cause}\n\
                 Check that it runs, and use the address after `p2p=` in its ready line."
            ),
        }
    }
}

async fn ask_to_join(cluster: &Cluster, contact: &str) -> Result<()> {
    let (deadline, mut name_wait) = (Instant::now() + JOIN_TIMEOUT, NameWait::default());
    loop {
        match cluster.rpc.call_within(JOIN_TIMEOUT, contact, Join(cluster.profile(), None)).await {
            Ok(Err(Refusal::NameTaken(_))) if name_wait.goes_on() => {}
            Ok(outcome) => return Ok(outcome?),
            // The contact may have gone between admitting this peer and saying so.
            Err(_) if cluster.leader().is_some() && cluster.is_member(&cluster.state()) => {
                tracing::debug!("admitted, although the contact did not answer");
                return Ok(());
            }
            Err(error) if Instant::now() > deadline => return Err(error),
            Err(_) => {}
        }
        sleep(RETRY_AFTER).await;
    }
}

/// Takes a newcomer's request to the leader.
pub async fn forward_join(
    cluster: &Cluster,
    from: MemberId,
    profile: Profile,
    mesh: Option<MemberId>,
) -> Result<Outcome> {
    ensure!(profile.id == from, "a peer can only ask for itself");
    ensure!(cluster.state().member(cluster.id).is_some(), "it is not in a mesh itself");
    if mesh.is_some() && mesh != cluster.state().founder {
        return Ok(Err(Refusal::OtherMesh));
    }
    // A member that has been away may have let a stranger connect with a former key.
    let before = cluster.state();
    if before.member(from).is_none() {
        cluster.catch_up().await?;
        ensure!(cluster.state().keys == before.keys, "the mesh key has just changed");
    }
    cluster.propose(Command::Join(profile)).await
}
