//! Mesh states for the tests.

#![allow(dead_code, reason = "each test program uses some of it")]

use rete_protocol::state::{Command, Delivery, MeshState, Move, Placed, Profile, ProgramConfig};
use rete_protocol::{Counters, MemberId, ProgramId};

pub const MAIN: ProgramId = ProgramId(0);

pub fn profile(id: u64, name: &str) -> Profile {
    let (address, http) = Default::default();
    Profile {
        id: MemberId(id),
        incarnation: 0,
        name: name.into(),
        address,
        http,
        threads: 1,
        transient: false,
    }
}

pub fn join(id: u64, name: &str) -> Command {
    Command::Join(profile(id, name))
}

pub fn lose(id: u64) -> Command {
    Command::Lose(MemberId(id), Counters { frames_sent: 7, ..Counters::default() })
}

/// A gate, an output, and matchers between them that are no neighbours, on these peers.
pub fn deploy(ticket: u64, peers: &[u64]) -> Command {
    let (name, spec) = ("main".into(), "rules".into());
    let config = ProgramConfig {
        name,
        ticket,
        spec,
        parallelism: 4,
        delivery: Delivery::Confirmed,
        deployed: false,
    };
    let actors = (0..).zip(peers).map(|(actor, &peer)| Placed {
        name: format!("actor-{actor}"),
        peer: MemberId(peer),
        since: 0,
        shard: None,
        receivers: match actor {
            0 => (1..peers.len() as u32).collect(),
            1 => vec![0],
            _ => vec![1],
        },
    });
    Command::Deploy(config, actors.collect())
}

/// Peers 1 to `count` after `commands`, each applied twice as a retry would.
pub fn mesh(count: u64, commands: impl IntoIterator<Item = Command>) -> MeshState {
    let mut state = MeshState::default();
    let joins = (1..=count).zip('a'..).map(|(id, name)| join(id, &name.to_string()));
    for command in joins.chain(commands) {
        state.apply(command.clone()).unwrap();
        state.apply(command).unwrap();
    }
    state
}

pub fn move_to(state: &MeshState, actor: u32, target: u64) -> Command {
    let since = state.programs[&MAIN].actors[actor as usize].since;
    Command::Move { program: MAIN, actor, since, target: MemberId(target) }
}

pub fn begin_move(state: &mut MeshState, actor: u32, target: u64) -> Move {
    state.apply(move_to(state, actor, target)).unwrap();
    state.programs[&MAIN].moves[&actor]
}

/// The peer of each actor.
pub fn places(state: &MeshState) -> Vec<u64> {
    state.programs[&MAIN].actors.iter().map(|placed| placed.peer.0).collect()
}
