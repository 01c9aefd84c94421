//! Joining, electing and leaving.

use std::net::TcpListener;

use rete_testnet::{Signal, Testnet};

use super::support::{Process, eventually, exit_code, leader, mesh, peers_with, status_when};

fn start_peer(net: &Testnet, args: &[&str]) -> Process {
    Process::start(net.rete_peer().args(["--http", "127.0.0.1:0"]).args(args), &[])
}

fn assert_ready(peer: &Process) {
    eventually(|| peer.stdout().starts_with("ready p2p=").then_some(()).ok_or("not ready".into()));
}

#[test]
fn eight_peers_form_one_mesh_and_agree_on_a_leader() {
    let mut net = mesh(2);
    net.start_peers(6).unwrap();
    eventually(|| {
        let views: Vec<_> = net.peers().iter().map(|peer| peer.status().unwrap()).collect();
        let agreed = views.iter().all(|view| {
            (view["leader"].is_string() && view["leader"] == views[0]["leader"])
                && peers_with(view, "alive").len() == 8
                && peers_with(view, "voter").len() == 5
        });
        agreed.then_some(()).ok_or(format!("{views:?}"))
    });
}

#[test]
fn the_survivors_elect_a_new_leader_and_the_name_is_free_again() {
    let mut net = mesh(3);
    let old = leader(&net);
    net.peers_mut()[old].signal(Signal::SIGKILL).unwrap();
    let (name, survivor) = (&net.peers()[old].name, &net.peers()[(old + 1) % 3]);
    status_when(survivor, |status| {
        status["leader"].is_string()
            && status["leader"] != *name
            && peers_with(status, "alive").len() == 2
    });

    let without_id = survivor.p2p.split("/p2p/").next().unwrap();
    let namesake = start_peer(&net, &["--name", name, "--bootstrap", without_id]);
    assert_ready(&namesake);
    status_when(survivor, |status| peers_with(status, "voter") == ["a", "b", "c"]);
}

/// A frozen peer answers no dial and refuses none, so it takes longest to be given up.
#[test]
fn a_namesake_of_the_leader_waits_for_an_election_and_for_the_loss() {
    let mut net = mesh(3);
    status_when(&net.peers()[0], |status| peers_with(status, "voter").len() == 3);
    let old = leader(&net);
    net.peers_mut()[old].signal(Signal::SIGSTOP).unwrap();
    let (name, survivor) = (&net.peers()[old].name, &net.peers()[(old + 1) % 3]);
    assert_ready(&start_peer(&net, &["--name", name, "--bootstrap", &survivor.p2p]));
}

#[test]
fn a_stopped_founder_exits_cleanly_and_hands_the_mesh_on() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut net = mesh(2);
        let founder = &mut net.peers_mut()[0];
        founder.signal(signal).unwrap();
        assert_eq!(exit_code(founder), Some(0));
        status_when(&net.peers()[1], |it| it["leader"] == "b" && peers_with(it, "alive") == ["b"]);
    }
}

#[test]
fn a_paused_peer_comes_back_unless_it_was_replaced() {
    let mut net = mesh(2);
    net.peers_mut()[1].signal(Signal::SIGSTOP).unwrap();
    status_when(&net.peers()[0], |status| peers_with(status, "alive") == ["a"]);
    net.peers_mut()[1].signal(Signal::SIGCONT).unwrap();
    status_when(&net.peers()[0], |status| peers_with(status, "alive") == ["a", "b"]);

    net.peers_mut()[1].signal(Signal::SIGSTOP).unwrap();
    status_when(&net.peers()[0], |status| peers_with(status, "alive") == ["a"]);
    let namesake = start_peer(&net, &["--name", "b", "--bootstrap", &net.peers()[0].p2p]);
    assert_ready(&namesake);
    let replaced = &mut net.peers_mut()[1];
    replaced.signal(Signal::SIGCONT).unwrap();
    assert_eq!(exit_code(replaced), Some(3));
}

#[test]
fn a_taken_name_or_port_is_refused() {
    let net = mesh(1);
    let founder = &net.peers()[0];
    let namesake = start_peer(&net, &["--name", "a", "--bootstrap", &founder.p2p]);
    namesake.wait().assert_fails(3, "already has a peer named `a`");

    let p2p_port = founder.p2p.split("/p2p/").next().unwrap();
    start_peer(&net, &["--listen", p2p_port]).wait().assert_fails(3, "--listen");
    let http_port = founder.http.trim_start_matches("http://");
    Process::start(net.rete_peer().args(["--http", http_port]), &[])
        .wait()
        .assert_fails(3, "--http");
}

#[test]
fn a_bootstrap_address_without_a_peer_is_an_error() {
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("/ip4/127.0.0.1/tcp/{}", mute.local_addr().unwrap().port());
    let net = mesh(0);
    let ended = start_peer(&net, &["--bootstrap", &address]).wait();
    ended.assert_fails(3, &format!("cannot reach the bootstrap peer at {address}"));
    assert_eq!(ended.stdout, "");
}
