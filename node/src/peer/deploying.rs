//! From a client's request to a program in the log.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use rete_protocol::frame::to_cbor;
use rete_protocol::state::{Command, MAX_SPEC, Placed, Profile, Program, Refusal};
use rete_protocol::{ChannelId, MemberId};
use rete_rules::ActorId;
use tokio::time::{Instant, sleep};

use super::api::{RunError, RunRequest};
use super::host::{self, CLIENT};
use super::requests::Request;
use super::{Peer, TICK, placement};

/// The name of the program of a `rete run`.
pub const RUN_NAME: &str = "main";
/// The default number of shards is twice the mesh's threads, so that a newcomer can take some.
const PARALLELISM: RangeInclusive<u32> = 4..=32;
/// How often to place a program anew because a peer was lost meanwhile.
const ATTEMPTS: u32 = 8;
/// How long this peer may take to catch up with a deployment that the leader has confirmed.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(20);

/// Plans, places and deploys a program. Returns the channel to its gate.
pub async fn deploy(peer: &Peer, ticket: u64, request: RunRequest) -> Result<ChannelId, RunError> {
    let mesh = |error: anyhow::Error| RunError::Mesh(format!("{error:#}"));
    peer.check_majority().map_err(mesh)?;
    let spec = Bytes::from(to_cbor(&request.spec));
    if spec.len() > MAX_SPEC {
        return Err(RunError::Input(Refusal::SpecTooLarge.to_string()));
    }
    let mut peers = roll_call(peer).await;
    let threads = peers.iter().fold(0, |sum: u32, it| sum.saturating_add(it.threads));
    let parallelism = threads.saturating_mul(2).clamp(*PARALLELISM.start(), *PARALLELISM.end());
    let actors = host::list_actors(request.spec, parallelism).await?;

    for attempt in 1.. {
        let names: Vec<_> = peers.iter().map(|profile| profile.name.as_str()).collect();
        let places = placement::place(&actors, &names, 0, request.place.as_ref());
        let placed = actors.iter().zip(places.map_err(RunError::Input)?).map(|(actor, place)| {
            Placed { actor: actor.id, name: actor.name.clone(), peer: peers[place].id }
        });
        let program = Program {
            name: RUN_NAME.into(),
            door: peer.profile.id,
            ticket,
            spec: spec.clone(),
            parallelism,
            actors: placed.collect(),
            failure: None,
        };
        match peer.propose(Command::Deploy(program)).await.map_err(mesh)? {
            Ok(()) => break,
            Err(Refusal::PeerGone(_)) if attempt < ATTEMPTS => {
                sleep(TICK).await;
                peers = roll_call(peer).await;
            }
            Err(refusal) => return Err(mesh(refusal.into())),
        }
    }

    let deadline = Instant::now() + CATCH_UP_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(program) = peer.hosting.program_of(peer.profile.id, ticket) {
            return Ok(ChannelId { program, from: CLIENT, to: ActorId::GATE.0 });
        }
        sleep(Duration::from_millis(2)).await;
        peer.check_majority().map_err(mesh)?;
    }
    let name = &peer.profile.name;
    Err(RunError::Mesh(format!("peer `{name}` lost touch with the leader; see `rete status`")))
}

/// This peer, then the others that answer now. One that has only just died still counts as alive,
/// and a run that is started again at once must not be placed on it.
async fn roll_call(peer: &Peer) -> Vec<Profile> {
    let state = peer.state();
    let profiles = state.members.iter().map(|member| &member.profile);
    let others = profiles.filter(|profile| profile.id != peer.profile.id);
    let answers = join_all(others.map(async |it| answers(peer, it.id).await.then_some(it))).await;
    let present = answers.into_iter().flatten();
    [&peer.profile].into_iter().chain(present).cloned().collect()
}

async fn answers(peer: &Peer, id: MemberId) -> bool {
    let lost = async {
        while peer.is_alive(id) {
            sleep(TICK).await;
        }
    };
    tokio::select! {
        biased;
        () = lost => false,
        response = peer.call(id, Request::Ping) => response.is_ok(),
    }
}
