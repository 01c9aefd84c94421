//! The replicated state under its commands.

mod support;

use std::sync::Arc;

use rete_protocol::replicas::{Blob, StoredFeed};
use rete_protocol::replicated::ReplicatedState;
use rete_protocol::state::{
    Batch, Checkpoint, Command, Connector, Connectors, MAX_LOST, MAX_MEMBERS, MAX_PROGRAMS,
    Profile, Progress, Refusal,
};
use rete_protocol::{Counters, MemberId, ProgramId};
use support::{MAIN, begin_move, deploy, join, lose, mesh, move_to, places, profile};

#[test]
fn a_name_is_free_again_once_its_peer_is_lost() {
    assert_eq!(mesh(3, []).apply(join(4, "b")), Err(Refusal::NameTaken("b".into())));
    let state = mesh(3, [lose(2), join(4, "b")]);
    assert!(state.member(MemberId(2)).is_none());
    assert!(state.is_alive(MemberId(4)));
    assert_eq!(state.counters.frames_sent, 7, "its totals outlive it");
}

#[test]
fn programs_get_distinct_names_and_fresh_ids() {
    let state = mesh(3, [deploy(0, &[1]), deploy(1, &[1]), Command::Remove(MAIN), deploy(2, &[1])]);
    let names: Vec<_> =
        state.programs.iter().map(|(id, p)| (id.0, p.config.name.as_str())).collect();
    assert_eq!(names, [(1, "main-2"), (2, "main")]);
}

#[test]
fn a_loss_restarts_only_the_programs_that_needed_the_peer() {
    let mut state = mesh(3, [deploy(0, &[1, 1, 2, 2]), deploy(1, &[1, 3])]);
    let epochs = |state: &rete_protocol::state::MeshState| {
        [0, 1].map(|id| state.programs[&ProgramId(id)].epoch)
    };
    let (before, moving) = (epochs(&state), begin_move(&mut state, 0, 3));
    state.apply(lose(2)).unwrap();
    assert!(epochs(&state)[0] > before[0] && epochs(&state)[1] == before[1]);
    assert_eq!((places(&state), state.counters.recoveries), (vec![1, 1, 3, 3], 1));
    assert_eq!(state.apply(Command::Commit(moving)), Err(Refusal::Overtaken));

    assert_eq!(state.apply(deploy(2, &[2])), Err(Refusal::PeerGone("b".into())));
    state.apply(Command::Regain(MemberId(2))).unwrap();
    assert_eq!(state.apply(deploy(2, &[2])), Ok(()));
}

#[test]
fn a_new_incarnation_restarts_its_programs_where_they_are() {
    let state =
        mesh(2, [deploy(0, &[1, 2]), Command::Join(Profile { incarnation: 1, ..profile(2, "b") })]);
    assert_eq!((places(&state), state.counters.recoveries), (vec![1, 2], 1));
}

#[test]
fn only_actors_that_are_no_neighbours_move_at_once() {
    let mut state = mesh(3, [deploy(0, &[1, 1, 1, 1])]);
    let moves = [begin_move(&mut state, 2, 2), begin_move(&mut state, 3, 3)];
    for actor in 0..3 {
        assert_eq!(state.apply(move_to(&state, actor, 3)), Err(Refusal::Overtaken));
    }
    state.apply(Command::Commit(moves[0])).unwrap();
    state.apply(lose(3)).unwrap();
    assert!(!state.is_open(&moves[1]), "the loss of its target aborts a move");
    assert_eq!(places(&state), [1, 1, 2, 1]);
    assert_eq!((state.counters.moves, state.counters.recoveries), (1, 0));
}

#[test]
fn a_late_repeat_moves_nothing_back() {
    let mut state = mesh(3, [deploy(0, &[1, 1])]);
    let first = move_to(&state, 0, 2);
    for target in [2, 3] {
        let moving = begin_move(&mut state, 0, target);
        state.apply(Command::Commit(moving)).unwrap();
    }
    assert_eq!(state.apply(first), Err(Refusal::Overtaken));
}

#[test]
fn a_peer_leaves_only_when_it_is_empty_and_not_the_last() {
    let mut state = mesh(2, [deploy(0, &[1, 2]), Command::Drain(MemberId(2))]);
    let leave = Command::Leave(MemberId(2), Counters::default());
    assert_eq!(state.apply(Command::Drain(MemberId(1))), Err(Refusal::LastPeer("a".into())));
    assert_eq!(state.apply(leave.clone()), Err(Refusal::NotDrained("b".into())));
    assert_eq!(state.apply(move_to(&state, 0, 2)), Err(Refusal::PeerGone("b".into())));
    let moving = begin_move(&mut state, 1, 1);
    state.apply(Command::Commit(moving)).unwrap();
    assert_eq!(state.apply(leave), Ok(()));
}

#[test]
fn feeds_count_once_and_stay_until_a_checkpoint_covers_them() {
    let mut replicated = ReplicatedState::default();
    replicated.mesh = Arc::new(mesh(1, [deploy(0, &[1, 1])]));
    let feed = |feeder, first, feeds: &[&'static str]| {
        let feeds = feeds.iter().map(|&text| inline(text)).collect();
        Command::Feed(Batch {
            retention: Some(rete_protocol::feeders::Retention::Long),
            bookmark_update: None,
            program: MAIN,
            ticket: 0,
            arrived: 0,
            feeder: Some(feeder),
            first,
            feeds,
            fingerprints: Vec::new(),
            advance: None,
        })
    };
    for command in
        [feed(7, 0, &["a"]), feed(8, 0, &["x"]), feed(7, 0, &["a", "b"]), feed(7, 0, &["a"])]
    {
        replicated.apply(command).unwrap();
    }
    assert_eq!(replicated.apply(feed(7, 3, &["d"])), Err(Refusal::OutOfOrder(2)));
    let kept = |replicated: &ReplicatedState| {
        (0..9)
            .filter_map(|n| replicated.input(MAIN)?.get(n).map(|it| it.1.clone()))
            .collect::<Vec<_>>()
    };
    assert_eq!(kept(&replicated), ["a", "x", "b"].map(inline));

    let checkpoint = Checkpoint { number: 1, feeds: 2, drained: true, ..Checkpoint::default() };
    replicated
        .apply(Command::Checkpoint(replicated.mesh.programs[&MAIN].epoch, checkpoint))
        .unwrap();
    assert_eq!(kept(&replicated), [inline("b")]);
}

#[test]
fn members_and_programs_are_bounded() {
    let joins = (4..=MAX_MEMBERS as u64).map(|id| join(id, &id.to_string()));
    let mut state = mesh(3, joins.chain((0..MAX_PROGRAMS as u64).map(|n| deploy(n, &[1]))));
    assert_eq!(state.apply(join(99, "z")), Err(Refusal::TooManyMembers));
    assert_eq!(state.apply(deploy(99, &[1])), Err(Refusal::TooManyPrograms));
    for id in 2..=MAX_MEMBERS as u64 {
        state.apply(lose(id)).unwrap();
    }
    assert_eq!(state.members.len(), MAX_MEMBERS, "losing all but one forgets nobody");
    for id in 100..100 + MAX_LOST as u64 {
        state.apply(join(id, &id.to_string())).unwrap();
        state.apply(lose(id)).unwrap();
    }
    assert_eq!(state.members.len(), 1 + MAX_LOST);
}

#[test]
fn a_sink_never_goes_back_through_late_accounts_or_new_settings() {
    let sink = |position| {
        let progress = Progress::Sink { position, missed: 0 };
        [(7, Connector { progress, ..Connector::default() })].into()
    };
    let connect = |revision| {
        Command::Connect(MAIN, Connectors { revision, states: sink(0), ..Connectors::default() })
    };
    let report = |revision, position| Command::ReportConnectors(MAIN, revision, sink(position));
    let mut state = mesh(1, [deploy(0, &[1]), connect(1), report(1, 9), report(1, 4), connect(2)]);
    assert_eq!(state.apply(report(1, 20)), Err(Refusal::Overtaken));
    assert_eq!(state.apply(connect(1)), Err(Refusal::Overtaken));
    assert_eq!(state.programs[&MAIN].connectors.states, sink(9));
}

#[test]
fn senders_are_remembered_by_time_and_not_by_count() {
    use rete_protocol::feeders::Retention;
    let mut replicated = ReplicatedState::default();
    replicated.mesh = Arc::new(mesh(1, [deploy(0, &[1, 1])]));
    let mut send = |retention, feeder, first, second: i64| {
        let (retention, feeder, arrived) = (Some(retention), Some(feeder), second * 1_000_000_000);
        let (feeds, fingerprints, bookmark_update) = (vec![inline("x")], Vec::new(), None);
        let batch = Batch {
            program: MAIN,
            ticket: 0,
            retention,
            feeder,
            first,
            arrived,
            feeds,
            fingerprints,
            advance: None,
            bookmark_update,
        };
        let before = replicated.input(MAIN).map_or(0, |input| input.end());
        replicated.apply(Command::Feed(batch)).unwrap();
        replicated.input(MAIN).unwrap().end() - before
    };
    let (key, quiet) = (1, 2);
    assert_eq!([send(Retention::Long, key, 0, 0), send(Retention::Long, quiet, 0, 0)], [1, 1]);
    for n in 0..36_000 {
        send(if n % 2 == 0 { Retention::Short } else { Retention::Long }, 10 + n as u64, 0, n / 10);
    }
    assert_eq!(send(Retention::Long, key, 0, 3600), 0);
    // One batch from a peer whose clock is a day fast does not cut the hour short for the others.
    send(Retention::Long, 3, 0, 90_000);
    assert_eq!(send(Retention::Long, 10 + 18_001, 0, 3600), 0);
    (0..200).for_each(|n| _ = send(Retention::Short, 100_000 + n, 0, 90_000 + n as i64));
    assert_eq!(
        [send(Retention::Long, key, 0, 90_200), send(Retention::Long, quiet, 1, 90_200)],
        [1, 1]
    );
}

#[test]
fn a_late_repeat_of_a_request_does_not_bring_back_a_program_that_was_removed() {
    let deployment = |ticket| {
        let Command::Deploy(mut config, actors) = deploy(ticket, &[1]) else { unreachable!() };
        config.deployed = true;
        Command::Deploy(config, actors)
    };
    let mut state = mesh(3, [deployment(7), Command::Remove(MAIN)]);
    assert_eq!(state.apply(deployment(7)), Err(Refusal::Overtaken));
    assert_eq!(state.apply(deployment(8)), Ok(()));
}

fn inline(text: &'static str) -> StoredFeed {
    StoredFeed::Inline(text.into())
}

/// The feed `id` of one feeder, with copies on these peers that were made at this version.
fn beside(id: u64, version: u64, holders: &[u64]) -> Command {
    let (digest, holders) =
        (rete_protocol::Digest::of(&[]), holders.iter().copied().map(MemberId).collect());
    Command::Feed(Batch {
        program: MAIN,
        ticket: 0,
        feeder: Some(7),
        retention: Some(rete_protocol::feeders::Retention::Long),
        first: id,
        arrived: 0,
        feeds: vec![StoredFeed::Beside(Blob {
            id,
            version,
            digest,
            bytes: 9,
            is_cut: true,
            holders,
        })],
        fingerprints: Vec::new(),
        advance: None,
        bookmark_update: None,
    })
}

#[test]
fn a_feed_enters_the_log_only_while_its_copies_are_sure_to_be_kept() {
    let mut replicated = ReplicatedState::default();
    replicated.mesh = Arc::new(mesh(3, [deploy(0, &[1, 1])]));
    let before = replicated.mesh.version;
    replicated.apply(beside(0, before, &[1, 2, 3])).unwrap();
    replicated.apply(Command::Fence).unwrap();
    assert_eq!(replicated.apply(beside(0, before, &[1, 2, 3])), Ok(()), "a repeat is known");
    assert_eq!(replicated.apply(beside(1, before, &[1, 2, 3])), Err(Refusal::Fenced));
    replicated.apply(Command::Drain(MemberId(3))).unwrap();
    assert_eq!(replicated.apply(beside(1, before + 1, &[1, 3])), Err(Refusal::Fenced));
    assert_eq!(replicated.apply(beside(1, before + 1, &[1, 2])), Ok(()));
}

#[test]
fn a_feed_whose_records_wait_outlasts_the_checkpoint_that_covers_it() {
    let mut replicated = ReplicatedState::default();
    replicated.mesh = Arc::new(mesh(3, [deploy(0, &[1, 1])]));
    (0..4).for_each(|id| replicated.apply(beside(id, 0, &[1, 2])).unwrap());
    let mut kept_after = |number, waiting: &[u64]| {
        let checkpoint =
            Checkpoint { number, feeds: 3, waiting: waiting.into(), ..Checkpoint::default() };
        let epoch = replicated.mesh.programs[&MAIN].epoch;
        replicated.apply(Command::Checkpoint(epoch, checkpoint)).unwrap();
        Vec::from_iter(replicated.blobs().map(|(_, blob)| blob.id))
    };
    assert_eq!([kept_after(1, &[0, 2]), kept_after(2, &[2])], [&[0, 2, 3][..], &[2, 3]]);
}

#[test]
fn a_batch_of_an_earlier_listener_is_refused_once_another_has_the_source() {
    let mut replicated = ReplicatedState::default();
    replicated.mesh = Arc::new(mesh(3, [deploy(0, &[1, 1])]));
    let listen = |source, feeder| Command::Listen { program: MAIN, source, feeder };
    for command in [listen(1, 7), listen(1, 7), listen(2, 8), beside(0, 0, &[1, 2]), listen(1, 9)] {
        replicated.apply(command).unwrap();
    }
    assert_eq!(replicated.apply(beside(1, 0, &[1, 2])), Err(Refusal::TakenOver));
    assert_eq!(replicated.apply(listen(1, 7)), Err(Refusal::TakenOver), "a late repeat");
    assert_eq!(replicated.input(MAIN).unwrap().end(), 1);
}
