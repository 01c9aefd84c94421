//! Runs that lose a peer.

use rete_testnet::{Signal, Testnet};

use super::support::{Process, holders, leader, mesh, peers_with, sightings, status_when};

/// The peers of a mesh of three by their role, as indices.
struct Roles {
    leader: usize,
    door: usize,
    third: usize,
}

/// Starts a run that stays open and has actors on all three peers.
fn open_run() -> (Testnet, Roles, Process) {
    let net = mesh(3);
    let leader = leader(&net);
    let roles = Roles { leader, door: (leader + 1) % 3, third: (leader + 2) % 3 };
    let door = &net.peers()[roles.door];
    let run = Process::run(&net, &["--peer", &door.http], &[]).feed(&sightings());
    status_when(door, |status| holders(status, "main/").len() == 3);
    (net, roles, run)
}

fn the_run_fails_and_the_next_works(signal: Signal, victim: fn(&Roles) -> usize) {
    let (mut net, roles, run) = open_run();
    let victim = victim(&roles);
    net.peers_mut()[victim].signal(signal).unwrap();
    run.wait().assert_fails(3, &format!("peer `{}`", net.peers()[victim].name));

    let survivor = &net.peers()[(victim + 1) % 3];
    // At once, before the survivors need have noticed anything.
    let next = Process::run(&net, &["--peer", &survivor.http], &[]);
    next.feed(&sightings()).finish().assert_same_as_local(&net);
    status_when(survivor, |it| peers_with(it, "alive").len() == 2 && holders(it, "").is_empty());
}

#[test]
fn a_follower_is_killed() {
    the_run_fails_and_the_next_works(Signal::SIGKILL, |roles| roles.third);
}

#[test]
fn the_leader_is_killed() {
    the_run_fails_and_the_next_works(Signal::SIGKILL, |roles| roles.leader);
}

#[test]
fn the_leader_is_stopped() {
    the_run_fails_and_the_next_works(Signal::SIGTERM, |roles| roles.leader);
}

#[test]
fn the_leader_freezes() {
    the_run_fails_and_the_next_works(Signal::SIGSTOP, |roles| roles.leader);
}

#[test]
fn the_clients_own_peer_is_killed() {
    the_run_fails_and_the_next_works(Signal::SIGKILL, |roles| roles.door);
}

#[test]
fn the_clients_own_peer_freezes() {
    the_run_fails_and_the_next_works(Signal::SIGSTOP, |roles| roles.door);
}

#[test]
fn without_a_majority_runs_fail_until_it_is_back() {
    let (mut net, roles, run) = open_run();
    let door = net.peers()[roles.door].http.clone();
    let signal_both = |net: &mut Testnet, signal| {
        for victim in [roles.leader, roles.third] {
            net.peers_mut()[victim].signal(signal).unwrap();
        }
    };
    signal_both(&mut net, Signal::SIGSTOP);
    run.wait().assert_fails(3, "stopped answering");
    let refused = Process::run(&net, &["--peer", &door], &[]).feed(&sightings());
    refused.finish().assert_fails(3, "lost the majority");
    status_when(&net.peers()[roles.door], |it| it["leader"].is_null() && it["problem"].is_string());

    signal_both(&mut net, Signal::SIGCONT);
    for peer in net.peers() {
        status_when(peer, |it| peers_with(it, "alive").len() == 3 && holders(it, "").is_empty());
    }
    let next = Process::run(&net, &["--peer", &door], &[]);
    next.feed(&sightings()).finish().assert_same_as_local(&net);
}
