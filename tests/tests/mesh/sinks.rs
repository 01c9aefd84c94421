//! Webhooks, for runs and for deployed programs.

use std::ops::RangeInclusive;

use rete_testnet::Testnet;
use serde_json::{Value, json};

use super::outside::Receiver;
use super::support::{
    Ended, Process, ask, ask_with, connector_holder, eventually, mesh, status_when,
};

/// One alert for each reading. A reading that counted twice would give two.
pub const ALERTS: &str = r#"
(deftemplate Reading (declare (time at) (expires 1s)) (slot at (type FLOAT)) (slot n (type INTEGER)))
(deftemplate Alert (declare (time at) (expires 1s)) (slot at (type FLOAT)) (slot n (type INTEGER)))
(defrule alert (Reading (at ?at) (n ?n)) => (assert (Alert (at ?at) (n ?n))) (printout t "saw " ?n crlf))
"#;

/// One JSON line for each number, which is also its time.
pub fn readings(numbers: RangeInclusive<u64>) -> String {
    numbers.map(|n| format!("{}\n", json!({"at": n, "n": n}))).collect()
}

/// Deploys [`ALERTS`] as `p`.
pub fn deploy(net: &Testnet, peer: usize, args: &str) -> Ended {
    ask_with(net, peer, &format!("deploy own.clp --name p {args}"), &[("own.clp", ALERTS)]).wait()
}

/// Starts a run of [`ALERTS`].
pub fn run(net: &Testnet, args: &str, files: &[(&str, &str)]) -> Process {
    let files = [&[("own.clp", ALERTS)], files].concat();
    Process::start(net.rete().args(["run", "own.clp"]).args(args.split_whitespace()), &files)
}

fn feed(net: &Testnet, peer: usize, numbers: RangeInclusive<u64>) {
    let files = [("in.jsonl", &*readings(numbers))];
    ask_with(net, peer, "feed p --input Reading=in.jsonl", &files).wait().assert_succeeds();
}

fn sink_when(net: &Testnet, peer: usize, holds: impl Fn(&Value) -> bool) -> Value {
    let sink = |status: &Value| status["programs"][0]["sinks"][0].clone();
    sink(&status_when(&net.peers()[peer], |status| holds(&sink(status))))
}

const CLOCK: &str = "--lateness 0 --idle never";

#[test]
fn a_run_retries_until_its_webhook_has_every_fact_in_order() {
    let net = mesh(1);
    for place in [String::new(), format!("--peer {}", net.urls())] {
        let receiver = Receiver::start(503);
        let url = receiver.url.replace("://", "://me:p%40ss@");
        let run = run(
            &net,
            &format!("--input Reading=in.jsonl --sink Alert={url} {place}"),
            &[("in.jsonl", &readings(1..=300))],
        );
        eventually(|| run.stderr().contains("503").then_some(()).ok_or(run.stderr()));
        receiver.answer_with(200);
        let ended = run.wait();
        ended.assert_succeeds();
        assert_eq!(receiver.accepted_up_to(300), Vec::from_iter(1..=300));
        assert_eq!(ended.stdout, (1..=300).map(|n| format!("saw {n}\n")).collect::<String>());
        assert_eq!(receiver.posts()[0].headers["authorization"], "Basic bWU6cEBzcw==");
        assert!(!ended.stderr.contains("p%40ss"), "{}", ended.stderr);
    }
}

#[test]
fn a_run_fails_when_facts_stay_undelivered_or_a_sink_is_wrong() {
    let (net, receiver) = (mesh(0), Receiver::start(302));
    let with = |args: &str| {
        run(&net, &format!("--input Reading=in.jsonl {args}"), &[("in.jsonl", &readings(1..=3))])
            .wait()
    };
    with(&format!("--sink Alert={} --sink-timeout 1s", receiver.url))
        .assert_fails(1, "3 fact(s) were not delivered");
    with(&format!("--sink {}", receiver.url)).assert_fails(2, "name the template");
    with(&format!("--sink Alret={}", receiver.url)).assert_fails(1, "`Alert`");
    with("--sink Alert=alerts.csv").assert_fails(2, "must begin with");
    with("--sink Alert=mqtt://127.0.0.1/a/#").assert_fails(2, "wildcard");
    with("--input Reading=mqtt://127.0.0.1:9/i?client-id=me --sink Alert=mqtt://127.0.0.1:9/o?client-id=me").assert_fails(2, "has the client id of");
    with("--input Reading=mqtt://127.0.0.1").assert_fails(2, "needs a topic");
    with("--input Reading=mqtt://127.0.0.1/a/#/b").assert_fails(2, "wildcard");
    with(&format!("--input Reading={}", receiver.url)).assert_fails(2, "only mqtt://");
    with(&format!("--sink Alert={} --tls-ca own.clp", receiver.url))
        .assert_fails(2, "expected PEM");
}

#[test]
fn a_dead_sink_shows_in_the_status_and_goes_on_from_its_place_on_the_next_holder() {
    let (mut net, receiver) = (mesh(3), Receiver::start(200));
    deploy(&net, 0, &format!("{CLOCK} --sink Alert={}", receiver.url)).assert_succeeds();
    feed(&net, 0, 1..=50);
    receiver.accepted_up_to(50);
    status_when(&net.peers()[0], |status| {
        status["programs"][0]["output"] == 100 && status["programs"][0]["sinks"][0]["behind"] == 0
    });

    receiver.answer_with(500);
    feed(&net, 0, 51..=100);
    sink_when(&net, 0, |sink| sink["state"] == "failing" && sink["behind"] == 100);
    let table = ask(&net, 0, "status").wait().stdout;
    assert!(table.contains(&receiver.url) && table.contains("with 500"), "{table}");

    let holder = connector_holder(&net, "sinks");
    net.peers_mut()[holder].kill().unwrap();
    receiver.answer_with(200);
    assert_eq!(receiver.accepted_up_to(100), Vec::from_iter(1..=100));
    assert_eq!(receiver.posts().iter().filter(|post| post.status == 200).count(), 100);
    let sink =
        sink_when(&net, (holder + 1) % 3, |sink| sink["state"] == "ok" && sink["behind"] == 0);
    assert_eq!(sink["missed"], 0);
}

#[test]
fn a_mended_url_gets_what_the_old_one_did_not_and_an_added_sink_only_what_is_new() {
    let (net, [wrong, right, added]) = (mesh(1), [404, 200, 200].map(Receiver::start));
    deploy(&net, 0, &format!("{CLOCK} --sink Alert={}", wrong.url)).assert_succeeds();
    feed(&net, 0, 1..=5);
    sink_when(&net, 0, |sink| sink["state"] == "refused");

    let mended = deploy(&net, 0, &format!("{CLOCK} --sink Alert={}", right.url));
    assert!(mended.stdout.contains(&format!("removed --sink Alert={}", wrong.url)), "{mended:?}");
    assert_eq!(right.accepted_up_to(5), [1, 2, 3, 4, 5]);

    deploy(&net, 0, &format!("{CLOCK} --sink Alert={} --sink Alert={}", right.url, added.url))
        .assert_succeeds();
    feed(&net, 0, 6..=7);
    assert_eq!(added.accepted_up_to(7), [6, 7]);
    assert_eq!(right.accepted_up_to(7), Vec::from_iter(1..=7));
    let table = ask(&net, 0, "watch p --csv Alert --no-follow --from 10").wait();
    assert_eq!(table.stdout, "at,n\n6.0,6\n7.0,7\n");
}

#[test]
fn a_stopped_program_is_not_replaced_while_its_sink_is_behind() {
    let (net, receiver) = (mesh(1), Receiver::start(503));
    let rules = format!("{ALERTS}(defrule stop (Alert (n 3)) => (halt))");
    let args = format!("deploy own.clp --name p {CLOCK} --sink Alert={}", receiver.url);
    let deploy = || ask_with(&net, 0, &args, &[("own.clp", &rules)]).wait();
    deploy().assert_succeeds();
    ask_with(&net, 0, "feed p --input Reading=in.jsonl", &[("in.jsonl", &readings(1..=3))]).wait();
    status_when(&net.peers()[0], |status| !status["programs"][0]["stopped"].is_null());
    sink_when(&net, 0, |sink| sink["state"] == "failing");
    deploy().assert_fails(1, "item(s) behind");

    receiver.answer_with(200);
    assert_eq!(receiver.accepted_up_to(3), [1, 2, 3]);
    sink_when(&net, 0, |sink| sink["state"] == "ok");
    deploy().assert_succeeds();
}
