//! Peers that sleep for long, as on a laptop whose lid is shut.

use std::time::Duration;

use rete_testnet::Signal;

use super::storage::assert_complete;
use super::support::{
    deploy, eventually, feed, leader, mesh, peers_with, sightings_in, status_when,
};

/// The heartbeats that pile up meanwhile fill many reads.
const SLEEP: Duration = Duration::from_secs(60);

fn the_leader_sleeps(peers: usize) {
    let (mut net, parts) = (mesh(peers), sightings_in(2));
    deploy(&net);
    feed(&net, 0, &parts[0]);
    let sleeper = leader(&net);
    net.peers_mut()[sleeper].signal(Signal::SIGSTOP).unwrap();
    std::thread::sleep(SLEEP);
    net.peers_mut()[sleeper].signal(Signal::SIGCONT).unwrap();
    for peer in net.peers() {
        status_when(peer, |it| peers_with(it, "alive").len() == peers && it["problem"].is_null());
    }
    feed(&net, sleeper, &parts[1]);
    assert_complete(&net, sleeper);
    // Only gossip carries the counters.
    eventually(|| {
        let views = net.peers().iter().map(|peer| peer.status().unwrap()["counters"].clone());
        let views: Vec<_> = views.collect();
        views.iter().all(|it| *it == views[0]).then_some(()).ok_or(format!("{views:?}"))
    });
}

#[test]
fn a_mesh_of_two_heals() {
    the_leader_sleeps(2);
}

#[test]
fn a_mesh_of_twelve_heals() {
    the_leader_sleeps(12);
}
