//! What unchanged rules keep, and what new ones see.

use rete_dataflow::Spec;

use crate::host::Act::{Change, Feed, Said};
use crate::host::{DIVISIONS, Host, plan, play, spec};

const EVENTS: &str = "
    (deftemplate door (declare (time at) (expires 10)) (slot at) (slot room))
    (deftemplate motion (declare (time at) (expires 10)) (slot at) (slot room))";

fn with(rules: &[&str]) -> Spec {
    spec(&format!("{EVENTS} {}", rules.concat()))
}

fn pairs(name: &str) -> String {
    format!(
        "(defrule {name} (door (room ?r) (at ?d)) (motion (room ?r) (at ?m))
           => (println {name} \" \" ?d \" \" ?m))"
    )
}

#[test]
fn a_new_rule_sees_only_later_events_through_several_changes() {
    let (a, b, c) = (&*pairs("a"), &*pairs("b"), &*pairs("c"));
    play(
        &with(&[a]),
        &[
            Feed(&["(door (at 1) (room x))", "(motion (at 2) (room x))"], &["a 1 2"]),
            Change(with(&[b, a]), &[]),
            Said("kept 1 rule: a"),
            Said("added 1 rule: b"),
            Said("kept 0 plain facts and 2 events"),
            Feed(&["(door (at 3) (room x))"], &["a 3 2"]),
            Change(with(&[c, b, a]), &[]),
            Feed(&["(motion (at 4) (room x))"], &["a 1 4", "a 3 4", "b 3 4"]),
            Change(with(&[c, b]), &[]),
            Said("dropped 1 rule: a"),
            Feed(&["(door (at 5) (room x))"], &["b 5 4", "c 5 4"]),
            Change(with(&[]), &[]),
            Said("dropped 3 events of `door`: no unchanged rule needs them"),
        ],
    );
}

#[test]
fn an_unchanged_fuzzy_model_keeps_its_keys_and_timers_and_a_changed_one_starts_anew() {
    let model = |top: u32| {
        format!(
            "InputVariable: heat\nterm: high Ramp 0 {top}\nOutputVariable: alarm\ndefuzzifier: WeightedSum\nterm: on Constant 1"
        )
    };
    let rules = "(deftemplate reading (declare (time at)) (slot at) (slot room) (slot heat))
        (deffuzzy f (model \"m.fll\") (from reading (by room)) (into out) (queue by-timestamp)
          (rule (strictly-persists 5s (heat high)) => (alarm on)))
        (defrule show (out (at ?at) (room ?room) (alarm ?alarm&~nil)) => (println ?room ?at \" \" ?alarm))";
    let version = |top, more: &str| {
        let models = vec![rete_dataflow::Source { name: "m.fll".to_owned(), text: model(top) }];
        Spec { models, ..with(&[more, rules]) }
    };
    play(
        &version(4, ""),
        &[
            Feed(
                &["(reading (at 1) (room x) (heat 2))", "(reading (at 2) (room y) (heat 4))"],
                &[],
            ),
            Change(version(4, &pairs("a")), &[]),
            Said("kept 2 rules: f, show"),
            Feed(&["(reading (at 8) (room z) (heat 4))"], &["x6 0.5", "y7 1.0"]),
            Change(version(8, ""), &[]),
            Feed(&["(reading (at 9) (room x) (heat 2))", "(door (at 20) (room x))"], &["x14 0.25"]),
        ],
    );
}

#[test]
fn negations_and_expiries_go_on_and_old_events_block_no_new_rule() {
    let quiet = |name| {
        format!("(defrule {name} (room ?r) (not (motion (room ?r))) => (println {name} ?r))")
    };
    let (old, new) = (&*quiet("old"), &*quiet("new"));
    play(
        &with(&[old]),
        &[
            Feed(&["(motion (at 1) (room 1))", "(room 1)", "(room 2)"], &["old2"]),
            Change(with(&[old, new]), &["new1", "new2"]),
            Feed(&["(door (at 10) (room 1))"], &[]),
            Feed(&["(door (at 11) (room 1))"], &["old1"]),
        ],
    );
}

#[test]
fn a_rule_keeps_the_events_of_a_negation_that_it_shared_with_a_dropped_one() {
    let calm = |name| {
        format!(
            "(defrule {name} (not (and (door (room ?r)) (motion (room ?r)))) => (println {name}))"
        )
    };
    play(
        &with(&[&calm("a"), &calm("b")]),
        &[
            Feed(&["(door (at 1) (room x))", "(motion (at 2) (room x))"], &["a", "b"]),
            Change(with(&[&calm("b")]), &[]),
            Feed(&["(door (at 11) (room y))"], &["b"]),
        ],
    );
}

#[test]
fn an_old_event_still_counts_for_duplicates_and_retraction() {
    let unique = "(deftemplate ping (declare (time at) (unique)) (slot at))
        (defrule old (ping (at ?t)) => (println old ?t))";
    let new = "(defrule new (ping (at ?t)) => (println new ?t))";
    play(
        &with(&[unique, &pairs("a")]),
        &[
            Feed(&["(ping (at 1))", "(door (at 1) (room x))"], &["old1"]),
            Change(with(&[unique, new, &pairs("a"), &pairs("b")]), &[]),
            Feed(&["(ping (at 1))", "(door (at 1) (room x))", "-(door (at 1) (room x))"], &[]),
            Feed(&["(ping (at 2))", "(motion (at 2) (room x))"], &["old2", "new2", "a 1 2"]),
        ],
    );
}

#[test]
fn layout_comments_and_position_change_no_rule() {
    play(
        &spec("(defrule a (n ?x) => (println a ?x)) (defrule b (m ?x) => (println \"b \" ?x))"),
        &[
            Feed(&["(n 1)", "(m 2)"], &["a1", "b 2"]),
            Change(
                spec(
                    "(defrule b (m ?x) => (println \"b  \" ?x))
            (defrule MAIN::a \"says a\" ; of any n\n ( n  ?x )\n=>(println a ?x))",
                ),
                &["b  2"],
            ),
            Said("kept 1 rule: a"),
            Said("changed 1 rule: b"),
        ],
    );
}

#[test]
fn a_rule_changes_with_what_it_depends_on() {
    let version = |inner: u32, limit: u32, slots: &str| {
        spec(&format!(
            "(deftemplate out (slot v) {slots}) (defglobal ?*limit* = {limit})
             (deffunction inner () {inner}) (deffunction outer () (inner))
             (defrule calls (or (n 1) (n 2)) => (println calls (outer)))
             (defrule reads (n ?) => (println reads ?*limit*))
             (defrule writes (n ?x) => (assert (out (v ?x))) (println writes))"
        ))
    };
    play(
        &version(1, 1, ""),
        &[
            Feed(&["(n 1)"], &["calls1", "reads1", "writes"]),
            Change(version(2, 1, ""), &["calls2"]),
            Change(version(2, 2, ""), &["reads2"]),
            Change(version(2, 2, "(slot w)"), &["writes"]),
            Said("kept 2 rules: calls, reads"),
        ],
    );
}

#[test]
fn an_unchanged_global_keeps_its_value() {
    let count = "(defrule count (n ?) => (println (bind ?*n* (+ ?*n* 1))))";
    let show = "(defrule show (ask ?x) (n ?x) => (println ?*n*))";
    let version = |globals: &str, rule: &str| spec(&format!("(defglobal {globals}) {rule}"));
    play(
        &version("?*n* = 0", count),
        &[
            Feed(&["(n 1)", "(n 2)"], &["1", "2"]),
            Change(version("?*other* = 7 ?*n* = 0", show), &[]),
            Feed(&["(ask 1)"], &["2"]),
            Change(version("?*n* = 0", count), &["3", "4"]),
            Change(version("?*n* = 100", count), &[]),
            Said("reset ?*n*: the definition has changed"),
            Feed(&["(n 3)"], &["101"]),
        ],
    );
}

#[test]
fn a_test_on_a_changing_global_keeps_its_verdict() {
    let rules = spec(
        "(defglobal ?*limit* = 5)
        (defrule set (limit ?l) => (bind ?*limit* ?l))
        (defrule near (n ?x&:(< (abs (- ?x ?*limit*)) 2)) (go) => (println ?x))",
    );
    play(
        &rules,
        &[
            Feed(&["(n 5)", "(n 9)", "(limit 9)"], &[]),
            Change(rules.clone(), &[]),
            Feed(&["(n 9)", "(n 10)", "(go)"], &["5", "10"]),
        ],
    );
}

#[test]
fn logical_support_goes_on_and_passes_to_a_changed_rule() {
    let version = |limit: u32| {
        spec(&format!(
            "(defrule hot (logical (temp ?r ?t&:(> ?t {limit}))) => (assert (hot ?r)))
             (defrule fine (room ?r) (not (hot ?r)) => (println fine ?r))"
        ))
    };
    play(
        &version(30),
        &[
            Feed(&["(temp 1 35)", "(temp 1 36)", "(temp 2 35)", "(temp 3 45)"], &[]),
            Feed(&["(room 1)", "(room 2)", "(room 3)"], &[]),
            Change(version(30), &[]),
            Feed(&["-(temp 1 35)"], &[]),
            Feed(&["-(temp 1 36)"], &["fine1"]),
            Change(version(40), &[]),
            Said("kept 2 facts whose logical support came from changed or dropped rules"),
            Feed(&["-(temp 3 45)", "-(temp 2 35)"], &["fine3"]),
            Change(version(40), &[]),
            Feed(&["(temp 2 50)", "-(temp 2 50)"], &["fine2"]),
        ],
    );
}

#[test]
fn stored_addresses_still_name_their_facts() {
    let note = "(defrule note ?f <- (n ?x) => (assert (ref ?x ?f)))";
    let follow = "(defrule follow (ref ?x ?f) (drop ?x) => (retract ?f))
        (defrule gone (drop ?x) (not (n ?x)) => (println gone ?x))";
    play(
        &spec(note),
        &[
            Feed(&["(n 2)", "(n 1)"], &[]),
            Change(spec(&format!("{follow} {note}")), &[]),
            Feed(&["(n 3)", "(drop 2)", "(drop 3)"], &["gone2", "gone3"]),
        ],
    );
}

#[test]
fn a_new_emit_is_a_new_rule() {
    let emitting = Spec { emit: vec!["n".to_owned()], ..spec("(deftemplate n (slot v))") };
    play(
        &spec("(deftemplate n (slot v))"),
        &[
            Feed(&["(n (v 1))"], &[]),
            Change(emitting.clone(), &[r#"{"@type":"n","v":1}"#]),
            Change(emitting, &[]),
        ],
    );
}

#[test]
fn a_program_changes_only_between_steps() {
    let rules =
        spec("(deffacts d (n 1)) (defrule a (n ?x) => (println ?x) (if (= ?x 2) then (halt)))");
    let whole = |spec: &Spec| plan(spec, DIVISIONS[0]);
    let mut host = Host::new(whole(&spec("")));
    host.change(whole(&rules));
    assert_eq!(host.tally.items, 1);
    assert!(host.switch(whole(&Spec { deployed: false, ..rules.clone() })).is_err());
    host.switch(whole(&rules)).unwrap();
    assert!(host.switch(whole(&rules)).unwrap_err().contains("steps left"));
    host.feed(&["(n 2)"]);
    assert!(host.switch(whole(&rules)).unwrap_err().contains("has stopped"));
    assert!(rete_dataflow::carry_over(&host.plan, &[], &host.plan).is_err());
}

#[test]
fn a_new_threshold_text_or_salience_keeps_windows_timers_and_limits() {
    let version = |limit: u32, text: &str, salience: i32| {
        with(&[&format!(
            "(defglobal ?*limit* = {limit})
             (defrule busy (declare (salience {salience}) (once-per ?r))
               (aggregate (by ?r) (?n (count)) (window 9s (door (room ?r)))) (test (>= ?n ?*limit*))
               => (println {text} \" busy \" ?r ?n))
             (defrule silent (on (absent (motion (room ?r)) (motion (room ?r)) 5s))
               => (println {text} \" silent \" ?r))"
        )])
    };
    let (x, y) = ("(door (at 1) (room x))", "(door (at 1) (room y))");
    play(
        &version(4, "old", 0),
        &[
            Feed(&[x, x, x, x, y, y, "(motion (at 2) (room x))"], &["old busy x4"]),
            Change(version(3, "new", 5), &[]),
            Said("edited 2 rules: busy, silent"),
            Feed(&["(door (at 3) (room x))", "(door (at 3) (room y))"], &["new busy y3"]),
            Feed(&["(door (at 8) (room z))"], &["new silent x"]),
        ],
    );
}

#[test]
fn a_change_while_the_first_events_wait_does_not_start_the_clock() {
    let rules = r#"
(deftemplate Tick (declare (time at) (expires 9s)) (slot at))
(defrule count (aggregate (?n (count)) (?from (window-start)) (tumble 2s (keep-empty) (Tick)))
  => (println ?n " from " (integer ?from)))"#;
    let waiting = || Spec { lateness: 2_000_000_000, ..spec(rules) };
    play(
        &waiting(),
        &[
            Feed(&["(Tick (at 10))", "(Tick (at 11))"], &[]),
            Change(waiting(), &[]),
            Feed(&["(Tick (at 15))"], &["2 from 10"]),
        ],
    );
}
