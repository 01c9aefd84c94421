//! The indexes change no firing. `RETE_SEEDS=FROM..TO` chooses the seeds.

use rete_dataflow::{LineKind, PlanMode, Spec};
use rete_tests::harness::Outcome;

use super::programs::Generator;
use super::{error_count, run, spec};

/// What each step printed.
fn printed(outcome: &Outcome) -> Vec<String> {
    let lines = outcome.lines.iter().filter(|(line, _)| line.kind == LineKind::Printed);
    lines.map(|(line, text)| format!("{:?} {text}", line.stamp)).collect()
}

#[test]
fn random_programs_fire_alike_with_and_without_indexes() {
    let (mut firings, mut errors_spared, seeds) = (0, 0, rete_tests::seeds(0..200));
    for seed in seeds.clone() {
        let mut generator = Generator::new(seed);
        let (rules, facts) = (generator.rules(), generator.facts());
        let whole = spec(&rules);
        let expected = run(&Spec { unindexed: true, ..whole.clone() }, &facts, seed);
        let mode = [PlanMode::Auto, PlanMode::Rule, PlanMode::Node][seed as usize % 3];
        let divided = Spec { mode, shards: Some(1 + seed as u32 % 2), ..whole.clone() };
        let outcome = run(&whole, &facts, seed);
        for outcome in [&outcome, &run(&divided, &facts, seed)] {
            let [found, wanted] = [outcome, &expected].map(printed);
            let odd = wanted.iter().zip(&found).find(|(wanted, found)| wanted != found);
            assert!(found == wanted, "seed {seed}, at {odd:?}\n{rules}{}", facts.join("\n"));
        }
        // A replay must repeat the errors too, wherever its actors were saved and restored.
        let [errors, again, all] =
            [&outcome, &run(&whole, &facts, !seed), &expected].map(error_count);
        assert!(errors == again, "seed {seed}: the errors differ between two runs");
        firings += printed(&outcome).len();
        errors_spared += usize::from(errors < all);
    }
    let count = seeds.count();
    assert!(
        firings > 100 * count && errors_spared >= count / 2,
        "the seeds are too tame: {firings} {errors_spared}"
    );
}
