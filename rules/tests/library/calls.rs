//! What passes into a module and out of it, and that nothing stays there.

use crate::{assert_says, lines, run, with_module};

const MODULE: &str = r#"
  (memory (export "memory") 1)
  (func (export "mix") (param i32 i64 f32 f64 i32) (result f64)
    (select (f64.add (f64.convert_i64_s (i64.add (i64.extend_i32_s (local.get 0)) (local.get 1)))
                     (f64.add (f64.promote_f32 (local.get 2)) (local.get 3)))
            (f64.const -1) (local.get 4)))
  (func (export "is_odd") (param i64) (result i32) (i32.wrap_i64 (i64.and (local.get 0) (i64.const 1))))
  (func (export "minus") (param i32 i32) (result i32) (i32.sub (local.get 0) (local.get 1)))
  (func (export "second") (param i32 i32 i32 i32) (result i64)
    (i64.or (i64.shl (i64.extend_i32_u (local.get 2)) (i64.const 32)) (i64.extend_i32_u (local.get 3))))
  (func (export "after") (param i32 i32) (result i32) (i32.load8_u (i32.add (local.get 0) (local.get 1))))
  (func (export "same") (param i64) (result i64) (local.get 0))
  (data (i32.const 8) "\ff")"#;

const DECLARED: &str = r#"(defwasm m "a comment" (module "m.wat") (memory 2)
  (function mix (INTEGER INTEGER FLOAT FLOAT BOOLEAN) FLOAT)
  (function is-odd (INTEGER) BOOLEAN)
  (function less (INTEGER INTEGER) INTEGER (export "minus"))
  (function before (INTEGER INTEGER) BOOLEAN (export "minus"))
  (function text (FLOATS STRING) STRING (export "second"))
  (function word (STRING SYMBOL) SYMBOL (export "second"))
  (function floats (STRING FLOATS) FLOATS (export "second"))
  (function integers (STRING INTEGERS) INTEGERS (export "second"))
  (function after (STRING) INTEGER)
  (function text-at (INTEGER) STRING (export "same")))
  (deffunction doubled (?m ?n) (loop-for-count ?n (bind ?m (create$ ?m ?m))) ?m)"#;

fn value_of(call: &str) -> String {
    let rules = format!("{DECLARED} (defrule r => (println (implode$ (create$ {call}))))");
    lines(&run(with_module(MODULE, &rules), &[])).join("\n")
}

#[test]
fn every_type_passes_both_ways() {
    for (call, expected) in [
        ("(mix -1 5000000000 0.5 2 yes)", "5000000001.5"),
        ("(mix 1 1 1 1 FALSE)", "-1.0"),
        ("(is-odd 3) (is-odd 4) (less 1 3)", "TRUE FALSE -2"),
        ("(text (create$ 1 2) \"grüße aus der Küche\")", "\"grüße aus der Küche\""),
        ("(text (create$) \"\") (word \"abc\" \"x\")", "\"\" x"),
        ("(floats abc (create$ 1 -2.5))", "1.0 -2.5"),
        ("(integers \"12345678\" (create$ -9007199254740993 2))", "-9007199254740993 2"),
        ("(length$ (floats a (doubled (create$ 1) 15))) (length$ (floats a (create$)))", "32768 0"),
        ("(after a-long-symbol-first) (after \"12345678\") (after a)", "0 0 0"),
        ("(less (expand$ (create$ 5 3))) (funcall (sym-cat le ss) 1 1)", "2 0"),
        ("(sort before 1 2)", "2 1"),
    ] {
        assert_eq!(value_of(call), expected, "{call}");
    }
}

#[test]
fn values_that_do_not_fit_are_errors() {
    for (call, words) in [
        ("(less 1 2147483648)", "`less`: argument 2: expected an integer that fits an i32"),
        ("(is-odd 1.5)", "argument 1: expected an integer, not 1.5"),
        ("(mix 1 1 nil 1 1)", "argument 3: expected a number, not nil"),
        ("(floats a 1)", "argument 2: expected a multifield"),
        ("(floats a (create$ 1 b))", "expected a number, not b"),
        ("(after 1)", "expected a string or a symbol"),
        ("(less (expand$ (create$ 1)))", "`less` takes 2 arguments, not 1"),
        ("(floats a (doubled (create$ 1) 18))", "do not fit in its 2 MiB"),
        ("(text-at 65537)", "of length 65537 at address 0, is not within its memory"),
        ("(text-at -1)", "longer than the limit"),
        ("(text-at 9)", "not UTF-8"),
    ] {
        assert_says(value_of(call), words);
    }
}

#[test]
fn a_function_stands_wherever_a_deffunction_can() {
    let rules = "(defglobal ?*g* = (less 9 2))
        (deftemplate T (slot n) (slot d (default-dynamic (less 5 1))))
        (deffacts f (k (less 3 0)))
        (deffunction twice (?n) (less ?n (less 0 ?n)))
        (defrule r (declare (salience (less 1 0)))
          (T (n ?n&:(is-odd ?n)) (d ?d)) (k =(less ?n 2)) (test (> (twice ?n) 0))
          (aggregate (?sum (sum (less ?k 1))) (k ?k))
          => (assert (o (less 1 1))) (println (twice ?n) \" \" ?d \" \" ?*g* \" \" ?sum))";
    let facts = Vec::from_iter((0..40).map(|n| format!("(T (n {n}))")));
    let facts = Vec::from_iter(facts.iter().map(String::as_str));
    let output = run(with_module(MODULE, &[DECLARED, rules].concat()), &facts);
    assert_eq!(lines(&output), ["10 4 7 2"]);
}

#[test]
fn no_way_of_writing_outlasts_a_call() {
    let read = "(i32.add (i32.add (i32.load (i32.const 0)) (global.get $g))
        (i32.add (i32.add (memory.size) (table.size)) (ref.is_null (table.get (i32.const 0)))))";
    for write in [
        "(i32.store (i32.const 0) (i32.const 9))",
        "(i64.store32 (i32.const 0) (i64.const 9))",
        "(global.set $g (i32.const 9))",
        "(drop (memory.grow (i32.const 1)))",
        "(memory.fill (i32.const 0) (i32.const 9) (i32.const 1))",
        "(memory.init $d (i32.const 0) (i32.const 0) (i32.const 1)) (data.drop $d)",
        "(table.set (i32.const 0) (ref.null func))",
        "(drop (table.grow (ref.null func) (i32.const 1)))",
        "(call $middle)",
        "(call_indirect (i32.const 0))",
    ] {
        let module = format!(
            r#"(memory 1) (global $g (mut i32) (i32.const 0)) (data $d "x")
            (table 1 funcref) (elem (i32.const 0) $set)
            (func $set (global.set $g (i32.const 5))) (func $middle (return_call $set))
            (func $start (global.set $g (i32.const 100))) (start $start)
            (func (export "_initialize") (i32.store (i32.const 0) (i32.const 1000)))
            (func (export "read") (result i32) {read})
            (func (export "write") (result i32) {read} {write})"#
        );
        let rules = r#"(defwasm m (module "m.wat") (function read () INTEGER) (function write () INTEGER))
            (defrule r => (println (create$ (read) (write) (write) (read))))"#;
        let output = run(with_module(&module, rules), &[]);
        assert_eq!(lines(&output), ["(1102 1102 1102 1102)"], "{write}");
    }
}
