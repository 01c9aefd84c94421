//! The mesh as this peer sees it.

use super::Peer;
use super::api::{ActorStatus, PeerStatus, Status};

/// Puts together the log's view, which may be stale without a majority, and this peer's own.
pub fn status(peer: &Peer) -> Status {
    let state = peer.state();
    let voters = peer.voters();
    let mut counters = state.counters;
    let mut peers = Vec::new();
    for member in &state.members {
        let profile = &member.profile;
        let recent = if profile.id == peer.profile.id {
            peer.data.counters()
        } else {
            peer.membership.counters(profile.id)
        };
        counters = counters.plus(member.counters.latest(recent));
        peers.push(PeerStatus {
            name: profile.name.clone(),
            alive: peer.is_alive(profile.id),
            voter: voters.contains(&profile.id),
            threads: profile.threads,
            p2p: profile.address.clone(),
            http: profile.http.clone(),
        });
    }
    peers.sort_by(|a, b| a.name.cmp(&b.name));

    let actors = state.programs.values().flat_map(|program| {
        program.actors.iter().map(|placed| ActorStatus {
            name: format!("{}/{}", program.name, placed.name),
            peer: state.name_of(placed.peer),
        })
    });
    let leader = peer.leader();
    let problem = match peer.check_majority() {
        Err(error) => Some(error.to_string()),
        Ok(()) => leader.is_none().then(|| "the mesh is electing a leader".into()),
    };
    Status {
        peer: peer.profile.name.clone(),
        leader: leader.map(|id| state.name_of(id)),
        problem,
        peers,
        programs: state.programs.values().map(|program| program.name.clone()).collect(),
        actors: actors.collect(),
        counters,
    }
}
