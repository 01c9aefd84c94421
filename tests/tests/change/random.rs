//! Random programs are changed in mid-input. `RETE_SEEDS=FROM..TO` chooses the seeds.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::time::Stamp;
use rete_dataflow::{
    Ending, Feed, Idle, LineKind, Plan, PlanMode, Spec, Stage, Target, TemplateKind,
};
use rete_tests::generate::{self, Case};
use rete_tests::harness::{Outcome, read_fact};
use rete_tests::trial::Trial;

use crate::host::{self, Host};

pub fn trials() -> impl Iterator<Item = (u64, Trial, StdRng)> {
    let seeds = std::env::var("RETE_SEEDS").map_or(100..160, |range| {
        let (from, to) = range.split_once("..").expect("RETE_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    let trials =
        seeds.filter_map(|seed| Some((seed, Trial::new(seed)?, StdRng::seed_from_u64(seed))));
    // Only an event starts the clock of a deployed program.
    trials.filter(|(_, trial, _)| times(trial).any(|time| time.is_some()))
}

fn spec(rules: &str) -> Spec {
    let mut spec = host::spec(rules);
    spec.read_modules(generate::read_module).unwrap();
    spec
}

/// For each record, its time if it is an event that enters.
fn times(trial: &Trial) -> impl Iterator<Item = Option<i64>> {
    trial.case.input.iter().map(|record| {
        let (id, row) = read_fact(trial.whole.program(), &record.fact)?;
        let template = trial.whole.program().template(id);
        template.time_of(&template.timing.filter(|_| !record.retract)?, &row).ok()
    })
}

/// How many records belong to the first step.
fn loaded(trial: &Trial) -> usize {
    let records = trial.case.input.iter().zip(times(trial));
    records.take_while(|(record, time)| !record.retract && time.is_none()).count()
}

pub fn places<const N: usize>(trial: &Trial, random: &mut StdRng) -> [usize; N] {
    let mut places = [0; N].map(|_| random.random_range(loaded(trial)..=trial.case.input.len()));
    places.sort_unstable();
    places
}

/// Starts with the rules `first`, and changes them before the given records, each time under a
/// random plan. A last change takes away the lateness, so that all input is matched.
fn run(trial: &Trial, first: &str, changes: &[(usize, &str)], random: &mut StdRng) -> Outcome {
    run_with(trial, first, changes, random, |_| {})
}

/// Like [`run`], and calls `at_rest` halfway to each change.
pub fn run_with(
    trial: &Trial,
    first: &str,
    changes: &[(usize, &str)],
    random: &mut StdRng,
    at_rest: impl FnMut(&mut Host),
) -> Outcome {
    run_keeping(trial, (first, false), changes, random, at_rest)
}

/// Like [`run_with`], and may keep the history up to the first change.
pub fn run_keeping(
    trial: &Trial,
    (first, keeps_history): (&str, bool),
    changes: &[(usize, &str)],
    random: &mut StdRng,
    mut at_rest: impl FnMut(&mut Host),
) -> Outcome {
    let Case { input, options, .. } = &trial.case;
    let mut plan = |rules: &str, lateness| {
        let mode = [PlanMode::Auto, PlanMode::Rule, PlanMode::Node][random.random_range(0..3)];
        let spec = Spec { emit: options.emit.clone(), lateness, ..spec(rules) };
        host::plan(&spec, (mode, random.random_range(1..=4)))
    };
    let feed = |host: &Host, from: usize, to: usize| {
        let records = input[from..to].iter().map(|record| (record.retract, record.fact.as_str()));
        host::feed(&host.plan, from, records)
    };
    let (mut host, mut fed) = (Host::new(plan(first, options.lateness)), loaded(trial));
    if keeps_history {
        host.start_history();
    }
    host.send(Feed { stage: Stage::Load, ..feed(&host, 0, fed) });
    let last = (input.len(), changes.last().map_or(first, |(_, rules)| rules), 0);
    for (at, rules, lateness) in
        changes.iter().map(|&(at, rules)| (at, rules, options.lateness)).chain([last])
    {
        let middle = fed.midpoint(at);
        host.send(feed(&host, fed, middle));
        if host.ending.is_none() {
            at_rest(&mut host);
        }
        host.send(feed(&host, middle, at));
        fed = at;
        if host.ending.is_none() {
            host.change(plan(rules, lateness));
        }
    }
    if let Some(greatest) = times(trial).flatten().max() {
        let until = options.until.unwrap_or(greatest).max(greatest);
        // `absent` decides only once the clock has passed its instant.
        let idle = Some(Idle { nanos: until + 1 - greatest, feed: host.feeds });
        host.send(Feed { stage: Stage::Stream, idle, ..Feed::default() });
    }
    let rejected = host.rejects.iter().map(|reject| reject.line as usize).collect();
    Outcome {
        lines: host.lines,
        rejected,
        ending: host.ending.unwrap_or(Ending::Done),
        ..Outcome::default()
    }
}

/// Takes the printed and emitted lines that start with `prefix`, in an order that no plan changes.
pub fn take_lines(outcome: &mut Outcome, prefix: &str) -> Vec<(Stamp, String)> {
    let taken = outcome.lines.extract_if(.., |(line, text)| {
        matches!(line.kind, LineKind::Printed | LineKind::Emitted) && text.starts_with(prefix)
    });
    let mut lines = Vec::new();
    for (line, text) in taken {
        lines.extend(text.lines().map(|text| (line.stamp.step(), text.to_owned())));
    }
    lines.sort();
    lines
}

/// The program with a copy of one of its rules in front, which only prints. A copy moves no other
/// rule to another layer.
pub fn with_extra_rule(rules: &str, random: &mut StdRng) -> String {
    let all: Vec<_> = rules.split("(defrule r").skip(1).collect();
    let (number, rule) = all[random.random_range(0..all.len())].split_once('\n').unwrap();
    let (printing, _) = rule.split_once(" crlf)").unwrap();
    let printing = printing.replace(&format!("\"r{number}\""), "\"extra\"");
    format!("(defrule extra\n{printing} crlf))\n{rules}")
}

pub fn extra_rule_joins_a_layer(rules: &str) -> bool {
    let plan = host::plan(&spec(rules), host::DIVISIONS[0]);
    let written = plan.program().rules.iter().filter(|rule| rule.actions.is_some());
    let (extra, others): (Vec<_>, Vec<_>) = written.partition(|rule| rule.name == "extra");
    extra.iter().any(|rule| others.iter().any(|other| other.layer == rule.layer))
}

/// The program with about two thirds of its rules. It still mentions every ordered fact.
fn with_some_rules(trial: &Trial, random: &mut StdRng) -> String {
    let (program, mut pieces) = (trial.whole.program(), trial.case.rules.split("(defrule "));
    let mut text = pieces.next().unwrap().to_owned();
    text.extend(pieces.filter(|_| random.random_bool(0.66)).flat_map(|rule| ["(defrule ", rule]));
    for name in program.template_names() {
        if program.template(program.template_id(name).unwrap()).kind == TemplateKind::Ordered {
            text += &format!("(deffunction mention-{name} () (assert ({name})))\n");
        }
    }
    text
}

#[test]
fn any_rules_may_come_and_go_with_the_same_result_under_all_plans() {
    for (seed, trial, mut random) in trials() {
        let versions = [(); 4].map(|()| with_some_rules(&trial, &mut random));
        let places = places::<3>(&trial, &mut random);
        let changes: Vec<_> = places.into_iter().zip(versions[1..].iter().map(|v| &**v)).collect();
        let mut outcomes = [(); 3].map(|()| run(&trial, &versions[0], &changes, &mut random));
        if outcomes.iter().all(|outcome| !matches!(outcome.ending, Ending::Overrun(_))) {
            let [first, others @ ..] = outcomes.each_mut().map(|outcome| take_lines(outcome, ""));
            for other in others {
                assert_eq!(
                    first,
                    other,
                    "seed {seed}, at {places:?}\n{}\n{}",
                    versions.join("; then\n"),
                    trial.case
                );
            }
        }
    }
}

#[test]
fn the_same_rules_under_other_plans_fire_what_the_reference_fires() {
    for (seed, trial, mut random) in trials() {
        let changes = places::<3>(&trial, &mut random).map(|at| (at, trial.case.rules.as_str()));
        let outcome = run(&trial, &trial.case.rules, &changes, &mut random);
        if let Err(difference) = trial.judge(&outcome) {
            panic!("seed {seed}: {difference}\n{}", trial.case);
        }
    }
}

#[test]
fn a_rule_that_comes_and_goes_fires_alike_under_all_plans_and_disturbs_no_other() {
    let (mut count, mut fired) = (0, 0);
    for (seed, trial, mut random) in trials() {
        let (plain, [added, again, dropped]) =
            (trial.case.rules.as_str(), places(&trial, &mut random));
        let extended = &*with_extra_rule(plain, &mut random);
        // A layer that gains or loses a rule forgets which of its facts are newer.
        let may_disturb = extra_rule_joins_a_layer(extended);
        let mut check = |first, changes: &[_]| {
            let mut outcome = run(&trial, first, changes, &mut random);
            let extra = take_lines(&mut outcome, "extra");
            if !may_disturb && let Err(difference) = trial.judge(&outcome) {
                panic!("seed {seed}: {difference}\n{extended}\n{}", trial.case);
            }
            extra
        };
        check(extended, &[(dropped, plain)]);
        let once = check(plain, &[(added, extended), (dropped, plain)]);
        for _ in 0..2 {
            let twice = check(plain, &[(added, extended), (again, extended), (dropped, plain)]);
            assert_eq!(
                once, twice,
                "seed {seed}, at {added} and {again}\n{extended}\n{}",
                trial.case
            );
        }
        (count, fired) = (count + 1, fired + usize::from(!once.is_empty()));
    }
    assert!(count < 30 || 3 * fired > count, "the new rule fired in only {fired} of {count} runs");
}

/// The program with other words in what its rules print.
fn with_edits(rules: &str, has_past: impl Fn(&str) -> bool) -> String {
    let mut pieces = rules.split("(defrule ");
    let mut text = pieces.next().unwrap().to_owned();
    for rule in pieces {
        let name = rule.split_whitespace().next().unwrap();
        text += "(defrule ";
        text += &match has_past(name) {
            true => rule.replace(
                &format!("(printout t \"{name}\""),
                &format!("(printout t \"was-{name}\""),
            ),
            false => rule.to_owned(),
        };
    }
    text
}

#[test]
fn edited_rules_go_on_like_those_that_were_never_different() {
    let (mut count, mut edited) = (0, 0);
    for (seed, trial, mut random) in trials() {
        let (program, rules) = (trial.whole.program(), trial.case.rules.as_str());
        let reads_events = |name: &str| {
            let patterns = program
                .rules
                .iter()
                .filter(|rule| rule.name == name)
                .flat_map(|rule| rule.patterns());
            patterns.into_iter().any(|it| program.template(it.template).timing.is_some())
        };
        let (other, [a, b, c]) = (&*with_edits(rules, reads_events), places(&trial, &mut random));
        let mut outcome = run(&trial, other, &[(a, rules), (b, other), (c, rules)], &mut random);
        for (_, text) in outcome.lines.iter_mut().filter(|(_, text)| text.contains("was-")) {
            (*text, edited) = (text.replace("was-", ""), edited + 1);
        }
        if let Err(difference) = trial.judge(&outcome) {
            panic!("seed {seed}: {difference}\n{}", trial.case);
        }
        count += 1;
    }
    assert!(count < 30 || edited > count, "only {edited} lines of edited rules in {count} runs");
}

#[test]
fn tests_that_call_random_are_not_run_again() {
    for (seed, trial, mut random) in trials() {
        let rules = &*trial.case.rules.replace("&:(", "&:(> (random 0 3) 0)&:(");
        if rules == trial.case.rules || Plan::new(&spec(rules), Target { parallelism: 1 }).is_err()
        {
            continue;
        }
        let mut undisturbed = run(&trial, rules, &[], &mut random);
        if !matches!(undisturbed.ending, Ending::Overrun(_)) {
            let changes = places::<3>(&trial, &mut random).map(|at| (at, rules));
            let changed = take_lines(&mut run(&trial, rules, &changes, &mut random), "");
            assert_eq!(
                changed,
                take_lines(&mut undisturbed, ""),
                "seed {seed}\n{rules}\n{}",
                trial.case
            );
        }
    }
}
