//! WebAssembly modules through the `rete` command.

use std::fmt::Write;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_tests::command::{Done, Project, root};

use crate::PLANS;

struct Model {
    start: Vec<f64>,
    moves: Vec<f64>,
    gives: Vec<f64>,
}

impl Model {
    /// The sum over every path of states.
    fn likelihood(&self, seen: &[usize]) -> f64 {
        let (states, symbols) = (self.start.len(), self.gives.len() / self.start.len());
        let chance = |number: usize| {
            let state = |step: usize| number / states.pow(step as u32) % states;
            let factors = seen.iter().enumerate().map(|(step, symbol)| {
                let arrives = match step {
                    0 => self.start[state(0)],
                    _ => self.moves[state(step - 1) * states + state(step)],
                };
                arrives * self.gives[state(step) * symbols + symbol]
            });
            factors.product::<f64>()
        };
        (0..states.pow(seen.len() as u32)).map(chance).sum()
    }
}

fn words(items: &[impl ToString]) -> String {
    Vec::from_iter(items.iter().map(ToString::to_string)).join(" ")
}

#[test]
fn the_forward_algorithm_of_the_gesture_example_gives_the_sum_over_all_paths() {
    let (mut random, mut facts, mut expected) = (StdRng::seed_from_u64(1), String::new(), vec![]);
    for _ in 0..200 {
        let (states, symbols) = (random.random_range(1..=4), random.random_range(1..=5));
        let mut chances = |count| (0..count).map(|_| random.random_range(0.01..1.0)).collect();
        let [start, moves, gives] = [states, states * states, states * symbols].map(&mut chances);
        let model = Model { start, moves, gives };
        let steps = random.random_range(0..=7);
        let seen = Vec::from_iter((0..steps).map(|_| random.random_range(0..symbols)));
        let [start, moves, gives] = [&model.start, &model.moves, &model.gives].map(|it| words(it));
        let (n, text) = (expected.len(), words(&seen));
        writeln!(facts, "(T (n {n}) (a {start}) (b {moves}) (c {gives}) (d {text}))").unwrap();
        expected.push(model.likelihood(&seen));
    }
    let rules = "(defwasm hmm (module \"hmm.wat\")
          (function likelihood (FLOATS FLOATS FLOATS INTEGERS) FLOAT))
        (deftemplate T (slot n) (multislot a) (multislot b) (multislot c) (multislot d))
        (defrule r (T (a $?a) (b $?b) (c $?c) (d $?d)) => (println (likelihood ?a ?b ?c ?d)))";
    let module = std::fs::read(root().join("examples/gesture/hmm.wat")).unwrap();
    let project = Project::new(rules).with("hmm.wat", module).with("in.fct", facts);
    let done = project.run("--input in.fct --threads 1");
    assert_eq!(done.lines().len(), expected.len(), "{}", done.stderr);
    for (line, sum) in done.lines().iter().zip(expected) {
        assert!((line.parse::<f64>().unwrap() / sum - 1.0).abs() < 1e-10, "{line} is not {sum}");
    }
}

#[test]
fn an_endless_loop_and_a_trap_are_the_same_errors_under_every_plan() {
    let rules = "(defwasm m (module \"m.wat\") (fuel 100000) (function f (INTEGER) INTEGER))
        (deftemplate E (declare (time at) (expires 1s)) (slot at))
        (defrule r (E (at ?at&:(f ?at))) => (println (f ?at)))";
    let module = "(module (func (export \"f\") (param i32) (result i32)
        (loop (br_if 0 (i32.eq (local.get 0) (i32.const 1))))
        (i32.div_s (i32.const 12) (i32.sub (local.get 0) (i32.const 2)))))";
    let project = Project::new(rules).with("m.wat", module).with("in.csv", "at\n0\n1\n2\n3\n");
    for plan in PLANS {
        let done = project.run(&format!("--input E=in.csv {plan}"));
        done.assert(1, &["in rule `r`: `f`: it ran out", "divide by zero", "2 error(s)"]);
        assert_eq!(done.stdout, "-6\n12\n");
    }
}

#[test]
fn a_missing_module_is_shown_at_its_place() {
    let project = Project::new("(defwasm m\n  (module \"lib/m.wasm\"))");
    Done::of(&mut project.command("check rules.clp"))
        .assert(1, &["cannot read lib/m.wasm", "rules.clp:2:11", "folder of this file"]);
}
