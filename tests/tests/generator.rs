//! Checks that random programs use every form, end, and fire often enough to show a difference.

use rete_tests::generate::{self, Case};
use rete_tests::reference::{self, Ending, Run};

/// How each form starts, with a comma after it.
const FORMS: &str = "(window ,(latest ,(changed ,(not (window ,(not (latest ,(exists (window ,\
    (exists (latest ,s (latest ,?k) (window ,<- (window ,<- (latest ,(exists (aggregate ,\
    (aggregate (by ,(aggregate (?,(tumble ,(hop ,(session ,(count),(count ,(count-distinct ,(sum ,\
    (avg ,(min ?,(max ?,(stddev ,(slope ,(first ,(last ,(collect ,(window-start),(window-end),\
    (for ,(once-per,(throttle ,(on (seq ,(on (and ,(on (or ,(par ,(overlaps ,(during ,(meets ,\
    (equals ,(starts ,(finishes ,(any ,(without ,(plus ,(absent ,(aperiodic ,(aperiodic* ,\
    (periodic ,(periodic* ,(repeat ,(while ,(seq (at ,(within ,(where ,(interval ,\
    (context unrestricted),(context recent),(context chronicle),(context continuous),\
    (context cumulative),(context recent (,(context cumulative (";

fn runs(seeds: impl Iterator<Item = u64>) -> Vec<(Case, Run)> {
    let run = |case: Case| {
        let run = reference::run(&case.rules, &case.input, &case.options);
        (case, run)
    };
    seeds.map(generate::case).map(run).collect()
}

fn percent(runs: &[(Case, Run)], holds: fn(&Run) -> bool) -> usize {
    runs.iter().filter(|(_, run)| holds(run)).count() * 100 / runs.len()
}

fn lines(run: &Run) -> impl Iterator<Item = &str> {
    run.steps.iter().flat_map(|step| &step.printed).flat_map(|text| text.lines())
}

fn assert_lively(runs: &[(Case, Run)]) {
    assert!(percent(runs, |run| run.ending == Ending::Done) >= 88);
    assert!(percent(runs, |run| run.ending == Ending::Done && lines(run).count() >= 10) >= 70);
    assert!(percent(runs, |run| run.ending == Ending::Halted) >= 1);
    assert!(percent(runs, |run| !run.late.is_empty()) >= 5);
    assert!((2..25).contains(&percent(runs, |run| run.steps.iter().any(|step| step.failed))));
    assert!(percent(runs, |run| run.steps.iter().any(|step| !step.emitted.is_empty())) >= 30);
}

#[test]
fn core_programs_mostly_end_and_fire_often() {
    assert_lively(&runs((0..1000).step_by(2)));
}

#[test]
fn every_temporal_form_appears_and_most_rules_with_it_fire() {
    let runs = runs((1..6000).step_by(2));
    // The left side of each rule, and whether it fired in a run that can be compared.
    let mut rules = Vec::new();
    for (case, run) in &runs {
        for rule in case.rules.split("(defrule ").skip(1) {
            let name = rule.split_whitespace().next();
            let fired = lines(run).any(|line| line.split(' ').next() == name);
            let (left, _) = rule.split_once("=>").unwrap();
            rules.push((left, fired && run.ending != Ending::OverBudget));
        }
    }
    let mut scarce = Vec::new();
    for form in FORMS.split(',') {
        let with_form = || rules.iter().filter(|(left, _)| left.contains(form));
        let (written, fired) = (with_form().count(), with_form().filter(|it| it.1).count());
        println!("{form:24} {fired:4} of {written:4} rules fire");
        scarce.extend((written < 10 || fired * 2 <= written).then_some(form));
    }
    assert!(scarce.is_empty(), "seldom written or seldom fired: {scarce:?}");
    assert_lively(&runs);
}

#[test]
fn missing_keys_and_numbers_decide_what_fires() {
    let runs = runs(0..400);
    // A value that no fact has otherwise, in place of nil, joins and compares like any other.
    for (slot, least) in [("(k ", 30), ("(n ", 20)] {
        let differs = |(case, run): &&(Case, Run)| {
            let mut input = case.input.clone();
            for record in &mut input {
                record.fact = record.fact.replace(&format!("{slot}nil)"), &format!("{slot}7)"));
            }
            input != case.input
                && lines(&reference::run(&case.rules, &input, &case.options)).count()
                    != lines(run).count()
        };
        let count = runs.iter().filter(differs).count();
        assert!(count >= least, "nil in `{slot}...)` matters in only {count} programs");
    }
}

#[test]
fn a_seed_names_one_case() {
    assert_eq!(generate::case(7), generate::case(7));
    assert_ne!(generate::case(7), generate::case(8));
}
