//! Runs of the library that are saved, restored, changed and asked about.

use std::time::Duration;

use rete_rules::{Fact, Losses, Output, Rules, Run, StateError};
use rete_tests::trial::Trial;
use rete_tests::{generate, seeds};

const SUMS: &str = "
(deftemplate Pay (declare (time at) (expires 1h)) (slot at (type INTEGER)) (slot card) (slot cents))
(deftemplate Known (slot card))
(defrule spent (aggregate (by ?card) (?sum (sum ?cents)) (window 10s (Pay (card ?card) (cents ?cents))))
  (test (> ?sum 100)) => (println ?card \" \" ?sum))
(defrule known (Known (card ?card)) (Pay (card ?card) (cents 1)) => (println \"known\"))";

fn pay(run: &mut Run, at: i64, cents: i64) -> Vec<Output> {
    run.assert(&Fact::new("Pay").with("at", at).with("card", 7).with("cents", cents)).unwrap();
    run.poll().into_iter().collect()
}

fn printed(text: &str) -> Vec<Output> {
    vec![Output::Printed(format!("{text}\n"))]
}

#[test]
fn a_random_program_gives_the_same_however_often_it_is_saved_and_restored() {
    let mut compared = 0;
    for seed in seeds(0..150) {
        let Some(Trial { case, .. }) = Trial::new(seed) else { continue };
        let builder = Rules::builder().source("random.clp", &case.rules);
        let builder = case.options.emit.iter().fold(builder, |it, name| it.emit(name));
        let lateness = Duration::from_nanos(case.options.lateness as u64);
        let rules = builder.lateness(lateness).compile_with(generate::read_module).unwrap();
        let output = |every: usize| {
            let mut run = rules.start();
            for (at, record) in case.input.iter().enumerate() {
                let fact = record.fact.parse().unwrap();
                _ = if record.retract { run.retract(&fact) } else { run.assert(&fact) };
                if at % every == every - 1 {
                    run = rules.restore(&run.save()).unwrap();
                }
            }
            let is_shown = |it: &Output| matches!(it, Output::Printed(_) | Output::Emitted(_));
            Vec::from_iter(run.finish().into_iter().filter(is_shown))
        };
        let expected = output(usize::MAX);
        assert_eq!(output(1 + seed as usize % 5), expected, "seed {seed}\n{case}");
        compared += expected.len();
    }
    assert!(compared > 1000, "{compared}");
}

#[test]
fn damaged_bytes_are_refused() {
    let rules = Rules::compile(SUMS).unwrap();
    let saved = rules.start().save();
    for at in (0..saved.len()).step_by(7) {
        let mut flipped = saved.clone();
        flipped[at] ^= 4;
        for bytes in [&saved[..at], &flipped] {
            assert!(matches!(rules.restore(bytes), Err(StateError::Unreadable(_))), "{at}");
        }
    }
}

#[test]
fn an_edit_keeps_the_window_and_a_longer_one_is_filled_from_the_history() {
    let mut run = Rules::compile(SUMS).unwrap().start();
    assert_eq!([pay(&mut run, 0, 40), pay(&mut run, 20, 40)].concat(), []);
    let lower = Rules::compile(&SUMS.replace("100", "70")).unwrap();
    assert_eq!(pay(&mut lower.restore(&run.save()).unwrap(), 21, 35), printed("7 75"));

    let longer = Rules::compile(&SUMS.replace("10s", "1m")).unwrap();
    assert!(run.change_rules(&longer, Losses::Refuse).unwrap().contains("spent"));
    assert_eq!(pay(&mut run, 21, 35), printed("7 115"));
}

#[test]
fn a_change_that_would_lose_facts_needs_consent() {
    let mut run = Rules::compile(SUMS).unwrap().start();
    run.assert(&Fact::new("Known").with("card", 7)).unwrap();
    let other = Rules::compile("(defrule other (x) =>)").unwrap();
    assert!(
        matches!(run.change_rules(&other, Losses::Refuse), Err(StateError::Lossy(why)) if why.contains("Known"))
    );
    assert_eq!(pay(&mut run, 0, 1), printed("known"));
    assert!(run.change_rules(&other, Losses::Accept).is_ok());
}

#[test]
fn a_run_answers_query_why_and_why_not() {
    let mut run = Rules::compile(SUMS).unwrap().start();
    assert_eq!([pay(&mut run, 0, 60), pay(&mut run, 1, 70)].concat(), printed("7 130"));
    let answer = run.query("(Pay (cents ?c&:(> ?c 65)))", 10).unwrap();
    assert_eq!((answer.total, &answer.rows[0].values[..]), (1, &["70".to_owned()][..]));
    let reason = run.why(run.last_id()).unwrap().reason;
    assert_eq!((reason.rule.as_deref(), reason.because[0].because.len()), (Some("spent"), 2));
    assert_eq!(run.why_not("known").unwrap().fails_at, Some(1));
}
