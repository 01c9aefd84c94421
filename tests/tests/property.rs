//! Random programs give the firings of the reference interpreter, in every step, under every plan.
//!
//! `RETE_SEEDS=FROM..TO` chooses the seeds.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_rules::time::{NO_TIME, Phase};
use rete_rules::{Budget, Ending, LineKind, Plan, PlanMode, Source, Spec, Target, Until, Value};
use rete_tests::generate::{self, Case};
use rete_tests::harness::{self, Outcome};
use rete_tests::reference::{self, StepId};

const DEFAULT_SEEDS: std::ops::Range<u64> = 0..1000;
const PLANS_PER_SEED: u64 = 4;

/// What each step printed, firing by firing, and emitted. Steps are keyed in their order.
type Steps = BTreeMap<(i64, Phase, u64), (Vec<String>, Vec<serde_json::Value>)>;

fn json(value: &Value) -> serde_json::Value {
    match (value.as_multi(), value.as_text()) {
        _ if *value == Value::NIL => serde_json::Value::Null,
        (Some(fields), _) => fields.iter().map(json).collect(),
        (_, Some(text)) => text.into(),
        _ => value.to_string().parse().unwrap(),
    }
}

fn expected_steps(run: &reference::Run, plan: &Plan) -> Steps {
    let emitted = |fact: &String| {
        let (id, row) = harness::read_fact(plan.program(), fact).unwrap();
        let template = plan.program().template(id);
        let mut object = serde_json::json!({"@type": template.name});
        template.slot_names().zip(&row).for_each(|(slot, value)| object[slot] = json(value));
        if template.slots.is_empty() {
            object["values"] = row.iter().map(json).collect();
        }
        object
    };
    let steps = run.steps.iter().map(|step| {
        let key = match step.id {
            StepId::First => (NO_TIME, Phase::Input, 0),
            StepId::Expiry { time } => (time, Phase::Expiry, 0),
            StepId::Input { number, time } => {
                (time.unwrap_or(NO_TIME), Phase::Input, number as u64)
            }
        };
        let printed: Vec<_> =
            step.printed.iter().filter(|text| !text.is_empty()).cloned().collect();
        (key, (printed, step.emitted.iter().map(emitted).collect::<Vec<_>>()))
    });
    steps.filter(|(_, (printed, emitted))| printed.len() + emitted.len() > 0).collect()
}

fn actual_steps(outcome: &Outcome) -> Steps {
    assert!(outcome.lines.is_sorted_by_key(|(line, _)| line.stamp), "output comes in step order");
    let mut steps = Steps::new();
    for (line, text) in &outcome.lines {
        let key = (line.stamp.time, line.stamp.phase, line.stamp.sequence);
        match line.kind {
            LineKind::Printed => steps.entry(key).or_default().0.push(text.clone()),
            LineKind::Emitted => steps
                .entry(key)
                .or_default()
                .1
                .extend(text.lines().map(|line| line.parse().unwrap())),
            _ => {}
        }
    }
    steps
}

/// The first variant is one actor; the others are random.
fn plan(case: &Case, variant: u64, random: &mut StdRng) -> std::sync::Arc<Plan> {
    let (mode, shards) = match variant {
        0 => (PlanMode::Auto, 1),
        _ => (
            [PlanMode::Auto, PlanMode::Rule, PlanMode::Node][variant as usize % 3],
            random.random_range(1..=4),
        ),
    };
    let spec = Spec {
        sources: vec![Source { name: "random.clp".to_owned(), text: case.rules.clone() }],
        emit: case.options.emit.clone(),
        has_input: true,
        mode,
        shards: Some(shards),
        lateness: case.options.lateness,
        until: case.options.until.map_or(Until::LastEvent, Until::Time),
        keep_going: true,
        budget: Budget { firings: 10_000, ..Budget::default() },
    };
    let parallelism = if variant == 0 { 1 } else { 3 };
    Plan::new(&spec, Target { parallelism }).unwrap_or_else(|error| panic!("{error}\n{case}"))
}

/// Gives the number of runs that had shards, and of those with an edge between two matchers.
fn check(seed: u64) -> (u64, u64) {
    let (mut case, mut random) = (generate::case(seed), StdRng::seed_from_u64(seed));
    // An ordered fact that the rules never mention cannot be emitted, and the reader drops it.
    case.options.emit.retain(|name| case.rules.contains(name));
    let whole = plan(&case, 0, &mut random);
    case.input.retain(|record| harness::read_fact(whole.program(), &record.fact).is_some());
    let run = reference::run(&case.rules, &case.input, &case.options);
    // Which step passes a budget may depend on the plan.
    if run.ending == reference::Ending::OverBudget {
        return (0, 0);
    }
    let (mut sharded, mut layered) = (0, 0);
    for variant in 0..PLANS_PER_SEED {
        let plan = plan(&case, variant, &mut random);
        let (spec, outcome) = (plan.spec(), harness::run(&plan, &case.input, random.random()));
        let context =
            || format!("seed {seed}, {:?} with {:?} shards:\n{case}", spec.mode, spec.shards);
        let (mut expected, mut actual) = (expected_steps(&run, &plan), actual_steps(&outcome));
        // One actor must fire in exactly the reference's order.
        if variant > 0 {
            for (printed, emitted) in expected.values_mut().chain(actual.values_mut()) {
                printed.sort();
                emitted.sort_by_key(ToString::to_string);
            }
        }
        for key in expected.keys().chain(actual.keys()) {
            assert_eq!(actual.get(key), expected.get(key), "step {key:?} of {}", context());
        }
        if run.ending == reference::Ending::Halted {
            assert_eq!(outcome.ending, Ending::Halted, "{}", context());
            assert!(run.late.starts_with(&outcome.rejected), "{}", context());
        } else {
            assert_eq!(
                (&outcome.ending, &outcome.rejected),
                (&Ending::Done, &run.late),
                "{}",
                context()
            );
        }
        sharded += u64::from(plan.units().any(|unit| unit.shards > 1));
        layered += u64::from(plan.units().any(|unit| !unit.feeds.is_empty()));
    }
    (sharded, layered)
}

#[test]
fn every_plan_fires_what_the_reference_fires() {
    let seeds = std::env::var("RETE_SEEDS").map_or(DEFAULT_SEEDS, |range| {
        let (from, to) = range.split_once("..").expect("RETE_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    let count = seeds.end - seeds.start;
    let (sharded, layered) =
        seeds.map(check).fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    println!("{count} seeds: {sharded} runs with shards, {layered} with edges between matchers");
    assert!(
        count < 100 || sharded > count && layered > count,
        "too few plans divide their program"
    );
}
