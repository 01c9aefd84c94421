//! What the commands write besides a run's output: tables, examples and completions.

use std::process::Command;

use rete_tests::command::{Done, Project, rete, root};
use tempfile::TempDir;

const NOTES: &str = r#"
(deftemplate Note (slot text (type STRING)) (slot n) (multislot tags))
(deftemplate Count (slot n))
(defrule count (Note (n ?n&~nil)) => (assert (Count (n ?n))) (println seen))"#;

#[test]
fn emitted_text_stays_text_in_a_table() {
    let cells = [
        ("plain", "plain"),
        ("=1+1", "'=1+1"),
        ("  @SUM(A1)", "\"'  @SUM(A1)\""),
        ("-2+3", "'-2+3"),
        ("007", "'007"),
        ("1E5", "'1E5"),
        ("3-4", "'3-4"),
        ("MARCH1", "'MARCH1"),
        ("TRUE", "'TRUE"),
        ("E5", "E5"),
        ("AB-123", "AB-123"),
        ("a;=b", "\"a;=b\""),
        ("say \"öl\",\ntwice", "\"say \"\"öl\"\",\ntwice\""),
    ];
    let note = |text| serde_json::json!({"@type": "Note", "text": text, "n": null, "tags": []});
    let input: String = cells.iter().map(|(text, _)| format!("{}\n", note(*text))).collect();
    let project = Project::new(NOTES).with("in.jsonl", input);
    let done = project.run("--input in.jsonl --emit Note --emit-format csv --threads 1");
    done.assert(0, &[]);
    assert!(done.stdout.starts_with("text,n,tags\n"));
    for (_, cell) in cells {
        assert!(
            done.stdout.contains(&format!("\n{cell},,\"[]\"\n")),
            "no {cell} in {}",
            done.stdout
        );
    }
}

#[test]
fn each_emitted_template_can_have_a_file() {
    let project = Project::new(NOTES).with("in.fct", r#"(Note (text "a") (n -2.5) (tags x 1))"#);
    assert_eq!(
        project.run("--input in.fct --emit Note=n.csv --emit Count=c.jsonl").lines(),
        ["seen"]
    );
    assert_eq!(project.read("n.csv"), "\u{feff}text,n,tags\na,-2.5,\"[\"\"x\"\",1]\"\n");
    assert_eq!(project.read("c.jsonl"), "{\"@type\":\"Count\",\"n\":-2.5}\n");
    assert_eq!(
        project.run("--input Note=n.csv --emit Count").sorted_lines(),
        ["seen", r#"{"@type":"Count","n":-2.5}"#]
    );
    project.run("--emit Note --emit Count --emit-format csv").assert(2, &["one table"]);
    project.run("--input in.fct --emit Note=in.fct").assert(2, &["would overwrite"]);
}

#[test]
fn every_example_is_written_out_and_runs_with_the_command_that_is_shown() {
    let folder = TempDir::new().unwrap();
    let entries = std::fs::read_dir(root().join("examples")).unwrap().flatten();
    for entry in entries.filter(|entry| entry.path().is_dir()) {
        let name = entry.file_name().into_string().unwrap();
        let written = Done::of(&mut rete(&folder, &format!("example {name}")));
        let command = written.lines()[1].trim().strip_prefix("rete ").unwrap();
        if name == "home" {
            // It needs a broker, which the tests of MQTT start for it.
            Done::of(&mut rete(folder.path().join(&name), "check")).assert(0, &[]);
            continue;
        }
        let done = Done::of(&mut rete(folder.path().join(&name), command));
        crate::assert_expected(&format!("examples/{name}"), &done);
    }
    Done::of(&mut rete(&folder, "example traffic")).assert(1, &["not empty"]);
    Done::of(&mut rete(&folder, "example trafic")).assert(2, &["traffic, flights"]);
}

#[test]
fn bash_completes_both_commands() {
    let folder = TempDir::new().unwrap();
    let script = Done::of(&mut rete(&folder, "completions bash")).stdout;
    std::fs::write(folder.path().join("script"), script).unwrap();
    for (words, expected) in
        [("rete run --laten", "--lateness"), ("rete-peer --boot", "--bootstrap")]
    {
        let ask = format!(
            "source ./script; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             spec=$(complete -p $COMP_WORDS); spec=${{spec#*-F }}
             ${{spec%% *}} $COMP_WORDS ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        assert_eq!(
            Done::of(Command::new("bash").args(["-c", &ask]).current_dir(&folder)).lines(),
            [expected]
        );
    }
}
