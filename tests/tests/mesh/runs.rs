//! `rete run --peer` and `rete status` on a healthy mesh.

use std::net::TcpListener;

use rete_testnet::Signal;

use super::open_run::OpenRun;
use super::support::{Process, holders, mesh, sightings, status_when};

#[test]
fn three_peers_all_hold_actors_and_print_what_one_process_prints() {
    let mut net = mesh(2);
    net.start_peers(1).unwrap();
    let entry = &net.peers()[1];
    for plan in ["auto", "node"] {
        let run =
            Process::run(&net, &["--peer", &entry.http, "--plan", plan], &[]).feed(&sightings());
        let status = status_when(entry, |status| !holders(status, "main/").is_empty());
        assert_eq!(holders(&status, "main/"), ["a", "b", "c"]);
        assert_eq!(holders(&status, "main/gate"), ["b"]);
        run.finish().assert_same_as_local();
        status_when(entry, |status| holders(status, "").is_empty());
    }
    status_when(&net.peers()[0], |status| status["counters"]["frames_sent"].as_u64() > Some(0));
}

#[test]
fn actors_go_where_the_place_file_says() {
    let net = mesh(3);
    let args = ["--peer", &net.urls(), "--plan", "rule", "--place", "place.txt"];
    let place = "speeding c\nletter c\ngate b\noutput c\n";
    let run = Process::run(&net, &args, &[("place.txt", place)]).feed(&sightings());
    let status = status_when(&net.peers()[0], |status| !holders(status, "main/").is_empty());
    assert_eq!(holders(&status, "main/"), ["b", "c"]);
    assert_eq!(holders(&status, "main/gate"), ["b"]);
    for actor in ["main/speeding", "main/letter", "main/output"] {
        assert_eq!(holders(&status, actor), ["c"]);
    }
    run.finish().assert_same_as_local();

    let misspelt = Process::run(&net, &args, &[("place.txt", "\nspeding a")]).feed(&sightings());
    misspelt.finish().assert_fails(1, "place.txt:2: no rule, node or actor is named `speding`");
}

#[test]
fn runs_share_a_mesh_and_a_killed_client_leaves_no_program() {
    let net = mesh(2);
    let [a, b] = net.peers() else { unreachable!() };
    let mut first = Process::run(&net, &["--peer", &a.http], &[]).feed(&sightings());
    status_when(b, |status| !holders(status, "main/").is_empty());
    let second = Process::run(&net, &["--peer", &b.http], &[]).feed(&sightings());
    status_when(a, |status| !holders(status, "main-2/").is_empty());

    first.child.kill().unwrap();
    first.wait();
    status_when(b, |status| status["programs"][0]["name"] == "main-2");
    second.finish().assert_same_as_local();
}

#[test]
fn an_interrupted_client_removes_its_program_before_it_exits() {
    let net = mesh(2);
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let run = OpenRun::start(&net, 1, "", &[]).process;
        run.signal(signal);
        assert_eq!(run.wait().code, Some(128 + signal as i32));
        assert_eq!(net.peers()[1].status().unwrap()["programs"], serde_json::json!([]));
    }
}

#[test]
fn the_first_url_that_answers_is_used() {
    let net = mesh(1);
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let mute = format!("http://{}", mute.local_addr().unwrap());
    let status = |urls: &str| Process::start(net.rete().args(["status", "--peer", urls]), &[]);
    let (fallen_back, alone) = (status(&format!("{mute},{}", net.urls())), status(&mute));

    let table = fallen_back.wait().stdout;
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row, ["a", "alive", "leader", "1", "0", &net.urls()]);
    alone.wait().assert_fails(3, &mute);
}

#[test]
fn status_as_json_has_the_promised_fields() {
    let net = mesh(1);
    let ended =
        Process::start(net.rete().args(["status", "--peer", &net.urls(), "--json"]), &[]).wait();
    let status: serde_json::Value = serde_json::from_str(&ended.stdout).unwrap();
    assert_eq!(status["leader"], "a");
    assert_eq!(status["peers"][0]["alive"], true);
    assert_eq!(status["actors"], serde_json::json!([]));
    for counter in ["moves", "frames_dropped", "frames_resent", "recoveries"] {
        assert_eq!(status["counters"][counter], 0);
    }
}

#[test]
fn an_abandoned_step_gives_its_worker_back() {
    let net = mesh(1);
    let (peer, endless) = (&net.peers()[0], u64::MAX.to_string());
    let mut command = net.rete();
    command.args(["run", "spin.clp", "--max-turns", &endless, "--peer", &peer.http]);
    let spinning = Process::start(&mut command, &[("spin.clp", "(defrule spin => (while TRUE))")]);
    status_when(peer, |status| !holders(status, "main/").is_empty());
    let next = Process::run(&net, &["--peer", &peer.http], &[]);
    status_when(peer, |status| !holders(status, "main-2/").is_empty());

    spinning.signal(Signal::SIGINT);
    spinning.wait();
    next.feed(&sightings()).finish().assert_same_as_local();
}
