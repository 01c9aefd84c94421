//! Random programs give the firings of the reference interpreter, in their order, under every plan,
//! through recoveries, splits and merges.
//!
//! `RETE_SEEDS=FROM..TO` chooses the seeds.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::{Budget, Ending, Plan, PlanMode, Spec, Target, Until};
use rete_tests::live::{Observer, Script};
use rete_tests::trial::Trial;
use rete_tests::{generate, harness, inline};

const DEFAULT_SEEDS: std::ops::Range<u64> = 0..1000;

fn add<const N: usize>(sum: [u64; N], more: [u64; N]) -> [u64; N] {
    std::array::from_fn(|at| sum[at] + more[at])
}

/// Gives the number of runs that had shards, of those with an edge between two matchers, and what they have reached.
fn check(seed: u64, trial: &Trial) -> [u64; 5] {
    let (case, mut random) = (&trial.case, StdRng::seed_from_u64(seed));
    let divided = [PlanMode::Rule, PlanMode::Node, PlanMode::Auto]
        .map(|mode| trial.plan(mode, random.random_range(1..=4)));
    let (mut counts, mut bytes) = ([0; 5], None);
    for plan in [&trial.whole].into_iter().chain(&divided) {
        let feeds = harness::feeds(plan.program(), &case.input, &mut random);
        let (spec, outcome) = (
            plan.spec(),
            harness::run_elastic(plan, feeds, StdRng::seed_from_u64(random.random())),
        );
        let shown = outcome.shown();
        let is_same = *bytes.get_or_insert_with(|| shown.clone()) == shown;
        let same = is_same.then_some(()).ok_or("it prints other bytes than one actor".to_owned());
        if let Err(difference) = trial.judge(&outcome).and(same) {
            panic!(
                "seed {seed}, {:?} with {:?} shards: {difference}\n{case}",
                spec.mode, spec.shards
            );
        }
        let sharded = plan.units().any(|unit| unit.shards > 1);
        let (layered, [parts, regrouped, kept]) =
            (plan.units().any(|unit| !unit.feeds.is_empty()), outcome.reached);
        counts = add(counts, [sharded.into(), layered.into(), parts, regrouped, kept]);
    }
    counts
}

#[test]
fn every_plan_fires_what_the_reference_fires() {
    let seeds = rete_tests::seeds(DEFAULT_SEEDS);
    let count = seeds.end - seeds.start;
    let counts = seeds.filter_map(|seed| Some(check(seed, &Trial::new(seed)?))).fold([0; 5], add);
    println!(
        "{count} seeds: runs with shards, with edges; parts, new shards, kept matchers: {counts:?}"
    );
    assert!(
        count < 100 || counts.iter().all(|&it| it > count),
        "too few plans divide their program"
    );
}

#[test]
fn modules_take_their_turns_as_in_the_reference() {
    let seeds = rete_tests::seeds(0..400);
    let count = seeds.clone().count();
    // In this one, a `modify` frees a `not` of one module, and gives another module a match.
    let checked = seeds
        .chain([1550])
        .filter_map(|seed| Some(check(seed, &Trial::of(generate::case_with_modules(seed))?)));
    assert!(checked.count() * 10 >= count * 8 || count < 100, "too few programs end");
}

/// Tells whether the program draws, and ends within its budget.
fn check_draws(seed: u64) -> bool {
    let Some(rules) = generate::case(seed).with_open_draws() else { return false };
    let Some(trial) = Trial::new(seed) else { return false };
    let (mut spec, mut random) = (trial.whole.spec().clone(), StdRng::seed_from_u64(seed));
    spec.sources[0].text.clone_from(&rules);
    let mut run = |spec: &Spec, parallelism| {
        let plan = Plan::new(spec, Target { parallelism }).unwrap();
        harness::run(&plan, &trial.case.input, random.random())
    };
    let budget = Budget { firings: 200, ..spec.budget };
    let whole = run(&Spec { budget, ..spec.clone() }, 1);
    if matches!(whole.ending, Ending::Overrun(_)) {
        return false;
    }
    for (mode, offset) in [PlanMode::Rule, PlanMode::Node, PlanMode::Auto].into_iter().zip(0..) {
        let shards = Some(1 + ((seed / 2 + offset) % 4) as u32);
        let divided = run(&Spec { mode, shards, ..spec.clone() }, 3);
        let (expected, actual) = (whole.shown(), divided.shown());
        let odd = expected.lines().zip(actual.lines()).find(|(one, other)| one != other);
        assert!(
            expected == actual,
            "seed {seed}, {mode:?} with {shards:?}: {odd:?}\n{}",
            trial.case
        );
    }
    true
}

#[test]
fn every_plan_draws_what_one_actor_draws() {
    let seeds = rete_tests::seeds(0..500);
    let count = seeds.clone().count();
    let drawing = seeds.filter(|&seed| check_draws(seed)).count();
    println!("{count} seeds: {drawing} programs draw");
    assert!(count < 200 || drawing * 20 > count, "too few programs draw");
}

/// Gives how many events were late, and how often a rule was named for one.
fn check_live(seed: u64) -> (u64, u64) {
    let Some(trial) = Trial::new(seed) else { return (0, 0) };
    let mut random = StdRng::seed_from_u64(seed);
    let script = Script::new(&trial, trial.whole.spec(), random.random_bool(0.3), &mut random);
    let (stored, mut observer) = (script.stored(), Observer::new(&script.spec));
    stored.iter().for_each(|feed| observer.take(&trial, feed.clone()));
    assert!(
        !script.spec.auto_idle || observer.clock().waiting == 0,
        "seed {seed}: input waits for ever"
    );
    let mut counts = (0, 0);
    for mode in [None, Some(PlanMode::Rule), Some(PlanMode::Node), Some(PlanMode::Auto)] {
        let plan = mode.map_or(observer.plan().clone(), |mode| {
            let spec =
                Spec { mode, shards: Some(random.random_range(1..=4)), ..script.spec.clone() };
            Plan::new(&spec, Target { parallelism: 3 }).unwrap()
        });
        let outcome = harness::run_elastic(
            &plan,
            stored.clone().into(),
            StdRng::seed_from_u64(random.random()),
        );
        counts = observer.judge(&trial, &outcome).unwrap_or_else(|difference| {
            panic!(
                "seed {seed}, {mode:?} with {:?} shards: {difference}\n{}",
                plan.spec().shards,
                trial.case
            )
        });
    }
    counts
}

#[test]
fn every_plan_matches_late_and_early_events_as_the_reference_does() {
    let seeds = rete_tests::seeds(0..500);
    let count = seeds.end - seeds.start;
    let (late, missed) =
        seeds.map(check_live).fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    println!("{count} seeds: {late} late events, and {missed} times a rule was named");
    assert!(count < 100 || late > count && missed > count, "too few events are late");
}

#[test]
fn a_retraction_takes_the_repetition_of_an_event_that_changed_has_chosen() {
    let rules = "(deftemplate A (declare (time at)) (slot at) (slot n))
        (defrule seen (aggregate (?count (count)) (changed ?n (A (n ?n)))) => (print ?count))";
    let facts = ["(A (at 1) (n 1))", "(A (at 1) (n 1))", "-(A (at 1) (n 1))", "(A (at 2) (n 2))"];
    assert_eq!(inline::run(&inline::spec(rules), &facts.map(String::from), 0).shown(), "012");
}

#[test]
fn the_timers_of_events_from_one_firing_keep_their_order_under_every_plan() {
    let rules = "(deftemplate A (declare (time at)) (slot at) (slot n))
        (defrule make (A (n 0)) => (assert (A (at 1) (n 2)) (A (at 1) (n 1))))
        (defrule later (side ?side) (on (plus (A (n ?n&~0)) 1s))
          => (print ?n ?side) (if (> ?n 2) then (assert (A (at 2) (n 0)))))
        (defrule apart (side c) => (print c))";
    let facts = ["(side a)", "(side b)", "(A (at 1) (n 0))", "(A (at 3) (n 0))"].map(String::from);
    for mode in [PlanMode::Auto, PlanMode::Rule] {
        let outcome = inline::run(&Spec { mode, ..inline::spec(rules) }, &facts[..], 0);
        assert!(outcome.shown().starts_with("2a2b1a1b"), "{mode:?}: {}", outcome.shown());
    }
}

#[test]
fn chains_of_timers_keep_their_order_however_long_they_are() {
    let event = |name: &str| format!("(deftemplate {name} (declare (time at)) (slot at) (slot k))");
    let link = |from: usize, to: usize| {
        // The `modify` makes one layer of all links.
        format!(
            "(defrule link{from} (on (plus (E{from} (k ?k) (at ?at)) 1s)) ?f <- (Count (k ?k) (n ?n))
               => (print ?k) (modify ?f (n (+ ?n 1))) (assert (E{to} (k ?k) (at (+ ?at 1)))))"
        )
    };
    for (links, is_loop, is_sharded) in [(1, true, false), (30, false, false), (8, false, true)] {
        let mut rules = "(deftemplate Count (slot k) (slot n))".to_owned();
        rules.extend((0..=links).map(|at| event(&format!("E{at}"))));
        rules.extend((0..links).map(|at| link(at, if is_loop { at } else { at + 1 })));
        // Three chains begin one after the other, and meet in the same link.
        let mut facts = Vec::from_iter(["c", "a", "b"].map(|k| format!("(Count (k {k}) (n 0))")));
        for (k, at) in [("c", 0), ("a", 1), ("b", links.max(24) / 2)] {
            let at = if is_loop { at } else { at.min(links - 3) };
            facts.push(format!("(E{} (k {k}) (at {at}))", if is_loop { 0 } else { at }));
        }
        let spec = Spec { until: Until::Time(29_000_000_000), ..inline::spec(&rules) };
        let whole = inline::run(&spec, &facts, 0).shown();
        assert!(whole.ends_with("cabcabcab"), "{links}: {whole}");
        for changeable in [false, true] {
            let spec = Spec { mode: PlanMode::Rule, shards: Some(4), changeable, ..spec.clone() };
            let plan = Plan::new(&spec, Target { parallelism: 1 }).unwrap();
            assert_eq!(
                plan.units().any(|unit| unit.name == "link0" && unit.shards > 1),
                is_sharded
            );
            assert_eq!(inline::run(&spec, &facts, 0).shown(), whole, "{links}");
        }
    }
}

#[test]
fn equal_branches_draw_different_symbols_in_different_actors() {
    let spec = inline::spec("(defrule r (or (n ?a) (n ?b)) => (println (gensym)))");
    let [whole, divided] = [PlanMode::Auto, PlanMode::Rule]
        .map(|mode| inline::run(&Spec { mode, ..spec.clone() }, &["(n 1)".into()], 0).shown());
    assert_eq!(whole, divided);
    assert_ne!(whole.lines().next(), whole.lines().nth(1));
}

#[test]
fn equal_derived_events_reach_all_shards_in_turn() {
    let project = rete_tests::command::Project::new(
        "(deftemplate A (declare (time at)) (slot at)) (deftemplate G (declare (time at)) (slot at))
         (deftemplate B (declare (time at)) (slot at) (slot k))
         (defrule make (on (A (at ?t))) => (assert (G (at ?t)) (G (at ?t))))
         (defrule show (window 8s (B (k ?k))) (on (G)) => (println ?k))",
    )
    .with("in.facts", "(B (at 1) (k p)) (B (at 1) (k q)) (B (at 1) (k r)) (A (at 2))");
    for plan in ["--threads 1", "--plan rule --shards 4"] {
        assert_eq!(
            project.run(&format!("--input in.facts {plan}")).lines().concat(),
            "pqrpqr",
            "{plan}"
        );
    }
}
