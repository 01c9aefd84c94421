//! Folders that have lost what was flushed to them.

use std::fs;

use super::http::call;
use super::storage::{assert_complete, checkpoint, durable, files, kill_all, start_on};
use super::support::{deploy, eventually, feed, sightings_in, status_when};

#[test]
fn a_log_that_lost_what_was_flushed_is_refused_and_a_torn_end_is_not() {
    let mut net = durable(1);
    deploy(&net);
    sightings_in(4).iter().for_each(|part| feed(&net, 0, part));
    kill_all(&mut net);
    let log = &files(&net, 0, "log-")[0];
    let whole = fs::read(log).unwrap();
    let starts = (1..whole.len()).filter(|&at| whole[at..].starts_with(b"rete\x02"));
    let between_records = starts.rev().nth(2).unwrap();
    for length in [whole.len() / 2, between_records, 1, 0] {
        fs::write(log, &whole[..length]).unwrap();
        start_on(&net, 0, &[]).wait().assert_fails(3, "has lost what was flushed");
    }
    fs::write(log, [&whole[..between_records], &vec![0; whole.len()]].concat()).unwrap();
    start_on(&net, 0, &[]).wait().assert_fails(3, "it is damaged");
    fs::remove_file(log).unwrap();
    start_on(&net, 0, &[]).wait().assert_fails(3, "it is missing");

    fs::write(log, [&whole[..], &whole[..40]].concat()).unwrap();
    net.restart(0).unwrap();
    assert_complete(&net, 0);
}

#[test]
fn a_voter_with_a_cut_log_does_not_outvote_the_intact_copy() {
    let (mut net, parts) = (durable(3), sightings_in(2));
    deploy(&net);
    feed(&net, 0, &parts[0]);
    net.peers_mut()[2].kill().unwrap();
    feed(&net, 0, &parts[1]);
    (0..2).for_each(|peer| net.peers_mut()[peer].kill().unwrap());
    let log = &files(&net, 0, "log-")[0];
    let whole = fs::read(log).unwrap();
    fs::write(log, &whole[..whole.len() / 2]).unwrap();

    net.restart(2).unwrap();
    start_on(&net, 0, &[]).wait().assert_fails(3, "has lost what was flushed");
    net.restart(1).unwrap();
    assert_complete(&net, 2);
}

#[test]
fn every_peer_says_that_a_program_waits_for_a_lost_checkpoint() {
    let (mut net, parts) = (durable(3), sightings_in(2));
    deploy(&net);
    feed(&net, 0, &parts[0]);
    checkpoint(&net);
    let has_all = || files(&net, 2, "piece-").iter().filter(|it| it.extension().is_none()).count();
    eventually(|| {
        (has_all() >= files(&net, 0, "piece-").len()).then_some(()).ok_or("c lacks a chunk".into())
    });
    kill_all(&mut net);
    (0..2).flat_map(|peer| files(&net, peer, "piece-")).for_each(|it| fs::remove_file(it).unwrap());
    (0..2).for_each(|peer| net.restart(peer).unwrap());
    let says_so =
        |text: &str| text.contains("`p` waits for its checkpoint") && text.contains("`c`");
    for peer in &net.peers()[..2] {
        status_when(peer, |status| status["problem"].as_str().is_some_and(says_so));
        eventually(|| match call(peer, "GET /health", "") {
            (503, why) if says_so(&why) => Ok(()),
            other => Err(format!("{other:?}")),
        });
    }

    net.restart(2).unwrap();
    status_when(&net.peers()[0], |status| status["problem"].is_null());
    feed(&net, 0, &parts[1]);
    assert_complete(&net, 0);
}
