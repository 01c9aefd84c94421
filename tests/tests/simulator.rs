//! Simulated meshes keep the promise, and the simulator would notice if they did not.

use rete_protocol::Bug;
use rete_testnet::sim::{Campaign, simulate};

#[test]
fn two_hundred_seeds_pass() {
    let totals = Campaign { seeds: 0..200, plant: None }.run();
    assert!(totals.failed.is_empty(), "{:#?}", totals.failed);
    assert!(totals.passed.iter().any(|summary| summary.peers >= 50));
    let reached = [
        totals.sum(|it| it.counters.moves) / 20,
        totals.sum(|it| it.counters.frames_resent) / 20,
        totals.sum(|it| it.counters.recoveries),
        totals.sum(|it| it.checkpointed.into()),
        totals.sum(|it| it.lost),
        totals.sum(|it| it.torn_writes),
        totals.sum(|it| it.stops),
        totals.sum(|it| it.slept.as_secs()) / 5,
        totals.sum(|it| it.late),
        totals.sum(|it| it.missed),
        2 * totals.sum(|it| it.changes),
    ];
    assert!(reached.iter().all(|&count| count >= 20), "the seeds are too tame: {reached:?}");
}

#[test]
fn a_seed_repeats_message_for_message() {
    for seed in (1..=10).chain([255]) {
        assert_eq!(simulate(seed, None), simulate(seed, None), "seed {seed}");
    }
}

#[test]
fn a_peer_joins_although_its_contact_leaves_before_it_answers() {
    simulate(6097, None).unwrap();
}

#[test]
fn peers_that_are_found_dead_while_they_are_pinged_get_no_vote() {
    simulate(1754, None).unwrap();
}

#[test]
fn each_planted_bug_is_found() {
    for bug in [Bug::NoBuffering, Bug::NoDuplicateCheck, Bug::FrontierOvertakes] {
        assert!((1..50).any(|seed| simulate(seed, Some(bug)).is_err()), "{bug:?} goes unnoticed");
    }
}
