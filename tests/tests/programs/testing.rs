//! `rete test`.

use rete_tests::command::{Done, Project, rete, root};

const RULES: &str = r#"
(deftemplate Door (slot id) (slot limit))
(deftemplate Opened (declare (time at)) (slot at) (slot id))
(deftemplate Closed (declare (time at)) (slot at) (slot id))
(defrule left-open (on (absent (Closed (id ?id)) (Opened (id ?id)) 1m)) => (println ?id " is open"))
(defrule known (Door (id ?id)) (Opened (id ?id)) => (println ?id " opened"))
(defrule divides (Door (limit ?limit&~nil)) => (println (/ 1 ?limit)))"#;

fn test(tests: &str, args: &str) -> (Project, Done) {
    let project =
        Project::new(RULES).with("rules.test.toml", tests).with("doors.csv", "ID;Limit\na;\n");
    let done = Done::of(&mut project.command(&format!("test {args}")));
    (project, done)
}

#[track_caller]
fn assert_fails(test_body: &str, words: &[&str]) {
    let (_, done) = test(&format!("[[test]]\n{test_body}"), "");
    done.assert(1, &["1 test(s) failed"]);
    words.iter().for_each(|word| {
        assert!(done.stdout.contains(word), "`{word}` is not in:\n{}", done.stdout)
    });
}

#[test]
fn steps_give_input_and_move_the_clock() {
    let tests = r#"
        [[test]]
        name = "an open door"
        input = "Door=doors.csv"
        facts = "(Opened (at 100) (id a))"
        fires = { known = 1 }
        [[test.step]]
        wait = "59s"
        prints = []
        [[test.step]]
        wait = "1s"
        prints = "a is open"
        [[test.step]]
        facts = '{"@type": "Opened", "at": 170, "id": "b"}'
        until = 1970-01-01T00:03:49Z
        never = ["left-open", "known"]
        [[test.step]]
        until = "end"
        fires = "left-open"
    "#;
    for args in ["", "rules.clp", "rules.test.toml ."] {
        let expected = [
            "rules.test.toml",
            "  ok   an open door",
            "no test fired these rules of rules.clp: divides",
            "1 passed, 0 failed",
        ];
        assert_eq!(test(tests, args).1.lines(), expected);
    }
    test(tests, "--only window").1.assert(2, &["no test has `window`"]);
}

#[test]
fn a_missing_firing_is_explained() {
    let facts = "facts = '(Door (id a)) (Opened (at 1) (id b))'\n";
    assert_fails(
        &format!("{facts}fires = 'known'"),
        &[
            "`known` should fire, and fired 0",
            "(Opened (id ?id))  [in memory: 1 Opened]  <- none is left",
        ],
    );
    assert_fails(
        &format!("{facts}wait = '2m'\nnever = 'left-open'"),
        &["`left-open` should not fire, and fired 1"],
    );
    assert_fails(
        &format!("{facts}wait = '2m'\nfires = {{ left-open = 2 }}"),
        &["should fire 2 time(s), and fired 1", "has fired 1 time(s)"],
    );
    assert_fails(
        &format!("{facts}until = 99\nprints = ['a is open']"),
        &["missing: \"a is open\"", "not expected: \"b is open\""],
    );
}

#[test]
fn an_error_in_a_rule_or_in_the_input_fails_its_test() {
    assert_fails("facts = '(Door (limit 0))'\nfires = 'divides'", &["`divides`", "zero"]);
    assert_fails("facts = '(Opened (at soon))'\nprints = []", &["`facts`, line 1", "soon"]);
    assert_fails(
        "facts = '(Opened (at 5)) (Opened (at 2))'\nprints = []",
        &["write events in order"],
    );
    assert_fails("input = 'absent.csv'\nprints = []", &["cannot read absent.csv"]);
    assert_fails("wait = '1m'\nprints = []", &["needs a clock"]);
    assert_fails("facts = '(Opened (at 5))'\nuntil = 2\nprints = []", &["clock is at 5 already"]);
}

#[test]
fn a_test_that_could_not_fail_is_refused() {
    assert_fails("facts = '(Door)'", &["nothing is expected"]);
    assert_fails("never = 'left-opne'", &["did you mean `left-open`?"]);
    assert_fails("nevr = 'known'", &["line 2", "unknown field `nevr`"]);
    assert_fails("fires = 'known'\nnever = 'known'", &["twice"]);
    Done::of(&mut Project::new(RULES).command("test")).assert(1, &["no tests in ."]);
}

#[test]
fn names_and_output_stay_text_in_junit() {
    let tests =
        "[[test]]\nname = \"<a> & \\\"b\\\"\\u0007\"\nprints = '</failure>'\n[[test]]\nprints = []";
    let (project, done) = test(tests, "--junit out.xml");
    done.assert(1, &[]);
    let xml = project.read("out.xml");
    for part in [
        "tests=\"2\" failures=\"1\"",
        "name=\"&lt;a&gt; &amp; &quot;b&quot;\u{fffd}\"",
        ">missing: &quot;&lt;/failure&gt;&quot;</failure>",
        "name=\"test 2\"",
    ] {
        assert!(xml.contains(part), "{part} is not in {xml}");
    }
}

#[test]
fn a_dialogue_gets_its_answers_and_modules_are_explained() {
    let rules = "(defmodule MAIN (export ?ALL)) (defrule ask => (print \"n? \") (assert (n (read))) (focus A))
        (defmodule A (import MAIN ?ALL)) (defrule big (n ?n&:(> ?n 5)) => (println big))";
    let tests = "[[test]]\nanswers = '7'\nfires = ['ask', 'A::big']\nprints = 'n? big'";
    let project = Project::new(rules).with("rules.test.toml", tests);
    assert_eq!(Done::of(&mut project.command("test")).lines().last(), Some(&"1 passed, 0 failed"));
    let done =
        Done::of(&mut project.with("rules.clp", rules.replace("(read)", "3")).command("test"));
    assert!(
        done.stdout.contains(
            "A::big has fired 0 time(s) since its start. It has no match from condition 1"
        ),
        "{done:?}"
    );
}

#[test]
fn every_example_has_tests_that_fire_all_its_rules() {
    for (folder, _) in crate::EXAMPLES {
        let done = Done::of(&mut rete(root(), &format!("test {folder}")));
        assert!(
            done.status == Some(0) && !done.stdout.contains("no test fired"),
            "{}",
            done.stdout
        );
    }
}

#[test]
fn options_are_written_as_in_a_project_file() {
    let body = "[[test]]\nfacts = '{\"@type\": \"Opened\", \"when\": \"1970-01-01 01:00\", \"id\": 1}'\nuntil = 61\nfires = 'left-open'";
    let options = "options = { time-zone = 'Europe/Berlin', map = { at = 'when' } }";
    test(&format!("{options}\n{body}"), "").1.assert(0, &[]);
    assert!(
        test(&format!("options = {{ follow = true }}\n{body}"), "")
            .1
            .stdout
            .contains("a test must end")
    );
}
