//! Slots from topics and bare payloads, and sinks with bodies, headers and topics of their own.

use rete_testnet::Signal;
use rete_tests::command::root;
use serde_json::json;

use super::outside::{Mosquitto, Receiver};
use super::sinks::ALERTS;
use super::support::{Process, ask, eventually, mesh};

#[test]
fn a_webhook_gets_its_own_headers_and_body_from_a_run_and_from_a_mesh() {
    let toml = r#"
        name = "p"
        rules = "own.clp"
        input = "Reading=in.jsonl"
        lateness = 0
        [[sink]]
        template = "Alert"
        to = "${HOOK}"
        headers = { Authorization = "Token ${SECRET}", Content-Type = "application/vnd.x+json" }
        body = { key = "${SECRET}", text = "alert {@id}: {n}", details = { n = "{n:json}", urgent = true } }"#;
    let net = mesh(1);
    let start = |args: &[&str], toml: &str, url: &str| {
        let files =
            [("rete.toml", toml), ("own.clp", ALERTS), ("in.jsonl", "{\"at\": 1, \"n\": 7}")];
        Process::start(net.rete().args(args).env("HOOK", url).env("SECRET", "s3cret{n}"), &files)
            .wait()
    };
    for args in [&["run"][..], &["deploy", "--peer", &net.peers()[0].http]] {
        let receiver = Receiver::start(200);
        start(args, toml, &receiver.url).assert_succeeds();
        let post = eventually(|| receiver.posts().pop().ok_or("nothing has come".into()));
        let text =
            format!("alert {}: 7", post.headers["idempotency-key"].rsplit('-').next().unwrap());
        assert_eq!(
            post.body,
            json!({"key": "s3cret{n}", "text": text, "details": {"n": 7, "urgent": true}})
        );
        assert_eq!(
            [&post.headers["authorization"], &post.headers["content-type"]],
            ["Token s3cret{n}", "application/vnd.x+json"]
        );
        start(args, &toml.replace(": {n}", "{m}"), &receiver.url).assert_fails(2, "no slot `m`");
    }
    let shown =
        [ask(&net, 0, "show p").wait().stdout, net.peers()[0].status().unwrap().to_string()]
            .concat();
    assert!(shown.contains("/alerts") && !shown.contains("s3cret"));
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn the_home_example_reads_devices_from_topics_and_answers_on_theirs() {
    let (net, folder) = (mesh(1), root().join("examples/home"));
    let read = |name| std::fs::read_to_string(folder.join(name)).unwrap();
    for args in [&["run"][..], &["deploy", "--peer", &net.peers()[0].http]] {
        let broker = Mosquitto::start("", "allow_anonymous true");
        let reader = broker.client("mosquitto_sub", &["-v", "-t", "alerts/#", "-C", "4"]);
        let url = format!("mqtt://127.0.0.1:{}", broker.port);
        let process = Process::start(net.rete().args(args).arg(&folder).env("BROKER", url), &[]);
        broker.logs("Sending SUBACK", 4);
        for (topic, message) in read("messages.txt").lines().filter_map(|it| it.split_once(' ')) {
            broker.client("mosquitto_pub", &["-t", topic, "-m", message]).wait().assert_succeeds();
        }
        let mut lines = Vec::from_iter(reader.wait().stdout.lines().map(String::from));
        lines.sort();
        let alert = |text: &str| {
            format!("alerts/{} {}", text.split(' ').next().unwrap(), json!({"text": text}))
        };
        assert_eq!(lines, Vec::from_iter(read("expected.txt").lines().map(alert)));
        if args == ["run"] {
            process.signal(Signal::SIGINT);
        }
        process.wait().assert_succeeds();
    }
}
