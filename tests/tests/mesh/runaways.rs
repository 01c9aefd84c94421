//! A program that runs away harms only itself, even on a peer with one thread.

use rete_testnet::Testnet;
use rete_tests::cases;

use super::deployed::{ECHO, deploy_text, feed_text, so_far};
use super::support::{Ended, ask, ask_with, holders, mesh_with, status_when};

/// One peer with little memory for each program, which runs the program `sound`.
fn small_peer() -> Testnet {
    let net = mesh_with(1, &["--program-memory", "16"]);
    deploy_text(&net, ECHO, "--name sound --lateness 0").assert_succeeds();
    net
}

fn assert_answers(net: &Testnet, name: &str, n: usize) {
    feed_text(net, &format!("{name} --input Ping"), &format!("at,n\n{n},{n}\n")).assert_succeeds();
    assert_eq!(so_far(net, name).last(), Some(&format!("ping {n}")));
}

#[test]
fn each_kind_of_runaway_is_stopped_by_name() {
    let net = small_peer();
    for (n, case) in cases::load("runaways").iter().enumerate() {
        println!("{}", case.name);
        // Memory is left to the peer's own limit.
        let budget = if case.args[0] == "--max-memory" { &[][..] } else { &case.args };
        deploy_text(&net, &case.rules, &format!("--name bad{n} {}", budget.join(" ")))
            .assert_succeeds();
        feed_text(&net, &format!("bad{n} --input go"), "n\n1\n").assert_stopped_or_stored();
        ask(&net, 0, &format!("watch bad{n}")).wait().assert_fails(1, "runaway");
        assert_answers(&net, "sound", n);
    }
}

#[test]
fn other_programs_answer_during_an_endless_step() {
    let net = small_peer();
    let args = "deploy own.clp --name endless --max-turns 1000000000000000";
    let _deployment = ask_with(&net, 0, args, &[("own.clp", "(defrule spin => (while TRUE))")]);
    status_when(&net.peers()[0], |it| !holders(it, "endless/").is_empty());
    (0..5).for_each(|n| assert_answers(&net, "sound", n));
}

#[test]
fn a_rule_with_too_many_branches_is_refused_by_name() {
    let net = small_peer();
    let ors: String = (0..12).map(|n| format!("(or (a{n}) (b{n})) ")).collect();
    let rules = format!("(defrule wide {ors}{} =>)", "(c ?) ".repeat(500));
    deploy_text(&net, &rules, "--name wide").assert_fails(1, "`wide` is too large");
    assert_answers(&net, "sound", 1);
}

#[test]
fn a_loop_of_rules_and_a_slow_leak_stop_alone() {
    let net = small_peer();
    let rules = format!("{ECHO}(defrule grow (Note (n ?n)) => (assert (Note (n (+ ?n 1)))))");
    for (name, rules) in [("loop", &*rules), ("leak", ECHO)] {
        deploy_text(&net, rules, &format!("--name {name} --lateness 0")).assert_succeeds();
    }
    assert_answers(&net, "loop", 7);
    feed_text(&net, "loop --input Note", "n\n0\n").assert_stopped_or_stored();
    let rows: String = (0..600_000).map(|n| format!("{n}\n")).collect();
    feed_text(&net, "leak --input Note", &format!("n\n{rows}")).assert_stopped_or_stored();

    let status = status_when(&net.peers()[0], |it| {
        let programs = it["programs"].as_array().unwrap().iter();
        programs.filter(|program| program["stopped"].is_string()).count() == 2
    });
    let leak = status["programs"].as_array().unwrap().iter().find(|it| it["name"] == "leak");
    assert!(leak.unwrap()["stopped"].as_str().unwrap().contains("--program-memory"));
    let watched = ask(&net, 0, "watch loop").wait();
    watched.assert_fails(1, "grow");
    assert_eq!(watched.stdout, "ping 7\n", "its output outlives it");
    feed_text(&net, "loop --input Ping", "at,n\n8,8\n").assert_fails(1, "has stopped");

    deploy_text(&net, ECHO, "--name loop --lateness 0").assert_succeeds();
    for name in ["sound", "loop"] {
        assert_answers(&net, name, 9);
        assert_eq!(so_far(&net, name).len(), 1);
    }
}

impl Ended {
    /// The program may stop before or after the last of the input is through.
    #[track_caller]
    fn assert_stopped_or_stored(&self) {
        if self.code != Some(0) {
            self.assert_fails(1, "has stopped");
        }
    }
}
