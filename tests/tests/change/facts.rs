//! What becomes of plain facts, and of records that are on their way.

use rete_dataflow::time::SECOND;
use rete_dataflow::{Sender, Spec};

use crate::host::Act::{Change, Feed, Said};
use crate::host::{DIVISIONS, Host, feed, plan, play, spec};

#[test]
fn plain_facts_survive_whether_or_not_a_rule_matched_them() {
    let old = "(deftemplate price (declare (key item)) (slot item) (slot amount))
        (deftemplate unread (slot v))
        (defrule double (n ?x&:(> ?x 1)) => (assert (twice (* 2 ?x))))
        (defrule use ?f <- (n 3) => (retract ?f))";
    let new =
        "(defrule twice (twice ?x) => (println twice ?x)) (defrule n (n ?x) => (println n ?x))
        (defrule price (price (item ?i) (amount ?a)) => (println ?i ?a))
        (defrule unread (unread (v ?v)) => (println unread ?v))";
    play(
        &spec(old),
        &[
            Feed(
                &["(n 1)", "(n 2)", "(n 3)", "(unread (v 1))", "(unread (v 1))", "(unread (v 2))"],
                &[],
            ),
            Feed(
                &["-(unread (v 2))", "(price (item a) (amount 1))", "(price (item a) (amount 2))"],
                &[],
            ),
            Change(spec(old), &[]),
            Change(
                spec(&format!("{new} {old}")),
                &["n1", "n2", "twice4", "twice6", "unread1", "a2"],
            ),
            Said("kept 6 plain facts and 0 events"),
            Feed(&["(unread (v 1))", "(unread (v 2))"], &["unread2"]),
        ],
    );
}

#[test]
fn a_changed_template_keeps_the_facts_that_fit() {
    let version = |slots: &str| {
        spec(&format!(
            "(deftemplate t {slots}) (defrule show (t (a ?a) (c $?c)) => (println ?a ?c))"
        ))
    };
    play(
        &spec("(deftemplate t (slot a) (slot b)) (deftemplate gone (slot a))"),
        &[
            Feed(&["(t (a 1) (b 1))", "(t (a 1) (b 2))", "(t (a 2))", "(t (a x))", "(gone)"], &[]),
            Change(
                version("(multislot c (default-dynamic (+ 3 4))) (slot a (type INTEGER))"),
                &["1(7)", "2(7)"],
            ),
            Said("dropped 1 fact of `t`: slot `a` holds INTEGER values, not x"),
            Said("dropped 1 fact of `gone`: the new rules never mention it"),
            Feed(&["(t (a 3) (c 8))"], &["3(8)"]),
            Change(version("(declare (key c)) (slot a) (multislot c)"), &["3(8)"]),
            Said("dropped 2 facts of `t`: different facts have the same key"),
            Change(version("(slot a) (multislot c) (slot d (default ?NONE))"), &[]),
            Said("dropped 1 fact of `t`: slot `d` has no default"),
            Feed(&["(t (a 4) (d 1))"], &["4()"]),
            Change(version("(declare (time a)) (slot a) (multislot c)"), &[]),
            Said("dropped 1 fact of `t`: it has become an event"),
        ],
    );
}

#[test]
fn only_new_deffacts_are_added() {
    let version = |facts: &str| {
        spec(&format!("(deffacts start {facts}) (defrule show (n ?x $?) => (println ?x))"))
    };
    play(
        &version("(n 1) (n 2) (n 4 (gensym))"),
        &[
            Feed(&["-(n 1)"], &["1", "2", "4"]),
            Change(version("(n (+ 1 2)) (n (- 2 1)) (n 4 (gensym))"), &["3"]),
            Said("added 1 fact from deffacts"),
            Feed(&["(n 2)", "(n 1)"], &["1"]),
        ],
    );
}

#[test]
fn records_that_wait_for_the_lateness_go_on_waiting() {
    let version = |slots: &str, lateness| {
        let rules = format!(
            "(deftemplate e (declare (time at)) {slots}) (defrule show (e (at ?t)) => (println ?t))"
        );
        Spec { lateness: lateness * SECOND, ..spec(&rules) }
    };
    let strict = "(slot v (type INTEGER)) (slot at)";
    play(
        &version("(slot at) (slot v)", 10),
        &[
            Feed(&["(e (at 9))", "(e (at 3))", "(e (at 7))", "(e (at 8) (v x))"], &[]),
            Change(version(strict, 10), &[]),
            Said("kept 3 records waiting for the lateness"),
            Said("dropped 1 waiting record of `e`: slot `v` holds INTEGER values, not x"),
            Change(version(strict, 5), &["3"]),
            Change(version(strict, 0), &["7", "9"]),
            Change(version(strict, 5), &[]),
            Feed(&["(e (at 8))", "(e (at 10))", "(e (at 20))"], &["10"]),
        ],
    );
}

#[test]
fn a_feed_is_translated_and_what_does_not_fit_is_rejected() {
    let old =
        plan(&spec("(deftemplate gone (slot a)) (deftemplate t (slot a) (slot b))"), DIVISIONS[0]);
    let new = "(deftemplate t (slot c (default-dynamic 5)) (slot b (type INTEGER)))
        (defrule show (t (b ?b) (c ?c)) => (println ?b ?c))";
    let facts = ["(gone (a 1))", "(t (a 1) (b 2))", "(t (b x))"];
    let mut feed = feed(&old, 1, facts.into_iter().map(|fact| (false, fact)));
    feed.sender = Some(Box::new(Sender { id: 7, files: vec!["in".to_owned()], bad: Vec::new() }));
    let mut host = Host::new(plan(&spec(new), DIVISIONS[1]));
    host.send(feed.translate(&old, &host.plan));
    assert_eq!(host.lines.iter().map(|(_, text)| text.as_str()).collect::<String>(), "25\n");
    let [gone, wrong] = &host.rejects[..] else { panic!("{:?}", host.rejects) };
    assert_eq!((gone.line, &*gone.fact, &gone.sent_by), (1, facts[0], &Some((7, "in".to_owned()))));
    assert!(wrong.line == 3 && wrong.reason.ends_with("slot `b` holds INTEGER values, not x"));
}
