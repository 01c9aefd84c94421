//! Checks that random programs use every form, end, and fire often enough to show a difference.

use rete_dataflow::PlanMode;
use rete_tests::generate::{self, Case};
use rete_tests::reference::{self, Ending, Run};
use rete_tests::trial::Trial;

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

/// The same for what the left side of any program may have.
const TESTS: &str = "(blend ,(fits ,(descend ,(tally ,(drain ,(total ,(near ,(wasm-mix ,\
    (wasm-share ,(wasm-odd ,(wasm-half ,(wasm-sum ,(wasm-count ,(random ,(distance ,(geo-distance ,\
    (in-polygon ,POLYGON,(abs (- ?t,(< (- ?t,(> ?t,(and (> ?t,(score ?";

/// And for right sides.
const ACTIONS: &str = "(tell ,(descend ,(tally ,(drain ,(wasm-mix ,(wasm-count ,(random ,(gensym)";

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

/// The two sides of each rule, and whether it fired in a run that can be compared.
fn rules(runs: &[(Case, Run)]) -> Vec<([&str; 2], bool)> {
    let mut rules = Vec::new();
    for (case, run) in runs {
        for rule in case.rules.split("(defrule ").skip(1) {
            let name = rule.split_whitespace().next();
            let fired = lines(run).any(|line| line.split(' ').next() == name);
            rules.push((
                rule.split_once("=>").unwrap().into(),
                fired && run.ending != Ending::OverBudget,
            ));
        }
    }
    rules
}

/// Each form must be on this side of ten rules, and more than so many in a hundred of those fire.
fn assert_common(rules: &[([&str; 2], bool)], side: usize, forms: &str, percent: usize) {
    let mut scarce = Vec::new();
    for form in forms.split(',') {
        let with_form = || rules.iter().filter(|(sides, _)| sides[side].contains(form));
        let (written, fired) = (with_form().count(), with_form().filter(|it| it.1).count());
        println!("{form:24} {fired:4} of {written:4} rules fire");
        scarce.extend((written < 10 || fired * 100 <= written * percent).then_some(form));
    }
    assert!(scarce.is_empty(), "seldom written or seldom fired: {scarce:?}");
}

#[test]
fn every_temporal_form_appears_and_most_rules_with_it_fire() {
    let runs = runs((1..6000).step_by(2));
    assert_common(&rules(&runs), 0, FORMS, 50);
    assert_lively(&runs);
}

#[test]
fn functions_space_fuzzy_rules_and_inequalities_appear_and_fire() {
    let runs = runs(0..800);
    let mut rules = rules(&runs);
    assert_common(&rules, 0, TESTS, 25);
    assert_common(&rules, 1, ACTIONS, 25);

    // Each condition has a line of its own.
    for ([left, _], _) in &mut rules {
        *left = left.lines().rfind(|it| it.starts_with("  (not (and ")).unwrap_or_default();
    }
    assert_common(&rules, 0, "(test (> ?t,(- ?t,distance ", 25);
}

#[test]
fn text_addresses_calendars_ranks_and_queries_appear_and_fire() {
    let runs = runs((0..6600).filter(|seed| seed / 2 % 3 == 2));
    let rules = rules(&runs);
    let tests = "(regex-match ,(wildcard-match ,(starts-with ,(ends-with ,(contains ,-ignore-case ,(in-cidr ,(hour ,\
        (weekday ,(month ,(zone ,(offset ,1w ,1mo ,(keep-empty),(median ,(percentile ,(top ,(arg-min ,(arg-max ,(ewma ,\
        (while (<= (max ";
    assert_common(&rules, 0, tests, 25);
    let actions = "(regex-captures ,(regex-replace ,(split ,(trim ,(format-time ,(parse-time ,(year ,(day ,\
        (any-factp ,(find-all-facts ,(do-for-all-facts ";
    assert_common(&rules, 1, actions, 25);
}

#[test]
fn distances_and_polygons_are_joined_through_the_spatial_index() {
    let is_spatial = |seed: &u64| generate::case(*seed).rules.contains("(slot lat)");
    let is_indexed = |trial: &Trial| {
        let plan = trial.plan(PlanMode::Auto, 1);
        plan.units().flat_map(|unit| unit.nodes).any(|it| format!("{it:?}").contains("by distance"))
    };
    let indexed = (0..200).filter(is_spatial).filter_map(Trial::new).filter(is_indexed).count();
    assert!(indexed >= 15, "only {indexed} programs have such a join");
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
