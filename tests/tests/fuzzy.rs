//! Fuzzy models against FuzzyLite, and their streams against brute force.

#[path = "fuzzy/errors.rs"]
mod errors;
#[path = "fuzzy/inference.rs"]
mod inference;
#[path = "fuzzy/models.rs"]
mod models;
#[path = "fuzzy/streams.rs"]
mod streams;

use rete_dataflow::{LineKind, Plan, Source, Spec, Target};
use rete_tests::harness;
use rete_tests::reference::Record;

fn source(name: &str, text: &str) -> Source {
    Source { name: name.to_owned(), text: text.to_owned() }
}

fn spec(rules: &str, models: &[Source]) -> Spec {
    let (sources, models) = (vec![source("rules.clp", rules)], models.to_vec());
    Spec { sources, models, has_input: true, shards: Some(1), ..Spec::default() }
}

/// The lines that it prints, errors too.
fn run(spec: &Spec, facts: &[String], seed: u64) -> Vec<String> {
    let plan = Plan::new(spec, Target { parallelism: 1 }).unwrap_or_else(|error| panic!("{error}"));
    let records = facts.iter().map(|fact| Record { retract: false, fact: fact.clone() });
    let outcome = harness::run(&plan, &Vec::from_iter(records), seed);
    let shown = outcome.lines.iter().filter(|(line, _)| line.kind != LineKind::Emitted);
    shown.map(|(_, text)| text.trim_end().to_owned()).collect()
}

/// The numbers of a line; NaN for `nil`.
fn numbers(line: &str) -> Vec<f64> {
    let number =
        |word: &str| word.replace("nil", "nan").parse().unwrap_or_else(|_| panic!("{line}"));
    line.split_whitespace().map(number).collect()
}

fn agree(a: &[f64], b: &[f64], tolerance: f64) -> bool {
    let is_near =
        |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance || !a.is_finite() && !b.is_finite();
    a.len() == b.len() && a.iter().zip(b).all(is_near)
}
