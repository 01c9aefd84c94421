//! `rete move`, and the balancer.

use super::open_run::{OpenRun, run_on_three};
use super::support::{ask, counter, eventually, holders, mesh, mesh_with, status_when};

#[test]
fn every_kind_of_actor_moves_in_mid_run() {
    let net = mesh(3);
    let mut run = OpenRun::start(&net, 0, "speeding a\nletter a", &[]);
    let actors = ["main/gate", "main/speeding", "main/letter", "main/output"];
    for (peer, name) in [(1, "b"), (2, "c"), (0, "a")] {
        for actor in actors {
            run.feed();
            ask(&net, 2, &format!("move {actor} {name}")).wait().assert_succeeds();
            assert_eq!(holders(&net.peers()[2].status().unwrap(), actor), [name]);
        }
        run.assert_flows();
        let status =
            status_when(&net.peers()[peer], |it| it["arrivals"].as_array().unwrap().len() == 4);
        let join =
            status["arrivals"].as_array().unwrap().iter().find(|it| it["actor"] == actors[1]);
        let join = join.unwrap();
        assert!(
            join["facts"].as_u64() > Some(0) && join["pause_ms"].as_f64() > Some(0.0),
            "{join}"
        );
    }
    run.finish().assert_same_as_local();
    let status = net.peers()[2].status().unwrap();
    assert_eq!((counter(&status, "moves"), counter(&status, "recoveries")), (12, 0));
}

#[test]
fn neighbours_that_are_told_to_move_at_once_all_arrive() {
    let (net, roles, run) = run_on_three();
    let name = |peer: usize| net.peers()[peer].name.as_str();
    let moves = [
        ("gate", roles.third),
        ("speeding", roles.leader),
        ("letter", roles.entry),
        ("output", roles.leader),
    ];
    let movers = moves.map(|(actor, to)| ask(&net, to, &format!("move {actor} {}", name(to))));
    movers.into_iter().for_each(|mover| mover.wait().assert_succeeds());
    let status = status_when(&net.peers()[0], |status| counter(status, "moves") == 4);
    for (actor, to) in moves {
        assert_eq!(holders(&status, &format!("main/{actor}")), [name(to)]);
    }
    run.finish().assert_same_as_local();
}

#[test]
fn wrong_names_are_explained_and_move_nothing() {
    let net = mesh(1);
    let rete = |args: &str| ask(&net, 0, args).wait();
    rete("move gate a").assert_fails(1, "no program is running");
    let run = OpenRun::start(&net, 0, "", &[]);
    rete("move speding a").assert_fails(1, "no actor is named `speding`; did you mean `speeding`?");
    rete("move speeding nobody").assert_fails(1, "no peer is named `nobody`");
    rete("leave nobody").assert_fails(1, "no peer is named `nobody`");
    rete("move speeding").assert_fails(2, "<PEER>");
    rete("move speeding a").assert_succeeds();

    let second = OpenRun::start(&net, 0, "", &[]);
    rete("move gate a").assert_fails(1, "name the program too, as in `main/gate`");
    rete("move main-2/gate a").assert_succeeds();
    assert_eq!(counter(&net.peers()[0].status().unwrap(), "moves"), 0);
    run.finish().assert_same_as_local();
    second.finish().assert_same_as_local();
}

#[test]
fn a_peer_that_joins_gets_work() {
    let mut net = mesh_with(1, &["--balance", "auto"]);
    let mut run = OpenRun::start(&net, 0, "", &[]);
    net.start_peers(1).unwrap();
    run.feed();
    status_when(&net.peers()[0], |status| holders(status, "main/") == ["a", "b"]);
    eventually(|| {
        let log = net.peers()[0].log();
        log.contains(r#"from="a" to="b" reason="#).then_some(()).ok_or(log)
    });
    run.finish().assert_same_as_local();
}
