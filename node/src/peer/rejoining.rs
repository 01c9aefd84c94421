//! A peer that starts with stored state tells its mesh of its new incarnation.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::future::{join_all, select_ok};
use rete_protocol::state::{Outcome, Refusal};
use tokio::time::{sleep, timeout};

use super::joining::NameWait;
use super::net::handshake::{Mismatch, Unconnected};
use super::requests::{Request, Response, mismatch};
use super::{CALL_TIMEOUT, Peer, TICK};

/// How many peers are asked at once.
const CONTACTS_AT_ONCE: usize = 3;
/// How long a peer that is still a member waits for the mesh before it serves anyway. It may be the
/// first of several that must be back before any can answer.
const QUICK_ANSWER: Duration = Duration::from_secs(2);

/// Returns when clients may come, which for a voter may be before the mesh can take it back.
pub async fn rejoin(peer: &Arc<Peer>, bootstrap: &[String]) -> Result<()> {
    let answers =
        join_all(bootstrap.iter().map(|it| timeout(QUICK_ANSWER, ask(peer, Some(it))))).await;
    ensure!(
        !answers.iter().any(|it| matches!(it, Ok(Ok(Err(Refusal::OtherMesh))))),
        Refusal::OtherMesh
    );
    // A peer that is a majority by itself would otherwise go on alone, as if it had joined.
    if answers.iter().all(|it| matches!(it, Ok(Err(_)))) {
        let contacts: Vec<_> = bootstrap.iter().cloned().map(Some).collect();
        if let Ok(Some(cause)) = timeout(QUICK_ANSWER, shut_out(peer, &contacts)).await {
            bail!("cannot rejoin through the --bootstrap peer: {cause}");
        }
    }
    let (owned, bootstrap) = (peer.clone(), bootstrap.to_vec());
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
    let is_back = || peer.until(|state| peer.is_member(state));
    if timeout(QUICK_ANSWER, is_back()).await.is_err() {
        tracing::info!(
            "waiting for the other peers of the stored mesh; a new --name or an empty --data-dir starts afresh"
        );
        if peer.state().member(peer.id).is_none_or(|member| member.leaving)
            && !peer.voters().contains(&peer.id)
        {
            is_back().await;
        }
    }
    Ok(())
}

async fn keep_asking(peer: &Arc<Peer>, bootstrap: &[String]) -> String {
    let mut name_wait = NameWait::default();
    loop {
        let members = peer.state().members.clone().into_iter().map(|member| member.profile);
        let others = members.filter(|profile| profile.id != peer.id).map(|it| Some(it.address));
        let contacts: Vec<_> =
            [None].into_iter().chain(bootstrap.iter().cloned().map(Some)).chain(others).collect();
        for some in contacts.chunks(CONTACTS_AT_ONCE) {
            match select_ok(some.iter().map(|contact| Box::pin(ask(peer, contact.as_deref()))))
                .await
            {
                Ok((Err(Refusal::NameTaken(_)), _)) if name_wait.goes_on() => {}
                Ok((Err(refusal), _)) => return refusal.to_string(),
                Ok((Ok(()), _)) => sleep(TICK).await,
                Err(error) => tracing::debug!("cannot rejoin yet: {error:#}"),
            }
        }
        if let Some(cause) = shut_out(peer, &contacts).await {
            return cause;
        }
        sleep(TICK / 2).await;
    }
}

/// Asks the peer at an address, or else this one.
async fn ask(peer: &Arc<Peer>, contact: Option<&str>) -> Result<Outcome> {
    let request = Request::Join(peer.profile(), peer.state().founder);
    let response = match contact {
        Some(address) => peer.control.call(address, request, CALL_TIMEOUT).await?,
        None => timeout(4 * TICK, peer.call(peer.id, request)).await??,
    };
    let Response::Decided(outcome) = response else { return Err(mismatch()) };
    Ok(outcome)
}

/// Stops a peer that has been evicted while it was away.
pub async fn stop_if_shut_out(peer: Arc<Peer>) {
    loop {
        sleep(8 * TICK).await;
        let state = peer.state();
        if peer.is_member(&state) && peer.problem().is_some() {
            let others = state.members.iter().filter(|it| it.profile.id != peer.id);
            let dials =
                join_all(others.map(|it| peer.setup.network.connect(&it.profile.address))).await;
            let is_changed = |it: &anyhow::Error| {
                matches!(it.downcast_ref(), Some(Unconnected::Refused(Mismatch::KeyChanged)))
            };
            if dials.iter().all(Result::is_err)
                && dials.into_iter().filter_map(Result::err).any(|it| is_changed(&it))
            {
                peer.fatal.send_replace(Some(Mismatch::KeyChanged.to_string()));
            }
        }
    }
}

/// Why this peer is refused, if all who answer refuse its key or its version.
async fn shut_out(peer: &Peer, contacts: &[Option<String>]) -> Option<String> {
    let dials = contacts.iter().flatten().map(|address| peer.setup.network.connect(address));
    let failures: Option<Vec<_>> = join_all(dials).await.into_iter().map(Result::err).collect();
    let is_refusal =
        |cause: &anyhow::Error| matches!(cause.downcast_ref(), Some(Unconnected::Refused(_)));
    failures?.into_iter().find(is_refusal).map(|cause| cause.to_string())
}
