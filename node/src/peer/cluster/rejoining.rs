//! A peer that starts with stored state tells its mesh of its new incarnation.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::future::{join_all, select_ok};
use rete_protocol::state::{Outcome, Refusal};
use tokio::time::{sleep, timeout};

use super::joining::NameWait;
use super::messages::Join;
use super::part::{Cluster, TICK};
use crate::peer::net::handshake::{Mismatch, Unconnected};

/// How many peers are asked at once.
const CONTACTS_AT_ONCE: usize = 3;
/// How long a peer that is still a member waits for the mesh before it serves anyway. It may be the
/// first of several that must be back before any can answer.
const QUICK_ANSWER: Duration = Duration::from_secs(2);

/// Returns when clients may come, which for a voter may be before the mesh can take it back.
pub async fn rejoin(cluster: &Arc<Cluster>, bootstrap: &[String]) -> Result<()> {
    let answers =
        join_all(bootstrap.iter().map(|it| timeout(QUICK_ANSWER, ask(cluster, Some(it))))).await;
    ensure!(
        !answers.iter().any(|it| matches!(it, Ok(Ok(Err(Refusal::OtherMesh))))),
        Refusal::OtherMesh
    );
    // A peer that is a majority by itself would otherwise go on alone, as if it had joined.
    if answers.iter().all(|it| matches!(it, Ok(Err(_)))) {
        let contacts: Vec<_> = bootstrap.iter().cloned().map(Some).collect();
        if let Ok(Some(cause)) = timeout(QUICK_ANSWER, shut_out(cluster, &contacts)).await {
            bail!("cannot rejoin through the --bootstrap peer: {cause}");
        }
    }
    let (owned, bootstrap) = (cluster.clone(), bootstrap.to_vec());
    tokio::spawn(async move {
        tokio::select! {
            () = owned.until(|state| owned.is_member(state)) => {
                tracing::info!(event = "mesh_rejoined", peer = owned.setup.profile.name, "rejoined the mesh");
                owned.membership.beat_now();
            }
            refusal = keep_asking(&owned, &bootstrap) => {
                owned.fatal.send_replace(Some(format!("cannot rejoin: {refusal}")));
            }
        }
    });
    let is_back = || cluster.until(|state| cluster.is_member(state));
    if timeout(QUICK_ANSWER, is_back()).await.is_err() {
        tracing::info!(
            "waiting for the other peers of the stored mesh; a new --name or an empty --data-dir starts afresh"
        );
        if cluster.state().member(cluster.id).is_none_or(|member| member.leaving)
            && !cluster.voters().contains(&cluster.id)
        {
            is_back().await;
        }
    }
    Ok(())
}

async fn keep_asking(cluster: &Arc<Cluster>, bootstrap: &[String]) -> String {
    let mut name_wait = NameWait::default();
    loop {
        let members = cluster.state().members.clone().into_iter().map(|member| member.profile);
        let others = members.filter(|profile| profile.id != cluster.id).map(|it| Some(it.address));
        let contacts: Vec<_> =
            [None].into_iter().chain(bootstrap.iter().cloned().map(Some)).chain(others).collect();
        for some in contacts.chunks(CONTACTS_AT_ONCE) {
            match select_ok(some.iter().map(|contact| Box::pin(ask(cluster, contact.as_deref()))))
                .await
            {
                Ok((Err(Refusal::NameTaken(_)), _)) if name_wait.goes_on() => {}
                Ok((Err(refusal), _)) => return refusal.to_string(),
                Ok((Ok(()), _)) => sleep(TICK).await,
                Err(error) => tracing::debug!("cannot rejoin yet: {error:#}"),
            }
        }
        if let Some(cause) = shut_out(cluster, &contacts).await {
            return cause;
        }
        sleep(TICK / 2).await;
    }
}

/// Asks the peer at an address, or else this one.
async fn ask(cluster: &Arc<Cluster>, contact: Option<&str>) -> Result<Outcome> {
    let join = Join(cluster.profile(), cluster.state().founder);
    match contact {
        Some(address) => cluster.rpc.call(address, join).await,
        None => timeout(4 * TICK, cluster.call(cluster.id, join)).await?,
    }
}

/// Stops a peer that has been evicted while it was away.
pub async fn stop_if_shut_out(cluster: Arc<Cluster>) {
    loop {
        sleep(8 * TICK).await;
        let state = cluster.state();
        if cluster.is_member(&state) && cluster.problem().is_some() {
            let others = state.members.iter().filter(|it| it.profile.id != cluster.id);
            let dials =
                join_all(others.map(|it| cluster.setup.network.connect(&it.profile.address))).await;
            let is_changed = |it: &anyhow::Error| {
                matches!(it.downcast_ref(), Some(Unconnected::Refused(Mismatch::KeyChanged)))
            };
            if dials.iter().all(Result::is_err)
                && dials.into_iter().filter_map(Result::err).any(|it| is_changed(&it))
            {
                cluster.fatal.send_replace(Some(Mismatch::KeyChanged.to_string()));
            }
        }
    }
}

/// Why this peer is refused, if all who answer refuse its key or its version.
async fn shut_out(cluster: &Cluster, contacts: &[Option<String>]) -> Option<String> {
    let dials = contacts.iter().flatten().map(|address| cluster.setup.network.connect(address));
    let failures: Option<Vec<_>> = join_all(dials).await.into_iter().map(Result::err).collect();
    let is_refusal =
        |cause: &anyhow::Error| matches!(cause.downcast_ref(), Some(Unconnected::Refused(_)));
    failures?.into_iter().find(is_refusal).map(|cause| cause.to_string())
}
