//! Programs as they are written for CLIPS: dialogues, and what cannot leave one machine.

use std::process::Command;

use rete_tests::command::{Done, Project, root};

const ASK: &str = r#"
(deffunction ask (?question)
  (printout t ?question " ")
  (bind ?answer (read))
  (while (not (numberp ?answer)) (printout t "A number? ") (bind ?answer (read)))
  ?answer)
(defrule name (declare (salience 1)) => (printout t "Name? ") (assert (name (readline))))
(defrule age (name ?name) => (println ?name " will be " (+ 1 (ask "Age?"))))
(reset)
(run)"#;

#[test]
fn a_dialogue_reads_lines_and_words_from_standard_input() {
    let project = Project::new(ASK);
    let done = Done::answered(
        &mut project.command("run rules.clp"),
        "\u{feff}Zoë K.\r\nold\r\n\r\n 41 years\r\n",
    );
    assert_eq!(done.lines(), ["Name? Zoë K. will be Age? A number? 42"]);
    Done::answered(&mut project.command("run rules.clp"), "Zoë\n")
        .assert(1, &["standard input has ended", "`age`"]);
    project.run("--input -").assert(2, &["cannot be an --input too"]);
}

#[test]
fn what_cannot_be_deployed_is_refused_by_name() {
    let rules = [
        ("read", "(defrule r => (read))"),
        ("readline", "(defrule r => (readline))"),
        ("time", "(defrule r => (println (time)))"),
        ("facts", "(defrule r => (facts))"),
        ("fact-index", "(defrule r ?f <- (a) => (println (fact-index ?f)))"),
        ("defmodule", "(defmodule A) (defrule r =>)"),
        ("focus", "(defrule r => (focus MAIN))"),
    ];
    for (name, rules) in rules {
        let project = Project::new(rules);
        project.run("").assert(0, &[]);
        // The rules are checked before any peer is called.
        let mut deploy = project.command("deploy rules.clp --name p --peer http://127.0.0.1:1");
        Done::of(&mut deploy).assert(1, &[&format!("`{name}`"), "rules.clp:1:"]);
    }
}

#[test]
#[ignore = "needs CLIPS, and Debian's clips-common unpacked in target/clips-common"]
fn the_examples_of_clips_print_what_it_prints() {
    let folder = root().join("target/clips-common/usr/share/doc/clips-common/examples");
    let engine = [
        "no\nno\nno\n",
        "yes\nno\nyes\nno\nyes\n",
        "no\nyes\nyes\nburned\nno\nno\n",
        "maybe\nY\nn\nn\nn\nn\nn\nn\n",
    ];
    let silent = ["dilemma1", "cam", "mab", "zebra"].map(|name| (name, ""));
    for (name, answers) in silent.into_iter().chain(engine.map(|answers| ("auto", answers))) {
        let old =
            Done::of(Command::new("gzip").arg("-dc").arg(folder.join(format!("{name}.clp.gz"))))
                .stdout;
        assert!(old.contains("(defrule"), "{name} is not in {folder:?}; `.ci/run` puts it there");
        let renamed =
            |text: String, name: &str| text.replace(&format!("({name} "), &format!("({name}$ "));
        let project = Project::new(&["length", "member", "nth"].into_iter().fold(old, renamed));
        let mut own = project.command("run rules.clp");
        let mut clips = crate::clips();
        let expected = Done::answered(
            clips.arg("rules.clp").current_dir(own.get_current_dir().unwrap()),
            answers,
        );
        assert!(expected.lines().len() > 3, "{name}: {expected:?}");
        assert_eq!(
            Done::answered(&mut own, answers).lines(),
            expected.lines(),
            "{name} with {answers:?}"
        );
    }
}
