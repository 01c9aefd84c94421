//! The `rete-rules` library against the `rete` command.

use std::time::Duration;

use rete_dataflow::syntax;
use rete_dataflow::time::parse_duration;
use rete_rules::{Fact, InputError, Output, Rules};
use rete_tests::cases::{self, Case};
use rete_tests::command::Project;

use crate::classics;

fn printed(output: &[Output]) -> String {
    let texts = output.iter().map(|it| if let Output::Printed(text) = it { &**text } else { "" });
    texts.collect()
}

/// None if the case needs the wall time, or an option or a date that only the command can read.
fn run(case: &Case) -> Option<Vec<Output>> {
    if case.name.contains("wall time") {
        return None;
    }
    let (mut builder, mut until) = (Rules::builder().source("rules.clp", &case.rules), None);
    match Vec::from_iter(case.args.iter().map(String::as_str))[..] {
        [] => {}
        ["--until", "end"] => builder = builder.until_end(),
        ["--until", time] => until = Some(time.parse().unwrap()),
        ["--lateness", time] => {
            builder = builder.lateness(Duration::from_nanos(parse_duration(time).unwrap() as u64));
        }
        _ => return None,
    }
    let text = case.facts.as_deref().unwrap_or_default();
    let facts = syntax::read(text, 0).0.into_iter().map(|form| {
        text[form.span.start as usize..form.span.end as usize].parse::<Fact>().unwrap()
    });
    let started = builder.compile().unwrap().start_with(facts);
    let mut run = started.inspect_err(|why| println!("{}: {why}", case.name)).ok()?;
    let advanced = until.map_or(Ok(()), |time| run.advance_to(time));
    assert!(matches!(advanced, Ok(()) | Err(InputError::Ended)));
    Some(run.finish())
}

#[test]
fn the_cases_give_the_text_and_the_errors_of_the_command() {
    let files = ["core", "edges", "events", "operators", "space", "fuzzy"];
    let (mut compared, mut left_out) = (0, Vec::new());
    for case in files.into_iter().flat_map(cases::load).filter(|case| case.status == 0) {
        let Some(output) = run(&case) else {
            left_out.push(case.name);
            continue;
        };
        let project = Project::new(&case.rules).with("in.fct", case.facts.unwrap_or_default());
        let done = project.run(&format!("--threads 1 --input in.fct {}", case.args.join(" ")));
        assert_eq!(printed(&output), done.stdout, "{}", case.name);
        let errors = Vec::from_iter(output.iter().filter_map(|item| match item {
            Output::Error { message, .. } => message.as_deref(),
            _ => None,
        }));
        assert_eq!(done.assert(0, &errors).stderr.matches("error: in rule").count(), errors.len());
        compared += 1;
    }
    println!("compared {compared}, and left out {left_out:?}");
    assert!(compared > 100 && left_out.len() < 8);
}

#[test]
fn classic_programs_print_what_clips_prints() {
    for (program, expected) in classics() {
        let rules = Rules::compile(&std::fs::read_to_string(&program).unwrap()).unwrap();
        assert_eq!(printed(&rules.start().finish()), expected, "{}", program.display());
    }
}
