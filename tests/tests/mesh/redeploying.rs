//! Changing a deployed program loses nothing unless it is forced, and forgets nothing that is left out.

use rete_testnet::Testnet;
use serde_json::Value;

use super::http::call;
use super::outside::{Mosquitto, Receiver};
use super::sinks::{ALERTS, readings};
use super::support::{Ended, ask, ask_with, eventually, mesh, mesh_with, status_when};

const BLOCKS: &str = r#"
(deftemplate Block (declare (key ip)) (slot ip) (slot strikes (type INTEGER)))
(deftemplate Hit (declare (time at) (expires 1s)) (slot at (type INTEGER)) (slot ip))
(defrule listed (Block (ip ?ip) (strikes ?n)) => (println "listed " ?ip " " ?n))
(defrule passes (Hit (at ?at) (ip ?ip)) (not (Block (ip ?ip))) => (println "passes " ?ip " " ?at))
"#;
const TABLE: &str = "ip,strikes\na,1\nb,2\n";

fn deploy(net: &Testnet, rules: &str, args: &str, csv: &str) -> Ended {
    let files = [("r.clp", rules), ("in.csv", csv)];
    ask_with(net, 0, &format!("deploy r.clp --name p {args}"), &files).wait()
}

fn feed(net: &Testnet, args: &str, text: &str) -> Ended {
    ask_with(net, 0, &format!("feed p {args}=in"), &[("in", text)]).wait()
}

fn said(net: &Testnet, args: &str) -> String {
    let ended = ask(net, 0, args).wait();
    ended.assert_succeeds();
    ended.stdout
}

/// The addresses in the table, in order.
fn blocked(net: &Testnet) -> String {
    let answer = call(&net.peers()[0], "POST /programs/p/query", "(Block (ip ?ip))").1;
    ('a'..='f').filter(|ip| answer.contains(&format!("\"{ip}\""))).collect()
}

#[test]
fn a_change_that_loses_facts_or_values_needs_force_and_a_dry_run_shows_it() {
    let net = mesh(2);
    assert_eq!(deploy(&net, BLOCKS, "--dry-run", "").stdout, "would deploy `p`\n");
    deploy(&net, BLOCKS, "--input Block=in.csv", TABLE).assert_succeeds();
    let typed = BLOCKS.replacen("(slot ip)", "(slot ip (type STRING))", 1);
    let typo = BLOCKS.replace("strikes", "strkes");
    for (rules, loss) in [
        (&typed, "dropped 2 facts of `Block`"),
        (&typo, "dropped 2 values of slot `strikes` in `Block`"),
    ] {
        let refused = deploy(&net, rules, "", "");
        [loss, "--force"].iter().for_each(|words| refused.assert_fails(1, words));
        let dry = deploy(
            &net,
            rules,
            "--dry-run --force --input Block=in.csv",
            "ip,strikes,strkes\nf,1,1\n",
        );
        assert!(
            dry.stdout.starts_with("would change `p`, but only with --force")
                && dry.stdout.contains(loss),
            "{}{}",
            dry.stdout,
            dry.stderr
        );
        for (query, code) in [("", 409), ("?dry-run=true", 200)] {
            let (status, body) = call(&net.peers()[1], &format!("PUT /programs/p{query}"), rules);
            assert!(status == code && body.contains(loss), "{status} {body}");
        }
    }
    assert_eq!(blocked(&net), "ab");
    assert_eq!(call(&net.peers()[1], "PUT /programs/p?force", &typed).0, 200);
    assert_eq!(blocked(&net), "");
}

#[test]
fn a_change_that_loses_a_window_a_timer_or_a_global_needs_force() {
    let net = mesh_with(1, &["--history", "0"]);
    let template = "(deftemplate E (declare (time at)) (slot at) (slot k))";
    for (rule, loss) in [
        (
            "(defrule r (aggregate (?n (count)) (tumble 1m (E))) => (println 1))",
            "open windows of `r`",
        ),
        ("(defrule r (on (absent (E (k ?k)) (E (k ?k)) 1m)) => (println 1))", "timers of `r`"),
        ("(defrule r (on (seq (E (k a)) (E (k b)))) => (println 1))", "partial matches of `r`"),
        ("(defrule r (for 1m (window 5m (E))) => (println 1))", "timers of `r`"),
        ("(defglobal ?*n* = 1) (defrule r (E) => (bind ?*n* 7))", "value of ?*n*"),
    ] {
        let changed = format!(
            "{template}{}",
            rule.replace("1m", "2m").replace("(k b)", "(k c)").replace("= 1)", "= 2)")
        );
        // Before any event, there is nothing to lose.
        deploy(&net, &changed, "--lateness 0", "").assert_succeeds();
        deploy(&net, &format!("{template}{rule}"), "--input E=in.csv", "at,k\n1,a\n")
            .assert_succeeds();
        deploy(&net, &format!("{template}{rule}(defrule other (E) =>)"), "", "").assert_succeeds();
        deploy(&net, &format!("{template}{}", rule.replace("println 1", "println 2")), "", "")
            .assert_succeeds();
        deploy(&net, &changed, "", "").assert_fails(1, loss);
        deploy(&net, &changed, "--force", "").assert_succeeds();
        said(&net, "undeploy p");
    }
}

#[test]
fn a_changed_window_is_filled_from_before_the_last_edit_and_status_counts_its_keys() {
    let net = mesh(3);
    let rules = |window: &str, word: &str| {
        format!(
            "(deftemplate E (declare (time at)) (slot at) (slot k))
             (defrule r (on (E (k ?k) (at ?t))) (aggregate (?n (count)) (window {window} (E (k ?k))))
               (test (> ?n 2)) => (println {word} ?t \" \" ?n))"
        )
    };
    let first = "at,k\n1,a\n2,a\n70,b\n";
    deploy(&net, &rules("1m", "many"), "--lateness 0 --input E=in.csv", first).assert_succeeds();
    deploy(&net, &rules("1m", "lots"), "", "").assert_succeeds();
    let changed = deploy(&net, &rules("5m", "lots"), "", "");
    changed.assert_succeeds();
    assert!(changed.stdout.contains("filled 1 rule from the history: r"), "{}", changed.stdout);
    feed(&net, "--input E", "at,k\n80,a\n").assert_succeeds();
    assert_eq!(said(&net, "watch p --no-follow"), "lots80 3\n");
    eventually(|| {
        let status: Value = serde_json::from_str(&said(&net, "status --json")).unwrap();
        let all = status["programs"][0]["memory"].as_array().unwrap();
        let holds_two = |it: &Value| it["rule"] == "r" && it["keys"] == 2 && it["bytes"] != 0;
        all.iter().any(holds_two).then_some(()).ok_or(status.to_string())
    });
    assert!(said(&net, "status").contains("KEYS"));
}

#[test]
fn undelivered_output_is_dropped_only_by_force() {
    let (net, receiver) = (mesh(1), Receiver::start(503));
    deploy(&net, ALERTS, &format!("--lateness 0 --sink Alert={}", receiver.url), "")
        .assert_succeeds();
    feed(&net, "--input Reading", &readings(1..=3)).assert_succeeds();
    ask(&net, 0, "undeploy p").wait().assert_fails(1, "undelivered output of --sink Alert=");
    deploy(&net, ALERTS, "--remove-sink Alert", "").assert_fails(1, "--force");
    assert_eq!(call(&net.peers()[0], "PUT /programs/p/connectors", "{}").0, 409);
    assert!(said(&net, "undeploy p --dry-run").contains("undelivered"));
    deploy(&net, ALERTS, "--remove-sink Alert --force", "").assert_succeeds();

    receiver.answer_with(200);
    deploy(&net, ALERTS, &format!("--sink Alert={}", receiver.url), "").assert_succeeds();
    feed(&net, "--input Reading", &readings(4..=6)).assert_succeeds();
    said(&net, "undeploy p");
    assert_eq!(receiver.accepted_up_to(6), [4, 5, 6]);

    receiver.answer_with(400);
    deploy(&net, ALERTS, &format!("--lateness 0 --sink Alert={}", receiver.url), "")
        .assert_succeeds();
    feed(&net, "--input Reading", &readings(7..=7)).assert_succeeds();
    ask(&net, 0, "undeploy p").wait().assert_fails(1, "1 dead letter(s)");
    said(&net, "undeploy p --force");
}

#[test]
fn the_alerts_of_events_that_wait_for_the_lateness_are_not_dropped_either() {
    let (net, receiver) = (mesh(1), Receiver::start(200));
    deploy(&net, ALERTS, &format!("--idle never --sink Alert={}", receiver.url), "")
        .assert_succeeds();
    feed(&net, "--input Reading", &readings(1..=2)).assert_succeeds();
    ask(&net, 0, "undeploy p").wait().assert_fails(1, "2 record(s) that wait for the clock");
    deploy(&net, ALERTS, "--reset idle", "").assert_succeeds();
    eventually(|| {
        Some(ask(&net, 0, "undeploy p").wait().stderr)
            .filter(|it| !it.is_empty())
            .map_or(Ok(()), Err)
    });
    let sent = Vec::from_iter(receiver.posts().into_iter().map(|post| post.body["n"].clone()));
    assert_eq!(sent, [1, 2]);
}

#[test]
fn options_and_sinks_are_remembered_shown_and_rolled_back() {
    let (net, receiver) = (mesh(2), Receiver::start(200));
    let options = format!(
        "--lateness 0 --plan rule --max-turns 77777 --emit Reading --sink Alert={}?key=hush",
        receiver.url
    );
    deploy(&net, ALERTS, &options, "").assert_succeeds();
    ask(&net, 1, "rollback p").wait().assert_fails(1, "no other rules");
    let first = said(&net, "show p");
    for words in [
        "; --lateness 0\n",
        "; --plan rule\n",
        "; --max-turns 77777\n",
        "; --emit Reading\n",
        "; --sink Alert=http",
        ALERTS.trim(),
    ] {
        assert!(first.contains(words) && !first.contains("hush"), "{words} in {first}");
    }
    assert!(deploy(&net, ALERTS, "", "").stdout.contains("is unchanged"));

    let newer = ALERTS.replace("saw", "seen");
    assert!(deploy(&net, &newer, "", "").stdout.contains("kept --sink Alert="));
    assert_eq!(said(&net, "show p"), first.replace("saw", "seen"));
    feed(&net, "--input Reading", &readings(1..=1)).assert_succeeds();
    said(&net, "rollback p");
    assert_eq!(said(&net, "show p"), first);
    feed(&net, "--input Reading", &readings(2..=2)).assert_succeeds();
    assert_eq!(receiver.accepted_up_to(2), [1, 2]);
    let output = said(&net, "watch p --no-follow");
    assert!(output.contains("seen 1\n") && output.contains("saw 2\n"), "{output}");

    assert_eq!(
        call(
            &net.peers()[1],
            "PUT /programs/p?reset=plan&max-turns=88888&remove-emit=Reading",
            ALERTS
        )
        .0,
        200
    );
    let last = said(&net, "show p");
    assert!(["--lateness 0\n", "88888", "--sink"].iter().all(|it| last.contains(it)), "{last}");
    assert!(!last.contains("--plan") && !last.contains("--emit Reading"), "{last}");
    deploy(&net, ALERTS, "--remove-sink Alarm", "").assert_fails(1, "none such");
    deploy(&net, BLOCKS, "--force", "").assert_fails(1, "add --remove-sink Alert");
}

#[test]
#[ignore = "needs mosquitto and mosquitto-clients"]
fn a_subscription_stays_with_its_options_until_it_is_removed_by_name() {
    let (net, broker) = (mesh(1), Mosquitto::open());
    let input = |topic| format!("Reading={}", broker.url(topic));
    deploy(&net, ALERTS, &format!("--lateness 0 --map n=number --input {}", input("one")), "")
        .assert_succeeds();
    deploy(&net, &ALERTS.replace("saw", "seen"), &format!("--input {}", input("two")), "")
        .assert_succeeds();
    broker.publish("one", "{\"at\": 1, \"number\": 7}\n");
    eventually(|| {
        Some(said(&net, "watch p --no-follow"))
            .filter(|it| it == "seen 7\n")
            .ok_or("no output".into())
    });
    deploy(&net, ALERTS, &format!("--remove-input {}", broker.url("one")), "").assert_succeeds();
    let status = status_when(&net.peers()[0], |_| true);
    assert_eq!(
        status["programs"][0]["inputs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| &it["name"])
            .collect::<Vec<_>>(),
        [&Value::from(input("two"))]
    );
}

#[test]
fn a_deployed_table_replaces_the_one_before_and_no_other_fact() {
    let net = mesh(2);
    deploy(&net, BLOCKS, "--input Block=in.csv", TABLE).assert_succeeds();
    feed(&net, "--input Block", "ip,strikes\nf,6\n").assert_succeeds();
    let wider = BLOCKS.replacen("(slot ip)", "(slot ip) (slot note (default none))", 1);
    deploy(&net, &wider, "--input Block=in.csv", "ip,strikes\nb,2\nc,3\n").assert_succeeds();
    assert_eq!(blocked(&net), "bcf");
    deploy(&net, &wider, "", "").assert_succeeds();
    deploy(&net, &wider, "--input Block=in.csv", "ip,strikes\nb,x\nd,4\n")
        .assert_fails(1, "no earlier fact is removed");
    assert_eq!(blocked(&net), "bcdf");
    deploy(&net, &wider, "--input Block=in.csv", "ip,strikes\n").assert_succeeds();
    assert_eq!(blocked(&net), "f");
}

#[test]
fn a_table_is_replaced_in_one_step_behind_the_events_before_it() {
    let net = mesh(2);
    for plan in ["auto", "rule", "node"] {
        deploy(
            &net,
            BLOCKS,
            &format!("--plan {plan} --shards 3 --idle 200ms --input Block=in.csv"),
            TABLE,
        )
        .assert_succeeds();
        feed(&net, "--input Block", "ip,strikes\nf,6\n").assert_succeeds();
        feed(&net, "--input Hit", "at,ip\n10,b\n10,c\n").assert_succeeds();
        // The row that stays is in the last of several feeds.
        let rows = String::from_iter((0..9000).map(|n| format!("x{n},0\n")));
        feed(&net, "--replace Block --input Block", &format!("ip,strikes\nc,3\n{rows}b,2\n"))
            .assert_succeeds();
        let output = said(&net, "watch p --no-follow");
        let lines = Vec::from_iter(output.lines().skip(3).filter(|it| !it.contains(" x")));
        assert_eq!((lines, output.lines().count()), (vec!["passes c 10", "listed c 3"], 9005));
        feed(&net, "--replace Block --input Block", "ip,strikes\nd,1\n").assert_succeeds();
        assert_eq!(blocked(&net), "d");
        feed(&net, "--replace Hit --input Hit", "").assert_fails(2, "it is an event");
        feed(&net, "--replace Block --input Hit", "at,ip\n")
            .assert_fails(2, "all its facts would go");
        said(&net, "undeploy p");
    }
}

#[test]
fn a_key_is_enough_to_retract_and_a_retraction_that_finds_nothing_is_reported() {
    let net = mesh(2);
    deploy(&net, BLOCKS, "--input Block=in.csv", "ip,strikes\na,1\nb,2\nc,3\nd,4\n")
        .assert_succeeds();
    for text in
        ["@op,ip\nretract,a\n", "@op,ip,strikes\nretract,b,\n", r#"{"@op": "retract", "ip": "c"}"#]
    {
        feed(&net, "--input Block", text).assert_succeeds();
    }
    feed(&net, "--input Block", "@op,ip\nassert,e\n").assert_fails(1, "`strikes` is missing");
    let post = call(
        &net.peers()[1],
        "POST /programs/p/facts?template=Block",
        "@op,ip,strikes\nretract,d,5\n",
    );
    assert!(post.0 == 422 && post.1.contains("no such fact"), "{post:?}");
    // This one waits behind an event.
    feed(&net, "--input Hit", "at,ip\n10,d\n").assert_succeeds();
    feed(&net, "--input Block", "@op,ip\n\nretract,a\n")
        .assert_fails(1, "line 3: there is no such fact");
    assert_eq!(blocked(&net), "d");
}
