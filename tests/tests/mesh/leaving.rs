//! Peers that hand over their work and go.

use std::time::{Duration, Instant};

use rete_testnet::{Signal, Testnet};

use super::open_run::{OpenRun, Roles, run_on_three};
use super::support::{ask, counter, exit_code, holders, mesh, peers_with, status_when};

/// Less than the last peer would wait for others that never finish leaving.
const PROMPTLY: Duration = Duration::from_secs(9);

fn the_run_needs_no_recovery(leaver: fn(&Roles) -> usize, dismiss: fn(&mut Testnet, usize)) {
    let (mut net, roles, mut run) = run_on_three();
    let leaver = leaver(&roles);
    dismiss(&mut net, leaver);
    run.feed();
    assert_eq!(exit_code(&mut net.peers_mut()[leaver]), Some(0));

    let (name, observer) = (net.peers()[leaver].name.as_str(), &net.peers()[(leaver + 1) % 3]);
    let status = status_when(observer, |status| status["peers"].as_array().unwrap().len() == 2);
    assert!(!holders(&status, "main/").contains(&name), "{status}");
    run.finish().assert_same_as_local();
    let status = observer.status().unwrap();
    assert!(counter(&status, "moves") > 0 && counter(&status, "recoveries") == 0, "{status}");
}

/// Asks the peer itself, so the command must get its answer from another.
fn rete_leave(net: &mut Testnet, peer: usize) {
    ask(net, peer, &format!("leave {}", net.peers()[peer].name)).wait().assert_succeeds();
}

#[test]
fn the_leader_is_told_to_leave() {
    the_run_needs_no_recovery(|roles| roles.leader, rete_leave);
}

#[test]
fn the_clients_own_peer_is_told_to_leave() {
    the_run_needs_no_recovery(|roles| roles.entry, rete_leave);
}

#[test]
fn sigint_drains_a_follower() {
    let interrupt =
        |net: &mut Testnet, peer: usize| net.peers_mut()[peer].signal(Signal::SIGINT).unwrap();
    the_run_needs_no_recovery(|roles| roles.third, interrupt);
}

#[test]
fn sigterm_drains_the_leader() {
    let terminate =
        |net: &mut Testnet, peer: usize| net.peers_mut()[peer].signal(Signal::SIGTERM).unwrap();
    the_run_needs_no_recovery(|roles| roles.leader, terminate);
}

#[test]
fn all_peers_but_the_last_may_leave() {
    let (net, roles, mut run) = run_on_three();
    let leave = |peer: usize| ask(&net, roles.third, &format!("leave {}", net.peers()[peer].name));
    for peer in [roles.entry, roles.leader] {
        leave(peer).wait().assert_succeeds();
        run.feed();
    }
    leave(roles.third).wait().assert_fails(1, "is the last of the mesh");
    run.finish().assert_same_as_local();
    let status = net.peers()[roles.third].status().unwrap();
    assert!(peers_with(&status, "leaving").is_empty(), "{status}");
    assert_eq!(counter(&status, "recoveries"), 0);
}

#[test]
fn peers_that_are_all_stopped_at_once_exit_promptly() {
    for (peers, is_busy) in [(3, false), (3, true), (5, true)] {
        let mut net = mesh(peers);
        let _run = is_busy.then(|| OpenRun::start(&net, 1, "", &[]));
        let started = Instant::now();
        net.peers_mut().iter_mut().for_each(|peer| peer.signal(Signal::SIGTERM).unwrap());
        for peer in net.peers_mut() {
            assert_eq!(exit_code(peer), Some(0));
        }
        assert!(started.elapsed() < PROMPTLY, "{peers} peers took {:?}", started.elapsed());
    }
}
