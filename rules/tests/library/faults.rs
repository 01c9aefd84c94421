//! Modules that do not end, trap or take too much.

use rete_rules::{Budget, Output};

use crate::{assert_says, compile, fact, lines, run, with_module};

const MODULE: &str = r#"(memory 1)
  (func $count (export "count") (param $n i64) (result i64)
    (loop (br_if 0 (i64.ne (local.tee $n (i64.sub (local.get $n) (i64.const 1))) (i64.const 0))))
    (i64.const 1))
  (func (export "scribble") (param i64) (result i64)
    (i32.store (i32.const 0) (i32.const 1)) (call $count (local.get 0)))
  (func (export "panic") (param i64) (result i64)
    (if (i64.eqz (local.get 0)) (then unreachable)) (i64.const 1))
  (func (export "divide") (param i64) (result i64) (i64.div_s (i64.const 1) (local.get 0)))
  (func (export "peek") (param i64) (result i64)
    (drop (i32.load (i32.sub (i32.wrap_i64 (local.get 0)) (i32.const 1)))) (i64.const 1))
  (func $recur (export "recur") (param i64) (result i64)
    (if (i64.eqz (local.get 0)) (then (drop (call $recur (local.get 0))))) (i64.const 1))
  (func (export "hoard") (param i64) (result i64)
    (loop (drop (memory.grow (i32.const 1))) (br_if 0 (i64.eqz (local.get 0)))) (i64.const 1))"#;

fn declared(export: &str, rules: &str) -> String {
    let function = format!("(function f (INTEGER) INTEGER (export \"{export}\"))");
    format!("(defwasm m (module \"m.wat\") (fuel 100000) (memory 1) {function})\n{rules}")
}

#[test]
fn a_call_that_fails_is_an_error_in_its_rule_and_the_run_goes_on() {
    let rules = "(defrule tests (t ?n) (test (f ?n)) => (println t ?n))
        (defrule acts (a ?n) => (println a (f ?n)))";
    for (export, words) in [
        ("count", "ran out of its 100000 fuel"),
        ("scribble", "ran out of its 100000 fuel"),
        ("panic", "trapped at `unreachable`"),
        ("divide", "divide by zero"),
        ("peek", "out of bounds memory access"),
        ("recur", "nested more than 10000 deep"),
        ("hoard", "beyond its 1 MiB of memory"),
    ] {
        let builder = with_module(MODULE, &declared(export, rules));
        let output = run(builder, &["(t 0)", "(a 0)", "(t 1)", "(a 1)"]);
        let [test, action, "t1", "a1"] = lines(&output)[..] else { panic!("{output:?}") };
        for (line, rule) in [(test, "in rule `tests`: `f`"), (action, "in rule `acts`: `f`")] {
            assert_says(line, rule);
            assert_says(line, words);
        }
        assert_says(format!("{:?}", output[1]), "rules.clp:3:");
    }
}

#[test]
fn fuel_runs_out_at_the_same_count_whatever_came_before() {
    for export in ["count", "scribble"] {
        let text = declared(export, "(defrule r (n ?n) => (println (f ?n)))");
        let fresh = || compile(with_module(MODULE, &text));
        let ends = |rules: &rete_rules::Rules, n: i64| {
            let output = rules.start_with([fact(&format!("(n {n})"))]).unwrap().finish();
            matches!(output[..], [Output::Printed(_)])
        };
        let (used, counts) = (fresh(), Vec::from_iter(1..100_000));
        let most = counts[counts.partition_point(|&n| ends(&used, n)) - 1];
        assert!((5000..50_000).contains(&most), "{most}");
        assert!(ends(&fresh(), most) && !ends(&fresh(), most + 1));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert!(!ends(&used, most + 1) && ends(&used, most)));
            }
        });
    }
}

#[test]
fn the_calls_of_a_step_share_its_budget() {
    let budget = Budget { turns: 100_000, ..Budget::default() };
    let facts = (0..300).map(|n| format!("(n {n})")).collect::<String>();
    for (export, rule) in [
        ("count", "(go) => (loop-for-count 90000 (f 10000))"),
        ("scribble", "(go) => (loop-for-count 5000 (f 1))"),
        ("count", "(go) (n ?a) (n ?b) (test (f (* 0 ?a ?b))) =>"),
    ] {
        let rules = declared(export, &format!("(deffacts n {facts}) (defrule greedy {rule})"));
        let output = run(with_module(MODULE, &rules).budget(budget), &["(go)"]);
        let Some(Output::Stopped(why)) = output.last() else { panic!("{rule}: {output:?}") };
        assert_says(why, "(--max-turns), in rule `greedy`");
    }
}
