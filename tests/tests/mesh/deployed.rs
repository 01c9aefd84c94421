//! Long-lived programs: deploying, feeding, watching and changing them.

use rete_testnet::Testnet;
use serde_json::Value;

use super::support::{
    Ended, Process, RULES, ask, ask_with, deploy, eventually, feed, mesh, sightings_in, status_when,
};

pub const ECHO: &str = r#"
(deftemplate Ping (declare (time at) (expires 1s)) (slot at (type INTEGER)) (slot n (type INTEGER)))
(deftemplate Note (slot n (type INTEGER)))
(deftemplate Seen (slot n))
(defrule ping (Ping (n ?n)) => (printout t "ping " ?n crlf))
"#;

pub fn deploy_text(net: &Testnet, rules: &str, args: &str) -> Ended {
    ask_with(net, 0, &format!("deploy own.clp {args}"), &[("own.clp", rules)]).wait()
}

pub fn feed_text(net: &Testnet, args: &str, csv: &str) -> Ended {
    ask_with(net, 0, &format!("feed {args}=in.csv"), &[("in.csv", csv)]).wait()
}

pub fn so_far(net: &Testnet, args: &str) -> Vec<String> {
    let watched = ask(net, 0, &format!("watch {args} --no-follow")).wait();
    watched.assert_succeeds();
    watched.stdout.lines().map(Into::into).collect()
}

fn shows(process: &Process, words: &str) {
    eventually(|| process.stdout().contains(words).then_some(()).ok_or(process.stderr()));
}

#[test]
fn input_through_any_peer_gives_the_output_of_a_run_under_steady_ids() {
    let net = mesh(3);
    deploy(&net);
    let follower = ask(&net, 1, "watch p");
    sightings_in(3).iter().enumerate().for_each(|(peer, part)| feed(&net, peer, part));
    let all = ask(&net, 2, "watch p --no-follow").wait();
    all.assert_same_as_local();

    let lines: Vec<_> = all.stdout.lines().collect();
    let later = so_far(&net, "p --json --from 1000");
    assert_eq!(later.len(), lines.len() - 1000);
    for (item, id) in later.iter().zip(1001..) {
        assert_eq!(
            item.parse::<Value>().unwrap(),
            serde_json::json!({"@id": id, "text": lines[id - 1]})
        );
    }

    shows(&follower, &all.stdout);
    ask(&net, 0, "undeploy p").wait().assert_succeeds();
    follower.wait().assert_fails(0, "undeployed");
    ask(&net, 0, "undeploy p").wait().assert_fails(1, "no program named `p`");
}

#[test]
fn several_feeders_count_once_each_and_emitted_facts_have_ids_of_their_own() {
    let net = mesh(2);
    let rules =
        format!("{ECHO}(defrule note (Note (n ?n)) => (assert (Seen (n ?n)) (Seen (n (- 0 ?n)))))");
    deploy_text(&net, &rules, "--name p --emit Seen").assert_succeeds();
    let feeders = [0, 1, 2].map(|feeder| {
        let rows = (1..=5000).map(|n| format!("{}\n", 3 * n + feeder));
        let csv = format!("n\n{}", rows.collect::<String>());
        ask_with(&net, feeder % 2, "feed p --input Note=in.csv", &[("in.csv", &csv)])
    });
    feeders.into_iter().for_each(|feeder| feeder.wait().assert_succeeds());

    let items: Vec<Value> = so_far(&net, "p --json").iter().map(|it| it.parse().unwrap()).collect();
    assert!(items.iter().zip(1..).all(|(item, id)| item["@id"] == id && item["@type"] == "Seen"));
    let mut numbers: Vec<_> = items.iter().map(|item| item["n"].as_i64().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (-15002..=-3).chain(3..=15002).collect::<Vec<_>>());
}

#[test]
fn bad_and_future_records_are_told_counted_and_kept_and_late_ones_matched() {
    let net = mesh(1);
    deploy_text(&net, ECHO, "--name p --lateness 0").assert_succeeds();
    let fed = feed_text(&net, "p --input Ping", "at,n\n50,1\n51,x\n40,2\n9000000000,3\n500,4\n");
    for words in ["line 3", "--max-ahead", "2 bad"] {
        fed.assert_fails(1, words);
    }
    feed_text(&net, "p --rejects r.jsonl --input Ping", "at,n\ny,5\n").assert_fails(0, "r.jsonl");
    feed_text(&net, "p --input Ping", "at,n\n1,6\n").assert_succeeds();
    assert_eq!(so_far(&net, "p"), ["ping 2", "ping 1", "ping 4", "ping 6"]);

    let rejects: Vec<Value> =
        so_far(&net, "p --rejects").iter().map(|it| it.parse().unwrap()).collect();
    let lines: Vec<_> = rejects.iter().map(|reject| reject["line"].as_u64().unwrap()).collect();
    assert_eq!((lines, &rejects[0]["file"]), (vec![3, 5, 2], &"in.csv".into()));
    status_when(&net.peers()[0], |status| status["programs"][0]["rejects"] == 3);
}

#[test]
fn the_clock_runs_on_while_no_input_comes() {
    let rules = r#"
        (deftemplate Beat (declare (time at arrival) (expires 1s)) (slot at (type FLOAT)) (slot id))
        (deftemplate Known (slot id))
        (defrule meet (Beat (id ?id)) => (assert (Known (id ?id))))
        (defrule miss (Known (id ?id)) (not (Beat (id ?id))) => (printout t "silent " ?id crlf))"#;
    let net = mesh(2);
    deploy_text(&net, rules, "--name p --idle 200ms --lateness 100ms").assert_succeeds();
    feed_text(&net, "p --input Beat", "id\npump\n").assert_succeeds();
    shows(&ask(&net, 1, "watch p"), "silent pump");

    let mut local = net.rete();
    local.args(["run", "own.clp", "--idle", "200ms", "--input", "Beat=-"]);
    let local = Process::start(&mut local, &[("own.clp", rules)]).feed("id\npump\n");
    shows(&local, "silent pump");
    local.finish().assert_succeeds();
}

#[test]
fn changed_rules_keep_plain_facts_and_broken_ones_change_nothing() {
    let net = mesh(2);
    deploy_text(&net, ECHO, "--name p --lateness 0 --idle never").assert_succeeds();
    feed_text(&net, "p --input Note", "n\n1\n2\n").assert_succeeds();
    let watcher = ask(&net, 1, "watch p");
    let feeder = ask(&net, 1, "feed p --input Ping=-").feed("at,n\n10,1\n");
    shows(&watcher, "ping 1");

    deploy_text(&net, "(defrule ping (Pong", "--name p").assert_fails(1, "own.clp");
    let more = format!(
        r#"(deftemplate Extra (slot x)) {ECHO}
        (defrule noted (Note (n ?n)) (Ping (n ?n)) => (printout t "noted " ?n crlf))"#
    );
    let changed = deploy_text(&net, &more, "--name p --lateness 0 --idle never");
    assert!(
        changed.stdout.contains("changed `p`") && changed.stdout.contains("noted"),
        "{changed:?}"
    );
    feeder.feed("10,2\n").finish().assert_succeeds();
    let mut lines = so_far(&net, "p");
    lines.sort();
    assert_eq!(lines, ["noted 2", "ping 1", "ping 2"]);
    shows(&watcher, "noted 2");
}

#[test]
fn unchanged_rules_go_on_as_if_nothing_had_happened() {
    let net = mesh(3);
    deploy(&net);
    for (part, plan) in sightings_in(3).iter().zip(["node", "rule", "auto"]) {
        feed(&net, 1, part);
        let rules = format!("{RULES}(defrule {plan} (never {plan}) =>)");
        let args = format!("--name p --lateness 0 --idle never --plan {plan}");
        deploy_text(&net, &rules, &args).assert_succeeds();
    }
    ask(&net, 2, "watch p --no-follow").wait().assert_same_as_local();
}
