//! `rete.toml`.

use rete_tests::command::{Done, Project, rete, root};

const RULES: &str = "(deftemplate E (declare (time at) (expires 1m)) (slot at) (slot x)) (defrule r (E (at ?at) (x ?x)) => (println ?at ?x))";
const TWO_FEEDS: &str = r#"
rules = ["rules.clp"]
name = "only for deploy"
rejects = "rejects.jsonl"
map = { x = "value" }
[[input]]
template = "E"
from = "a.jsonl"
map = { at = "ts" }
time-unit = "ms"
[[input]]
template = "E"
from = "${SECOND:-b.csv}"
columns = ["value", "at"]
"#;

fn project(toml: &str) -> Project {
    let project = Project::new(RULES)
        .with("rete.toml", toml)
        .with("b.csv", "b,2\nc,4\nlate,1\n")
        .with("c.csv", "z,9\n");
    project.with("a.jsonl", "{\"ts\": 1000, \"value\": \"a\"}\n{\"ts\": 3000, \"value\": \"a\"}")
}

#[test]
fn each_input_has_its_own_options_and_paths_start_from_the_file() {
    let project = project(TWO_FEEDS);
    let folder = project.command("").get_current_dir().unwrap().to_owned();
    for mut command in [
        project.command("run"),
        project.command("run rete.toml"),
        rete(root(), &format!("run {}", folder.display())),
    ] {
        assert_eq!(Done::of(&mut command).assert(0, &[]).lines(), ["1a", "2b", "3a", "4c"]);
        assert!(project.read("rejects.jsonl").contains("late"));
    }
    assert_eq!(Done::of(project.command("run").env("SECOND", "c.csv")).lines(), ["1a", "3a", "9z"]);
    assert_eq!(Done::of(&mut project.command("run --rejects other.jsonl")).lines().len(), 4);
    assert!(project.read("other.jsonl").contains("late"));
    assert_eq!(Done::of(&mut project.command("check")).lines(), ["ok: 1 rule(s), 0 warning(s)"]);
}

#[test]
fn a_fault_names_the_file_and_the_key() {
    for (old, new, words) in [
        ("rejects =", "reject =", "`reject` is no key here; did you mean `rejects`?"),
        ("time-unit", "lateness", "input 1: `lateness` is no key here"),
        ("\"ms\"", "\"hours\"", "input 1: invalid value 'hours' for `time-unit`"),
        (":-b.csv", "", "input 2: `from`: the variable SECOND is not set"),
        ("from = \"a.jsonl\"", "", "input 1: it needs a key `from`"),
        ("rules = [\"rules.clp\"]", "", "it names no rules"),
        ("name =", "force = true\nname =", "`force` is no key here"),
        ("name =", "sort = 1\nname =", "`sort` is true or false"),
        ("name =", "name", "line 3"),
    ] {
        Done::of(&mut project(&TWO_FEEDS.replace(old, new)).command("run"))
            .assert(2, &["rete.toml: ", words]);
    }
}
