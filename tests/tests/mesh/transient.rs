//! Peers that match, but that the mesh does not need.

use super::support::{
    Process, ask, deploy, feed, holders, mesh, peers_with, sightings_in, status_when,
};

#[test]
fn any_number_of_transient_peers_may_vanish() {
    let (mut net, parts) = (mesh(0), sightings_in(2));
    net.keep_data().unwrap();
    net.start_peers(1).unwrap();
    net.peer_args(["--threads", "1", "--balance", "off", "--transient"]);
    net.start_peers(3).unwrap();
    deploy(&net);
    feed(&net, 2, &parts[0]);
    // A dry run takes a checkpoint.
    ask(&net, 0, "deploy rules.clp --name p --emit Fine --dry-run").wait().assert_succeeds();
    let status = net.peers()[0].status().unwrap();
    assert_eq!(
        (peers_with(&status, "voter"), peers_with(&status, "transient")),
        (vec!["a"], vec!["b", "c", "d"])
    );
    assert!(holders(&status, "p/").len() > 2);
    let has_copies = |peer| {
        let mut names = std::fs::read_dir(net.data_dir(peer).unwrap()).unwrap();
        names.any(|it| it.unwrap().file_name().to_string_lossy().starts_with("piece-"))
    };
    assert_eq!([0, 1, 2, 3].map(has_copies), [true, false, false, false]);
    ask(&net, 1, "leave a").wait().assert_fails(1, "not transient");

    net.peers_mut()[1..].iter_mut().for_each(|peer| peer.kill().unwrap());
    status_when(&net.peers()[0], |status| holders(status, "p/") == ["a"]);
    feed(&net, 0, &parts[1]);
    ask(&net, 0, "watch p --no-follow").wait().assert_same_as_local();
}

#[test]
fn a_transient_peer_founds_no_mesh() {
    let net = mesh(0);
    Process::start(net.rete_peer().arg("--transient"), &[])
        .wait()
        .assert_fails(2, "add --bootstrap or --discover");
}
