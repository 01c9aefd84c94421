//! `rete rekey` and `rete evict`.

use std::fs;

use rete_testnet::{Signal, Testnet};
use tempfile::TempDir;

use super::keys::ready;
use super::support::{
    Process, ask, deploy, exit_code, feed, mesh, peers_with, sightings_in, status_when,
};

/// Peers that are always started with the key that the mesh had at first.
fn keyed_mesh(peers: usize, folder: &TempDir) -> (Testnet, String) {
    let (mut net, file) = (mesh(0), folder.path().join("key"));
    net.keep_data().unwrap();
    net.peer_args(["--threads", "1", "--mesh-key-file", file.to_str().unwrap()]);
    net.start_peers(peers).unwrap();
    (net, fs::read_to_string(file).unwrap().trim().into())
}

fn current_key(net: &Testnet, peer: usize) -> String {
    ask(net, peer, "invite").wait().stdout.split(['=', ' ']).nth(1).unwrap().into()
}

fn guest(net: &Testnet, key: &str, through: usize) -> Process {
    let mut command = net.rete_peer();
    command.args([
        "--in-memory",
        "--http",
        "127.0.0.1:0",
        "--bootstrap",
        &net.peers()[through].p2p,
    ]);
    Process::start(command.env("RETE_MESH_KEY", key), &[])
}

#[test]
fn members_come_through_changes_of_the_key_and_old_invitations_do_not() {
    let (folder, parts) = (TempDir::new().unwrap(), sightings_in(2));
    let (mut net, first) = keyed_mesh(3, &folder);
    deploy(&net);
    feed(&net, 0, &parts[0]);
    net.peers_mut()[2].kill().unwrap();
    ask(&net, 1, "rekey").wait().assert_succeeds();
    let second = current_key(&net, 1);
    ask(&net, 1, "rekey").wait().assert_succeeds();
    let third = current_key(&net, 1);
    for old in [&first, &second] {
        guest(&net, old, 1).wait().assert_fails(3, "the mesh key has been changed");
    }
    ready(&guest(&net, &third, 1));

    net.restart(2).unwrap();
    status_when(&net.peers()[0], |status| peers_with(status, "alive") == ["a", "b", "c"]);
    feed(&net, 2, &parts[1]);
    assert_eq!(current_key(&net, 2), third);
    net.peers_mut().iter_mut().for_each(|peer| peer.kill().unwrap());
    net.restart(0).unwrap();
    guest(&net, &first, 0).wait().assert_fails(3, "the mesh key has been changed");
    (1..3).for_each(|peer| net.restart(peer).unwrap());
    ask(&net, 2, "watch p --no-follow").wait().assert_same_as_local();
    assert!(net.peers().iter().all(|it| !it.log().contains(&third)));
}

#[test]
fn the_first_key_never_comes_back_with_the_command_that_names_it() {
    let folder = TempDir::new().unwrap();
    let (mut net, first) = keyed_mesh(1, &folder);
    (0..20).for_each(|_| ask(&net, 0, "rekey").wait().assert_succeeds());
    let last = current_key(&net, 0);
    net.peers_mut()[0].signal(Signal::SIGTERM).unwrap();
    exit_code(&mut net.peers_mut()[0]);
    net.restart(0).unwrap();
    assert_eq!(current_key(&net, 0), last);
    guest(&net, &first, 0).wait().assert_fails(3, "mesh key");
}

#[test]
fn an_evicted_peer_never_learns_the_new_key() {
    // One is the leader and hands over its work, and the other does not answer.
    for (evicted, name, is_paused) in [(0, "a", false), (2, "c", true)] {
        let (folder, parts) = (TempDir::new().unwrap(), sightings_in(2));
        let (mut net, first) = keyed_mesh(3, &folder);
        deploy(&net);
        feed(&net, 1, &parts[0]);
        if is_paused {
            net.peers_mut()[evicted].signal(Signal::SIGSTOP).unwrap();
        }
        ask(&net, 1, "evict nobody").wait().assert_fails(1, "no peer is named `nobody`");
        assert_eq!(current_key(&net, 1), first);
        ask(&net, 1, &format!("evict {name}")).wait().assert_succeeds();
        if is_paused {
            net.peers_mut()[evicted].signal(Signal::SIGCONT).unwrap();
        }
        exit_code(&mut net.peers_mut()[evicted]);
        _ = net.restart(evicted);
        exit_code(&mut net.peers_mut()[evicted]);

        let hex = current_key(&net, 1);
        let key = Vec::from_iter(
            (0..64).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()),
        );
        let has_key = |peer| {
            let mut files = fs::read_dir(net.data_dir(peer).unwrap()).unwrap();
            files.any(|it| {
                fs::read(it.unwrap().path()).is_ok_and(|it| it.windows(32).any(|it| it == key))
            })
        };
        assert!(has_key(1) && !has_key(evicted));
        feed(&net, 1, &parts[1]);
        ask(&net, 1, "watch p --no-follow").wait().assert_same_as_local();
        assert_eq!(net.peers()[1].status().unwrap()["peers"].as_array().unwrap().len(), 2);
    }
}
