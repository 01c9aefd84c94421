//! Rows of totals and repeated headers, which would fit the slots.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use rete_tests::command::Project;

const RULES: &str = "
(deftemplate Row (slot id (default nil)) (slot name (type STRING)) (slot amount))
(defrule row (Row (name ?name) (amount ?amount)) => (println ?name = ?amount))";

/// The lines of `table` that are bad records. All other rows must have become facts.
#[track_caller]
fn rejected(table: &str) -> Vec<u64> {
    let project = Project::new(RULES).with("t.csv", table);
    let facts = project.run("--input Row=t.csv --rejects r").lines().len();
    let line = |reject: &str| {
        let reject: serde_json::Value = reject.parse().unwrap();
        assert!(reject["reason"].as_str().unwrap().contains("row of totals"), "{reject}");
        reject["line"].as_u64().unwrap()
    };
    let lines: Vec<_> = project.read("r").lines().map(line).collect();
    let rows = table.lines().skip(1).filter(|row| !row.is_empty()).count();
    assert_eq!(facts + lines.len(), rows, "{table}");
    lines
}

#[test]
fn a_row_of_totals_is_a_bad_record_however_it_is_labelled() {
    for label in [
        "Total",
        "TOTAL:",
        "totals",
        "Grand Total",
        "Subtotal",
        "Sub-total",
        "Sum",
        " Total ",
        "\"Total\"",
        "North Total",
    ] {
        for table in [
            format!("name,amount\na,10\nb,5\n{label},15\n"),
            format!("name,amount\na,10\nb,5\n{label},15\nc,1\nd,2\ne,4\nf,8\n"),
            format!("amount,name\n0.1,a\n0.2,b\n0.3,{label}"),
            format!("id,name,amount\n1,a,10\n2,b,5\n{label},,15\n"),
            format!("note,name,amount\n,a,10\n,b,-15\n{label},,-5\n\n"),
        ] {
            assert_eq!(rejected(&table), [4], "{table}");
        }
    }
}

#[test]
fn subtotals_and_totals_that_are_off_are_found_too() {
    let sections =
        "name,amount\na,1\nb,4\nTotal,5\nc,10\nd,20\nTotal,30\ne,7\nSubtotal,7\nTotal,42\n";
    assert_eq!(rejected(sections), [4, 7, 9, 10]);
    assert_eq!(rejected("name,amount\na,10\nb,5\nTotal,16\n"), [4]);
    assert_eq!(rejected("name,amount\na,10\nTotal,10\n"), [3]);
    assert_eq!(rejected("name,amount\na,10\nb,5\nTotal,\n"), [4]);
    assert_eq!(rejected("name,amount\nGrand Total,15\na,10\nb,5\n"), [2]);
    assert_eq!(rejected("name,amount\nTotal,4\nShell,5\nTotal,9\n"), [4]);
}

#[test]
fn a_record_that_only_has_such_a_word_is_kept() {
    for table in [
        "name,amount\nShell,1.85\nTotal,1.79\nEsso,1.82\n",
        "name,amount\nShell,1.85\nTotal,1.85\nEsso,1.82\n",
        "name,amount\nShell,1.85\nEsso,1.82\nTotal,1.89\n",
        "name,amount\nShell,10\nEsso,20\nTotal,45\nAral,5\n",
        "id,name,amount\n1,Shell,1.85\n2,Esso,1.82\n3,Total,1.79\n",
        "name,amount\nTotal,5\nShell,5\nTotal,10\nEsso,1\n",
        "name,amount\nAlien,10\nBrazil,20\nTotal Recall,29\n",
        "name,amount\nSummit,1\nGranada,2\nCapital,3\n",
        "name,amount\nShell,dear\nTotal,cheap\n",
        "name,amount\nTotal,3\n",
    ] {
        assert_eq!(rejected(table), [0; 0], "{table}");
    }
}

#[test]
fn a_pipe_gives_a_record_named_total_at_once_and_refuses_its_totals() {
    let project = Project::new(RULES);
    let mut command = project.command("run rules.clp --input Row=-");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    input.write_all(b"name,amount\nShell,4\nEsso,6\nTotal,5\n").unwrap();
    assert_eq!(Vec::from_iter(lines.by_ref().take(3)), ["Shell=4", "Esso=6", "Total=5"]);
    input.write_all(b"Total,15\n").unwrap();
    drop(input);
    assert_eq!(lines.next(), None);
    let done = child.wait_with_output().unwrap();
    assert_eq!(done.status.code(), Some(1));
    assert!(String::from_utf8(done.stderr).unwrap().contains("line 5: this is a row of totals"));
}

#[test]
fn the_header_again_is_no_fact() {
    let run = |table: &str| Project::new(RULES).with("t.csv", table).run("--input Row=t.csv");
    for again in [
        "name,amount",
        "NAME, Amount",
        "\"name\",\"amount\"",
        "# name,amount",
        "\u{feff}name,amount,",
    ] {
        let done = run(&format!("name,amount\na,1\n{again}\nname,2\n"));
        assert_eq!(done.sorted_lines(), ["a=1", "name=2"], "{again}");
    }
    assert_eq!(run(",name,amount\n0,a,1\n,name,amount\n0,b,2\n").sorted_lines(), ["a=1", "b=2"]);
    for other in ["amount,name\n2,b", "note,amount,name\nx,2,b", "name,note,amount\nb,7,2"] {
        let done = run(&format!("name,amount\na,1\n{other}\nname,amount\nc,3\n"));
        assert_eq!(done.assert(0, &[]).sorted_lines(), ["a=1", "b=2", "c=3"], "{other}");
    }
}
