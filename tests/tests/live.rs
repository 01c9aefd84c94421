//! Live input on a made-up wall clock: the watermark, and what rules make of late events.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::time::SECOND;
use rete_dataflow::{
    Actor, Feed, Message, Plan, Record, Source, Spec, Stage, Summary, Target, Tick, Until, settle,
};
use rete_tests::harness::{Outcome, read_fact};
use rete_tests::reference;

const TEMPLATES: &str = "
(deftemplate A (declare (time at)) (slot at) (slot k))
(deftemplate B (declare (time at)) (slot at) (slot k))
(deftemplate C (declare (time at) (expires 6s)) (slot at) (slot k))
(deftemplate D (declare (time at) (expires 9s)) (slot at) (slot k))
(deftemplate State (declare (time at) (key k)) (slot at) (slot k))
(deftemplate Known (slot k))";
const EACH: &str = "(defrule each (A (at ?at) (k ?k)) => (println ?k \" \" ?at))";
const SILENT: &str =
    "(defrule silent (on (absent (A (k ?k)) (A (k ?k)) 30s)) => (println \"silent \" ?k))";
const COUNT: &str =
    "(defrule count (aggregate (?n (count)) (tumble 10s (A))) => (println \"count \" ?n))";
/// The wall time at which each test begins, in seconds.
const NOW: i64 = 1_000_000;

/// A program with the defaults of `rete deploy`.
struct Live {
    actors: Vec<Actor>,
    wall: i64,
    outcome: Outcome,
    summary: Summary,
    records: u64,
}

impl Live {
    fn new(rules: &str) -> Self {
        Self::with(rules, |_| {})
    }

    fn with(rules: &str, change: impl FnOnce(&mut Spec)) -> Self {
        let mut spec = Spec {
            sources: vec![Source { name: "rules.clp".into(), text: format!("{TEMPLATES}{rules}") }],
            has_input: true,
            deployed: true,
            lateness: 2 * SECOND,
            auto_idle: true,
            max_ahead: Some(3600 * SECOND),
            ..Spec::default()
        };
        change(&mut spec);
        let plan = Plan::new(&spec, Target { parallelism: 3 }).unwrap();
        let actors = plan.actors().iter().map(|it| Actor::new(&plan, it.id)).collect();
        let (outcome, summary, records) = Default::default();
        Self { actors, wall: NOW, outcome, summary, records }
    }

    fn store(&mut self, feed: Feed) {
        let feed = Message::Feed(Feed { arrived: self.wall * SECOND, ..feed });
        for report in settle(&mut self.actors, feed).unwrap().reports {
            self.outcome.add(&report);
            self.summary = report.summary;
        }
    }

    fn send(&mut self, source: u64, stage: Stage, facts: &str) {
        let mut feed = Feed { stage, source: Some(source), ..Feed::default() };
        for record in reference::records(facts) {
            let (template, row) = read_fact(self.actors[0].plan().program(), &record.fact).unwrap();
            let (len, line) = (row.len() as u32, self.records);
            feed.records.push(Record { template, len, retract: false, source: 0, line });
            feed.values.extend(row);
            self.records += 1;
        }
        self.store(feed);
    }

    /// A request with an `A` for each key and time.
    fn post(&mut self, events: &[(&str, i64)]) {
        self.send(u64::MAX, Stage::End, &facts(events));
    }

    fn wait(&mut self, seconds: i64) {
        for _ in 0..seconds {
            self.wall += 1;
            let tick = Some(Tick { now: self.wall * SECOND, nanos: SECOND, is_heard: true });
            self.store(Feed { tick, ..Feed::default() });
        }
    }

    /// Takes what has been printed.
    fn printed(&mut self) -> Vec<String> {
        self.outcome.lines.drain(..).map(|(_, text)| text.trim_end().to_owned()).collect()
    }

    fn clock(&self) -> i64 {
        self.summary.clock.time.unwrap() / SECOND
    }

    fn missed(&self) -> Vec<(&str, u64)> {
        self.summary.missed.iter().map(|(rule, &count)| (rule.as_str(), count)).collect()
    }
}

fn facts(events: &[(&str, i64)]) -> String {
    events.iter().map(|(k, at)| format!("(A (at {at}) (k {k}))")).collect()
}

#[test]
fn an_early_event_waits_for_its_time_and_the_others_notice_nothing() {
    let mut live = Live::new(&format!("{EACH}{SILENT}"));
    live.post(&[("fast", NOW + 1200)]);
    // The healthy device is ten seconds behind, which is more than the lateness.
    for _ in 0..403 {
        live.post(&[("healthy", live.wall - 10)]);
        live.wait(3);
    }
    let printed = live.printed();
    assert!(printed.iter().all(|line| line.starts_with("healthy")) && printed.len() == 402);
    live.post(&[("healthy", NOW + 1203)]);
    assert_eq!(live.printed(), [format!("healthy {}", NOW + 1196), format!("fast {}", NOW + 1200)]);
    assert_eq!(live.summary.late, 0);
}

#[test]
fn a_fast_sender_neither_keeps_a_stream_from_being_idle_nor_waits_for_ever() {
    let mut live = Live::new(EACH);
    live.post(&[("alarm", NOW)]);
    for _ in 0..7 {
        live.post(&[("fast", live.wall + 20)]);
        live.wait(1);
    }
    assert_eq!(live.printed(), [format!("alarm {NOW}")]);
    live.wait(22);
    assert_eq!(live.printed().len(), 7);

    let mut alone = Live::new(EACH);
    alone.post(&[("fast", NOW + 20)]);
    alone.wait(19);
    assert_eq!(alone.summary.clock.waiting, 1);
    alone.wait(4);
    assert_eq!(alone.printed().len(), 1);
}

#[test]
fn without_a_limit_the_clock_follows_the_data() {
    let mut live = Live::with(EACH, |spec| spec.max_ahead = None);
    live.post(&[("a", NOW + 86_400), ("b", NOW + 86_410)]);
    assert_eq!((live.clock(), live.printed().len()), (NOW + 86_408, 1));
}

#[test]
fn a_run_that_ends_matches_early_events_without_going_to_their_time() {
    let mut live =
        Live::with(&format!("{EACH}{SILENT}"), |it| (it.deployed, it.subscribes) = (false, true));
    live.send(0, Stage::End, &facts(&[("healthy", NOW), ("fast", NOW + 1200)]));
    assert_eq!(live.printed(), [format!("healthy {NOW}"), format!("fast {}", NOW + 1200)]);
}

#[test]
fn a_backlog_is_matched_at_once_and_each_rule_that_misses_it_is_named() {
    let rules = "
        (defrule known (Known (k ?k)) (A (k ?k)) => (println \"known\"))
        (defrule one (on (A (k backlog))) => (println \"one\"))
        (defrule recent (window 20s (A (k backlog))) => (println \"recent\"))";
    let mut live = Live::new(&format!("{EACH}{SILENT}{COUNT}{rules}"));
    live.send(1, Stage::End, "(Known (k backlog))");
    live.post(&[("other", NOW - 8), ("other", NOW)]);
    live.printed();
    live.post(&Vec::from_iter((1..=12).map(|n| ("backlog", NOW - 64 + 5 * n))));
    let printed = live.printed();
    let count = |start| printed.iter().filter(|line| line.starts_with(start)).count();
    assert_eq!(["backlog", "known", "one", "recent", "silent"].map(count), [12, 12, 12, 4, 0]);
    // The clock is at -2: the window from -10 is open, and 30 s of silence are over for six.
    assert_eq!(
        (live.summary.late, live.missed()),
        (12, vec![("count", 10), ("recent", 8), ("silent", 11)])
    );
    live.wait(9);
    assert!(live.printed().contains(&"count 3".into()));
    assert!(live.summary.errors.is_empty());
}

#[test]
fn a_late_event_completes_a_sequence_unless_its_key_has_moved_on() {
    let rules = "(defrule pair (on (seq (A (k ?k)) (B (k ?k)))) => (println ?k))";
    let mut live = Live::with(rules, |spec| spec.lateness = 0);
    live.send(1, Stage::End, "(A (at 1) (k p)) (B (at 5) (k q)) (B (at 9) (k r))");
    live.send(2, Stage::End, "(B (at 2) (k p))");
    assert_eq!((live.printed(), live.missed()), (vec!["p".into()], vec![]));
    live.send(3, Stage::End, "(A (at 3) (k q))");
    assert_eq!(live.outcome.missed, [(4, "pair".into())]);
}

#[test]
fn a_late_event_does_not_displace_a_newer_one() {
    let rules = "
        (defrule last (latest 1 (by ?k) (A (at ?at) (k ?k))) => (println \"last \" ?at))
        (defrule seen (State (at ?at)) => (println \"seen \" ?at))
        (defrule ask (State (at ?at)) (B) => (println \"state \" ?at))";
    let mut live = Live::with(rules, |spec| spec.lateness = 0);
    live.send(1, Stage::End, "(A (at 8) (k p)) (State (at 9) (k p))");
    live.send(2, Stage::End, "(A (at 3) (k p)) (A (at 4) (k q)) (State (at 5) (k p)) (B (at 10))");
    assert_eq!(live.printed(), ["last 8", "seen 9", "last 4", "seen 5", "state 9"]);
    assert_eq!(live.outcome.missed, [(2, "last".into())]);
}

#[test]
fn a_late_event_does_not_displace_a_newer_one_that_no_rule_has_matched() {
    let rules = "(defrule ask (State (at 5)) (B) => (println \"stale\"))";
    let mut live = Live::with(rules, |spec| spec.lateness = 0);
    live.send(1, Stage::End, "(State (at 9) (k p))");
    live.send(2, Stage::End, "(State (at 5) (k p)) (B (at 10))");
    assert_eq!(live.printed(), [""; 0]);
}

#[test]
fn the_clock_follows_the_slowest_source_until_that_falls_silent() {
    let mut live = Live::new(COUNT);
    live.send(1, Stage::Load, "");
    live.send(1, Stage::End, &facts(&[("a", 1), ("a", 15), ("a", 35)]));
    // It has finished before the other has even begun.
    live.send(2, Stage::Load, "");
    live.wait(2);
    live.send(2, Stage::Stream, &facts(&[("b", 2), ("b", 16)]));
    let clock = &live.summary.clock;
    assert_eq!(
        (clock.holder().unwrap().id, clock.held_back_from(1), clock.held_back_from(2)),
        (2, Some(1), None)
    );
    assert_eq!((live.clock(), live.printed()), (14, vec!["count 2".into()]));
    live.wait(4);
    assert_eq!(live.clock(), 14);
    live.wait(2);
    assert_eq!((live.printed(), live.summary.late), (vec!["count 2".into()], 0));
    assert_eq!(live.summary.clock.sources, []);
}

#[test]
fn a_source_that_is_held_back_is_not_taken_for_silent() {
    let mut live = Live::new(EACH);
    live.send(1, Stage::Stream, &facts(&[("slow", 1)]));
    live.send(2, Stage::Stream, &facts(&[("fast", 20)]));
    for at in 2..12 {
        live.wait(2);
        live.send(1, Stage::Stream, &facts(&[("slow", at)]));
    }
    live.send(1, Stage::Stream, &facts(&[("slow", 100)]));
    live.send(2, Stage::Stream, &facts(&[("fast", 21)]));
    assert_eq!((live.clock(), live.summary.late), (19, 0));
}

#[test]
fn no_source_holds_a_live_stream_for_long_by_being_slow_or_stuck() {
    for (lag, moves) in [(1200, true), (0, false)] {
        let mut live = Live::new(EACH);
        live.post(&[("live", NOW)]);
        for second in 0..70 {
            live.send(1, Stage::Stream, &facts(&[("odd", NOW - lag + second * i64::from(moves))]));
            live.post(&[("live", live.wall)]);
            live.wait(1);
        }
        assert!(live.clock() >= NOW + 55, "lag {lag}: {}", live.clock() - NOW);
    }
}

#[test]
fn the_clock_runs_on_only_after_live_events_unless_it_is_told_to() {
    for (last, idle, clock) in
        [(NOW - 1, None, NOW + 16), (500, None, 500), (500, Some(SECOND), 517)]
    {
        let mut live =
            Live::with(EACH, |spec| (spec.idle, spec.auto_idle) = (idle, idle.is_none()));
        live.post(&[("a", last)]);
        live.wait(20);
        assert_eq!((live.clock(), live.printed().len()), (clock, 1));
    }
}

/// Each prints its key first.
const KEYED: [&str; 14] = [
    "(on (seq (A (k ?k) (at ?x)) (B (k ?k) (at ?y))))",
    "(on (within 8s (seq (A (k ?k) (at ?x)) (B (k ?k) (at ?y)))) (context chronicle))",
    "(on (within 8s (and (A (k ?k) (at ?x)) (B (k ?k) (at ?y)))) (context recent))",
    "(on (without (C (k ?k)) (A (k ?k) (at ?x)) (B (k ?k) (at ?y))))",
    "(on (absent (B (k ?k)) (A (k ?k) (at ?x&?y)) 7s))",
    "(on (plus (C (k ?k) (at ?x&?y)) 4s))",
    "(on (repeat 2 2 (by ?k) (A (k ?k) (at ?x&?y))))",
    "(aggregate (by ?k) (?x (count)) (?y (last ?at)) (tumble 10s (A (k ?k) (at ?at))))",
    "(aggregate (by ?k) (?x (count)) (?y (window-end)) (hop 12s 4s (A (k ?k))))",
    "(aggregate (by ?k) (?x (count)) (?y (window-end)) (session 6s (A (k ?k))))",
    "(C (k ?k) (at ?x)) (D (k ?k) (at ?y))",
    "(window 5s (A (k ?k) (at ?x))) (window 8s (B (k ?k) (at ?y)))",
    "(C (k ?k) (at ?x&?y)) (not (D (k ?k)))",
    "(for 4s (C (k ?k) (at ?x&?y)))",
];

/// The lines of each key for these events, and the keys for which the rule was named.
fn by_key(
    conditions: &str,
    events: &[(f64, String, u32)],
) -> (BTreeMap<u32, Vec<String>>, BTreeSet<u32>) {
    let rule = format!("(defrule r {conditions} => (println ?k \" \" ?x \" \" ?y))");
    let mut live = Live::with(&rule, |spec| {
        (spec.lateness, spec.until, spec.deployed, spec.subscribes) = (0, Until::End, false, true)
    });
    events.iter().for_each(|(_, fact, _)| live.send(0, Stage::Stream, fact));
    live.send(0, Stage::End, "");
    let mut lines = BTreeMap::<u32, Vec<String>>::new();
    for line in live.printed() {
        lines.entry(line.split(' ').next().unwrap().parse().unwrap()).or_default().push(line);
    }
    lines.values_mut().for_each(|lines| lines.sort());
    (lines, live.outcome.missed.iter().map(|(record, _)| events[*record].2).collect())
}

#[test]
fn a_key_for_which_no_rule_is_named_gets_what_it_would_in_order() {
    let (mut rng, mut unharmed) = (StdRng::seed_from_u64(1), 0);
    for conditions in KEYED.iter().cycle().take(20 * KEYED.len()) {
        let event = |n: u32| {
            let (at, key) = (f64::from(n) * 0.37, rng.random_range(0..30));
            let fact =
                format!("({} (at {at}) (k {key}))", ["A", "B", "C", "D"][rng.random_range(0..4)]);
            let delay = if rng.random_bool(0.15) { rng.random_range(0.0..12.0) } else { 0.0 };
            (at + delay, fact, key)
        };
        let mut events = Vec::from_iter((0..200).map(event));
        let (expected, _) = by_key(conditions, &events);
        events.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (actual, named) = by_key(conditions, &events);
        for key in (0..30).filter(|key| !named.contains(key)) {
            assert_eq!(actual.get(&key), expected.get(&key), "{conditions}");
            unharmed += 1;
        }
    }
    assert!(unharmed > 20 * KEYED.len() * 20, "too many keys are named: all but {unharmed}");
}
