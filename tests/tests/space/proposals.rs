//! The indexes are used, however a bound is written.
//!
//! Each rule begins with a test that always fails, so the errors count what the indexes propose.

use rete_dataflow::{LineKind, Spec};

use super::{error_count, run, spec, texts};

const PRELUDE: &str = "
    (deftemplate P (declare (time at) (expires 1h)) (slot at) (slot k) (slot x) (slot y) (slot r) (slot shape))
    (defglobal ?*one* = 1)
    (deffunction between (?v ?low) (<= ?low ?v (+ ?low 1)))
    (deffunction apart (?a ?b ?c ?d) (return (distance ?a ?b ?c ?d)))
    (deffunction count-me () (/ 1 0))";
const COUNT: usize = 60;

/// A diagonal of facts, one unit or degree apart.
fn facts() -> Vec<String> {
    let fact = |i| {
        let shape = format!("POLYGON(({i} {i}, {i}.5 {i}, {i} {i}.5))");
        format!("(P (at {i}) (k k{i}) (x {i}) (y {i}) (r 1) (shape \"{shape}\"))")
    };
    (0..COUNT).map(fact).collect()
}

fn assert_narrowed(what: &str, rules: &str) {
    let tried = |unindexed| {
        let spec = Spec { unindexed, ..spec(&format!("{PRELUDE}{rules}")) };
        error_count(&run(&spec, &facts(), 0))
    };
    let (with, without) = (tried(false), tried(true));
    assert!(with > 0 && with <= 6 * COUNT, "{what}: {with} were tried");
    assert!(without >= COUNT * COUNT / 2, "{what}: only {without} were tried without indexes");
}

#[test]
fn a_fact_is_tried_with_the_rules_that_it_may_match() {
    for bound in [
        "(and (>= ?x N) (< ?x (+ N 1)))",
        "(and (<= N ?x) (> (+ N ?*one*) ?x))",
        "(< (- N 1) ?x (+ N 1))",
        "(> (+ N 1) ?x ?y (- N 1))",
        "(not (or (< ?x N) (> ?x N)))",
        "(between ?x N)",
        "(= ?x N)",
        "(== N ?x)",
        "(eq ?k kN)",
        "(or (eq kN ?k) (= ?y (+ N 1)))",
        "(< (distance ?x ?y N N) 1)",
        "(>= 1 (apart N N ?x ?y))",
        "(<= N (distance ?x ?y 0 0) (+ N 1))",
        "(< (geo-distance N N ?x ?y) (* 50 1852))",
        "(< (* 0.001 (geo-distance N N ?x ?y)) 50)",
        "(in-sector ?x (- N 1) (+ N 1))",
        "(in-sector (bearing 0 0 ?x ?y) N (+ N 1))",
        "(in-polygon ?x ?y \"POLYGON((N N, N.5 N, N N.5))\")",
    ] {
        for conditions in [
            "(P (k ?k&:(count-me N)) (x ?x) (y ?y&:BOUND))",
            "(P (k ?k) (x ?x) (y ?y)) (test (count-me N)) (test BOUND)",
            "(exists (window 1m (P (k ?k) (x ?x) (y ?y))) (test (count-me N)) (test BOUND))",
            "(on (plus (P (k ?k&:(count-me N)) (x ?x) (y ?y&:BOUND)) 1s))",
        ] {
            let conditions =
                conditions.replace("(count-me N)", "(> (count-me) N)").replace("BOUND", bound);
            let rule = |n: usize| {
                format!(
                    "(defrule r{n} {} =>)",
                    conditions.replace("POLYGON", "polygon").replace('N', &n.to_string())
                )
            };
            assert_narrowed(&conditions, &String::from_iter((0..COUNT).map(rule)));
        }
    }
}

#[test]
fn a_fact_is_tried_with_those_near_it() {
    for bound in [
        "(< (distance ?x ?y ?u ?v) 2)",
        "(>= (* 2 ?*one*) (apart ?u ?v ?x ?y))",
        "(< 0 (distance ?x ?y ?u ?v) ?r)",
        "(not (> (distance (* ?x 2) ?y (* ?u 2) ?v) ?s))",
        "(and (neq ?x ?u) (< (distance ?x ?y ?u ?v) (+ ?r ?s)))",
        "(< (geo-distance ?x ?y ?u ?v) (* 100000 (max ?r ?s)))",
        "(in-polygon ?x ?y ?shape)",
        "(< (round (/ (geo-distance ?x ?y ?u ?v) 1852)) (* 100 ?r))",
    ] {
        let near = "(P (x ?u) (y ?v) (r ?s) (shape ?shape&:(> ?x (count-me))&:BOUND))";
        let apart = "(P (x ?u) (y ?v) (r ?s) (shape ?shape))";
        let tests = "(test (> ?x (count-me))) (test BOUND)";
        for rest in [
            near.to_owned(),
            format!("{apart} {tests}"),
            format!("(not {near})"),
            format!("(not (and {apart} {tests}))"),
            format!("(window 10m {apart}) {tests}"),
            format!("(latest 1 (by ?u) {apart}) {tests}"),
            format!("(aggregate (?n (count)) (window 10m {apart}) {tests})"),
        ] {
            let rule =
                format!("(defrule r (P (x ?x) (y ?y) (r ?r)) {rest} =>)").replace("BOUND", bound);
            assert_narrowed(&rule, &rule);
        }
    }
}

#[test]
fn that_all_others_are_far_is_decided_among_those_that_are_near() {
    let rule = "(defrule r (P (x ?x) (y ?y))
        (forall (P (x ?u&:(> ?x (count-me))) (y ?v)) (test (> (distance ?x ?y ?u ?v) 2))) =>)";
    assert_narrowed(rule, rule);
}

#[test]
fn an_unknown_position_is_reported_once_for_a_join() {
    let rule = "(defrule r (P (x ?x) (y ?y) (k ?k)) (P (x ?u) (y ?v) (k ~?k))
        (test (< (geo-distance ?x ?y ?u ?v) 5)) =>)";
    for at in [0, COUNT / 2, COUNT] {
        let mut facts = facts();
        facts.insert(at, format!("(P (at {at}) (k lost) (x 91) (y 181))"));
        let outcome = run(&spec(&format!("{PRELUDE}{rule}")), &facts, 0);
        let errors = texts(&outcome, LineKind::Error);
        assert!(error_count(&outcome) == 1 && errors[0].contains("latitude 91"), "{errors:?}");
    }
}
