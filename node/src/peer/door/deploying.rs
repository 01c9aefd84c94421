//! From a client's request to a program in the log.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use rete_protocol::frame::to_cbor;
use rete_protocol::state::{Command, MAX_SPEC, Order, Placed, Profile, Refusal};
use rete_rules::{Plan, Spec, Target};
use tokio::time::sleep;

use super::{busy, placement};
use crate::peer::api::{RunRequest, Trouble};
use crate::peer::requests::Request;
use crate::peer::{Peer, TICK};

/// The name of the program of a `rete run`.
pub const RUN_NAME: &str = "main";
/// The default number of shards is twice the mesh's threads, so that a newcomer can take some.
const PARALLELISM: RangeInclusive<u32> = 4..=32;
/// How often to place a program anew because a peer was lost meanwhile.
const ATTEMPTS: u32 = 8;

/// Plans, places and deploys a program.
pub(super) async fn deploy(
    peer: &Arc<Peer>,
    ticket: u64,
    request: RunRequest,
) -> Result<(), Trouble> {
    peer.check_majority().map_err(busy)?;
    let spec = Bytes::from(to_cbor(&request.spec));
    if spec.len() > MAX_SPEC {
        return Err(Trouble::Input(Refusal::SpecTooLarge.to_string()));
    }
    let mut peers = roll_call(peer).await?;
    let threads = peers.iter().fold(0, |sum: u32, it| sum.saturating_add(it.threads));
    let parallelism = threads.saturating_mul(2).clamp(*PARALLELISM.start(), *PARALLELISM.end());
    let listed = peer.offload(move || list_actors(&request.spec, parallelism)).await;
    let actors = listed.map_err(|error| Trouble::Failed(format!("planning failed: {error}")))??;
    let order =
        Order { name: RUN_NAME.into(), ticket, spec, parallelism, delivery: request.delivery };

    for attempt in 1.. {
        let names: Vec<_> = peers.iter().map(|profile| profile.name.as_str()).collect();
        let places = placement::place(&actors, &names, 0, request.place.as_ref());
        let placed =
            actors.iter().zip(places.map_err(Trouble::Input)?).map(|(actor, place)| Placed {
                name: actor.name.clone(),
                peer: peers[place].id,
                since: 0,
                receivers: actor.receivers.clone(),
            });
        match peer.propose(Command::Deploy(order.clone(), placed.collect())).await.map_err(busy)? {
            Ok(()) => break,
            Err(Refusal::PeerGone(_)) if attempt < ATTEMPTS => {
                sleep(TICK).await;
                peers = roll_call(peer).await?;
            }
            Err(refusal) => return Err(Trouble::Failed(refusal.to_string())),
        }
    }
    peer.catch_up().await.map_err(busy)
}

fn list_actors(spec: &Spec, parallelism: u32) -> Result<Vec<placement::Actor>, Trouble> {
    let plan = Plan::new(spec, Target { parallelism });
    let plan = plan.map_err(|error| Trouble::Input(error.to_string()))?;
    let actors = plan.actors().iter().map(|actor| {
        let mut receivers: Vec<_> = plan.receivers(actor.id).iter().map(|id| id.0).collect();
        receivers.sort_unstable();
        let holds = actor.rules.iter().chain(&actor.nodes).cloned().collect();
        placement::Actor { name: actor.name.clone(), stage: actor.stage, holds, receivers }
    });
    Ok(actors.collect())
}

/// The peers that take work and answer now, this one first. One that has only just died still counts
/// as alive, and a run that is started at once should not begin with a recovery.
async fn roll_call(peer: &Arc<Peer>) -> Result<Vec<Profile>, Trouble> {
    let mut members = peer.state().members.clone();
    members.retain(|member| member.takes_work());
    members.sort_by_key(|member| member.profile.id != peer.id);
    let ask =
        async |profile: Profile| peer.call(profile.id, Request::Ping).await.ok().map(|_| profile);
    let answers = join_all(members.into_iter().map(|member| member.profile).map(ask)).await;
    let present: Vec<_> = answers.into_iter().flatten().collect();
    if present.is_empty() {
        return Err(Trouble::Busy("every peer is lost or leaving".into()));
    }
    Ok(present)
}
