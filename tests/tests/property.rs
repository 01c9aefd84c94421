//! Random programs give the firings of the reference interpreter, in every step, under every plan.
//!
//! `RETE_SEEDS=FROM..TO` chooses the seeds.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_rules::PlanMode;
use rete_tests::harness;
use rete_tests::trial::Trial;

const DEFAULT_SEEDS: std::ops::Range<u64> = 0..1000;

/// Gives the number of runs that had shards, and of those with an edge between two matchers.
fn check(seed: u64) -> (u64, u64) {
    let Some(trial) = Trial::new(seed) else { return (0, 0) };
    let (case, mut random) = (&trial.case, StdRng::seed_from_u64(seed));
    let divided = [PlanMode::Rule, PlanMode::Node, PlanMode::Auto]
        .map(|mode| trial.plan(mode, random.random_range(1..=4)));
    let (mut sharded, mut layered) = (0, 0);
    for (variant, plan) in [&trial.whole].into_iter().chain(&divided).enumerate() {
        let (spec, outcome) = (plan.spec(), harness::run(plan, &case.input, random.random()));
        // One actor must fire in exactly the reference's order.
        if let Err(difference) = trial.judge(&outcome, variant == 0) {
            panic!(
                "seed {seed}, {:?} with {:?} shards: {difference}\n{case}",
                spec.mode, spec.shards
            );
        }
        sharded += u64::from(plan.units().any(|unit| unit.shards > 1));
        layered += u64::from(plan.units().any(|unit| !unit.feeds.is_empty()));
    }
    (sharded, layered)
}

#[test]
fn every_plan_fires_what_the_reference_fires() {
    let seeds = rete_tests::seeds(DEFAULT_SEEDS);
    let count = seeds.end - seeds.start;
    let (sharded, layered) =
        seeds.map(check).fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    println!("{count} seeds: {sharded} runs with shards, {layered} with edges between matchers");
    assert!(
        count < 100 || sharded > count && layered > count,
        "too few plans divide their program"
    );
}
