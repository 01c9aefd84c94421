//! Random rules that join events with tables, which may change while the events stream.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::{Budget, Ending, Spec};
use rete_tests::inline::{run, spec};

use super::{compare, pick};

const TEMPLATES: &str = "
(deftemplate E (declare (time at) (expires 6s)) (slot at) (slot a) (slot b))
(deftemplate F (declare (time at) (expires 4s)) (slot at) (slot a) (slot b))
(deftemplate T (slot a) (slot b))
(deftemplate U (declare (key a)) (slot a) (slot b))
";

/// A pattern that binds or joins `?v0`, `?v1` and so on, of which `bound` exist.
fn pattern(random: &mut StdRng, templates: &[&str], bound: &mut usize) -> String {
    let known = *bound;
    let mut slot = |random: &mut StdRng, joins: f64| {
        // The variables of the first pattern are the likeliest, as in a self-join.
        let earlier =
            random.random_range(0..known.max(1)) % if random.random_bool(0.6) { 2 } else { 99 };
        if known > 0 && random.random_bool(joins) {
            return format!("?v{earlier}");
        }
        *bound += 1;
        match random.random_range(0..10) {
            0 if known > 0 => format!("?v{}&~?v{earlier}", *bound - 1),
            1 if known > 0 => format!("?v{0}&:(> (/ 2 ?v{0}) ?v{earlier})", *bound - 1),
            _ => format!("?v{}", *bound - 1),
        }
    };
    let (a, b) = (slot(random, 0.9), slot(random, 0.2));
    format!("({} (a {a}) (b {b}))", pick(random, templates))
}

fn rule(random: &mut StdRng, number: usize) -> String {
    let (mut bound, all) = (0, ["E", "F", "T", "T", "U"]);
    let mut conditions = vec![pattern(random, &["E", "E", "E", "F", "T"], &mut bound)];
    for _ in 0..random.random_range(1..=4) {
        let mut inside = bound;
        conditions.push(match random.random_range(0..12) {
            0 => format!("(not {})", pattern(random, &all, &mut inside)),
            1 => format!(
                "(exists {} {})",
                pattern(random, &all, &mut inside),
                pattern(random, &all, &mut inside)
            ),
            2 => format!("(test (< (/ 1 ?v{}) 1))", random.random_range(0..bound)),
            _ => pattern(random, &all, &mut bound),
        });
    }
    let shown: String = (0..bound).map(|variable| format!(" \" \" ?v{variable}")).collect();
    format!("(defrule r{number} {} => (println r{number}{shown}))\n", conditions.join(" "))
}

#[test]
fn virtual_memories_match_what_real_ones_match() {
    let (mut lines, mut errors) = (0, 0);
    for seed in rete_tests::seeds(0..600) {
        let random = &mut StdRng::seed_from_u64(seed);
        let rules: String =
            (0..random.random_range(1..=3)).map(|number| rule(random, number)).collect();
        let steady = random.random_range(10..80);
        let fact = |at: usize| {
            let [a, b] = [(); 2].map(|()| random.random_range(0..4));
            match random.random_range(0..10) {
                kind if at < 10 || at > steady && kind < 2 => {
                    format!("({} (a {a}) (b {b}))", pick(random, &["T", "U"]))
                }
                2 => format!("-(T (a {a}) (b {b}))"),
                _ => {
                    format!("({} (at {}) (a {a}) (b {b}))", pick(random, &["E", "E", "F"]), at / 2)
                }
            }
        };
        let facts = Vec::from_iter((0..70).map(fact));
        let found = compare(&spec(&format!("{TEMPLATES}{rules}")), &facts, seed);
        (lines, errors) = (lines + found.0, errors + found.1);
    }
    assert!(lines > 0 && errors > 0, "{lines} lines and {errors} errors");
}

/// Few events are in the table, so making their matches again is soon found to be a waste.
#[test]
fn a_memory_that_is_filled_late_misses_no_match() {
    let rule = "(defrule r (E (a ?a) (b ?b) (at ?t)) (T (a ?b)) (F (a ?a) (at ?u)) => (println ?t \" \" ?u))";
    let event = |i: usize| format!("({} (at {}) (a 0) (b {}))", ["E", "F"][i % 2], i / 100, i % 98);
    let facts =
        Vec::from_iter(["(T (a 0) (b 0))".to_owned()].into_iter().chain((0..1000).map(event)));
    let (lines, _) = compare(&spec(&format!("{TEMPLATES}{rule}")), &facts, 0);
    assert!(lines > 1000, "{lines} lines");
}

#[test]
fn a_cross_product_of_tables_passes_the_budget() {
    let rule = "(defrule cross (E) (T) (T) (T) (U) =>)";
    let table = (0..2000).map(|a| format!("(T (a {a}))"));
    let facts = Vec::from_iter(table.chain(["(E (at 1))".to_owned()]));
    let budget = Budget { memory: 16 << 20, ..Budget::default() };
    let ending = run(&Spec { budget, ..spec(&format!("{TEMPLATES}{rule}")) }, &facts, 0).ending;
    assert!(matches!(&ending, Ending::Overrun(why) if why.contains("`cross`")), "{ending:?}");
}
