//! Random arithmetic, logic, loops and calls, on values of which a few have another type.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::{Budget, Ending, Spec};
use rete_tests::inline::{run, spec};

use super::{compare, pick};

const INTEGERS: &[&str] =
    &["0", "1", "2", "3", "-1", "7", "9223372036854775807", "9007199254740993"];
const FLOATS: &[&str] =
    &["0.0", "-0.0", "0.5", "1.0", "-2.5", "3.0", "1e308", "9007199254740992.0"];
const FOLDS: &[&str] = &["+", "+", "-", "-", "*", "*", "/", "div", "min", "max"];
const OF_ONE: &[&str] = &["abs", "abs", "sqrt", "float", "log", "sin", "integer", "round"];
const ORDERS: &[&str] = &["<", "<=", ">", ">=", "=", "<>"];

struct Writer {
    random: StdRng,
    variables: Vec<&'static str>,
    /// How many functions can be called.
    functions: usize,
}

impl Writer {
    fn numbers(&mut self, count: usize, depth: u32) -> String {
        Vec::from_iter((0..count).map(|_| self.number(depth))).join(" ")
    }

    fn number(&mut self, depth: u32) -> String {
        let (random, below) = (&mut self.random, depth.saturating_sub(1));
        let count = if random.random_bool(0.8) { 2 } else { 3 };
        match random.random_range(0..if depth == 0 { 8 } else { 20 }) {
            0..5 => pick(random, &self.variables).to_owned(),
            5 => pick(random, INTEGERS).to_owned(),
            6 => pick(random, FLOATS).to_owned(),
            7 => pick(random, &["?*int*", "?*float*"]).to_owned(),
            8..13 => format!("({} {})", pick(random, FOLDS), self.numbers(count, below)),
            13 | 14 => format!("({} {})", pick(random, OF_ONE), self.number(below)),
            15 => format!("({} {})", pick(random, &["mod", "**"]), self.numbers(2, below)),
            16..19 if self.functions > 0 => {
                format!("(f{} {})", random.random_range(0..self.functions), self.numbers(2, below))
            }
            _ => format!(
                "(if {} then {} else {})",
                self.test(below),
                self.number(below),
                self.number(below)
            ),
        }
    }

    fn test(&mut self, depth: u32) -> String {
        let (random, below) = (&mut self.random, depth.saturating_sub(1));
        let count = if random.random_bool(0.8) { 2 } else { 3 };
        match random.random_range(0..if depth == 0 { 6 } else { 11 }) {
            0..5 => format!("({} {})", pick(random, ORDERS), self.numbers(count, depth)),
            5 => format!("({} {})", pick(random, &["eq", "neq"]), self.numbers(2, below)),
            6 | 7 => format!(
                "({} {} {})",
                pick(random, &["and", "or"]),
                self.test(below),
                self.test(below)
            ),
            8 => format!("(not {})", self.test(below)),
            9 => format!("(if {} then {} else FALSE)", self.test(below), self.test(below)),
            _ => format!("(evenp {})", self.number(below)),
        }
    }

    fn block(&mut self, depth: u32, in_loop: bool) -> String {
        let count = self.random.random_range(1..=2);
        Vec::from_iter((0..count).map(|_| self.statement(depth, in_loop))).join(" ")
    }

    fn statement(&mut self, depth: u32, in_loop: bool) -> String {
        let below = depth.saturating_sub(1);
        match self.random.random_range(0..if depth == 0 { 4 } else { 11 }) {
            0..4 => format!(
                "(bind {} {})",
                pick(&mut self.random, &["?p", "?s", "?s", "?t"]),
                self.number(1)
            ),
            4 => format!("(if {} then {})", self.test(0), self.block(below, in_loop)),
            5 => format!(
                "(if {} then {} else {})",
                self.test(0),
                self.block(below, in_loop),
                self.block(below, in_loop)
            ),
            6 if in_loop => format!("(if {} then (break))", self.test(0)),
            6 => format!("(if {} then (return {}))", self.test(0), self.number(1)),
            7 => {
                let (test, body) = (self.test(0), self.block(below, true));
                format!(
                    "(bind ?w{depth} 0) (while (and (< ?w{depth} 4) {test}) (bind ?w{depth} (+ ?w{depth} 1)) {body})"
                )
            }
            _ => {
                let (name, last) = (
                    ["?i", "?j"][below as usize],
                    pick(&mut self.random, &["0", "1", "4", "(min ?q 3)"]),
                );
                self.variables.push(name);
                let body = self.block(below, true);
                self.variables.pop();
                format!("(loop-for-count ({name} 1 {last}) {body})")
            }
        }
    }

    fn program(&mut self) -> String {
        let mut text = "(defglobal ?*int* = 2 ?*float* = 0.25)
            (deftemplate E (declare (time at) (expires 3s)) (slot at) (slot a) (slot b) (slot x) (slot y))\n"
            .to_owned();
        for function in 0..3 {
            self.variables = vec!["?p", "?q", "?s", "?s", "?p", "?q", "?s", "?t"];
            let (start, body) = (pick(&mut self.random, &["0", "0.0", "?q"]), self.block(2, false));
            let (before, after) = [("(bind ?t 1.5)", ""), ("", "(bind ?t 1)")]
                [usize::from(self.random.random_bool(0.1))];
            let result = self.number(1);
            text += &format!(
                "(deffunction f{function} (?p ?q) (bind ?s {start}) {before} {body} {after} {result})\n"
            );
            self.functions += 1;
        }
        self.variables = vec!["?a", "?b", "?x", "?y"];
        // A short expression shows its exact value, and has fewer ways to fail.
        for short in 0..6 {
            let body = self.number(1 + short % 2);
            text += &format!(
                "(deffunction g{short} (?a ?b ?x ?y) {body})
                (defrule s{short} (E (a ?a) (b ?b) (x ?x) (y ?y)) => (println (g{short} ?a ?b ?x ?y)))\n"
            );
        }
        for rule in 0..5 {
            let patterns = if rule % 2 == 0 {
                "(E (a ?a) (b ?b) (x ?x) (y ?y))".to_owned()
            } else {
                format!("(E (a ?a) (x ?x)) (E (b ?b) (y ?y&:{}))", self.test(0))
            };
            let count = self.random.random_range(0..3);
            let tests: String = (0..count).map(|_| format!("(test {})", self.test(2))).collect();
            let (function, args) = (rule % 3, self.numbers(2, 0));
            text += &format!(
                "(defrule r{rule} {patterns} {tests} => (println r{rule} \" \" (f{function} {args})))\n"
            );
        }
        text
    }

    fn event(&mut self, at: usize) -> String {
        let mut cell = |usual: &[&'static str]| match self.random.random_range(0..40) {
            0 => pick(&mut self.random, &["nil", "word", "2", "2.0"]),
            _ => pick(&mut self.random, usual),
        };
        let [a, b, x, y] = [INTEGERS, INTEGERS, FLOATS, FLOATS].map(&mut cell);
        format!("(E (at {at}) (a {a}) (b {b}) (x {x}) (y {y}))")
    }
}

#[test]
fn kernels_compute_what_closures_compute() {
    let (mut lines, mut errors) = (0, 0);
    for seed in rete_tests::seeds(0..1500) {
        let mut writer =
            Writer { random: StdRng::seed_from_u64(seed), variables: Vec::new(), functions: 0 };
        let (rules, facts) = (writer.program(), Vec::from_iter((0..30).map(|at| writer.event(at))));
        let found = compare(&spec(&rules), &facts, seed);
        (lines, errors) = (lines + found.0, errors + found.1);
    }
    assert!(lines > 0 && errors > 0, "{lines} lines and {errors} errors");
}

#[test]
fn a_kernel_stops_at_the_same_turn() {
    let rules =
        "(deffunction sum (?n) (bind ?s 0) (loop-for-count (?i ?n) (bind ?s (+ ?s 0.5))) ?s)
        (deftemplate E (declare (time at)) (slot at) (slot n))
        (defrule r (E (n ?n)) (test (> (sum ?n) 0)) => (println (sum ?n)))";
    // The step has 30,000 turns and 10,000 for its fact, and each of its two calls is one more.
    let spec = Spec { budget: Budget { turns: 30_000, ..Budget::default() }, ..spec(rules) };
    for (n, ends) in [(19_999, true), (20_000, false)] {
        let facts = [1, 1, 1, 1, 1, n].map(|n| format!("(E (at 1) (n {n}))"));
        compare(&spec, &facts, 0);
        assert_eq!(run(&spec, &facts, 0).ending == Ending::Done, ends, "{n} turns");
    }
}

#[test]
fn an_argument_without_a_value_stays_an_error() {
    let rules = "(deffunction nothing () (printout nil))
        (deffunction f (?x) (if (eq ?x 1) then 1 else 2))
        (defrule r (E ?n) => (println (f (if (< ?n 8) then ?n else (nothing)))))";
    let facts = Vec::from_iter((0..10).map(|n| format!("(E {n})")));
    assert_eq!(compare(&spec(rules), &facts, 0), (8, 2));
}
