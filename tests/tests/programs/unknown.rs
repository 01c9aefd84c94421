//! In a condition, computing with `nil` gives neither true nor false, and no error.

use rete_tests::command::Project;

const PRELUDE: &str = "
(deftemplate T (declare (time at) (expires 1h)) (slot at) (slot x) (slot y))
(deffunction frosty (?c) (bind ?kelvin (+ ?c 273)) (if (> ?kelvin 273) then FALSE else TRUE))
(deffunction either (?a ?b) (or (> (abs ?a) 0) (> ?b 0)))";

/// Tests of a `?x` that is nil and a `?y` that is 5, each with its truth; none if that is unknown.
const TESTS: [(&str, Option<bool>); 29] = [
    ("(< ?x 1)", None),
    ("(>= 1 ?x)", None),
    ("(= ?x ?y)", None),
    ("(<> ?x 0)", None),
    ("(> (+ ?x 1) 0)", None),
    ("(> (max ?y ?x) 0)", None),
    ("(> (sqrt ?x) (round ?x))", None),
    ("(evenp ?x)", None),
    ("(< (geo-distance ?x ?y 0 0) 9)", None),
    ("(in-sector ?x 0 90)", None),
    ("(funcall > ?x 1)", None),
    ("(frosty ?x)", None),
    ("(either ?x ?y)", Some(true)),
    ("(or (< ?x 1) (> ?y 1))", Some(true)),
    ("(or (< ?x 1) (< ?y 1))", None),
    ("(and (< ?x 1) (> ?y 1))", None),
    ("(and (< ?x 1) (< ?y 1))", Some(false)),
    ("(eq (create$ 1 (or (> (** 2 (+ ?x 1)) 0) TRUE)) (create$ 1 TRUE))", Some(true)),
    ("(<= ?x ?y 9)", None),
    ("(<= ?x ?y 2)", Some(false)),
    ("(!= ?x 0)", None),
    ("(!= nil 0)", None),
    ("(== ?y ?x)", None),
    ("(== ?x nil)", Some(true)),
    ("(!= ?y nil)", Some(true)),
    ("(!= ?x red)", Some(true)),
    ("(neq ?x 0)", Some(true)),
    ("(numberp ?x)", Some(false)),
    ("(or (numberp ?x) (= (str-length ?x) 3))", Some(true)),
];

#[test]
fn a_test_and_its_opposite_follow_three_valued_logic() {
    let (mut rules, mut expected) = (PRELUDE.to_owned(), Vec::new());
    for (number, (test, truth)) in TESTS.into_iter().enumerate() {
        for (wanted, test) in [(true, test.to_owned()), (false, format!("(not {test})"))] {
            for (place, condition) in [
                ("pattern", format!("(T (at ?at) (y ?y) (x ?x&:{test}))")),
                ("test", format!("(T (at ?at) (y ?y) (x ?x)) (test {test})")),
                ("join", format!("(T (at ?at) (y ?y)) (T (at ?at) (x ?x&:{test}))")),
                ("where", format!("(on (where (T (at ?at) (y ?y) (x ?x)) {test}))")),
            ] {
                let name = format!("{place}-{number}-{wanted}");
                rules += &format!(
                    "(defrule {name} {condition} => (if (= ?at 99) then (println {name})))"
                );
                expected.extend((truth == Some(wanted)).then_some(name));
            }
        }
    }
    expected.sort_unstable();
    // After a few runs on numbers, the tests have kernels.
    for before in [0, 40] {
        let numbers = (0..before).map(|at| format!("(T (at {at}) (x 2) (y 5))\n"));
        let facts = numbers.collect::<String>() + "(T (at 99) (y 5))";
        let project = Project::new(&rules).with("in.fct", facts);
        for plan in ["--threads 1", "--shards 2"] {
            let done = project.run(&format!("--input in.fct {plan}"));
            assert_eq!(done.sorted_lines(), expected, "{before} {plan}");
            assert!(!done.stderr.contains("error"), "{}", done.stderr);
        }
    }
}

#[test]
fn aggregates_runs_and_indexes_pass_over_nil_without_an_error() {
    let ranges = (0..20).map(|low| {
        format!("(defrule r{low} (T (x ?x) (y ?y)) (test (or (<= {low} ?x {low}) (= ?y {low} 17))) => (println r{low}))")
    });
    let rules = PRELUDE.to_owned()
        + &ranges.collect::<String>()
        + "(defrule sum (aggregate (?s (sum (* 2 ?x))) (tumble 1m (T (x ?x)))) => (println ?s))
        (defrule rising (on (repeat 2 2 (T (x ?x)) (while (>= ?x (prev ?x))))) => (println $?x))
        (defrule near (T (at ?a) (x ?x) (y ?y))
          (T (at ?b&:(> ?b ?a)) (x ?u) (y ?v&:(< (distance ?x ?y ?u ?v) 2))) => (println ?a - ?b))";
    let facts =
        "(T (at 1) (x 30) (y 0)) (T (at 2) (y 17)) (T (at 3) (x 31) (y 0)) (T (at 4) (x 40) (y 0))";
    let done = Project::new(&rules).with("in.fct", facts).run("--input in.fct --until end");
    assert_eq!(done.sorted_lines(), ["(31 40)", "1-3", "202", "r17"]);
    assert!(!done.stderr.contains("error"), "{}", done.stderr);
}

#[test]
fn events_without_a_key_cost_no_search() {
    let rules = PRELUDE.to_owned()
        + "(defrule pair (on (within 1h (seq (T (x ?x)) (T (x ?x))))) => (println ?x))
        (defrule join (T (x ?x) (y 1)) (T (x ?x) (y 2)) => (println ?x))";
    let rows = (0..30_000).map(|row| format!("{},,{}\n", row / 100, 1 + row % 2));
    let rows = format!("at,x,y\n{}300,p,1\n301,p,2\n", rows.collect::<String>());
    let done = Project::new(&rules).with("in.csv", rows).run("--input T=in.csv --max-turns 1");
    assert_eq!(done.lines(), ["p", "p"]);
}
