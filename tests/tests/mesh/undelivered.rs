//! What becomes of facts that a webhook refuses or does not take.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rete_testnet::Testnet;
use serde_json::{Value, json};

use super::http::call;
use super::sinks::{ALERTS, deploy, readings, run};
use super::stand_ins::{Requests, webhook};
use super::support::{
    Process, ask, ask_with, connector_holder, eventually, mesh, mesh_with, status_when,
};

/// An alert has as many bytes of text as its reading asks for.
pub const PADDED: &str = r#"
(deftemplate Reading (declare (time at) (expires 1s)) (slot at (type FLOAT)) (slot n) (slot size (default 0)) (slot text))
(deftemplate Alert (declare (time at) (expires 1s)) (slot at (type FLOAT)) (slot n) (slot text))
(deffunction pad (?size) (bind ?text "x") (while (< (str-length ?text) ?size) (bind ?text (str-cat ?text ?text))) ?text)
(defrule alert (Reading (at ?at) (n ?n) (size ?size)) => (assert (Alert (at ?at) (n ?n) (text (pad ?size)))))
"#;
const CLOCK: &str = "--lateness 0 --idle never";

fn post(net: &Testnet, peer: usize, body: &str) -> (u16, String) {
    call(&net.peers()[peer], "POST /programs/p/facts?template=Reading", body)
}

fn program_when(net: &Testnet, peer: usize, holds: impl Fn(&Value) -> bool) -> Value {
    status_when(&net.peers()[peer], |status| holds(&status["programs"][0]))["programs"][0].clone()
}

/// Waits until the receiver has taken `count` facts, and gives them without their repeats.
fn taken(requests: &Requests, count: usize) -> Vec<u64> {
    eventually(|| {
        let (all, mut seen) = (requests.lock().unwrap(), BTreeSet::new());
        let taken = all.iter().filter(|it| it.2 == 200 && seen.insert(it.1));
        let taken: Vec<_> = taken.map(|it| it.1).collect();
        if taken.len() >= count { Ok(taken) } else { Err(format!("only {taken:?}")) }
    })
}

fn keys(requests: &Requests) -> Vec<String> {
    let key = |head: &str| {
        head.lines().find_map(|it| it.strip_prefix("idempotency-key: ")).unwrap().into()
    };
    requests.lock().unwrap().iter().map(|it| key(&it.0)).collect()
}

/// A receiver that answers as `status` says until the flag is set, and then takes everything.
fn mendable(status: fn(u64) -> u16) -> (String, Requests, Arc<AtomicBool>) {
    let is_mended = Arc::<AtomicBool>::default();
    let shared = is_mended.clone();
    let (url, requests) = webhook(move |n| if shared.load(SeqCst) { 200 } else { status(n) });
    (url, requests, is_mended)
}

fn picky(n: u64) -> u16 {
    [200, 200, 400, 200, 422, 200][n as usize]
}

#[test]
fn a_refused_fact_is_a_dead_letter_that_outlives_its_holder_and_can_be_sent_again() {
    let (mut net, (url, requests, is_mended)) = (mesh(3), mendable(picky));
    deploy(&net, 0, &format!("{CLOCK} --sink Alert={url}")).assert_succeeds();
    post(&net, 0, &readings(1..=5));
    assert_eq!(taken(&requests, 3), [1, 3, 5]);
    let holder = connector_holder(&net, "sinks");
    net.peers_mut()[holder].kill().unwrap();

    let other = (holder + 1) % 3;
    let listed = ask(&net, other, "dead-letters p").wait().stdout;
    let dead: Vec<Value> = listed.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(Vec::from_iter(dead.iter().map(|it| it["fact"]["n"].clone())), [2, 4]);
    assert!(listed.contains("400 Bad Request: why"), "{listed}");
    assert!(ask(&net, other, "status").wait().stdout.contains("2 dead letter(s)"));
    ask(&net, other, "dead-letters p --resend --id 999").wait().assert_fails(1, "no dead letter");
    ask(&net, other, &format!("dead-letters p --discard --id {}", dead[1]["id"]))
        .wait()
        .assert_succeeds();

    is_mended.store(true, SeqCst);
    ask(&net, other, "dead-letters p --resend").wait().assert_succeeds();
    assert_eq!(taken(&requests, 4), [1, 3, 5, 2]);
    program_when(&net, other, |program| program["dead_letters"] == 0);
    let keys = keys(&requests);
    assert!(keys.contains(&format!("{}-1", keys[1])), "{keys:?}");
}

#[test]
fn a_run_keeps_its_dead_letters_in_a_file_and_no_two_runs_share_a_key() {
    let (net, (url, requests, is_mended)) = (mesh(0), mendable(picky));
    let args = format!("--input Reading=in.jsonl --sink Alert={url}");
    let start = || run(&net, &args, &[("in.jsonl", &readings(1..=5))]);
    let first = start();
    let file = eventually(|| {
        let stderr = first.stderr();
        let rest = stderr.split_once("2 dead letter(s) are in ").ok_or(stderr.clone())?.1;
        std::fs::read_to_string(rest.lines().next().unwrap_or_default()).map_err(|_| stderr.clone())
    });
    first.wait().assert_fails(1, "rete resend");
    assert_eq!(taken(&requests, 3), [1, 3, 5]);

    is_mended.store(true, SeqCst);
    let resend = |sink: &str| {
        Process::start(net.rete().args(["resend", "dead", "--sink", sink]), &[("dead", &file)])
            .wait()
    };
    resend(&format!("Other={url}")).assert_fails(2, "needs --sink Alert=URL");
    resend(&format!("Alert={url}")).assert_succeeds();
    assert_eq!(taken(&requests, 5), [1, 3, 5, 2, 4]);
    start().wait().assert_succeeds();
    assert_eq!(BTreeSet::from_iter(keys(&requests)).len(), 12);
}

#[test]
fn answers_that_say_nothing_of_the_fact_are_tried_again() {
    let statuses = std::sync::Mutex::new([401, 403, 200, 404, 408, 200, 429, 500].into_iter());
    let (url, requests) = webhook(move |_| statuses.lock().unwrap().next().unwrap_or(200));
    let (net, args) = (mesh(0), format!("--input Reading=in.jsonl --sink Alert={url}"));
    run(&net, &args, &[("in.jsonl", &readings(1..=3))]).wait().assert_succeeds();
    assert_eq!(taken(&requests, 3), [1, 2, 3]);
}

#[test]
fn plain_http_goes_to_its_own_proxy_with_the_whole_url() {
    let (net, (proxy, requests)) = (mesh(0), webhook(|_| 200));
    let mut command = net.rete();
    command
        .env("https_proxy", "http://127.0.0.1:9")
        .env("http_proxy", proxy.replace("://", "://me:pw@"));
    command.env("no_proxy", "").env("NO_PROXY", "").args([
        "run",
        "own.clp",
        "--input",
        "Reading=in.jsonl",
    ]);
    command.args(["--sink", "Alert=http://hook.invalid:81/a?b"]);
    let files = [("own.clp", ALERTS), ("in.jsonl", &readings(1..=2))];
    Process::start(&mut command, &files).wait().assert_succeeds();
    assert_eq!(taken(&requests, 2), [1, 2]);
    for (head, ..) in requests.lock().unwrap().iter() {
        assert!(head.starts_with("POST http://hook.invalid:81/a?b HTTP/1.1"), "{head}");
        assert!(
            head.contains("host: hook.invalid:81") && head.contains("Basic bWU6cHc="),
            "{head}"
        );
    }
}

#[test]
fn a_dead_sink_loses_nothing_through_a_crash_and_input_is_refused_past_the_limit() {
    let (mut net, (url, requests, is_mended)) =
        (mesh_with(0, &["--max-undelivered", "72"]), mendable(|_| 503));
    net.keep_data().unwrap();
    net.start_peers(1).unwrap();
    let deploy = |plan: &str| {
        let args = format!("deploy own.clp --name p {CLOCK} --sink Alert={url} --plan {plan}");
        ask_with(&net, 0, &args, &[("own.clp", PADDED)]).wait().assert_succeeds();
    };
    deploy("auto");
    let reading = |n: u64| json!({"at": n, "n": n, "size": 1 << 20}).to_string();
    (1..=72).for_each(|n| assert!(post(&net, 0, &reading(n)).0 < 300));
    program_when(&net, 0, |program| program["refuses_input"] == true);
    let (status, why) = post(&net, 0, &reading(73));
    assert!(status == 503 && why.contains("72 MiB of its output wait"), "{status} {why}");

    // A change of rules takes a checkpoint, after which the oldest output is only on disk.
    deploy("rule");
    net.peers_mut()[0].kill().unwrap();
    net.restart(0).unwrap();
    is_mended.store(true, SeqCst);
    assert_eq!(taken(&requests, 72), Vec::from_iter(1..=72));
    let program = program_when(&net, 0, |program| program["refuses_input"] == false);
    assert_eq!(program["sinks"][0]["missed"], 0);
    assert!(post(&net, 0, &reading(73)).0 < 300);
    assert_eq!(taken(&requests, 73)[72], 73);
}

#[test]
fn a_sink_that_hangs_is_failing_before_its_request_has_timed_out() {
    let (net, listener) = (mesh(1), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/", listener.local_addr().unwrap());
    deploy(&net, 0, &format!("{CLOCK} --sink Alert={url}")).assert_succeeds();
    post(&net, 0, &readings(1..=1));
    let program = program_when(&net, 0, |program| program["sinks"][0]["state"] == "failing");
    assert!(program["sinks"][0]["error"].to_string().contains("does not answer item"), "{program}");
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.incoming().map_while(Result::ok).count(), 1);
}

#[test]
fn a_program_that_is_stopped_from_outside_keeps_all_its_output_for_its_sink() {
    let (net, (url, requests, is_mended)) =
        (mesh_with(2, &["--program-memory", "1"]), mendable(|_| 503));
    let rules =
        format!("{ALERTS}(deftemplate Row (slot n)) (defrule keep (Row (n ?n)) (Row (n -1)) =>)");
    let args = format!("deploy own.clp --name p {CLOCK} --sink Alert={url}");
    ask_with(&net, 0, &args, &[("own.clp", &rules)]).wait().assert_succeeds();
    post(&net, 0, &readings(1..=5));
    program_when(&net, 0, |program| program["output"] == 10);
    // No one step passes its budget.
    for batch in 0..200 {
        let rows: String = (0..500).map(|n| format!("(Row (n {}))\n", 500 * batch + n)).collect();
        if call(&net.peers()[0], "POST /programs/p/facts", &rows).0 >= 400 {
            break;
        }
    }
    for peer in 0..2 {
        program_when(&net, peer, |it| {
            !it["stopped"].is_null()
                && it["output"] == 10
                && it["sinks"][0]["behind"].as_u64() >= Some(9)
        });
    }
    is_mended.store(true, SeqCst);
    assert_eq!(taken(&requests, 5), [1, 2, 3, 4, 5]);
}
