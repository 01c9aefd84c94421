//! The spatial functions, and the indexes of patterns and of joins.

#[path = "space/functions.rs"]
mod functions;
#[path = "space/programs.rs"]
mod programs;
#[path = "space/proposals.rs"]
mod proposals;
#[path = "space/transparency.rs"]
mod transparency;

use rete_rules::{LineKind, Plan, Source, Spec, Target};
use rete_tests::harness::{self, Outcome};
use rete_tests::reference::Record;

fn spec(rules: &str) -> Spec {
    let sources = vec![Source { name: "space.clp".to_owned(), text: rules.to_owned() }];
    Spec { sources, has_input: true, shards: Some(1), ..Spec::default() }
}

fn run(spec: &Spec, facts: &[String], seed: u64) -> Outcome {
    let plan = Plan::new(spec, Target { parallelism: 1 })
        .unwrap_or_else(|error| panic!("{error}\n{}", spec.sources[0].text));
    let record = |fact: &String| Record {
        retract: fact.starts_with('-'),
        fact: fact.trim_start_matches('-').to_owned(),
    };
    harness::run(&plan, &Vec::from_iter(facts.iter().map(record)), seed)
}

fn texts(outcome: &Outcome, kind: LineKind) -> Vec<&str> {
    outcome
        .lines
        .iter()
        .filter(|(line, _)| line.kind == kind)
        .map(|(_, text)| text.trim())
        .collect()
}

fn error_count(outcome: &Outcome) -> usize {
    let errors = outcome.lines.iter().filter(|(line, _)| line.kind == LineKind::Error);
    errors.map(|(line, _)| line.count as usize).sum()
}
