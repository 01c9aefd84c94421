//! State by key, on streams that are longer and keys that are hotter than those of the random programs.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::{Actor, Message, Plan, Target, settle};
use rete_tests::harness::feeds;
use rete_tests::inline::spec;
use rete_tests::reference::Record;

use crate::{compare, pick};

/// `count` events, a few to the second, of which some are retracted if `retracts`.
fn stream(random: &mut StdRng, count: usize, keys: u32, retracts: bool) -> Vec<String> {
    let mut facts = Vec::<String>::new();
    for number in 0..count {
        let (key, value) = (random.random_range(0..keys), random.random_range(0..100));
        let template = pick(random, &["A", "A", "B"]);
        facts.push(format!("({template} (at {}) (k {key}) (v {value}))", number / 3));
        let earlier = &facts[random.random_range(facts.len().saturating_sub(20)..facts.len())];
        if retracts && !earlier.starts_with('-') && random.random_bool(0.03) {
            facts.push(format!("-{earlier}"));
        }
    }
    facts
}

/// Compares each rule on a few streams, and wants it to fire.
fn check(expires: &str, (count, keys): (usize, u32), rules: &[&str]) {
    let template = |name| {
        format!("(deftemplate {name} (declare (time at) {expires}) (slot at) (slot k) (slot v))")
    };
    for rule in rules {
        let rules = format!("{} {} (defrule r {rule})", template("A"), template("B"));
        let mut printed = 0;
        for seed in rete_tests::seeds(0..4) {
            let facts = stream(&mut StdRng::seed_from_u64(seed), count, keys, seed % 2 == 1);
            printed += compare(&spec(&rules), &facts, seed).0;
        }
        assert!(printed > 0, "{rule} never fired");
    }
}

#[test]
fn a_join_on_a_hot_key_turns_to_tokens_without_a_trace() {
    check(
        "(expires 60s)",
        (600, 1),
        &[
            "(A (k ?k) (v ?a)) (A (k ?k) (v ?b&:(= (+ ?a ?b) 5))) (B (k ?k) (v ?c&:(= ?c ?a)))
               => (println ?a \" \" ?b)",
            "(A (k ?k) (v ?a) (at ?t)) (not (B (k ?k) (v ?b&:(= (+ ?a 1) ?b)))) => (println ?t \" \" ?a)",
            "(A (k ?k) (v ?a)) (B (k ?k) (v ?b)) (test (= (div 1000 (- ?a ?b)) 10)) => (println ?a)",
        ],
    );
}

#[test]
fn totals_by_key_are_those_of_the_events() {
    let rules = ["window 20s", "tumble 20s", "hop 20s 6s"].map(|window| {
        let over = format!("({window} (A (k ?k) (v ?v)))");
        let totals = format!("(aggregate (by ?k) (?n (count)) (?s (sum ?v)) (?m (avg ?v)) {over})");
        [
            format!("{totals} => (println ?k \" \" ?n \" \" ?s \" \" ?m)"),
            format!(
                "(aggregate (by ?k) (?x (max ?v)) (?y (min ?v)) {over}) => (println ?k \" \" ?x \" \" ?y)"
            ),
            format!("(on (B (k ?k))) (aggregate (?n (count)) (?s (sum ?v)) {over}) => (println ?k \" \" ?n \" \" ?s)"),
        ]
    });
    let rules =
        rules.as_flattened().iter().filter(|it| !(it.contains("(on") && it.contains("(hop")));
    check("", (400, 7), &Vec::from_iter(rules.map(String::as_str)));
}

#[test]
fn timeouts_and_sequences_detect_what_their_queues_would() {
    check(
        "",
        (400, 9),
        &[
            "(on (absent (A (k ?k)) (A (k ?k) (at ?t)) 6s)) => (println ?k \" \" ?t)",
            "(on (absent (B (k ?k)) (A (k ?k) (v ?v)) 9s)) => (println ?k \" \" ?v)",
            "(on (within 15s (seq (A (k ?k) (v ?a)) (A (k ?k) (v ?b)) (B (k ?k) (v ?c)))))
               => (println ?a \" \" ?b \" \" ?c)",
        ],
    );
}

#[test]
fn a_key_that_was_packed_goes_on_where_it_was() {
    check(
        "",
        (600, 60),
        &[
            "(on (seq (A (k ?k) (v ?a)) (B (k ?k) (v ?b))) (context recent)) => (println ?a \" \" ?b)",
            "(on (and (A (k ?k) (v ?a)) (B (k ?k) (v ?b))) (context chronicle)) => (println ?a \" \" ?b)",
            "(on (any 3 (A (k ?k) (v ?a)) (A (k ?k) (v ?b)) (B (k ?k))) (context continuous)) => (println ?a \" \" ?b)",
            "(on (repeat 3 4 (by ?k) (A (k ?k) (v ?v)))) => (println ?k \" \" ?v)",
        ],
    );
}

/// Its pairs would be two million.
#[test]
fn a_sequence_that_never_ends_keeps_its_events_and_not_their_pairs() {
    let rules = "(deftemplate A (declare (time at)) (slot at) (slot v))
        (defrule r (on (seq (A (v 1)) (A (v 1)) (A (v 2)))) =>)";

    let saved = saved_bytes(rules, (0..2000).map(|at| format!("(A (at {at}) (v 1))")));
    assert!((2000..2000 * 1000).contains(&saved), "{saved} bytes");
}

/// The bytes that the actors save after `facts`, with the input still open.
fn saved_bytes(rules: &str, facts: impl Iterator<Item = String>) -> usize {
    let plan = Plan::new(&spec(rules), Target { parallelism: 1 }).unwrap();
    let mut actors = Vec::from_iter(plan.actors().iter().map(|it| Actor::new(&plan, it.id)));
    let records = Vec::from_iter(facts.map(|fact| Record { retract: false, fact }));
    let mut feeds = feeds(plan.program(), &records, &mut StdRng::seed_from_u64(0));
    feeds.pop_back();
    for feed in feeds {
        settle(&mut actors, Message::Feed(feed)).unwrap();
    }
    actors.iter().map(|actor| actor.save().len()).sum()
}

#[test]
fn what_has_been_replaced_leaves_no_timer() {
    for rule in [
        "(latest 1 (by ?k) (A (k ?k)))",
        "(latest 2 (by ?k) (window 1d (A (k ?k))))",
        "(on (seq (A (k ?k) (v 0)) (A (k ?k) (v 9))) (context recent))",
        "(on (absent (A (k ?k) (v 1)) (A (k ?k) (v ?v&:(< ?v 1))) 1d))",
    ] {
        let rules = format!(
            "(deftemplate A (declare (time at) (expires 2d)) (slot at) (slot k) (slot v)) (defrule r {rule} =>)"
        );
        let event = |at: u32| format!("(A (at {at}) (k {}) (v {}))", at % 5, at % 2);
        let [few, many] = [500, 10_000].map(|count| saved_bytes(&rules, (0..count).map(event)));
        assert!(many < 2 * few, "{rule}: {few} and {many} bytes");
    }
}
