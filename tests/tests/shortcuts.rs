//! Guards, kernels, machine code, virtual memories and state by key change no output and no error: random
//! programs give the same with them and without. `RETE_SEEDS=FROM..TO` chooses the seeds.

#[path = "shortcuts/expressions.rs"]
mod expressions;
#[path = "shortcuts/keys.rs"]
mod keys;
#[path = "shortcuts/negations.rs"]
mod negations;
#[path = "shortcuts/ranges.rs"]
mod ranges;
#[path = "shortcuts/rows.rs"]
mod rows;
#[path = "shortcuts/tables.rs"]
mod tables;
#[path = "shortcuts/texts.rs"]
mod texts;

use std::collections::BTreeMap;

use rand::RngExt;
use rand::rngs::StdRng;
use rete_dataflow::{LineKind, Spec};
use rete_tests::inline::{self, error_count, run};

fn pick<'a, T: ?Sized>(random: &mut StdRng, all: &[&'a T]) -> &'a T {
    all[random.random_range(0..all.len())]
}

/// Runs `spec` both ways, and gives how many lines it prints and how many errors it has.
fn compare(spec: &Spec, facts: &[String], seed: u64) -> (usize, usize) {
    let both = [false, true].map(|unindexed| run(&Spec { unindexed, ..spec.clone() }, facts, seed));
    let [fast, plain] = both.each_ref().map(|outcome| {
        let (mut printed, mut errors) = (Vec::new(), BTreeMap::new());
        for (line, text) in &outcome.lines {
            match line.kind {
                LineKind::Error => *errors.entry(line.stamp).or_insert(0) += line.count,
                _ => printed.push((line.stamp, text)),
            }
        }
        (printed, errors, &outcome.ending)
    });
    let first = fast.0.iter().zip(&plain.0).find(|(a, b)| a != b);
    assert!(fast == plain, "seed {seed}: {first:?} differ:\n{}", spec.sources[0].text);
    (inline::texts(&both[0], LineKind::Printed).len(), error_count(&both[0]))
}
