//! Checks the reference interpreter itself.

use rete_tests::cases;
use rete_tests::reference::{self, Ending, Options, Record, Run, SECOND, StepId};

const EVENT: &str = "(deftemplate E (declare (time at) (expires 5s)) (slot at) (slot k))";

fn run(rules: &str, facts: &str) -> Run {
    reference::run(rules, &reference::records(facts), &Options::default())
}

fn output(run: &Run) -> String {
    run.steps.iter().flat_map(|step| &step.printed).map(String::as_str).collect()
}

fn options(args: &[String]) -> Options {
    let mut options = Options::default();
    let mut args = args.iter();
    while let Some(flag) = args.next() {
        match flag.as_str() {
            "--sort" => options.lateness = i64::MAX / 2,
            "--lateness" => options.lateness = reference::duration(args.next().unwrap()),
            "--until" => {
                let time = args.next().unwrap();
                options.until = Some(reference::duration(if time == "end" { "1d" } else { time }));
            }
            _ => panic!("{flag} is unknown"),
        }
    }
    options
}

#[test]
fn the_core_cases_pass() {
    pass_cases("core", 20);
}

#[test]
fn the_event_cases_pass() {
    pass_cases("events", 15);
}

#[test]
fn the_operator_cases_pass() {
    pass_cases("operators", 50);
}

#[test]
fn the_order_cases_pass() {
    pass_cases("order", 5);
}

fn pass_cases(file: &str, at_least: usize) {
    // An error that names the source file is a refusal, which is no part of the reference.
    let refused = |case: &cases::Case| case.stderr.iter().any(|word| word == "rules.clp");
    let cases: Vec<_> = cases::load(file).into_iter().filter(|case| !refused(case)).collect();
    assert!(cases.len() >= at_least);
    for case in cases {
        let input = reference::records(case.facts.as_deref().unwrap_or_default());
        let run = reference::run(&case.rules, &input, &options(&case.args));
        assert_eq!(case.output_fault(&output(&run)), None, "{}", case.name);
        let stopped = run.ending == Ending::OverBudget || !run.late.is_empty();
        let failed = run.steps.iter().any(|step| step.failed);
        assert_eq!(i32::from(stopped || failed), case.status, "{}", case.name);
    }
}

#[test]
fn steps_go_by_time_and_other_records_stay_behind_their_event() {
    let mut input =
        reference::records("(a) (a) (b) (E (at 10)) (E (at 8)) (c) (E (at 7)) (E (at 15))");
    input[1].retract = true;
    let emit = vec!["E".into(), "c".into()];
    let options = Options { lateness: 2 * SECOND, until: Some(20 * SECOND), emit, budget: 1 };
    let run = reference::run(EVENT, &input, &options);
    let input =
        |number, time: Option<i64>| StepId::Input { number, time: time.map(|time| time * SECOND) };
    let expiry = |time: i64| StepId::Expiry { time: time * SECOND };
    let steps: Vec<_> = run.steps.iter().map(|step| (step.id, step.emitted.concat())).collect();
    let expected = [
        (StepId::First, ""),
        (input(1, None), ""),
        (input(2, None), ""),
        (input(3, Some(8)), "(E (at 8) (k nil))"),
        (input(4, Some(8)), "(c)"),
        (input(5, Some(10)), "(E (at 10) (k nil))"),
        (expiry(13), ""),
        (expiry(15), ""),
        (input(6, Some(15)), "(E (at 15) (k nil))"),
        (expiry(20), ""),
    ];
    assert_eq!(steps, expected.map(|(id, emitted)| (id, emitted.to_string())));
    assert_eq!(run.late, [6]);
}

#[test]
fn ties_go_by_value_then_by_the_shortest_segment() {
    let values = run(
        "(defrule r (v $?x) => (printout t ?x))",
        "(v \"a\") (v a) (v 1.0 0) (v 1 2) (v 1) (v 0.5)",
    );
    assert_eq!(output(&values), "(0.5)(1)(1 2)(1.0 0)(a)(\"a\")");
    let segments = run("(defrule r (v $? ?x $?) => (printout t ?x))", "(v c a b)");
    assert_eq!(output(&segments), "cab");
}

#[test]
fn lower_layers_fire_first_and_only_a_cycle_goes_depth_first() {
    let rules = "(defrule show (n ?n) => (printout t s ?n))
        (defrule seed (go ?n) => (printout t g ?n) (assert (n ?n)))";
    assert_eq!(output(&run(rules, "(go 2) (go 1)")), "g1g2s1s2");
    let cycle = "(defrule up (n ?n&~3&~7) => (printout t ?n) (assert (n (+ ?n 1))))";
    assert_eq!(output(&run(cycle, "(n 5) (n 1)")), "1256");
}

#[test]
fn an_event_past_its_expiry_leaves_in_an_extra_round() {
    let rules = "(defrule echo (E (at ?t) (k 1)) => (assert (E (at (- ?t 9)) (k 2))))
        (defrule seen (E (k 2)) => (printout t seen-))
        (defrule gone (E (k 1)) (not (E (k 2))) => (printout t gone))";
    let run = run(&format!("{EVENT}{rules}"), "(E (at 10) (k 1))");
    assert_eq!(run.steps.len(), 2);
    assert_eq!(run.steps[1].printed, ["", "seen-", "gone"]);
}

#[test]
fn halt_stops_every_layer_at_once() {
    let rules = "(defrule stop (n ?n) => (halt) (printout t h ?n))
        (defrule other (n ?n) => (printout t o ?n))";
    let run = run(&format!("{EVENT}{rules}"), "(n 1) (n 2) (E (at 1)) (n 3)");
    assert_eq!((output(&run).as_str(), run.ending), ("h1", Ending::Halted));
}

#[test]
fn logical_support_goes_to_the_newest_of_equal_events() {
    let rules = "(defrule support (logical (s ?)) => (assert (E (at 1))))
        (defrule drop (go) ?first <- (s 1) => (retract ?first))
        (defrule count (aggregate (?n (count)) (E)) => (printout t ?n))";
    let run = run(&format!("{EVENT}{rules}"), "(s 1) (E (at 1)) (s 2) (go)");
    assert_eq!(output(&run), "121");
}

#[test]
fn a_retraction_removes_one_of_two_equal_events() {
    let mut input = reference::records("(E (at 1)) (E (at 1))");
    input.extend(vec![Record { retract: true, fact: "(E (at 1))".into() }; 2]);
    let rules = format!("{EVENT}(defrule none (not (E)) =>)");
    let run = reference::run(&rules, &input, &Options::default());
    let firings: Vec<_> = run.steps.iter().map(|step| step.printed.len()).collect();
    assert_eq!(firings, [1, 0, 0, 0, 1]);
}

#[test]
fn a_run_of_too_much_work_is_over_budget_although_nothing_fires() {
    let facts: String = (0..60).map(|n| format!("(n {n})")).collect();
    let run = run("(defrule r (n ?) (n ?) (n ?) (n ?) (n ?) (never) =>)", &facts);
    assert_eq!(run.ending, Ending::OverBudget);
}
