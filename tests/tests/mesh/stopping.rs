//! Peers with folders that are stopped by a signal, and stay members.

use rete_testnet::{Signal, Testnet};

use super::storage::{assert_complete, checkpoint, durable};
use super::support::{
    ask, counter, deploy, exit_code, feed, holders, peers_with, sightings_in, status_when,
};

fn stop(net: &mut Testnet, peer: usize) {
    let peer = &mut net.peers_mut()[peer];
    peer.signal(Signal::SIGTERM).unwrap();
    assert_eq!(exit_code(peer), Some(0));
}

#[test]
fn after_a_clean_stop_of_all_any_majority_resumes() {
    let cases: [(usize, &[usize]); 6] =
        [(2, &[0, 1]), (3, &[0, 1]), (3, &[0, 2]), (3, &[1, 2]), (4, &[0, 1, 2]), (5, &[0, 1, 2])];
    for (peers, majority) in cases {
        let (mut net, parts) = (durable(peers), sightings_in(3));
        deploy(&net);
        feed(&net, 0, &parts[0]);
        checkpoint(&net);
        stop(&mut net, 0);
        feed(&net, 1, &parts[1]);
        (1..peers).for_each(|peer| stop(&mut net, peer));
        // Of two, the one without the vote is ready only with the other.
        majority.iter().rev().for_each(|&peer| net.restart(peer).unwrap());
        feed(&net, majority[0], &parts[2]);
        assert_complete(&net, majority[1]);
    }
}

#[test]
fn peers_that_are_stopped_at_once_resume() {
    let (mut net, parts) = (durable(3), sightings_in(2));
    deploy(&net);
    feed(&net, 0, &parts[0]);
    net.peers_mut().iter_mut().for_each(|peer| peer.signal(Signal::SIGINT).unwrap());
    net.peers_mut().iter_mut().for_each(|peer| assert_eq!(exit_code(peer), Some(0)));
    (0..2).for_each(|peer| net.restart(peer).unwrap());
    feed(&net, 0, &parts[1]);
    assert_complete(&net, 1);
}

#[test]
fn a_stopped_peer_hands_over_its_work_and_only_leave_removes_it() {
    let mut net = durable(3);
    deploy(&net);
    feed(&net, 0, &sightings_in(1)[0]);
    stop(&mut net, 0);
    let status = status_when(&net.peers()[1], |it| peers_with(it, "alive") == ["b", "c"]);
    assert_eq!(peers_with(&status, "voter"), ["a", "b", "c"]);
    assert_eq!((holders(&status, "p/"), counter(&status, "recoveries")), (vec!["b", "c"], 0));
    assert!(ask(&net, 1, "status").wait().stdout.contains("stopped"));

    ask(&net, 1, "leave a").wait().assert_succeeds();
    status_when(&net.peers()[1], |it| it["peers"].as_array().unwrap().len() == 2);
    assert_complete(&net, 2);
}
