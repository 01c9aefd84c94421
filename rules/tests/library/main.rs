//! The crate as a library, and users' own functions through it.

mod api;
mod calls;
mod faults;
mod refusals;

use rete_rules::{Builder, Fact, Output, Rules};

/// Rules that may name `m.wat`, which holds `fields`.
fn with_module(fields: &str, rules: &str) -> Builder {
    Rules::builder().source("rules.clp", rules).file("m.wat", format!("(module {fields})"))
}

fn compile(builder: Builder) -> Rules {
    builder.compile().unwrap_or_else(|error| panic!("{error}"))
}

fn fact(text: &str) -> Fact {
    text.parse().unwrap()
}

/// All the output for `facts`, each of which is a step.
fn run(builder: Builder, facts: &[&str]) -> Vec<Output> {
    let mut run = compile(builder).start();
    facts.iter().for_each(|text| run.assert(&fact(text)).unwrap());
    run.finish()
}

/// The printed lines, and for each error with a text its first line.
fn lines(output: &[Output]) -> Vec<&str> {
    let all = output.iter().flat_map(|item| match item {
        Output::Printed(text) => text.lines().take(usize::MAX),
        Output::Error { message, .. } => message.as_deref().unwrap_or_default().lines().take(1),
        other => panic!("unexpected {other:?}"),
    });
    all.collect()
}

#[track_caller]
fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "`{words}` is not in:\n{text}");
}
