//! New and changed windows and event patterns are filled from the history.

use rete_dataflow::{Ending, Spec};

use crate::host::Act::{Change, Feed, Lost, Said, StartHistory};
use crate::host::{play, spec};
use crate::random::{places, run_keeping, take_lines, trials, with_extra_rule};

fn with(rules: &str) -> Spec {
    spec(&format!(
        "(deftemplate pay (declare (time at)) (slot at) (slot card))
         (deftemplate blocked (slot card))
         {rules}"
    ))
}

fn limit(seconds: u32, actions: &str) -> Spec {
    with(&format!(
        "(defrule limit (on (pay (card ?c) (at ?t)))
           (aggregate (?n (count)) (window {seconds}s (pay (card ?c))))
           (test (> ?n 2)) (not (blocked (card ?c)))
           => (println ?c ?t \" \" ?n) {actions})"
    ))
}

const THREE: &[&str] = &["(pay (at 1) (card a))", "(pay (at 2) (card a))", "(pay (at 3) (card a))"];

#[test]
fn a_new_window_counts_the_past_but_neither_fires_nor_acts_for_it() {
    play(
        &with(""),
        &[
            StartHistory,
            Feed(THREE, &[]),
            Change(limit(60, "(assert (blocked (card ?c)))"), &[]),
            Said("filled 1 rule from the history: limit"),
            Said("kept 0 plain facts and 3 events"),
            Feed(&["(pay (at 4) (card a))", "(pay (at 5) (card a))"], &["a4 4"]),
        ],
    );
}

#[test]
fn a_longer_window_gets_events_that_had_left_the_shorter_one() {
    play(
        &limit(2, ""),
        &[
            StartHistory,
            Feed(THREE, &[]),
            Feed(&["(pay (at 30) (card b))"], &[]),
            Change(limit(60, ""), &[]),
            Lost(false),
            Feed(&["(pay (at 40) (card a))", "(pay (at 62) (card a))"], &["a40 4", "a62 3"]),
        ],
    );
}

#[test]
fn only_state_that_is_older_than_the_history_is_lost() {
    for (later, is_lost) in [("(pay (at 8) (card b))", true), ("(pay (at 20) (card b))", false)] {
        play(
            &limit(10, ""),
            &[
                Feed(&THREE[..2], &[]),
                StartHistory,
                Feed(&[later], &[]),
                Change(limit(60, ""), &[]),
                Said("filled 1 rule as far back as the history goes: limit"),
                Lost(is_lost),
            ],
        );
    }
}

#[test]
fn a_changed_timeout_still_reports_what_fell_silent_before_the_change() {
    let silent = |seconds: u32| {
        with(&format!(
            "(defrule silent (on (absent (pay (card ?c)) (pay (card ?c) (at ?t)) {seconds}s))
               => (println ?c ?t))"
        ))
    };
    play(
        &silent(100),
        &[
            StartHistory,
            Feed(THREE, &[]),
            Change(silent(20), &[]),
            Lost(false),
            Feed(&["(pay (at 30) (card b))"], &["a3"]),
        ],
    );
}

#[test]
fn a_window_is_filled_although_its_template_has_gained_a_slot() {
    let mut wider = limit(60, "");
    wider.sources[0].text = wider.sources[0].text.replacen("(slot at)", "(slot shop) (slot at)", 1);
    play(
        &limit(60, ""),
        &[
            StartHistory,
            Feed(&THREE[..2], &[]),
            Change(wider, &[]),
            Lost(false),
            Feed(&THREE[2..], &["a3 3"]),
        ],
    );
}

#[test]
fn an_unchanged_rule_sees_no_event_that_only_the_rerun_made() {
    let rules = |least: u32, more: &str| {
        with(&format!(
            "(deftemplate alert (declare (time at)) (slot at))
             (defrule raise (pay (at ?t&:(> ?t {least}))) => (assert (alert (at ?t))))
             (defrule tell (blocked) (alert (at ?t)) => (println ?t)) {more}"
        ))
    };
    let count = "(defrule count (aggregate (?n (count)) (window 60s (alert))) (test (> ?n 5)) =>)";
    play(
        &rules(2, ""),
        &[
            StartHistory,
            Feed(THREE, &[]),
            Change(rules(0, count), &[]),
            Feed(&["(blocked (card a))"], &["3"]),
        ],
    );
}

#[test]
fn a_filled_rule_goes_on_like_one_that_was_there_all_along() {
    let (mut count, mut filled, mut fired) = (0, 0, 0);
    for (seed, trial, mut random) in trials() {
        for attempt in 0..4 {
            let plain = trial.case.rules.as_str();
            let extended = &*with_extra_rule(plain, &mut random);
            let early = &*extended.replace("\"extra\"", "\"early\"");
            // The rule is new, or it is changed from another of its name.
            let other = &*with_extra_rule(plain, &mut random).replace("\"extra\"", "\"early\"");
            let (first, [at]) = ([plain, other][attempt % 2], places(&trial, &mut random));
            let mut run = |first| {
                let mut summary = String::new();
                let note = |host: &mut crate::host::Host| summary.clone_from(&host.summary);
                (run_keeping(&trial, first, &[(at, extended)], &mut random, note), summary)
            };
            let (mut late, summary) = run((first, true));
            count += 1;
            if !summary.contains("filled 1 rule from the history: extra") {
                continue;
            }
            let (mut always, edit) = run((early, false));
            if edit.contains("edited 1 rule") && !matches!(always.ending, Ending::Overrun(_)) {
                let case = format!("seed {seed}, at {at}\n{summary}\n{extended}\n{}", trial.case);
                let expected = take_lines(&mut always, "extra");
                assert_eq!(take_lines(&mut late, "extra"), expected, "{case}");
                for outcome in [&mut late, &mut always] {
                    take_lines(outcome, "early");
                }
                assert_eq!(take_lines(&mut late, ""), take_lines(&mut always, ""), "{case}");
                (filled, fired) = (filled + 1, fired + usize::from(!expected.is_empty()));
            }
        }
    }
    assert!(count < 120 || 30 * fired > count, "{filled} filled and {fired} fired in {count} runs");
}
