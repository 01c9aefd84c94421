//! Events that reach their operators as rows, in long runs of one template with a few bad values.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::Spec;
use rete_tests::inline::spec;

use crate::{compare, pick};

const TEMPLATES: &str = "
    (deftemplate A (declare (time at)) (slot at) (slot k) (slot kind) (slot v))
    (deftemplate B (declare (time at)) (slot at) (slot k) (slot kind) (slot v))";

const RULES: &[&str] = &[
    "(aggregate (by ?k) (?n (count)) (?s (sum ?v)) (tumble 7s (A (k ?k) (v ?v)))) => (println ?k - ?n - ?s)",
    "(aggregate (by ?k) (?f (first ?v)) (?l (last ?v)) (tumble 3s (A (kind x) (k ?k) (v ?v))))
       => (println ?k - ?f - ?l)",
    "(aggregate (by ?c ?k) (?m (max ?v)) (hop 9s 4s (A (k ?k) (kind ?c) (v ?v)))) => (println ?c ?k - ?m)",
    "(aggregate (?n (count)) (hop 2s 5s (B))) => (println ?n)",
    "(on (absent (A (k ?k)) (A (k ?k) (at ?t)) 4s)) => (println ?k - ?t)",
    "(on (absent (A (k ?k) (kind x)) (A (k ?k) (kind y) (at ?t)) 5s)) => (println ?k - ?t)",
    "(on (absent (A (k ?k) (kind y)) (A (k ?k) (at ?t)) 2s)) => (println ?k - ?t)",
    "(on (absent (B (k ?k)) (A (k ?k) (at ?t)) 3s)) => (println ?k - ?t)",
    "(on (A (k ?k) (at ?t))) (aggregate (?n (count)) (?s (sum ?v)) (window 6s (A (k ?k) (v ?v))))
       (test (or (> ?n 5) (> ?s 300))) => (println ?t - ?k - ?n - ?s)",
    "(on (A (k ?k) (kind x) (v ?w))) (aggregate (?m (min ?v)) (window 9s (A (k ?k) (v ?v))))
       (aggregate (?n (count)) (tumble 5s (B (k ?k)))) (test (> (- ?w ?m) (/ 60 ?n))) => (println ?k - ?m - ?n)",
    "(on (B (k ?k) (v ?w))) (aggregate (?s (sum ?v)) (hop 8s 3s (A (k ?k) (v ?v)))) (test (< ?s ?w))
       => (println ?k - ?s)",
    "(on (within 9s (seq (A (k ?k) (v ?a&:(< ?a 20))) (A (k ?k) (v ?b&:(> ?b 80)))))) => (println ?a - ?b)",
];

fn stream(random: &mut StdRng) -> Vec<String> {
    let (mut time, mut template) = (0, "A");
    let event = |_| {
        time += match random.random_range(0..200) {
            0 => 12,
            1..50 => 1,
            _ => 0,
        };
        if random.random_bool(0.1) {
            template = pick(random, &["A", "A", "B"]);
        }
        let mut number = |most| match random.random_range(0..60) {
            0 => pick(random, &["nil", "word", "2.5"]).to_owned(),
            _ => random.random_range(0..most).to_string(),
        };
        let (key, value) = (number(5), number(100));
        format!(
            "({template} (at {time}) (k {key}) (kind {}) (v {value}))",
            pick(random, &["x", "y", "z"])
        )
    };
    (0..400).map(event).collect()
}

#[test]
fn rows_fire_what_facts_do() {
    for (at, rule) in RULES.iter().enumerate() {
        let mut printed = 0;
        for seed in rete_tests::seeds(0..8) {
            let random = &mut StdRng::seed_from_u64(seed * 100 + at as u64);
            let other = if seed % 2 == 0 {
                String::new()
            } else {
                format!(
                    "(defrule other {})",
                    RULES[(at + random.random_range(1..RULES.len())) % RULES.len()]
                )
            };
            let spec = spec(&format!("{TEMPLATES} (defrule r {rule}) {other}"));
            printed += compare(
                &Spec { shards: Some(1 + (seed % 3) as u32), ..spec },
                &stream(random),
                seed,
            )
            .0;
        }
        assert!(printed > 0, "{rule} never fired");
    }
}
