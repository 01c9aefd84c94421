//! Simulated meshes keep the promise, and the simulator would notice if they did not.

use std::cell::RefCell;
use std::io;
use std::sync::Once;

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
        totals.sum(|it| it.counters.splits),
        2 * totals.sum(|it| it.counters.merges),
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

/// The modules that say when they meet the rare situations for which seeds are pinned.
const FILTER: &str =
    "rete_node::peer::cluster::joining=debug,rete_node::peer::cluster::leader=debug";

thread_local! {
    /// A seed runs on one thread, and so do all its peers.
    static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct ThreadLog;

impl io::Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Checks that `seed` passes, and that a peer logs `situation` on the way.
fn passes_through(seed: u64, situation: &str) {
    static LOGGING: Once = Once::new();
    LOGGING.call_once(|| {
        tracing_subscriber::fmt().with_env_filter(FILTER).with_writer(|| ThreadLog).init();
        // Other tests may have passed the same lines meanwhile.
        tracing::callsite::rebuild_interest_cache();
    });
    LOG.take();
    simulate(seed, None).unwrap();
    assert!(
        String::from_utf8(LOG.take()).unwrap().contains(situation),
        "seed {seed} no longer reaches what it is pinned for. Find one that does:\n\
         RETE_LOG=rete_testnet=error,{FILTER} testnet/run.sh simulate --seeds 0..10000 2>&1 | grep '{situation}'"
    );
}

#[test]
fn a_peer_joins_although_its_contact_leaves_before_it_answers() {
    passes_through(2, "admitted, although the contact did not answer");
}

#[test]
fn peers_that_are_found_dead_while_they_are_pinged_get_no_vote() {
    passes_through(71, "a chosen voter was found dead before its ping");
}

#[test]
fn each_planted_bug_is_found() {
    // A doubled key group shows in about one seed of a hundred, so its search begins near one.
    for (bug, first) in [
        (Bug::NoBuffering, 1),
        (Bug::NoDuplicateCheck, 1),
        (Bug::FrontierOvertakes, 1),
        (Bug::EarlyAcknowledgement, 1),
        (Bug::LostKeyGroups, 20),
        (Bug::DoubledKeyGroups, 475),
    ] {
        assert!(
            (first..first + 500).any(|seed| simulate(seed, Some(bug)).is_err()),
            "{bug:?} goes unnoticed"
        );
    }
}
