//! The replicated state under its commands.

use rete_protocol::state::{
    Command, MAX_LOST, MAX_MEMBERS, MAX_PROGRAMS, MeshState, Placed, Profile, Program, Refusal,
};
use rete_protocol::{Counters, MemberId, ProgramId};

fn join(id: u64, name: &str) -> Command {
    Command::Join(Profile {
        id: MemberId(id),
        name: name.into(),
        address: String::new(),
        http: String::new(),
        threads: 1,
    })
}

fn lose(id: u64) -> Command {
    Command::Lose(MemberId(id), Counters { frames_sent: 7, ..Counters::default() })
}

fn deploy(door: u64, ticket: u64, holder: u64) -> Command {
    Command::Deploy(Program {
        name: "main".into(),
        door: MemberId(door),
        ticket,
        spec: "rules".into(),
        parallelism: 4,
        actors: vec![Placed { actor: 0, name: "gate".into(), peer: MemberId(holder) }],
        failure: None,
    })
}

/// Three members after `commands`, each applied twice as a retry would.
fn mesh(commands: impl IntoIterator<Item = Command>) -> MeshState {
    let mut state = MeshState::default();
    for command in [join(1, "a"), join(2, "b"), join(3, "c")].into_iter().chain(commands) {
        state.apply(command.clone()).unwrap();
        state.apply(command).unwrap();
    }
    state
}

#[test]
fn a_name_is_free_again_once_its_peer_is_lost() {
    assert_eq!(mesh([]).apply(join(4, "b")), Err(Refusal::NameTaken("b".into())));
    let state = mesh([lose(2), join(4, "b")]);
    assert!(state.member(MemberId(2)).is_none());
    assert!(state.is_alive(MemberId(4)));
    assert_eq!(state.counters.frames_sent, 7, "its totals outlive it");
}

#[test]
fn programs_get_distinct_names_and_fresh_ids() {
    let remove = Command::Remove(ProgramId(0));
    let state = mesh([deploy(1, 0, 1), deploy(2, 0, 1), remove, deploy(1, 1, 1)]);
    let names: Vec<_> = state.programs.iter().map(|(id, p)| (id.0, p.name.as_str())).collect();
    assert_eq!(names, [(1, "main-2"), (2, "main")]);
}

#[test]
fn a_loss_ends_only_the_programs_that_needed_the_peer() {
    let mut state = mesh([deploy(1, 0, 2), deploy(2, 0, 3), deploy(1, 1, 3), lose(2)]);
    let failures: Vec<_> = state.programs.values().map(|p| p.failure.as_deref()).collect();
    assert_eq!(failures, [Some("peer `b` stopped answering"), None]);

    assert_eq!(state.apply(deploy(1, 2, 2)), Err(Refusal::PeerGone("b".into())));
    state.apply(Command::Regain(MemberId(2))).unwrap();
    assert_eq!(state.apply(deploy(1, 2, 2)), Ok(()));
}

#[test]
fn members_and_programs_are_bounded() {
    let joins = (4..=MAX_MEMBERS as u64).map(|id| join(id, &id.to_string()));
    let mut state = mesh(joins.chain((0..MAX_PROGRAMS as u64).map(|n| deploy(1, n, 1))));
    assert_eq!(state.apply(join(99, "z")), Err(Refusal::TooManyMembers));
    assert_eq!(state.apply(deploy(1, 99, 1)), Err(Refusal::TooManyPrograms));
    for id in 2..=MAX_MEMBERS as u64 {
        state.apply(lose(id)).unwrap();
    }
    assert_eq!(state.members.len(), 1 + MAX_LOST);
}
