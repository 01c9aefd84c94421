//! The two delivery modes on links that lose, repeat and reorder frames.

use std::collections::HashSet;

use rete_testnet::Testnet;

use super::open_run::OpenRun;
use super::support::{Process, ask, counter, local_output, mesh_with, sightings, status_when};

/// Every edge crosses from one peer to another.
const PLACE: &str = "speeding b\nletter c";

fn lossy_mesh() -> Testnet {
    mesh_with(3, &["--balance", "off", "--chaos", "drop=0.3,duplicate=0.1,reorder=0.1,seed=7"])
}

#[test]
fn confirmed_delivery_loses_nothing_even_during_moves() {
    let net = lossy_mesh();
    let mut run = OpenRun::start(&net, 0, PLACE, &[]);
    for step in ["speeding c", "gate b", "letter b", "output c", "speeding a"] {
        run.assert_flows();
        run.feed();
        ask(&net, 0, &format!("move {step}")).wait().assert_succeeds();
    }
    let ended = run.finish();
    ended.assert_same_as_local();
    assert!(!ended.stderr.contains("lost"), "{}", ended.stderr);
    let status = status_when(&net.peers()[0], |status| {
        counter(status, "frames_dropped") > 0 && counter(status, "frames_resent") > 0
    });
    assert_eq!(counter(&status, "frames_skipped"), 0);
}

#[test]
fn best_effort_ends_and_says_how_many_events_it_lost() {
    let net = lossy_mesh();
    let mut args = vec!["--peer", &net.peers()[0].http, "--plan", "rule", "--place", "place.txt"];
    // Pacing makes many small frames, so that some are sure to be lost and some to arrive.
    args.extend(["--delivery", "best-effort", "--rate", "20000"]);
    let run = Process::run(&net, &args, &[("place.txt", PLACE)]);
    let ended = run.feed(&sightings()).finish();
    ended.assert_succeeds();

    let warning = ended.stderr.split_once(" event(s) were lost between peers");
    let lost = warning.and_then(|(before, _)| before.rsplit(' ').next()?.parse::<u64>().ok());
    assert!(lost > Some(0), "{}", ended.stderr);
    // These rules have no negation, so a loss can only take lines away.
    let expected: HashSet<_> = local_output().lines().collect();
    assert!(ended.stdout.lines().all(|line| expected.contains(line)));
    assert!((1..local_output().len()).contains(&ended.stdout.len()));
    status_when(&net.peers()[0], |status| counter(status, "frames_skipped") > 0);
}
