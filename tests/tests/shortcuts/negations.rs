//! A negation that does not depend on the fact before it, and is therefore matched first.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::{Budget, Ending, Spec};
use rete_tests::inline::{run, spec};

use crate::{compare, pick};

const STEPS: &str = "
    (deftemplate Phase (slot n))
    (deftemplate Task (declare (time at) (expires 9s)) (slot at) (slot k))
    (deftemplate Done (declare (time at) (expires 14s)) (slot at) (slot k))
    (deftemplate Next (slot n))
    (deffacts start (Phase (n 0)))
    (defrule advance ?next <- (Next) ?phase <- (Phase (n ?n)) => (retract ?next) (modify ?phase (n (+ ?n 1))))";

#[test]
fn a_negation_that_is_matched_first_changes_no_firing() {
    let mut printed = 0;
    for seed in rete_tests::seeds(0..40) {
        let random = &mut StdRng::seed_from_u64(seed);
        let negation = pick(
            random,
            &[
                "(forall (Task (k ?k)) (Done (k ?k)))",
                "(exists (Task (k ?k)) (not (Done (k ?k))))",
                "(not (and (Task (k ?k)) (exists (Done (k ?k))) (not (Phase (n ?k)))))",
                "(forall (Task (k ?n)) (Done (k ?n)))",
            ],
        );
        let rest = pick(random, &["", "(Done (k 1))", "(not (Task (k ?n)))"]);
        let rule = format!("(defrule r (Phase (n ?n)) {negation} {rest} => (println ?n))");
        let facts = Vec::from_iter((0..200).map(|at| {
            match pick(random, &["Task", "Done", "Done", "Next"]) {
                "Next" => format!("(Next (n {at}))"),
                template => format!("({template} (at {at}) (k {}))", random.random_range(0..4)),
            }
        }));
        printed += compare(&spec(&format!("{STEPS}{rule}")), &facts, seed).0;
    }
    assert!(printed > 400, "only {printed} lines");
}

/// The budget counts the pairs that are tried: 4 million if each phase went through all tasks.
#[test]
fn a_change_of_phase_does_not_match_the_negation_again() {
    let rules = "
        (deftemplate Phase (slot n))
        (defrule start => (loop-for-count (?k 2000) (assert (task ?k))) (assert (Phase (n 0))))
        (defrule advance ?phase <- (Phase (n ?n&:(< ?n 2000))) => (modify ?phase (n (+ ?n 1))))
        (defrule finish ?phase <- (Phase) (forall (task ?k) (done ?k)) => (retract ?phase))";
    let spec = Spec {
        budget: Budget { turns: 200_000, ..Budget::default() },
        has_input: false,
        ..spec(rules)
    };
    assert!(matches!(run(&spec, &[], 0).ending, Ending::Done));
    assert!(matches!(run(&Spec { unindexed: true, ..spec }, &[], 0).ending, Ending::Overrun(_)));
}
