//! How `rete run` reads its input, and what it does with input that is wrong.

#[path = "input/dates.rs"]
mod dates;
#[path = "input/encodings.rs"]
mod encodings;
#[path = "input/json.rs"]
mod json;
#[path = "input/logs.rs"]
mod logs;
#[path = "input/numbers.rs"]
mod numbers;
#[path = "input/parquet.rs"]
mod parquet;
#[path = "input/paths.rs"]
mod paths;
#[path = "input/progress.rs"]
mod progress;
#[path = "input/projects.rs"]
mod projects;
#[path = "input/tables.rs"]
mod tables;
#[path = "input/threads.rs"]
mod threads;
#[path = "input/totals.rs"]
mod totals;
#[path = "input/zones.rs"]
mod zones;

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use rete_tests::command::Project;

const RULES: &str = r#"
(deftemplate Sale (declare (time at) (expires 1m))
  (slot at (type INTEGER)) (slot shop (type STRING)) (slot cents (type INTEGER) (range 0 ?VARIABLE)) (slot kg (type FLOAT) (default 1.0)))
(deftemplate Open (slot shop (type STRING)))
(defrule sale (Sale (at ?at) (shop ?shop) (cents ?cents) (kg ?kg)) => (printout t (create$ ?at ?shop ?cents ?kg) crlf))
"#;

fn sales(name: &str, content: impl AsRef<[u8]>) -> Project {
    Project::new(RULES).with(name, content)
}

/// Runs a template `E` with `slots` on a file, and prints all the slots of each fact.
fn echo(
    slots: &str,
    name: &str,
    content: impl AsRef<[u8]>,
    options: &[&str],
) -> rete_tests::command::Done {
    let names = slots.split("slot ").skip(1).filter_map(|it| it.split([' ', ')']).next());
    let shown = String::from_iter(names.map(|it| format!(" (create$ (fact-slot-value ?e {it}))")));
    let project =
        Project::new(&format!("(deftemplate E {slots}) (defrule r ?e <- (E) => (println{shown}))"));
    let project = project.with(name, content);
    rete_tests::command::Done::of(
        project.command(&format!("run rules.clp --input E={name}")).args(options),
    )
}

/// What [`RULES`] print for the two sales that most files here hold.
const TWO_SALES: [&str; 2] = [r#"(60 "Köln" 250 1.5)"#, r#"(61 "Café €" 1200 0.25)"#];

/// Asserts that a file gives [`TWO_SALES`], and no warning.
#[track_caller]
fn assert_two_sales(kind: &str, name: &str, content: impl AsRef<[u8]>, options: &str) {
    let done = sales(name, content).run(&format!("--input Sale={name} {options}"));
    assert_eq!((done.status, done.stderr.as_str()), (Some(0), ""), "{kind}");
    assert_eq!(done.lines(), TWO_SALES, "{kind}");
}

#[test]
fn every_format_gives_the_same_facts() {
    let csv = "at,shop,cents,kg\n60,\"a, \"\"b\"\"\",250,2\n61,NA,NA,\n";
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(csv.as_bytes()).unwrap();
    let first = r#"{"@type":"Sale","at":60,"shop":"a, \"b\"","cents":250,"kg":2}"#;
    let second = r#"{"@type":"Sale","at":"1970-01-01T00:01:01Z","shop":"NA","cents":"NA","kg":null,"other":[{}]}"#;
    let files: [(&str, Vec<u8>); 9] = [
        ("Sale=s.csv", csv.into()),
        ("Sale=s.csv.gz", gzip.finish().unwrap()),
        ("Sale=s.csv", format!("\u{feff}{}", csv.trim_end().replace('\n', "\r\n\r\n")).into()),
        ("Sale=s.tsv", "KG\t Shop\tat\tnote\tcents\n2.0\ta, \"b\"\t1970-01-01 01:01:00+01:00\t\"x\ny\"\t250.0\nNaN\tNA\t61\t\tN/A\n".into()),
        ("s.csv", "@type,at,shop,cents,kg\nSale,60,\"a, \"\"b\"\"\",250,2\nOpen,,x,,\nSale,61,NA,NULL,\"\"".into()),
        ("s.jsonl", format!("{first}\n\n{second}").into()),
        ("s.json", format!("[\n {first},\n {second}\n]\n").into()),
        ("s.txt", format!("{first}\n{second}\n").into()),
        ("s.fct", "; sales\n(Sale (at 60) ; (\n (shop \"a, \\\"b\\\"\") (cents 250) (kg 2)) (Sale (at 61) (shop NA) (cents nil) (kg nil))".into()),
    ];
    for (input, content) in files {
        let done =
            sales(input.trim_start_matches("Sale="), content).run(&format!("--input {input}"));
        assert_eq!(done.lines(), [r#"(60 "a, "b"" 250 2.0)"#, r#"(61 "NA" nil nil)"#], "{input}");
        assert_eq!(done.stderr, "");
    }
}

#[test]
fn records_that_straddle_the_read_buffer_are_whole() {
    let rows: String = (0..20_000).map(|n| format!("{n},\"shop\n{n}\",{n},1\r\n")).collect();
    let done =
        sales("s.csv", format!("at,shop,cents,kg\r\n{rows}x,a,1,1")).run("--input Sale=s.csv");
    done.assert(1, &["line 40002"]);
    assert_eq!(
        done.stdout,
        (0..20_000).map(|n| format!("({n} \"shop\n{n}\" {n} 1.0)\n")).collect::<String>()
    );
}

#[test]
fn a_bad_record_stops_the_run_with_its_place_cause_and_remedy() {
    for (row, words) in [
        ("2,a,ten,1", &["column 3 (`cents`)", "`ten`", "INTEGER"][..]),
        ("2,a,2.5,1", &["`2.5`", "FLOAT or NUMBER"]),
        ("2,a,-1,1", &["0 or more"]),
        ("2,a,1", &["3 cells"]),
        (",a,1,1", &["needs a time"]),
        ("03/04/2024,a,1,1", &["--date-order", "--time-format"]),
        ("1700000000000,a,1,1", &["(time at ms)"]),
        ("2,\"a,1,1", &["never closed"]),
        ("2,\"a,1,1\n2,\"b\",1,1", &["never closed"]),
        ("0,a,1,1", &["late", "--sort", "--lateness"]),
    ] {
        let done = sales("s.csv", format!("at,shop,cents,kg\n1,a,1,1\n{row}\n3,a,1,1\n"))
            .run("--input Sale=s.csv");
        done.assert(1, &["s.csv, line 3", "--rejects"]).assert(1, words);
        assert_eq!(done.stdout, "(1 \"a\" 1 1.0)\n", "{row}");
    }
    sales("s.csv", "when,shop\n1,a\n")
        .run("--input Sale=s.csv --rejects r")
        .assert(1, &["`at` is missing", "--map"]);
    sales("s.csv", "at\n1\n").run("--input s.csv").assert(1, &["TEMPLATE=FILE"]);
    sales("s.csv", "").run("--input Sael=s.csv").assert(1, &["did you mean `Sale`?"]);
    sales("s.csv", "").run("--input Sale=gone.csv").assert(1, &["gone.csv"]);
    sales("s.csv", "").run("--input Sale=s.csv --rejects s.csv").assert(2, &["overwrite"]);
    sales("s.csv", "").run("--lateness soon").assert(2, &["not a duration"]);
}

#[test]
fn rejects_keeps_bad_and_late_records_and_the_run_goes_on() {
    let project = sales(
        "s.jsonl",
        "{\"at\":10}\n{\"at\":\n{\"at\":9}\n{\"at\":3}\n{\"at\":11,\"cents\":\"x\"}\n{\"at\":12}\n",
    );
    let done = project.run("--input Sale=s.jsonl --lateness 2s --rejects rejects.jsonl --stats");
    done.assert(0, &["1 late and 2 bad", "3 firings", "p99"]);
    assert_eq!(done.lines(), ["(9 nil nil 1.0)", "(10 nil nil 1.0)", "(12 nil nil 1.0)"]);
    let rejects: Vec<serde_json::Value> =
        project.read("rejects.jsonl").lines().map(|line| line.parse().unwrap()).collect();
    let mut lines: Vec<_> = rejects.iter().map(|reject| reject["line"].as_u64().unwrap()).collect();
    lines.sort_unstable();
    assert_eq!(lines, [2, 4, 5]);
    assert!(rejects.iter().all(|reject| reject["file"] == "s.jsonl"
        && reject["reason"].is_string()
        && reject["record"].is_string()));
}

#[test]
fn rejects_on_standard_error_and_warnings_do_not_write_over_each_other() {
    let project = sales("s.csv", "at,shop,cents\n1,a,1\nsoon,a,1\n");
    let mut command = project.command("run rules.clp --input Sale=s.csv --rejects /dev/stderr");
    let log = std::fs::File::create(command.get_current_dir().unwrap().join("log")).unwrap();
    assert!(command.stderr(log).output().unwrap().status.success());
    let log = project.read("log");
    assert!(
        ["`kg` is missing", r#""record":"soon,a,1"}"#, "1 bad"].iter().all(|it| log.contains(it))
    );
}

#[test]
fn a_missing_column_is_refused_and_can_be_mapped() {
    let project = sales("s.csv", "at,shop,cent,kg\n2/1/1970,a,5,1\n");
    let near_miss = project.run("--input Sale=s.csv --time-format %d/%m/%Y");
    assert_eq!(near_miss.assert(1, &["line 1", "--map 'cents=cent'"]).stdout, "");
    assert_eq!(
        project.run("--input Sale=s.csv --time-format %d/%m/%Y --map cents=cent").lines(),
        ["(86400 \"a\" 5 1.0)"]
    );
}

#[test]
fn inputs_merge_by_time_then_command_line_then_line() {
    let project = sales("x.csv", "at,shop,cents\n2,x1,\n1,x2,\n2,x3,\n")
        .with("y.csv", "at,shop,cents\n1,y1,\n3,y2,\n2,y3,\n");
    for option in ["--sort", "--lateness 1"] {
        let done = project.run(&format!("--input Sale=y.csv --input Sale=x.csv {option}"));
        let shops: Vec<_> = done.lines().iter().map(|line| &line[4..6]).collect();
        assert_eq!(shops, ["y1", "x2", "y3", "x1", "x3", "y2"], "{option}");
    }
}

#[test]
fn text_in_an_untyped_slot_matches_what_the_rules_write() {
    let rules = r#"(deftemplate T (slot a) (slot b) (slot c) (multislot d))
        (defrule r (T (a red) (b "Bob") (c ?c) (d $?d)) => (printout t (type ?c) ?d crlf))"#;
    let project = Project::new(rules)
        .with("t.csv", "a,b,c,d\nred,Bob,7,x 1\n")
        .with("t.jsonl", r#"{"a":"red","b":"Bob","c":"8","d":["y",2.5]}"#);
    assert_eq!(
        project.run("--input T=t.csv --input T=t.jsonl").sorted_lines(),
        ["INTEGER(x 1)", "STRING(y 2.5)"]
    );
}

#[test]
fn emitted_facts_can_be_read_again_and_retracted() {
    let rules = format!(
        "{RULES} (defrule open (Sale (shop ?s)) (not (closed ?s)) => (assert (Open (shop ?s))))"
    );
    let lines = [
        r#"{"@type":"closed","values":["a b"]}"#,
        r#"{"@type":"Sale","at":1,"shop":"a b","cents":null,"kg":0.1}"#,
        r#"{"@type":"closed","@op":"retract","values":["a b"]}"#,
    ];
    let done = Project::new(&rules)
        .with("s.jsonl", lines.join("\n"))
        .run("--input s.jsonl --emit closed --emit Sale --emit Open");
    let emitted: Vec<_> = done.lines().into_iter().filter(|line| line.starts_with('{')).collect();
    assert_eq!(emitted, [lines[0], lines[1], r#"{"@type":"Open","shop":"a b"}"#]);
}

#[test]
fn random_numbers_are_the_same_under_every_plan() {
    let rules = format!(
        "{RULES} (defrule lots (Sale (at ?t)) (test (< (random 1 10) 6)) => (printout t ?t \" \" (random) \" \" (gensym) crlf))"
    );
    let project = Project::new(&rules).with(
        "s.csv",
        format!(
            "at,shop,cents\n{}",
            (0..400).map(|n| format!("{},a,1\n", n / 2)).collect::<String>()
        ),
    );
    let alone = project.run("--input Sale=s.csv --threads 1");
    assert!((550..650).contains(&alone.lines().len()));
    for plan in ["--shards 5", "--plan node"] {
        assert_eq!(
            project.run(&format!("--input Sale=s.csv {plan}")).sorted_lines(),
            alone.sorted_lines()
        );
    }
}

#[test]
fn a_pipe_is_answered_line_by_line_and_a_closed_one_ends_the_run_quietly() {
    for options in ["--threads 1", "--threads 2 --rate 1000"] {
        let project = Project::new(RULES);
        let mut command = project.command(&format!("run rules.clp --input Sale=- {options}"));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut input, mut output) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        writeln!(input, "at,shop,cents,kg").unwrap();
        for at in 0..3 {
            writeln!(input, "{at},a,1,1").unwrap();
            assert_eq!(output.next().unwrap().unwrap(), format!("({at} \"a\" 1 1.0)"));
        }
        drop(output);
        // A process that another test starts may hold the pipe open for a moment, so keep writing.
        assert!((0..10_000_000).any(|_| writeln!(input, "3,a,1,1").is_err()));
        let mut stderr = String::new();
        child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        assert_eq!((child.wait().unwrap().code(), stderr.as_str()), (Some(0), ""));
    }
}

#[test]
fn nothing_is_lost_or_invented_without_a_word() {
    for (name, content, words) in [
        ("s.json", r#"[{"at":1},"#, "never closed"),
        ("s.json", r#"{"data":[{"at":1}]}"#, "no key is a slot"),
        ("s.jsonl", r#"{"@type":"Open","at":1}"#, "leave `TEMPLATE=` out"),
        ("s.jsonl", r#"{"at":1,"shop":1.2345678901234567e23}"#, "loses digits"),
        ("s.csv", "at,shop,cents\r1,a,1\rx,b,1\r", "line 3"),
    ] {
        sales(name, content).run(&format!("--input Sale={name}")).assert(1, &[words]);
    }
    sales("s.csv", "at,shop,store,cents\n")
        .run("--input Sale=s.csv --map shop=stroe")
        .assert(0, &["did you mean `store`?"]);
    for (name, content) in [
        ("s.json", r#"[{"at":1},null,{"at":2},{"at":3}]"#),
        ("s.csv", "at,cents,shop\n1,1,a\n1,1,\"b\n2,1,c\n3,1,\"d\"\n"),
        ("s.tsv", "at\tshop\tcents\tu, v, w, x, y, z\n1\t\"a\t\t\n2\tb\t\t\n3\t5\" disk\t\t\n"),
    ] {
        let done = sales(name, content).run(&format!("--input Sale={name} --rejects r"));
        assert_eq!(
            done.lines().iter().map(|line| &line[1..2]).collect::<Vec<_>>(),
            ["1", "2", "3"],
            "{name}"
        );
    }
}

#[test]
fn a_retraction_does_not_overtake_its_event() {
    let rules =
        format!("{RULES} (defrule pair (Sale (at 6)) (Sale (at 5)) => (printout t still crlf))");
    let project =
        Project::new(&rules).with("s.csv", "@OP,at,shop,cents\n,5,,\n,1,,\nretract,5,,\n,6,,\n");
    for option in ["--sort", "--lateness 10"] {
        let done = project.run(&format!("--input Sale=s.csv {option}"));
        assert_eq!(
            done.lines().iter().map(|line| &line[1..2]).collect::<Vec<_>>(),
            ["1", "5", "6"],
            "{option}"
        );
    }
}
