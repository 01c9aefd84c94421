//! `rete functions`, the page that it writes, and the examples there.

use rete_dataflow::CATALOG;
use rete_tests::command::{Done, Project, rete, root};

const MEMORY: &str = "
(defmodule MAIN (export ?ALL))
(deftemplate Item (slot name) (slot n))
(deftemplate Event (declare (time t)) (slot t) (slot x))
(deffacts items (Item (name a) (n 1)) (Item (name b) (n 4)))";

#[test]
fn each_example_prints_what_the_reference_says() {
    let events = "(Event (t 1) (x 4)) (Event (t 2) (x 1)) (Event (t 3) (x 4))";
    let (aggregates, ordinary) = CATALOG.split_last().unwrap();
    for function in ordinary.iter().flat_map(|it| &it.functions) {
        let actions = format!("(bind ?m (create$ a b c)) (print {})", function.example);
        let rules =
            format!("{MEMORY} (defrule r ?f <- (Item (name a)) => {actions}) (defmodule REPORT)");
        assert_eq!(
            Project::new(&rules).run("--threads 1").lines(),
            [function.result],
            "{}",
            function.example
        );
    }
    for function in &aggregates.functions {
        let condition = format!(
            "(aggregate (?result {}) (tumble 10s (Event (t ?t) (x ?x))))",
            function.example
        );
        let project = Project::new(&format!("{MEMORY} (defrule r {condition} => (print ?result))"))
            .with("in.fct", events);
        assert_eq!(
            project.run("--input in.fct --until end").lines(),
            [function.result],
            "{}",
            function.example
        );
    }
}

#[test]
fn the_page_is_what_the_command_writes() {
    let page = std::fs::read_to_string(root().join("docs/reference.md")).unwrap();
    let is_same = Done::of(&mut rete(root(), "functions --markdown")).stdout == page;
    assert!(is_same, "run `rete functions --markdown > docs/reference.md`");
}

#[test]
fn a_word_picks_functions() {
    let done = Done::of(&mut rete(root(), "functions REGEX"));
    assert_eq!(done.lines().iter().filter(|line| line.starts_with("  (")).count(), 3);
    Done::of(&mut rete(root(), "functions percentle")).assert(2, &["did you mean `percentile`?"]);
}
