//! The progress bar.

use std::process::Command;

use rete_tests::command::{Done, Project};

/// Each line of output is printed in two parts.
const RULES: &str = "(deftemplate T (declare (time at) (expires 1s)) (slot at (type INTEGER)))
    (defrule r (T (at ?at)) => (if (evenp ?at) then (print begun) else (println \" ended\")))";
const LONG: &str = "--input T=t.csv --rate 4";

fn project() -> Project {
    Project::new(RULES).with("t.csv", "at\n0\n1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12\n13\n")
}

/// All that `rete run` sends to a terminal.
fn on_terminal(project: &Project, args: &str) -> String {
    let rete = project.command("");
    let mut script = Command::new("script");
    script.args(["-qec", &format!("\"$RETE\" run rules.clp {args}"), "/dev/null"]);
    script.env("RETE", rete.get_program()).env("TERM", "xterm").env("SHELL", "/bin/sh");
    let done = Done::of(script.current_dir(rete.get_current_dir().unwrap()));
    done.assert(0, &[]).stdout.clone()
}

/// The lines that stay on a terminal: each is what follows the last order to erase it.
fn screen(sent: &str) -> Vec<&str> {
    sent.split("\r\n").map(|line| line.rsplit("\x1b[2K").next().unwrap()).collect()
}

#[test]
fn a_long_input_shows_a_bar_that_leaves_the_output_whole() {
    let sent = on_terminal(&project(), LONG);
    assert!(sent.contains("% of 35 B"), "{sent:?}");
    assert_eq!(screen(&sent).join("\n"), "begun ended\n".repeat(7), "{sent:?}");
}

#[test]
fn the_bar_stays_out_of_a_file_of_output() {
    let project = project();
    let sent = on_terminal(&project, &format!("{LONG} > out"));
    assert!(sent.contains("% of 35 B") && sent.contains("s left"), "{sent:?}");
    assert_eq!(screen(&sent), [""]);
    assert_eq!(project.read("out"), "begun ended\n".repeat(7));
}

#[test]
fn there_is_no_bar_without_a_terminal() {
    let done = Done::of(project().command(&format!("run rules.clp {LONG}")).env("TERM", "xterm"));
    assert_eq!((done.lines(), done.stderr.as_str()), (vec!["begun ended"; 7], ""));
}
