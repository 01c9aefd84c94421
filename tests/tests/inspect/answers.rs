//! What the answers say, on programs that are small enough to work out by hand.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rete_dataflow::{History, PlanMode, Support, Unanswered};
use rete_tests::reference::records;

use super::recording::{Recording, deployed, walk};

const SHOP: &str = r#"
(defglobal ?*sold* = 0)
(deftemplate Card (slot id) (slot owner))
(deftemplate Blocked (slot id))
(deftemplate Payment (declare (time at) (expires 100s)) (slot at) (slot card) (slot sum))
(deftemplate Decline (declare (time at) (expires 100s)) (slot at) (slot card))
(deftemplate Spree (slot card))
(deffunction large (?sum) (> ?sum 50))
(deffacts cards (Card (id 1) (owner "Ann")) (Card (id 2) (owner "Bo")))
(defrule count (Payment) => (bind ?*sold* (+ ?*sold* 1)))
(defrule spree
  (aggregate (by ?card) (?n (count)) (window 10s (Payment (card ?card))))
  (test (>= ?n 3))
  => (assert (Spree (card ?card))))
(defrule warn (Spree (card ?c)) (Card (id ?c) (owner ?who)) (not (Blocked (id ?c))) => (println "spree " ?who))
(defrule retry (on (seq (Decline (card ?c)) (Payment (card ?c)))) => (println "retry " ?c))
(defrule shame (Card (id ?c)) ?p <- (Payment (card ?c) (sum ?sum)) (test (large ?sum)) (Blocked (id ?c)) => (retract ?p))
(defrule till (aggregate (?total (sum ?sum)) (tumble 60s (Payment (sum ?sum)))) => (println "till " ?total))"#;

const DAY: &str = "
(Payment (at 1) (card 1) (sum 10)) (Decline (at 2) (card 2)) (Payment (at 20) (card 1) (sum 70))
(Payment (at 21) (card 1) (sum 20)) (Payment (at 22) (card 1) (sum 5)) (Payment (at 30) (card 2) (sum 90))
(Payment (at 110) (card 1) (sum 1))";

/// Every record is a feed of its own.
fn recording(rules: &str, input: &str) -> Recording {
    let (plan, input) = (deployed(rules, &[], PlanMode::Node, 2), records(input));
    let all = (0..).map(|seed| Recording::new(Arc::clone(&plan), &input, seed));
    { all }.find(|it| it.feeds.len() > input.len()).unwrap()
}

fn rows(history: &History, query: &str) -> Vec<String> {
    let rows = history.query(query, 100).unwrap().rows;
    rows.into_iter().map(|row| row.values.join(" ")).collect()
}

fn wrong<T: std::fmt::Debug>(answer: Result<T, Unanswered>, words: &str) {
    assert!(matches!(&answer, Err(Unanswered::Wrong(why)) if why.contains(words)), "{answer:?}");
}

#[test]
fn a_query_has_the_whole_language() {
    recording(SHOP, DAY).ask([0], |it| {
        assert_eq!(
            rows(it, "(Card (id ?c) (owner ?o)) (Payment (card ?c) (sum ?s&:(large ?s)))"),
            ["1 \"Ann\" 70", "2 \"Bo\" 90"]
        );
        assert_eq!(rows(it, "(Card (id ?c)) (not (Spree (card ?c)))"), ["2"]);
        assert_eq!(
            rows(it, "(aggregate (by ?c) (?all (collect ?s)) (Payment (card ?c) (sum ?s)))"),
            ["1 70 20 5 1", "2 90"]
        );
        assert_eq!(rows(it, "(window 85s (Payment (at ?at)))"), ["30", "110"]);
        assert_eq!(rows(it, "(latest 1 (by ?c) (Payment (card ?c) (at ?at)))"), ["1 110", "2 30"]);
        assert_eq!(
            rows(it, "(or (Spree (card ?a)) (Card (id 2) (owner ?b)))"),
            ["1 nil", "nil \"Bo\""]
        );
        assert_eq!(rows(it, "(test (= ?*sold* 6))").len(), 1);
        assert_eq!(
            rows(it, "(on (seq (Decline (card ?c)) (Payment (card ?c) (at ?at))))"),
            ["2 30"]
        );

        let some = it.query("(Payment (sum ?s))", 2).unwrap();
        assert_eq!((some.total, some.columns, some.moment.steps), (5, vec!["?s".into()], 7));
        assert_eq!(some.moment.time.as_deref(), Some("110"));
        assert_eq!(some.rows[1].facts, ["(Payment (at 22) (card 1) (sum 5))"]);
    });
}

#[test]
fn a_faulty_query_gets_its_place_and_a_remedy() {
    recording(SHOP, DAY).ask([0], |it| {
        wrong(it.query("(Paymnt (at ?t))", 1), "did you mean `Payment`?");
        wrong(it.query("(Paymnt)", 1), "did you mean `Payment`?");
        wrong(it.query("(Card (name ?n))", 1), "query:1:8");
        wrong(it.query("(Card", 1), "never closed");
        wrong(it.query(" ; nothing", 1), "the query is empty");
        wrong(it.query("(Card) => (halt)", 1), "expected a condition");
        wrong(it.query("(test (assert (Spree (card 9))))", 1), "assert");
        wrong(it.query(&"(Payment) ".repeat(12), 1), "narrow it");
        wrong(it.query("(test (progn (while TRUE) 1))", 1), "loop turns");
        let failed = it.query("(Card (owner ?o&:(> ?o 1)))", 1).unwrap();
        assert!(failed.total == 0 && failed.moment.notes[0].contains("number"), "{failed:?}");
        let failed = it.query("(on (Payment (card ?c))) (Card (id ?c) (owner ?o&:(> ?o ?c)))", 1);
        let notes = failed.unwrap().moment.notes;
        assert!(notes.iter().any(|note| note.contains("number")), "{notes:?}");
    });
}

#[test]
fn a_variable_may_be_a_multifield_in_only_some_matches() {
    let both = "(on (and (A (at ?a)) (B (at ?b))) (context cumulative))";
    let rules = format!(
        "(deftemplate A (declare (time at)) (slot at)) (deftemplate B (declare (time at)) (slot at))
        (defrule both {both} =>)
        (defrule faulty (A (at ?a)) => (div ?a (- ?a ?a)))"
    );
    let input = "(A (at 1)) (A (at 2)) (B (at 3)) (B (at 4)) (B (at 5)) (A (at 6))";
    recording(&rules, input).ask([0], |it| {
        let mut found = rows(it, both);
        found.sort();
        assert_eq!(found, ["1 2 3", "6 4 5"]);
        let answer = it.why_not("both").unwrap();
        assert_eq!((answer.fired, answer.conditions[0].matches), (2, Some(2)));
        assert!(!answer.moment.notes.concat().contains("faulty"), "{answer:?}");
    });
}

#[test]
fn a_query_goes_back_for_events_that_no_rule_holds_or_says_that_it_cannot() {
    let rules = "(deftemplate Tick (declare (time at) (expires 3s)) (slot at))";
    let recording =
        recording(rules, &(1..=9).map(|at| format!("(Tick (at {at}))")).collect::<String>());
    let last = recording.feeds.len();
    let whole = recording.ask(4..=last, |it| it.query("(Tick (at ?at))", 9)).unwrap();
    assert_eq!((whole.total, whole.moment.notes.len()), (3, 0));
    let short = recording.ask([last - 2], |it| it.query("(Tick (at ?at))", 9)).unwrap();
    assert!(
        short.total < 3 && short.moment.notes[0].contains("events of Tick from 8 or before"),
        "{short:?}"
    );
}

#[test]
fn why_shows_what_operators_have_gathered() {
    let recording = recording(SHOP, DAY);
    assert_eq!(recording.items, ["spree Ann\n", "retry 2\n", "till 195\n"]);
    let [spree, retry, till] =
        [1, 2, 3].map(|id| recording.ask(0..recording.feeds.len(), |it| it.why(id)).unwrap());
    let times = |why: &rete_dataflow::Explanation| -> Vec<String> {
        let events = walk(&why.reason).into_iter().filter(|it| it.from == Support::Input);
        events
            .filter_map(|it| Some(it.fact.split_once("(at ")?.1.split(')').next()?.into()))
            .collect()
    };
    assert_eq!([times(&spree), times(&retry)].concat(), ["20", "21", "22", "2", "30"]);
    assert_eq!(times(&till), ["1", "20", "21", "22", "30"]);
    let warned = &spree.reason;
    assert_eq!(
        [&warned.rule, &warned.place, &warned.time].map(|it| it.as_deref().unwrap()),
        ["warn", "rules.clp:15", "22"]
    );
    assert_eq!(warned.conditions, ["(not (Blocked (id ?c)))"]);
    assert!(warned.because[0].because[0].fact.ends_with("over 3 match(es), giving 1, 3"));
}

#[test]
fn why_names_the_facts_of_the_branch_that_matched_before_a_checkpoint() {
    let rules = "(deftemplate A (slot k)) (deftemplate B (slot n) (slot k))
        (deftemplate E (declare (time at)) (slot at) (slot k))
        (defrule either (or (A (k ?k)) (B (k ?k))) (E (k ?k)) => (println ?k))";
    let recording = recording(
        rules,
        "(B (n 7) (k p)) (E (at 1) (k q)) (E (at 2) (k q)) (E (at 3) (k p)) (E (at 4) (k q))",
    );
    let why = recording.ask(0..=recording.feeds.len(), |it| it.why(1)).unwrap();
    let facts = Vec::from_iter(why.reason.because.iter().map(|it| it.fact.as_str()));
    assert_eq!(facts, ["(B (n 7) (k p))", "(E (at 3) (k p))"]);
}

#[test]
fn why_says_where_the_history_ends() {
    let recording = recording(SHOP, DAY);
    let partial = recording.ask([5], |it| it.why(1)).unwrap();
    assert!(partial.notes[0].contains("older than the history"), "{partial:?}");
    assert!(matches!(
        recording.ask([recording.feeds.len()], |it| it.why(1)),
        Err(Unanswered::Forgotten(_))
    ));
    wrong(recording.ask([0], |it| it.why(4)), "there have been 3");
    wrong(recording.ask([0], |it| it.why(0)), "start at 1");
    let late = Arc::new(AtomicBool::new(true));
    let answer = recording.ask([0], |it| {
        History { out_of_time: &late, bases: it.bases.clone(), feeds: it.feeds.clone(), ..*it }
            .why(1)
    });
    assert_eq!(answer.unwrap_err(), Unanswered::TooSlow);
}

#[test]
fn a_long_chain_is_cut() {
    let rules = "(deftemplate Count (slot n)) (deffacts start (Count (n 0)))
        (defrule up ?c <- (Count (n ?n&:(< ?n 100000))) => (modify ?c (n (+ ?n 1))))
        (defrule done (Count (n 100000)) => (println done))";
    let why = recording(rules, "").ask([0], |it| it.why(1)).unwrap();
    let chain = walk(&why.reason);
    assert_eq!(
        (chain.len(), chain[24].from, &*chain[24].fact),
        (25, Support::TooDeep, "(Count (n 99977))")
    );
    assert_eq!(why.notes.len(), 1);
}

#[test]
fn why_not_finds_the_first_condition_without_a_match() {
    recording(SHOP, DAY).ask([0], |it| {
        let counts = |rule| {
            let answer = it.why_not(rule).unwrap();
            (
                Vec::from_iter(answer.conditions.iter().map(|step| step.matches.unwrap())),
                answer.fails_at,
            )
        };
        assert_eq!(counts("shame"), (vec![2, 5, 2, 0], Some(4)));
        assert_eq!(counts("spree"), (vec![1, 0], Some(2)));
        assert_eq!(counts("warn"), (vec![1, 1, 1], None));
        assert_eq!(counts("retry"), (vec![1], None));
        let step = &it.why_not("shame").unwrap().conditions[1];
        assert_eq!(
            (&*step.condition, step.facts["Payment"]),
            ("(Payment (card ?c) (sum ?sum))", 5)
        );
        wrong(it.why_not("sham"), "did you mean `shame`?");
    });
}

#[test]
fn why_not_sees_what_the_rule_sees_at_its_turn() {
    let rules = "(deftemplate E (declare (time at)) (slot at) (slot k))
        (defrule early (declare (salience 5)) (on (E (k ?k))) (ok ?k) =>)
        (defrule allow (E (k ?k)) => (assert (ok ?k)))
        (defrule once (on (E (k ?k))) (not (seen ?k)) => (assert (seen ?k)))
        (defrule held (for 5s (ok 1)) =>)
        (defrule stale (E (at ?at)) (test (> (now) ?at)) =>)";
    let recording = recording(rules, "(E (at 1) (k 1)) (E (at 7) (k 2)) (E (at 8) (k 3))");
    let ask = |base, rule| recording.ask([base], |it| it.why_not(rule)).unwrap();
    let verdicts =
        ["early", "once", "held"].map(|rule| ask(0, rule)).map(|it| (it.fired, it.fails_at));
    assert_eq!(verdicts, [(0, Some(2)), (3, None), (1, None)]);
    let recent = ask(recording.feeds.len() - 2, "held");
    assert_eq!((recent.conditions[0].matches, recent.fails_at), (None, None));
    let stale = ask(0, "stale");
    assert!(stale.fired == 0 && stale.moment.notes[0].contains("only once"), "{stale:?}");
}

#[test]
fn why_shows_what_exists_with_exact_floats() {
    let rules = "(defrule some (a ?x) (exists (b ?x ?)) (forall (c ?y) (b ? ?y)) => (println some))
        (deffacts all (a 1) (b 1 1798277075.965634))";
    let why = recording(rules, "").ask([0], |it| it.why(1)).unwrap();
    let facts = Vec::from_iter(why.reason.because.iter().map(|it| it.fact.as_str()));
    assert_eq!(facts, ["(a 1)", "(b 1 1798277075.965634)"]);
    assert_eq!(why.reason.conditions, ["(exists (b ?x ?))", "(forall (c ?y) (b ? ?y))"]);
}
