//! Temporal operators against brute force, and every policy under every plan.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::time::SECOND;
use rete_dataflow::{PlanMode, Spec, Until};

use super::{agree, numbers, run, spec};

const TENSES: [&str; 3] = ["occurred", "persists", "strictly-persists"];
const READING: &str = "(deftemplate R (declare (time at)) (slot at) (slot k) (slot a) (slot b))";
/// `(a high)` is `a`, and `degree` is the sum of the degrees of the rules.
const VARIABLES: &str = "(input a (term high ramp 0 1))
    (output degree (default 0) (defuzzifier weighted-sum) (term one constant 1))";

fn pick<T: Copy>(random: &mut StdRng, all: &[T]) -> T {
    all[random.random_range(0..all.len())]
}

/// From the definitions. `signal` has the degree of each second.
fn brute_force(tense: &str, [full, limit]: [i64; 2], signal: &[f64], now: i64) -> f64 {
    let weight = |age: f64| match age {
        _ if age >= limit as f64 => 0.0,
        _ if age <= full as f64 => 1.0,
        _ => (limit as f64 - age) / (limit - full) as f64,
    };
    // Each second before `now`, with the age of its end.
    let past = (0..limit)
        .map(|age| (age as f64, signal.get((now - 1 - age) as usize).map_or(0.0, |it| *it)));
    let present = signal[now as usize];
    match tense {
        "occurred" => past.map(|(age, it)| it.min(weight(age))).fold(present, f64::max),
        "strictly-persists" => {
            past.map(|(age, it)| it.max(1.0 - weight(age))).fold(present, f64::min)
        }
        _ => {
            past.map(|(age, it)| it * weight(age + 0.5)).sum::<f64>()
                / ((full + limit) as f64 / 2.0)
        }
    }
}

#[test]
fn temporal_operators_follow_their_definitions_while_no_input_arrives() {
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (tense, limit) = (pick(random, &TENSES), random.random_range(1..20));
        let full = if random.random() { limit } else { random.random_range(0..limit) };
        let scope =
            if full == limit { format!("{limit}s") } else { format!("(fading {full}s {limit}s)") };
        let rules = format!(
            "{READING} (deffuzzy f (from R) (into Out) (refresh 1s) {VARIABLES}
               (rule ({tense} {scope} (a high)) => (degree one)))
             (defrule show (Out (at ?at) (degree ?degree)) => (println ?at \" \" ?degree))"
        );
        let (mut signal, mut facts, rate) =
            (Vec::<f64>::new(), Vec::new(), pick(random, &[0.05, 0.3, 1.0]));
        for at in 0..100 {
            let is_sent = at == 0 || at < 70 && random.random_bool(rate);
            signal.push(if is_sent {
                pick(random, &[0.0, 0.25, 0.5, 0.8, 1.0])
            } else {
                signal[at - 1]
            });
            facts.extend(is_sent.then(|| format!("(R (at {at}) (a {}))", signal[at])));
        }
        let told = run(&Spec { until: Until::End, ..spec(&rules, &[]) }, &facts, seed);
        let told: Vec<_> = told.iter().map(|line| numbers(line)).collect();
        for now in 0..100 {
            let found = told.iter().rfind(|it| it[0] <= now as f64).unwrap()[1];
            let expected = brute_force(tense, [full, limit], &signal, now);
            assert!(
                agree(&[found], &[expected], 1e-9),
                "{found}, not {expected}, at {now}\n{rules}\n{facts:?}"
            );
        }
    }
}

fn random_fuzzy(random: &mut StdRng, streams: &str) -> String {
    let mut condition = "(a high)".to_owned();
    for _ in 0..random.random_range(0..3) {
        let (tense, scope) = (pick(random, &TENSES), pick(random, &["3s", "(fading 2s 6s)"]));
        condition = format!(
            "({tense} {scope} {})",
            pick(random, &["X", "(not X)", "(or X (b high))"]).replace('X', &condition)
        );
    }
    let policies = [
        pick(random, &["", "(queue by-timestamp)", "(queue all-inputs)"]),
        pick(random, &["", "", "(schedule (once-in 2s))"]),
        pick(
            random,
            &["", "(broadcast always)", "(broadcast (every 3s))", "(broadcast (changes 0.2))"],
        ),
        pick(random, &["", "", "(forget 4s)"]),
    ];
    format!(
        "(deffuzzy {streams} {} (refresh 1s) (explain fired) {VARIABLES} (input b (term high ramp 0 1))
           (rule {condition} => (degree one)) (rule (a not high) (b high) => (degree one) (with 0.5)))",
        policies.join(" ")
    )
}

#[test]
fn every_plan_tells_the_same_with_crisp_rules_before_and_after() {
    let (seeds, mut lines) = (rete_tests::seeds(0..300), 0);
    for seed in seeds.clone() {
        let random = &mut StdRng::seed_from_u64(seed);
        let first = random_fuzzy(random, "first (from R (by k)) (into A)");
        let by = pick(random, &["(by k)", "(by k)", "(by side k)", "(by side)", ""]);
        let second = random_fuzzy(random, &format!("second (from S {by}) (into B)"));
        let rules = format!(
            "{READING} (deftemplate S (declare (time at) (expires 1s)) (slot at) (slot side) (slot k) (slot a) (slot b))
             {first} {second}
             (defrule across (A (at ?t) (k ?k) (degree ?d)) => (assert (S (at ?t) (side (mod ?k 2)) (k ?k) (a ?d))))
             (defrule direct (R (at ?t) (k ?k) (b ?b)) => (assert (S (at ?t) (side 0) (k ?k) (b ?b))))
             (defrule a (A (at ?t) (k ?k) (degree ?d) (fired $?f)) => (println a ?t \" \" ?k \" \" ?d ?f))
             (defrule b (B (at ?t) (degree ?d) (fired $?f)) => (println b ?t \" \" ?d ?f))"
        );
        let (mut facts, mut at) = (Vec::new(), 0);
        for _ in 0..40 {
            at += pick(random, &[0, 0, 1, 1, 5]);
            let [a, b] = [0; 2].map(|_| pick(random, &["nil", "0", "0.4", "1"]));
            facts.push(format!("(R (at {at}) (k {}) (a {a}) (b {b}))", random.random_range(0..4)));
        }
        let whole = Spec { until: Until::Time((at + 20) * SECOND), ..spec(&rules, &[]) };
        let sorted = |spec: Spec| {
            let mut lines = run(&spec, &facts, seed);
            lines.sort();
            lines
        };
        let expected = sorted(Spec { unindexed: true, ..whole.clone() });
        for (mode, shards) in [(PlanMode::Auto, 1), (PlanMode::Auto, 3), (PlanMode::Rule, 2)] {
            let found = sorted(Spec { mode, shards: Some(shards), ..whole.clone() });
            assert_eq!(found, expected, "seed {seed}, {mode:?}, {shards}\n{rules}\n{facts:?}");
        }
        assert!(expected.iter().all(|line| !line.contains("error")), "{expected:?}");
        lines += expected.len();
    }
    assert!(lines > 40 * seeds.count(), "only {lines} lines");
}
