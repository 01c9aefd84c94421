//! What `rete check` and `rete graph` say about rules.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::{Budget, Plan, Source, Spec, Target};
use rete_tests::command::{Done, Project, rete, root};
use rete_tests::{generate, harness};

const SIGHTING: &str =
    "(deftemplate Sighting (declare (time at) (expires 1m)) (slot at (type FLOAT)) (slot plate))\n";

fn check(rules: &str) -> Done {
    Done::of(&mut Project::new(&format!("{SIGHTING}{rules}")).command("check rules.clp"))
}

#[test]
fn all_errors_come_at_once_with_their_lines_and_suggestions() {
    let done = check(
        "(defrule a (Sigthing (plate ?p)) => (printout t ?p crlf))\n\
         (defrule b (Sighting (palte ?p)) => (prinout t ?p))\n\
         (defrule c (Sighting (plate ?plate)) => (printout t ?plat crlf)\n\
         (defrule d (Sighting (plate ?plate)) => (printout t ?plat crlf))\n\
         (defrlue e =>)",
    );
    let suggestions = ["`Sighting`?", "`plate`?", "`printout`?", "`?plate`?", "`defrule`?"];
    done.assert(1, &suggestions).assert(
        1,
        &["rules.clp:2:13", "(defrule b (Sighting (palte", "rules.clp:4:1", "never closed"],
    );
    assert_eq!(done.stderr.matches("error:").count(), 6, "{}", done.stderr);
}

#[test]
fn what_is_not_supported_or_makes_no_sense_is_refused_by_name() {
    let deep = format!("(defrule r => {}", "(+ 1 ".repeat(100_000));
    let wide = format!("(defrule r {} =>)", "(or (a) (b)) ".repeat(40));
    for (rules, words) in [
        ("(defclass C (is-a USER))", "`defclass` is not supported"),
        ("(defgeneric g)", "`defgeneric` is not supported"),
        ("(defrule OTHER::r =>)", "module `OTHER`"),
        ("(deffunction f () (open \"x\" x))", "cannot touch the host"),
        ("(defrule r (window 5s (a)) =>)", "a window takes events"),
        ("(defrule r (window 0s (Sighting)) =>)", "is zero"),
        ("(defrule r (tumble 5s (Sighting)) =>)", "directly inside `aggregate`"),
        ("(defrule r (latest 0 (Sighting)) =>)", "expected a count"),
        ("(defrule r (latest 1 (by ?k) (Sighting)) =>)", "does not bind this variable"),
        ("(defrule r (aggregate (?n (mean ?t)) (Sighting (at ?t))) =>)", "does not aggregate"),
        ("(defrule r (aggregate (?n (count)) (Sighting (at ?t))) => (print ?t))", "ends there"),
        ("(defrule r (for (Sighting)) =>)", "not well formed"),
        ("(defrule r (on (sequ (Sighting) (Sighting))) =>)", "`seq`?"),
        ("(defrule r (on (seq (Sighting) (not (Sighting)))) =>)", "use `(absent"),
        ("(defrule r (on (Sighting) (context recnet)) =>)", "`recent`?"),
        ("(defrule r (not (on (Sighting))) =>)", "a rule has one `on`"),
        ("(defrule r (on (repeat 3 2 (Sighting))) =>)", "MAX is less than MIN"),
        ("(defrule r (declare (once-per ?k)) (Sighting) =>)", "`?k` is not bound"),
        ("(defrule r (test (assert (a))) =>)", "a condition cannot"),
        ("(defrule r (not (a ?x)) => (printout t ?x))", "ends there"),
        ("(defrule r (Sighting (at 1)) =>)", "never matches"),
        ("(defrule r (a) (logical (b)) =>)", "`logical` must come before"),
        ("(defrule r (declare (salience 10001)) =>)", "a salience from"),
        ("(defrule r => (sqrt 1 2))", "takes 1 argument, not 2"),
        ("(deftemplate T (slot s (default ?NONE))) (deffacts f (T))", "`s` has no default"),
        ("(deftemplate T (slot s (allowed-values a b))) (deffacts f (T (s c)))", "one of (a b)"),
        ("(deftemplate T (declare (expires 1s)) (slot s))", "`expires` needs an event"),
        ("(deftemplate T (declare (time s) (expires soon)) (slot s))", "not a duration"),
        ("(defglobal ?*x* = (/ 1 0))", "division by zero"),
        (&deep, "nested more than"),
        (&wide, "combinations of `or`"),
    ] {
        check(rules).assert(1, &["rules.clp:2:", words]);
    }
}

#[test]
fn check_warns_of_what_may_not_scale() {
    for (rules, words) in [
        ("(deftemplate E (declare (time at)) (slot at)) (defrule r (E) =>)", "kept for ever"),
        ("(defrule r (Sighting (at ?a)) (Sighting (at ?b)) =>)", "cross product"),
        (
            "(defglobal ?*n* = 0) (defrule r (Sighting) => (bind ?*n* 1))",
            "cannot be sharded: it binds the global",
        ),
        (
            "(defrule r (link ?a ?b) (link ?b ?c) => (assert (link ?a ?c)))",
            "no common key in `link`",
        ),
        (
            "(deftemplate E (declare (time at) (expires 1h)) (slot at) (slot k))
             (defrule r (on (plus (E (at ?at) (k ?k)) 1s)) => (assert (E (at (+ ?at 1)) (k ?k))))",
            "cannot be sharded: its `on` takes events",
        ),
        ("(defrule r (Sigthing) =>)", "did you mean `Sighting`?"),
    ] {
        check(rules).assert(0, &["warning:", words]);
    }
    let clean = Done::of(&mut rete(root(), "check examples/flights/rules.clp"));
    assert_eq!((clean.lines(), clean.stderr.as_str()), (vec!["ok: 5 rule(s), 0 warning(s)"], ""));
}

#[test]
fn check_says_how_long_events_must_stay() {
    let pair = |test: &str| format!("(E (k ?k) (at ?a)) (E (k ?k) (at ?b)) (test {test})");
    let sequence = "(seq (E (k ?k) (at ?a)) (E (k ?k) (at ?b)))";
    let unknown = "for example `(expires 10m)`";
    for (conditions, help) in [
        (pair("(< ?a ?b (+ ?a 300))"), "add `(expires 5m)`"),
        (pair("(and (> ?b ?a) (<= (- ?b ?a) (* 2 60)))"), "at most 2m, so add `(expires 121s)`"),
        (pair("(> 0.5 (abs (- ?a ?b)))"), "add `(expires 500ms)`"),
        (pair("(< ?a ?b (+ ?a 60))") + "(E (k ?k) (at ?c&:(< ?b ?c (+ ?b 60))))", "(expires 2m)"),
        (pair("(< ?a ?b (+ ?a 60))") + "=>) (defrule s (window 1h (E))", "add `(expires 1h)`"),
        (pair("(< (- ?b ?a) 60)"), unknown),
        (pair("(or (< ?a ?b (+ ?a 60)) (eq ?k 1))"), unknown),
        (pair("(< ?a ?b (+ ?a 60))") + "(not (E (k ?b)))", unknown),
        (format!("(on {sequence})"), "wrap the expression in `(within D ...)`"),
        (format!("(on (where {sequence} (< ?a ?b (+ ?a 60))))"), "`(within 1m ...)`"),
        (format!("(on {sequence}) (test (< (- ?b ?a) 60))"), "`(within 1m ...)`"),
        (format!("(on {sequence} (interval ?f ?t)) (test (<= (- ?t ?f) 60))"), "`(expires 61s)`"),
        ("(on (seq (or (E) (Sighting)) (Sighting)))".to_owned(), "kept for ever"),
        ("(aggregate (?n (count)) (session 2m (Sighting)))".to_owned(), "expire after 1m"),
        ("(window 2m (Sighting))".to_owned(), "expire after 1m, before this window"),
        ("(on (absent (E) (Sighting) 1m))".to_owned(), "before their timer is due"),
        ("(window 1h (E))".to_owned(), ""),
        (
            "(aggregate (by ?k) (?n (count)) (latest 5 (by ?k) (E (k ?k))))".to_owned(),
            "`latest` remembers every key",
        ),
        ("(latest 5 (by ?p) (Sighting (plate ?p)))".to_owned(), ""),
        ("(on (repeat 3 3 (by ?k) (E (k ?k))))".to_owned(), "`repeat` remembers every key"),
        (format!("(on (within 1m {sequence}))"), ""),
        (format!("(on {sequence} (context recent))"), "`recent` remembers every key"),
        (format!("(on (within 1m {sequence}) (context recent))"), ""),
    ] {
        let done = check(&format!(
            "(deftemplate E (declare (time at)) (slot at) (slot k)) (defrule r {conditions} =>)"
        ));
        done.assert(0, &[help]);
        assert_eq!(done.stderr.is_empty(), help.is_empty(), "{conditions}: {}", done.stderr);
    }
}

#[test]
fn rules_share_equal_event_expressions_and_are_sharded_by_their_key() {
    let rule = |name, key| {
        format!(
            "(defrule {name} (on (within 1m (seq (Sighting (plate ?{key})) (Sighting (plate ?{key}))))) =>)"
        )
    };
    let longer = "(defrule three (on (within 1m (seq (Sighting (plate ?p)) (Sighting (plate ?p)) (Sighting (plate ?p))))) =>)";
    let project = Project::new(&[SIGHTING, &rule("one", "a"), &rule("two", "b"), longer].concat());
    let graph = Done::of(&mut project.command("graph rules.clp --shards 2"));
    let sequences = graph
        .lines()
        .into_iter()
        .filter(|it| it.trim().starts_with("event-") && it.contains("(seq"));
    assert_eq!(sequences.count(), 2, "{}", graph.stdout);
    assert!(graph.stdout.contains("reads Sighting by plate"), "{}", graph.stdout);
}

#[test]
fn graph_shows_shared_nodes_once_and_names_them_alike_in_every_plan() {
    let rule = |name| {
        format!("(defrule {name} (Sighting (plate ?p)) (stolen ?p) (test (neq ?p {name})) =>)")
    };
    let project = Project::new(&[SIGHTING, &rule("one"), &rule("two")].concat());
    let graph = |args| Done::of(&mut project.command(&format!("graph rules.clp {args}")));
    let joins = |done: &Done| -> Vec<_> {
        done.lines()
            .iter()
            .filter_map(|line| line.trim().strip_prefix("join-"))
            .map(|rest| rest[..8].to_owned())
            .collect()
    };
    let (fused, split) = (graph("--shards 4"), graph("--plan node"));
    assert_eq!(joins(&fused).len(), 1);
    assert_eq!(joins(&split), [joins(&fused), joins(&fused)].concat());
    assert!(
        fused
            .stdout
            .contains("actors one#0 to one#3\n  reads Sighting by plate, stolen by field 1"),
        "{}",
        fused.stdout
    );
    assert_eq!(split.stdout.matches("actor ").count(), 6);
    assert!(graph("--format dot").stdout.starts_with("digraph rete {"));
}

#[test]
fn damaged_programs_are_refused_or_run_but_never_panic() {
    let (mut refused, mut ran) = (0, 0);
    for seed in 0..1500 {
        let mut random = StdRng::seed_from_u64(seed);
        let spaced = generate::case(seed).rules.replace('(', " ( ").replace(')', " ) ");
        let mut words: Vec<_> = spaced.split_whitespace().collect();
        let (a, b) = (random.random_range(0..words.len()), random.random_range(0..words.len()));
        match seed % 3 {
            0 => words.swap(a, b),
            1 => words[a] = words[b],
            _ => _ = words.remove(a),
        }
        let sources = vec![Source { name: "damaged.clp".to_owned(), text: words.join(" ") }];
        let spec = Spec {
            sources,
            has_input: true,
            budget: Budget { firings: 200, ..Budget::default() },
            ..Spec::default()
        };
        match Plan::new(&spec, Target { parallelism: 2 }) {
            Ok(plan) => {
                plan.warnings();
                harness::run(&plan, &[], seed);
                ran += 1;
            }
            Err(error) => {
                assert!(error.to_string().contains("damaged.clp:1:"), "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused > 500 && ran > 100, "{refused} refused, {ran} ran");
}
