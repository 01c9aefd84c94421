//! Metrics, health and the log.

use std::process::Command;

use rete_testnet::{Peer, Testnet};
use rete_tests::command::root;
use serde_json::{Value, json};

use super::http::call;
use super::outside::Receiver;
use super::sinks::{deploy, readings};
use super::support::{Process, ask, eventually, leader, mesh, mesh_with, peers_with, status_when};

fn metrics(peer: &Peer) -> String {
    let (code, text) = call(peer, "GET /metrics", "");
    assert_eq!(code, 200, "{text}");
    text
}

/// The sum of the series that start with `prefix`.
fn sum(text: &str, prefix: &str) -> f64 {
    let series = text.lines().filter(|line| line.starts_with(prefix));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// Waits until each sum over the peers is as expected.
fn assert_sums(peers: &[Peer], expected: &[(&str, f64)]) {
    eventually(|| {
        let text: String = peers.iter().map(metrics).collect();
        let wrong = expected.iter().find(|(prefix, value)| sum(&text, prefix) != *value);
        wrong.map_or(Ok(()), |it| Err(format!("{it:?}, but {}:\n{text}", sum(&text, it.0))))
    });
}

fn post(peer: &Peer, readings: &str) {
    assert_eq!(call(peer, "POST /programs/p/facts?template=Reading", readings).0, 200);
}

/// Three feeds of 301 records, one of them dated centuries ahead. The gate and the output move after the first.
fn busy_mesh() -> (Testnet, Receiver) {
    let (net, receiver) = (mesh(2), Receiver::start(503));
    deploy(&net, 0, &format!("--lateness 0 --idle never --sink Alert={}", receiver.url))
        .assert_succeeds();
    post(&net.peers()[0], &readings(1..=100));
    assert_sums(net.peers(), &[("rete_firings_total", 100.0), ("rete_waiting_feeds", 0.0)]);
    for actor in ["gate", "output"] {
        ask(&net, 0, &format!("move p/{actor} b")).wait().assert_succeeds();
    }
    post(&net.peers()[1], &readings(101..=300));
    let ahead = readings(9_000_000_000..=9_000_000_000);
    assert_eq!(call(&net.peers()[0], "POST /programs/p/facts?template=Reading", &ahead).0, 422);
    assert_sums(net.peers(), &[("rete_rejects_total", 1.0), ("rete_mesh_connector_failing", 2.0)]);
    (net, receiver)
}

#[test]
fn the_metrics_of_each_peer_count_what_has_happened_there() {
    let (net, receiver) = busy_mesh();
    let [first, second] = [&net.peers()[..1], &net.peers()[1..]];
    for (peer, records, firings) in [(first, 100.0, 100.0), (second, 201.0, 200.0)] {
        let expected = [
            (r#"rete_records_total{program="p"}"#, records),
            ("rete_firings_total", firings),
            ("rete_output_items_total", 2.0 * firings),
            ("rete_mesh_moves_total", 2.0),
            ("rete_mesh_recoveries_total", 0.0),
            (r#"rete_mesh_peers{state="alive"}"#, 2.0),
            ("rete_mesh_program_running", 1.0),
            ("rete_peer_threads", 1.0),
        ];
        assert_sums(peer, &expected);
        let text = metrics(&peer[0]);
        for positive in ["peer_busy_seconds_total", "latency_seconds_sum", "frames_sent_total"] {
            assert!(sum(&text, &format!("rete_{positive}")) > 0.0, "{positive} in {text}");
        }
    }
    let expected = [
        ("rete_peer_is_leader", 1.0),
        (r#"rete_actor_clock_seconds{program="p",actor="output"}"#, 300.0),
        ("rete_waiting_feeds", 0.0),
    ];
    assert_sums(net.peers(), &expected);
    assert_sums(second, &[(r#"rete_latency_seconds_bucket{program="p",le="60"}"#, 2.0)]);

    receiver.answer_with(200);
    assert_sums(first, &[("rete_mesh_connector_failing", 0.0), ("rete_mesh_sink_behind", 0.0)]);
    let manual = std::fs::read_to_string(root().join("docs/monitoring.md")).unwrap();
    for line in metrics(&second[0]).lines().filter_map(|line| line.strip_prefix("# TYPE rete_")) {
        let name = line.split(' ').next().unwrap();
        assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
    }
    ask(&net, 0, "undeploy p").wait().assert_succeeds();
    eventually(|| {
        Some(metrics(&second[0])).filter(|it| it.contains("program=")).map_or(Ok(()), Err)
    });
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let (net, _receiver) = busy_mesh();
    let rules = "(deftemplate T (slot n)) (defrule a\\b{é} (T) =>)";
    assert_eq!(call(&net.peers()[0], "PUT /programs/odd", rules).0, 200);
    eventually(|| {
        let text: String = net.peers().iter().map(metrics).collect();
        text.contains(r#"actor="a\\b{é}"#).then_some(()).ok_or(text)
    });
    for peer in net.peers() {
        let promtool = Process::start(Command::new("promtool").args(["check", "metrics"]), &[]);
        let ended = promtool.feed(&metrics(peer)).finish();
        assert_eq!((ended.code, ended.stdout + &ended.stderr), (Some(0), String::new()));
    }
}

#[test]
fn a_peer_is_healthy_until_its_mesh_loses_the_majority() {
    let mut net = mesh(3);
    status_when(&net.peers()[0], |status| peers_with(status, "voter").len() == 3);
    for peer in net.peers() {
        assert_eq!(call(peer, "GET /health", ""), (200, r#"{"healthy":true}"#.into()));
    }
    net.peers_mut()[1..].iter_mut().for_each(|peer| peer.kill().unwrap());
    eventually(|| match call(&net.peers()[0], "GET /health", "") {
        (503, body) if body.contains("lost the majority") => Ok(()),
        other => Err(format!("{other:?}")),
    });
    let expected = [("rete_mesh_has_leader", 0.0), (r#"rete_mesh_peers{state="lost"}"#, 2.0)];
    assert_sums(&net.peers()[..1], &expected);
}

/// Waits for a line with all these fields. Every line must be JSON.
fn assert_logs(peer: &Peer, fields: Value) {
    eventually(|| {
        let log = peer.log();
        let mut lines =
            log.lines().map(|line| line.split_once(' ').unwrap().1.parse::<Value>().expect(line));
        let has =
            |line: Value| fields.as_object().unwrap().iter().all(|(key, it)| line[key] == *it);
        lines.any(has).then_some(()).ok_or(format!("no {fields} in {log}"))
    });
}

#[test]
fn the_json_log_has_fields_for_what_happens_to_the_mesh() {
    let mut net = mesh_with(3, &["--balance", "off", "--log-format", "json"]);
    status_when(&net.peers()[0], |status| peers_with(status, "voter").len() == 3);
    assert_logs(&net.peers()[0], json!({"event": "peer_joined", "peer": "c", "level": "INFO"}));
    let (old, observer) = (leader(&net), (leader(&net) + 1) % 3);
    let name = net.peers()[old].name.clone();
    deploy(&net, old, "").assert_succeeds();
    let command = format!("move p/gate {}", net.peers()[observer].name);
    ask(&net, old, &command).wait().assert_succeeds();

    net.peers_mut()[old].kill().unwrap();
    let observer = &net.peers()[observer];
    let status = status_when(observer, |it| it["leader"].is_string() && it["leader"] != name);
    for fields in [
        json!({"event": "program_deployed", "program": "p"}),
        json!({"event": "actor_arrived", "actor": "p/gate", "from": name, "facts": 0}),
        json!({"event": "leader_changed", "peer": status["leader"]}),
        json!({"event": "peer_lost", "peer": name, "level": "WARN"}),
        json!({"event": "program_recovered", "program": "p"}),
    ] {
        assert_logs(observer, fields);
    }

    let port = observer.http.trim_start_matches("http://");
    let taken = ["--in-memory", "--log-format", "json", "--http", port];
    let ended = Process::start(net.rete_peer().args(taken), &[]).wait();
    ended.assert_fails(3, "cannot listen");
    assert_eq!(ended.stderr.parse::<Value>().unwrap()["event"], "peer_failed");
}
