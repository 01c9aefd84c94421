//! Live input on real peers with default settings: late and early events, several senders, and a
//! sender that is killed.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::time::SystemTime;

use rete_testnet::{Signal, Testnet};
use serde_json::{Value, json};

use super::http::call;
use super::outside::Mosquitto;
use super::support::{Ended, Process, ask, ask_with, eventually, mesh, status_when};

const TEMPLATE: &str =
    "(deftemplate R (declare (time at)) (slot at (type FLOAT)) (slot k) (slot v (default 0)))";
const EACH: &str = "(defrule each (R (k ?k) (v ?v)) => (println ?k \" \" ?v))";
const COUNT: &str =
    "(defrule count (aggregate (?n (count)) (tumble 100s (R))) => (println \"count \" ?n))";
const DEVICES: &str = "
(defrule hot (R (k ?k) (v ?v&:(> ?v 0))) => (println \"hot \" ?k \" \" ?v))
(defrule silent (on (absent (R (k ?k)) (R (k ?k)) 1m)) => (println \"silent \" ?k))";

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

fn deploy(net: &Testnet, rules: &str, options: &str) {
    let (args, rules) = (format!("deploy r.clp --name p {options}"), format!("{TEMPLATE}{rules}"));
    ask_with(net, 0, &args, &[("r.clp", &rules)]).wait().assert_succeeds();
}

/// A reading of `key` at each time, whose value is that time.
fn csv(key: &str, times: impl Iterator<Item = u32>) -> String {
    times.fold("at,k,v\n".into(), |csv, at| csv + &format!("{at},{key},{at}\n"))
}

fn feed(net: &Testnet, peer: usize, csv: &str, options: &str) -> Process {
    ask_with(net, peer, &format!("feed p --input R=in.csv {options}"), &[("in.csv", csv)])
}

fn post(net: &Testnet, peer: usize, csv: &str) -> (u16, Value) {
    let (status, body) = call(&net.peers()[peer], "POST /programs/p/facts?template=R", csv);
    (status, body.parse().unwrap())
}

fn program_when(net: &Testnet, holds: impl Fn(&Value) -> bool) -> Value {
    status_when(net.peers().last().unwrap(), |status| holds(&status["programs"][0]))["programs"][0]
        .clone()
}

/// The output, once nothing waits for the clock.
fn output(net: &Testnet) -> Vec<String> {
    program_when(net, |program| program["waiting"] == 0);
    ask(net, 0, "watch p --no-follow").wait().stdout.lines().map(Into::into).collect()
}

/// The sum of one metric over all peers.
fn metric(net: &Testnet, series: &str) -> f64 {
    let pages = net.peers().iter().map(|peer| call(peer, "GET /metrics", "").1).collect::<String>();
    pages.lines().filter_map(|line| line.strip_prefix(series)?.trim().parse::<f64>().ok()).sum()
}

#[test]
fn senders_and_operators_learn_of_late_and_early_events() {
    let net = mesh(2);
    deploy(&net, &format!("{EACH}{COUNT}"), "");
    let (status, answer) = post(&net, 0, &csv("a", [50, 150].into_iter()));
    assert_eq!((status, &answer["late"]), (200, &json!(0)));

    let body = csv("b", [60, 120].into_iter())
        + &format!("{},fast,1\n{},wrong,1\n", now() + 1200.0, now() + 7200.0);
    let (status, mut answer) = post(&net, 1, &body);
    let rejects = answer.as_object_mut().unwrap().remove("rejects").unwrap();
    let counts = json!({"stored": 3, "rejected": 1, "late": 2, "early": 1, "missed": {"count": 1}});
    assert_eq!((status, answer), (422, counts));
    assert_eq!([&rejects[0]["line"], &rejects[1]["line"]], [5, 2]);

    let fed = feed(&net, 1, &csv("c", [130].into_iter()), "").wait();
    fed.assert_fails(0, "1 event(s) were late, and were matched");
    let fed = feed(&net, 1, &csv("d", [70].into_iter()), "").wait();
    fed.assert_fails(1, "in.csv, line 2: the event came too late for rule `count`");

    let program = program_when(&net, |program| program["waiting"] == 1);
    assert_eq!([&program["late"], &program["missed"]], [&json!(4), &json!({"count": 2})]);
    assert_eq!(metric(&net, r#"rete_late_events_total{program="p"}"#), 4.0);
    assert_eq!(metric(&net, r#"rete_missed_events_total{program="p",rule="count"}"#), 2.0);
    let Ended { stdout, stderr, .. } = ask(&net, 0, "watch p --no-follow").wait();
    assert_eq!(stdout, "a 50\ncount 1\nb 60\nb 120\nc 130\nd 70\na 150\n");
    assert!(stderr.contains("rule `count`"), "{stderr}");
}

#[test]
fn two_feeds_at_once_lose_nothing() {
    let net = mesh(2);
    deploy(&net, COUNT, "");
    let halves = [0, 1].map(|half| csv("k", (half..100_000).step_by(2)));
    // Pipes tell when both are open, however slowly a crowded machine starts them.
    let mut feeds = [0, 1].map(|peer| ask(&net, peer, "feed p --input R=-"));
    std::thread::scope(|scope| {
        program_when(&net, |program| program["sources"].as_array().unwrap().len() == 2);
        for (feed, half) in feeds.iter_mut().zip(&halves) {
            scope.spawn(|| {
                feed.write(half);
                feed.child.stdin.take();
            });
        }
    });
    feeds.into_iter().for_each(|feed| feed.wait().assert_succeeds());
    assert_eq!(output(&net), vec!["count 100"; 999]);
}

#[test]
fn a_fast_feed_is_held_back_until_the_slow_one_dies() {
    let net = mesh(1);
    deploy(&net, COUNT, "");
    let slow = feed(&net, 0, &csv("slow", 0..100_000), "--rate 5");
    program_when(&net, |program| program["sources"][0]["time"].is_number());
    let fast = ask_with(
        &net,
        0,
        "feed p --input R=fast.csv",
        &[("fast.csv", &csv("fast", 1000..201_000))],
    );
    let held = program_when(&net, |program| program["sources"][1]["held_back"] == true);
    let later = program_when(&net, |it| {
        it["sources"][0]["time"].as_f64() > held["sources"][0]["time"].as_f64().map(|it| it + 10.0)
    });
    assert_eq!(
        [&later["sources"][0]["name"], &later["sources"][0]["holds_clock"]],
        [&json!("in.csv"), &json!(true)]
    );
    assert!(later["waiting"].as_u64() <= Some(9 * 8192), "{later}");
    let table = ask(&net, 0, "status").wait().stdout;
    assert!(
        table.lines().any(|it| it.contains("in.csv") && it.contains("holds the clock")),
        "{table}"
    );
    slow.signal(Signal::SIGKILL);
    slow.wait();
    fast.wait().assert_succeeds();
    assert_eq!(program_when(&net, |_| true)["late"], 0);
}

#[test]
fn a_pause_between_recorded_files_loses_nothing() {
    let net = mesh(1);
    deploy(&net, COUNT, "");
    feed(&net, 0, &csv("k", 0..150), "").wait().assert_succeeds();
    // Only idleness lets the last events go.
    assert_eq!(program_when(&net, |program| program["waiting"] == 0)["clock"], 149.0);
    feed(&net, 0, &csv("k", 150..301), "").wait().assert_succeeds();
    assert_eq!(output(&net), ["count 100"; 3]);
}

#[test]
fn a_killed_feed_goes_on_where_it_was_and_a_finished_one_counts_again() {
    let (net, input) = (mesh(2), csv("k", 0..1000));
    deploy(&net, EACH, "");
    let kill_after = |feed: Process, items: u64| {
        program_when(&net, |program| program["output"].as_u64() >= Some(items));
        feed.signal(Signal::SIGKILL);
        assert_eq!(feed.wait().code, None);
    };
    kill_after(feed(&net, 0, &input, "--rate 10"), 5);
    // Other input that begins alike is sent whole.
    let other = csv("k", 0..3) + "3,other,3\n";
    feed(&net, 0, &other, "").wait().assert_succeeds();
    let some = input.split_inclusive('\n').take(600).collect::<String>();
    kill_after(ask(&net, 1, "feed p --input R=-").feed(&some), 500);
    feed(&net, 1, &input, "").wait().assert_fails(0, "going on after");

    let mut expected =
        Vec::from_iter((0..1000).chain(0..3).map(|n| format!("k {n}")).chain(["other 3".into()]));
    let mut printed = output(&net);
    [&mut expected, &mut printed].iter_mut().for_each(|lines| lines.sort());
    assert_eq!(printed, expected);
    feed(&net, 0, &input, "").wait().assert_succeeds();
    assert_eq!(output(&net).len(), 2004);
}

#[test]
fn a_feed_that_still_runs_is_not_taken_over() {
    let (net, input) = (mesh(1), csv("k", 0..10));
    deploy(&net, EACH, "--lateness 0");
    let first = ask(&net, 0, "feed p --input R=-").feed(&input);
    program_when(&net, |program| program["output"] == 10);
    feed(&net, 0, &input, "").wait().assert_succeeds();
    first.finish().assert_succeeds();
    assert_eq!(output(&net).len(), 20);
}

#[test]
fn errors_are_counted_by_rule() {
    let net = mesh(2);
    let rules =
        "(defrule ratio (R (v ?v)) => (println (/ 1 ?v))) (defrule odd (R (k ?k&:(oddp ?k))) =>)";
    deploy(&net, rules, "--lateness 0");
    post(&net, 0, "at,k,v\n1,2,0\n2,x,0\n3,2,1\n");
    assert_eq!(program_when(&net, |_| true)["errors"], json!({"odd": 1, "ratio": 2}));
    assert_eq!(metric(&net, r#"rete_rule_errors_total{program="p",rule="ratio"}"#), 2.0);
    let table = ask(&net, 1, "status").wait().stdout;
    assert!(table.lines().any(|it| it.split_whitespace().eq(["p", "ratio", "2", "0"])), "{table}");
}

/// Has 1,000 devices report in rounds, each with an alarm. Device 0 is 20 minutes fast, device 1 is 20
/// minutes slow, and device 2 sends a backlog. Each round waits for its alarms, so none can have
/// waited for an odd clock. Gives those that `watcher` must have printed.
fn report_in_rounds(broker: &Mosquitto, watcher: &Process) -> BTreeSet<String> {
    // The slow device is the first to report, so that reading is on time, and none follows within a minute.
    let mut alarms = BTreeSet::from(["silent 1".to_owned()]);
    for round in 1..=3 {
        let mut messages = String::new();
        let mut send = |device: u32, offset: f64, value: u32| {
            writeln!(messages, "{}", json!({"at": now() + offset, "k": device, "v": value}))
                .unwrap();
            alarms.extend((device > 0).then(|| format!("hot {device} {value}")));
        };
        send(0, 1200.0, round);
        send(1, -1200.0, round);
        (0..12).filter(|_| round == 2).for_each(|n| send(2, f64::from(5 * n) - 60.0, 10 + n));
        (3..1000).for_each(|device| send(device, 0.0, round));
        broker.publish("devices", &messages);
        eventually(|| {
            let printed = watcher.stdout().lines().count();
            (printed >= alarms.len())
                .then_some(())
                .ok_or(format!("{printed}: {}", watcher.stderr()))
        });
    }
    alarms
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn three_odd_clocks_among_a_thousand_devices_harm_no_other() {
    let (net, broker) = (mesh(3), Mosquitto::open());
    deploy(&net, DEVICES, &format!("--input R={}", broker.url("devices")));
    let watcher = ask(&net, 1, "watch p");
    let alarms = report_in_rounds(&broker, &watcher);
    let mut printed = Vec::from_iter(watcher.stdout().lines().map(String::from));
    printed.sort_unstable();
    assert_eq!(printed, Vec::from_iter(alarms));
    let program = program_when(&net, |program| program["waiting"] == 3);
    let rejects = ask(&net, 0, "watch p --rejects --no-follow").wait().stdout;
    let is_odd = |line: &str| line.contains("(k 1)") || line.contains("(k 2)");
    assert!(rejects.lines().all(is_odd) && program["missed"]["hot"].is_null(), "{rejects}");
    watcher.signal(Signal::SIGTERM);
    watcher.wait();
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn a_run_on_a_broker_treats_odd_clocks_alike() {
    let (net, broker, rules) = (mesh(0), Mosquitto::open(), format!("{TEMPLATE}{DEVICES}"));
    let args = ["run", "r.clp", "--input", &format!("R={}", broker.url("devices"))];
    let run = Process::start(net.rete().args(args), &[("r.clp", &rules)]);
    broker.logs("Sending SUBACK", 1);
    let mut alarms = report_in_rounds(&broker, &run);
    run.signal(Signal::SIGINT);
    let ended = run.wait();
    ended.assert_fails(1, "too late for a rule (`silent`");
    alarms.extend((1..=3).map(|round| format!("hot 0 {round}")));
    let mut printed = Vec::from_iter(ended.stdout.lines());
    printed.sort_unstable();
    assert_eq!(printed, Vec::from_iter(alarms));
}
