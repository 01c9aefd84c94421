//! Feeds that want a decision get the output of their own steps, as the reference interpreter gives it.

use std::collections::VecDeque;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::time::SECOND;
use rete_dataflow::{Feed, Plan, PlanMode, Record, Spec, Stage, Target, Until};
use rete_tests::harness::{read_fact, run_feeds};
use rete_tests::reference::{self, StepId};
use rete_tests::trial::Trial;
use rete_tests::{generate, seeds};

/// The case of `seed` without its late events, and what the reference makes of it with no lateness.
fn in_order(seed: u64) -> Option<(Trial, reference::Run)> {
    let mut case = generate::case(seed);
    (case.options.lateness, case.options.until) = (0, None);
    let mut trial = Trial::of(case)?;
    let run =
        |trial: &Trial| reference::run(&trial.case.rules, &trial.case.input, &trial.case.options);
    let first = run(&trial);
    first.late.iter().rev().for_each(|&at| drop(trial.case.input.remove(at)));
    let expected = run(&trial);
    (expected.ending == reference::Ending::Done).then_some((trial, expected))
}

/// The plain facts at the head in one feed, and then requests of a few records each.
fn requests(trial: &Trial, rng: &mut StdRng) -> VecDeque<Feed> {
    let program = trial.whole.program();
    let mut feeds =
        VecDeque::from([Feed { stage: Stage::Load, source: Some(0), ..Feed::default() }]);
    for (record, line) in trial.case.input.iter().zip(0..) {
        let (template, row) = read_fact(program, &record.fact).unwrap();
        let streams = record.retract || program.template(template).timing.is_some();
        if if feeds.len() == 1 { streams } else { rng.random_bool(0.6) } {
            let (source, arrived) = (Some(feeds.len() as u64), 1_000_000 * SECOND);
            feeds.push_back(Feed {
                stage: Stage::End,
                source,
                arrived,
                wants_decision: true,
                ..Feed::default()
            });
        }
        let (feed, len) = (feeds.back_mut().unwrap(), row.len() as u32);
        feed.records.push(Record { template, len, retract: record.retract, source: 0, line });
        feed.values.extend(row);
    }
    feeds
}

#[test]
fn each_request_of_a_random_program_gets_what_its_steps_print_and_emit() {
    let mut items = 0;
    for seed in seeds(0..400) {
        let Some((trial, expected)) = in_order(seed) else { continue };
        let mut rng = StdRng::seed_from_u64(seed);
        let mode = [PlanMode::Auto, PlanMode::Rule, PlanMode::Node][rng.random_range(0..3)];
        // No request waits for this lateness.
        let (lateness, until, shards) =
            (60 * SECOND, Until::LastEvent, Some(rng.random_range(1..4)));
        let spec =
            Spec { deployed: true, lateness, until, mode, shards, ..trial.whole.spec().clone() };
        let plan = Plan::new(&spec, Target { parallelism: 3 }).unwrap();
        let feeds = requests(&trial, &mut rng);
        let sizes = Vec::from_iter(feeds.iter().skip(1).map(|feed| feed.records.len()));
        let outcome = run_feeds(&plan, feeds, rng);
        assert_eq!(outcome.decisions.len(), sizes.len(), "seed {seed}\n{}", trial.case);

        let mut first = 1;
        for (decision, size) in outcome.decisions.iter().zip(sizes) {
            let own = first..first + size;
            let is_own = |step: &&reference::Step| matches!(step.id, StepId::Input { number, .. } if own.contains(&number));
            let steps = || expected.steps.iter().filter(is_own);
            let printed =
                Vec::from_iter(steps().flat_map(|it| &it.printed).filter(|it| !it.is_empty()));
            let texts = Vec::from_iter(decision.items.iter().filter(|it| !it.1).map(|it| &it.2));
            let emitted = steps().map(|it| it.emitted.len()).sum::<usize>();
            assert_eq!(
                (&texts, decision.items.len() - texts.len()),
                (&printed, emitted),
                "seed {seed}, steps {own:?}\n{}",
                trial.case
            );
            (first, items) = (own.end, items + decision.items.len());
        }
        assert!(
            outcome.decisions.iter().flat_map(|it| &it.items).is_sorted_by(|a, b| a.0 < b.0),
            "seed {seed}"
        );
    }
    assert!(items > 2000, "{items}");
}
