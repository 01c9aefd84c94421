//! Facts in, time on, output out.

use std::process::Command;
use std::time::Duration;

use rete_rules::{Budget, Builder, Fact, InputError, Output, Rules, Value};

use crate::{assert_says, compile, fact, lines, run};

const PING: &str = "(deftemplate Ping (declare (time at) (expires 10)) (slot at) (slot n))
    (defrule ping (Ping (at ?at)) => (println ping ?at))";

fn source(text: &str) -> Builder {
    Rules::builder().source("rules.clp", text)
}

fn ping(at: i32) -> Fact {
    Fact::new("Ping").with("at", at)
}

#[test]
fn emitted_facts_keep_their_types_and_every_bit() {
    let rules = "(deftemplate T (slot a) (slot b) (slot c) (multislot d)) (defrule r (o $?) =>)";
    let values = [Value::symbol("x"), "x\n\"".into(), f64::INFINITY.into(), Value::NIL, 7.into()];
    let given = Fact::new("T").with("a", 0.1 + 0.2).with("b", Value::symbol("TRUE"));
    let given = given.with("c", "nil").with("d", Value::from_iter(values.clone()));
    let ordered = Fact::ordered("o", values);
    let mut run = compile(source(rules).emit("T").emit("o")).start();
    run.assert(&given).and_then(|()| run.assert(&ordered)).unwrap();
    assert_eq!(run.finish(), [Output::Emitted(given), Output::Emitted(ordered)]);
}

#[test]
fn slots_take_their_types_and_defaults_and_misfits_change_nothing() {
    let rules = "(deftemplate T (declare (time at)) (slot at (type FLOAT)) (slot s (type SYMBOL))
        (slot n (type INTEGER) (range 0 9) (default 3)) (multislot m (type STRING))
        (slot id (default-dynamic (+ 1 1))))
        (deftemplate R (slot x (default ?NONE))) (defrule r (o) =>)";
    let mut run = compile(source(rules).emit("T")).start();
    let nested = Value::multi([Value::multi([])]);
    for (wrong, words) in [
        (fact("(Tt (at 1))"), "no template `Tt`; did you mean `T`?"),
        (fact("(T (at 1) (idd 1))"), "no slot `idd`; did you mean `id`?"),
        (fact("(T (s a))"), "slot `at` must be given"),
        (fact("(R)"), "slot `x` must be given"),
        (fact("(T (at nil))"), "needs a time"),
        (fact("(T (at 1) (n 10))"), "holds 0 to 9, not 10"),
        (fact("(T (at 1) (n 1.5))"), "holds INTEGER values"),
        (fact("(T (at 1) (n 1 2))"), "exactly one value"),
        (fact("(T 1)"), "has named slots"),
        (fact("(o (a 1))"), "has no deftemplate"),
        (fact("(T (at 1))").with("m", nested), "cannot hold a multifield"),
        (fact("(T (at 1))").with("s", Value::VOID), "only numbers, symbols and strings"),
    ] {
        assert_says(run.assert(&wrong).unwrap_err(), words);
    }
    for text in ["", "(a) (b)", "(T (at ?x))", "(T (at 1) (at 2))", "(T"] {
        assert!(text.parse::<Fact>().is_err(), "{text}");
    }
    run.assert(&fact("(T (at 1) (s \"a\") (m b))")).unwrap();
    let fitted = fact("(T (at 1.0) (s a) (n 3) (m) (id 2))").with("m", Value::from_iter(["b"]));
    assert_eq!(run.finish(), [Output::Emitted(fitted)]);
}

#[test]
fn only_the_facts_of_the_start_share_the_first_step() {
    let rules = compile(source("(defrule r (a ?n) (not (b ?n)) => (println ?n))"));
    let many = (0..3000).map(|n| Fact::ordered("a", [n]));
    let facts = many.chain((1..3000).map(|n| Fact::ordered("b", [n])));
    let mut run = rules.start_with(facts).unwrap();
    ["(a -1)", "(b -1)"].iter().for_each(|text| run.assert(&fact(text)).unwrap());
    run.retract(&fact("(b 7)")).unwrap();
    assert_eq!(lines(&run.poll()), ["0", "-1", "7"]);
}

#[test]
fn the_clock_expires_events_rings_timers_and_never_goes_back() {
    let quiet = "(defrule quiet (for 5 (not (Ping))) => (println quiet (now)))";
    let mut run = compile(source(&[PING, quiet].concat())).start();
    for (time, expected) in [(100.0, &[][..]), (104.9, &[]), (105.0, &["quiet105.0"]), (1.0, &[])] {
        run.advance_to(time).unwrap();
        assert_eq!(lines(&run.poll()), expected, "at {time}");
    }
    run.assert(&ping(105)).and_then(|()| run.advance_to(200.0)).unwrap();
    assert_eq!(lines(&run.poll()), ["ping105", "quiet120.0"]);
    assert_says(run.advance_to(f64::NAN).unwrap_err(), "292 years");

    run.assert(&ping(199)).unwrap();
    let [Output::Rejected { fact, reason, late: true }] = &run.finish()[..] else { panic!() };
    assert_eq!(fact, "(Ping (at 199) (n nil))");
    assert_says(reason, "1s before the time to which the clock was advanced");
}

#[test]
fn an_arrival_is_stamped_with_the_clock_and_an_absence_waits_for_its_instant_to_pass() {
    let rules = "(deftemplate Beat (declare (time at arrival)) (slot at (type FLOAT)))
        (defrule last (on (absent (Beat) (Beat (at ?at)) 5)) => (println ?at))";
    let mut run = compile(source(rules)).start();
    run.advance_to(10.5).and_then(|()| run.assert(&Fact::new("Beat"))).unwrap();
    for (time, expected) in [(15.5, &[][..]), (15.6, &["10.5"])] {
        run.advance_to(time).unwrap();
        assert_eq!(lines(&run.poll()), expected, "at {time}");
    }
}

#[test]
fn events_are_put_in_order_and_polling_changes_no_output() {
    let rules = compile(source(PING).lateness(Duration::from_secs(5)));
    let [eager, lazy] = [true, false].map(|polls| {
        let (mut run, mut output) = (rules.start(), Vec::new());
        for at in [3, 1, 9, 2, 5, 8] {
            run.assert(&ping(at)).unwrap();
            output.extend(polls.then(|| run.poll()).into_iter().flatten());
        }
        run.advance_to(8.5).unwrap();
        output.extend(run.poll());
        assert_eq!(lines(&run.finish()), ["ping9"]);
        output
    });
    assert_eq!(eager, lazy);
    assert!(matches!(lazy[2], Output::Rejected { late: true, .. }), "{lazy:?}");
    assert_eq!([lines(&lazy[..2]), lines(&lazy[3..])], [["ping1", "ping3"], ["ping5", "ping8"]]);
}

#[test]
fn halt_and_a_passed_budget_end_the_run() {
    let rules = "(defrule stop (stop) => (printout stderr bye) (halt))
        (defrule spin (spin) => (while TRUE))";
    let rules = compile(source(rules).budget(Budget { turns: 1000, ..Budget::default() }));
    let [halted, stopped] = ["(stop)", "(spin)"].map(|text| {
        let mut run = rules.start();
        run.assert(&fact(text)).unwrap();
        let output = run.poll();
        assert_eq!(run.assert(&fact(text)), Err(InputError::Ended));
        assert_eq!(run.finish(), []);
        output
    });
    assert_eq!(halted, [Output::Warned("bye".into()), Output::Halted]);
    assert!(matches!(&stopped[..], [Output::Stopped(why)] if why.contains("`spin`")));
}

#[test]
fn a_rust_function_that_fails_or_panics_is_an_error_in_its_rule() {
    let rules = "(defglobal ?*g* = (half 8))
        (defrule r (n ?n&:(> (half ?n) 0)) => (println (funcall half ?n) ?*g*))";
    let builder = source(rules).function("half", 1, |args| match args[0].as_int() {
        Some(0) => panic!("zero"),
        Some(1) => Ok(Value::multi([Value::VOID])),
        Some(n) => Ok(Value::int(n / 2)),
        None => Err("no integer".into()),
    });
    let output = run(builder, &["(n x)", "(n 0)", "(n 1)", "(n y)", "(n 6)"]);
    let error = |why| format!("error: in rule `r`: `half`: {why}");
    let void = "a multifield cannot hold a multifield or a void value";
    assert_eq!(
        lines(&output),
        [&error("no integer"), &error("it has panicked"), &error(void), "34"]
    );
    assert_eq!(output[3], Output::Error { message: None, count: 1 });
}

#[test]
fn a_rust_function_needs_a_free_name_and_its_arguments() {
    for (name, rules, words) in [
        ("abs", "", "`abs` is a built-in function"),
        ("a b", "", "not a symbol"),
        ("f", "(deffunction f ())", "has a function `f` too"),
        ("f", "(defrule r => (f 1 2))", "`f` takes 1 argument, not 2"),
    ] {
        let builder = source(rules).function(name, 1, |args| Ok(args[0].clone()));
        assert_says(builder.compile().unwrap_err(), words);
    }
}

#[test]
fn a_run_can_move_to_another_thread() {
    let mut run = Rules::compile(PING).unwrap().start();
    run.assert(&ping(1)).unwrap();
    assert_eq!(lines(&std::thread::spawn(|| run.finish()).join().unwrap()), ["ping1"]);
}

#[test]
fn the_crate_brings_no_runtime_and_no_network() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args("tree --offline --package rete-rules --edges normal,build --prefix none".split(' '));
    let done = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    let tree = String::from_utf8(done.stdout).unwrap();
    let has = |name| tree.lines().any(|line| line.starts_with(name));
    assert!(has("wasmi") && !["tokio", "libp2p", "openraft", "mio"].into_iter().any(has), "{tree}");
}
