//! Runs rules and facts that a test has written out.

use rete_dataflow::{LineKind, Plan, Source, Spec, Target};

use crate::harness::{self, Outcome};
use crate::reference::Record;

/// The spec of `rules` in a single shard.
pub fn spec(rules: &str) -> Spec {
    let sources = vec![Source { name: "rules.clp".to_owned(), text: rules.to_owned() }];
    Spec { sources, has_input: true, shards: Some(1), ..Spec::default() }
}

/// Runs `spec` on `facts` in CLIPS text, of which those after a `-` are retracted.
///
/// # Panics
/// If the rules do not compile.
pub fn run(spec: &Spec, facts: &[String], seed: u64) -> Outcome {
    let plan = Plan::new(spec, Target { parallelism: 1 })
        .unwrap_or_else(|error| panic!("{error}\n{}", spec.sources[0].text));
    let record = |fact: &String| Record {
        retract: fact.starts_with('-'),
        fact: fact.trim_start_matches('-').to_owned(),
    };
    harness::run(&plan, &Vec::from_iter(facts.iter().map(record)), seed)
}

/// The output of one kind.
pub fn texts(outcome: &Outcome, kind: LineKind) -> Vec<&str> {
    outcome
        .lines
        .iter()
        .filter(|(line, _)| line.kind == kind)
        .map(|(_, text)| text.trim())
        .collect()
}

/// How many tests and actions have failed.
pub fn error_count(outcome: &Outcome) -> usize {
    let errors = outcome.lines.iter().filter(|(line, _)| line.kind == LineKind::Error);
    errors.map(|(line, _)| line.count as usize).sum()
}
