//! Joins and negations that compare numbers on one busy key, so that their indexes come into use.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rete_dataflow::{Budget, Ending, Plan, Source, Spec, Target};
use rete_tests::harness::{self, Outcome};
use rete_tests::reference::Record;

const TEMPLATES: &str = "
    (deftemplate A (declare (time at) (expires 150s)) (slot at) (slot k) (slot n))
    (deftemplate B (declare (time at) (expires 90s)) (slot at) (slot k) (slot n))";

const TESTS: [&str; 12] = [
    "(> ?y ?x)",
    "(<= ?y ?x)",
    "(< ?x ?y (+ ?x 3))",
    "(and (>= ?y (- ?x 0.5)) (<= ?y ?x))",
    "(< (abs (- ?x ?y)) 2)",
    "(> (- ?y ?x) 140)",
    "(< (- ?y ?x) -85.5)",
    "(= ?y (+ ?x 7))",
    "(= (- ?x ?y) 0)",
    "(< 0 (- ?x ?y) 1.5)",
    "(> (+ ?x 0.1 0.2) (+ ?y 100.3))",
    "(and (> ?y ?x) (evenp (integer ?x)))",
];

fn run(rule: &str, facts: impl Iterator<Item = String>, unindexed: bool, turns: u64) -> Outcome {
    let sources = vec![Source { name: "rules.clp".into(), text: format!("{TEMPLATES}{rule}") }];
    let budget = Budget { turns, ..Budget::default() };
    let spec = Spec { sources, has_input: true, unindexed, budget, ..Spec::default() };
    let plan =
        Plan::new(&spec, Target { parallelism: 1 }).unwrap_or_else(|error| panic!("{error}"));
    harness::run(&plan, &Vec::from_iter(facts.map(|fact| Record { fact, retract: false })), 5)
}

fn rule(form: usize, slot: &str, test: &str) -> String {
    let inner = format!("(B (k ?k) ({slot} ?y&:{test}))");
    let second = match form {
        0 => inner,
        1 => format!("(not {inner})"),
        2 => format!("(exists {inner})"),
        _ => format!("(not (and (B (k ?k) ({slot} ?y)) (test {test})))"),
    };
    format!("(defrule r (A (k ?k) ({slot} ?x)) {second} => (println ?x))")
}

#[test]
fn an_index_of_ranges_changes_no_firing() {
    for seed in rete_tests::seeds(0..96) {
        let mut random = StdRng::seed_from_u64(seed);
        let (form, test) = (seed as usize % 4, TESTS[seed as usize / 4 % TESTS.len()]);
        let rule = rule(form, if seed / 48 % 2 == 0 { "at" } else { "n" }, test);
        let odd = ["nil", "text", "-0.0", "1e300", "9007199254740993", "-9223372036854775807"];
        let facts = Vec::from_iter((0..700).map(|index| {
            let n = match random.random_range(0..40) {
                0 => odd.choose(&mut random).unwrap().to_string(),
                1..20 => format!("{:?}", f64::from(random.random_range(0..1600)) / 10.0),
                _ => random.random_range(0..160).to_string(),
            };
            let template = ["A", "B"].choose(&mut random).unwrap();
            format!(
                "({template} (at {}) (k {}) (n {n}))",
                index / 3,
                u8::from(random.random_bool(0.05))
            )
        }));
        let [with, without] =
            [false, true].map(|plain| run(&rule, facts.iter().cloned(), plain, 1 << 40));
        assert!(with.shown() == without.shown(), "seed {seed}: {rule}");
    }
}

/// The budget counts the pairs that are tried: 2,500 million without an index.
#[test]
fn a_not_on_one_key_does_not_try_every_pair() {
    let rule = "(deftemplate P (slot k) (slot t)) (deftemplate Q (slot k) (slot t))
        (defrule inside (P (k ?k) (t ?x)) (not (Q (k ?k) (t ?y&:(< ?x ?y (+ ?x 1))))) =>)
        (defrule apart (P (k ?k) (t ?x)) (not (and (Q (k ?k) (t ?y)) (test (> (- ?y ?x) 1000000)))) =>)
        (defrule fill (go) => (loop-for-count (?t 35000) (assert (P (k 1) (t ?t)) (Q (k 1) (t ?t)))))";
    let ending = |unindexed| run(rule, ["(go)".to_owned()].into_iter(), unindexed, 200_000).ending;
    assert_eq!(ending(false), Ending::Done);
    assert!(matches!(ending(true), Ending::Overrun(_)));
}
