//! What the dashboard is told.

use rete_testnet::Peer;
use serde_json::{Value, json};

use super::http::call;
use super::sinks::{deploy, readings};
use super::support::{ask, ask_with, eventually, mesh, status_when};

/// The first detail of the program `p` that satisfies `holds`.
fn detail_when(peer: &Peer, mut holds: impl FnMut(&Value) -> bool) -> Value {
    eventually(|| {
        let mut overview: Value = call(peer, "GET /overview?program=p", "").1.parse().unwrap();
        let detail = overview["program"].take();
        if holds(&detail) { Ok(detail) } else { Err(detail.to_string()) }
    })
}

fn held_by(peer: &Peer, cause: &str) -> Value {
    detail_when(peer, |detail| detail["hold"]["cause"] == cause)
}

fn post(peer: &Peer, body: &str) {
    call(peer, "POST /programs/p/facts?template=Reading", body);
}

#[test]
fn it_says_what_holds_the_clock_back() {
    let net = mesh(2);
    let peer = &net.peers()[1];
    deploy(&net, 0, "--lateness 3s --idle 1h").assert_succeeds();
    assert_eq!(held_by(peer, "no_input")["clock"], Value::Null);

    let mut last = 100;
    detail_when(peer, |detail| {
        last += 1;
        post(peer, &readings(last..=last));
        let rates = &detail["rates"];
        detail["hold"]["cause"] == "lateness"
            && rates["records"].as_f64() > Some(0.0)
            && rates["latency_p99"].as_f64() > Some(0.0)
    });
    let detail = held_by(peer, "idle_wait");
    assert_eq!(
        (&detail["clock"], &detail["records"]),
        (&json!(last as f64 - 3.0), &json!(last - 100))
    );

    deploy(&net, 0, "--lateness 3s --idle 100ms").assert_succeeds();
    detail_when(peer, |it| {
        it["hold"]["cause"] == "idle" && it["clock"].as_f64() > Some(last as f64 - 3.0)
    });
    assert_eq!(call(peer, "GET /overview?programme=p", "").0, 400);
    assert!(call(peer, "GET /overview?program=q", "").1.ends_with(r#""program":null}"#));
}

#[test]
fn it_names_the_actor_that_is_behind_and_not_those_that_wait_for_it() {
    let rules = "
        (deftemplate Reading (declare (time at) (expires 1s)) (slot at (type FLOAT)) (slot n))
        (deftemplate Sum (declare (time at) (expires 1s)) (slot at (type FLOAT)) (slot n))
        (deffunction sum (?n) (loop-for-count (?i 1 2000000) (bind ?n (+ ?n ?i))) ?n)
        (defrule slow (Reading (at ?at) (n ?n)) => (assert (Sum (at ?at) (n (sum ?n)))))
        (defrule after (Sum (n ?n)) => (println ?n))";
    let net = mesh(2);
    let deploy = "deploy own.clp --name p --plan rule --lateness 0 --place place";
    ask_with(&net, 0, deploy, &[("own.clp", rules), ("place", "slow b\nafter a")])
        .wait()
        .assert_succeeds();
    let files = [("in.jsonl", &*readings(1..=200_000))];
    let _feeder = ask_with(&net, 0, "feed p --input Reading=in.jsonl", &files);
    detail_when(&net.peers()[0], |it| {
        it["hold"]["cause"] == "actor" && it["hold"]["actor"] == "slow"
    });
}

#[test]
fn it_has_the_latest_output_and_rejects_however_much_lies_between() {
    let net = mesh(2);
    let peer = &net.peers()[1];
    deploy(&net, 0, "--lateness 0 --idle never --emit Alert").assert_succeeds();
    let body = readings(5..=5) + &readings(9_000_000_000..=9_000_000_001);
    assert_eq!(call(peer, "POST /programs/p/facts?template=Reading", &body).0, 422);
    // Megabytes of output, so that the rejects lie in a sealed part of the journal.
    post(peer, &readings(6..=60_004));
    ask(&net, 0, "move p/output b").wait().assert_succeeds();
    let ids = |list: &Value| -> Vec<_> {
        list.as_array().into_iter().flatten().map(|it| it["id"].as_u64().unwrap()).collect()
    };
    status_when(peer, |status| status["programs"][0]["output"] == 120_000);
    let detail = detail_when(peer, |it| ids(&it["recent"]["output"]).first() == Some(&120_000));
    let recent = &detail["recent"];
    assert_eq!(ids(&recent["output"]), (119_981..=120_000).rev().collect::<Vec<_>>());
    assert!(recent["output"][0]["text"].as_str().unwrap().contains("60004"));
    assert_eq!(ids(&recent["rejects"]), [2, 1]);
    assert!(recent["rejects"][0]["reason"].as_str().unwrap().contains("--max-ahead"));
}
