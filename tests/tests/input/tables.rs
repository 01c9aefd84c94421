//! CSV as spreadsheets save it and as people type it.

use super::{TWO_SALES, assert_two_sales, sales};

const CLEAN: &str = "at,shop,cents,kg\n60,Köln,250,1.5\n61,Café €,1200,0.25\n";

#[test]
fn each_dialect_gives_the_facts_of_the_clean_file() {
    let semicolons = CLEAN.replace(',', ";").replace('.', ",");
    let quoted = |line: &str| format!("\"{}\"\n", line.replace(',', "\",\""));
    for (kind, content) in [
        ("clean", CLEAN.to_owned()),
        ("CRLF", CLEAN.replace('\n', "\r\n")),
        ("CR", CLEAN.replace('\n', "\r")),
        ("CR twice", CLEAN.replace('\n', "\r\r\n")),
        ("no last line end", CLEAN.trim_end().to_owned()),
        ("end mark of DOS", format!("{CLEAN}\x1a")),
        ("tabs", CLEAN.replace(',', "\t")),
        ("bars", CLEAN.replace(',', "|")),
        ("semicolons", CLEAN.replace(',', ";")),
        ("decimal commas", semicolons.clone()),
        ("sep line", format!("sep=;\n{semicolons}")),
        ("all quoted", CLEAN.lines().map(quoted).collect()),
        ("stray spaces", CLEAN.replace(',', " , ").replace('\n', " \n")),
        ("spaces before quotes", CLEAN.replace(",Köln", ", \"Köln\" ")),
        ("no-break spaces", CLEAN.replace("Köln", "\u{a0}Köln\u{a0}")),
        ("blank rows", format!("\n{}", CLEAN.replace('\n', "\n\n,,,\n  \n"))),
        ("spare columns", CLEAN.replace('\n', ",,\n")),
        ("spare cells in records", CLEAN.replace("5\n", "5,\n")),
        ("an index column", ",at,shop,cents,kg\n0,60,Köln,250,1.5\n1,61,Café €,1200,0.25".into()),
        ("letter case", CLEAN.replace("at,shop,cents", "AT,Shop, Cents ")),
        ("title rows", format!("Sales, March\nMade by \"Till\" 2.1\n\n{CLEAN}")),
        ("padded title rows", format!("Sales;;;\nshop;all;;\n;;;\n{semicolons}")),
        ("comments above", format!("# sales; all shops\n# {CLEAN}")),
        ("joined files", CLEAN.replace("\n61", "\n\u{feff}at,shop,cents,kg\n61")),
        ("whole floats", CLEAN.replace("250", "250.0").replace("60", "60.00")),
        ("a code fence", format!("```csv\n{CLEAN}```\n")),
    ] {
        for name in ["s.csv", "s.txt"] {
            assert_two_sales(kind, name, &content, "");
        }
    }
}

#[test]
fn a_line_break_in_quotes_is_the_same_with_any_line_ends() {
    for end in ["\n", "\r\n", "\r"] {
        let content = "at,shop,cents,kg\n1,\"a\nb\",1,1\nx,c,1,1\n".replace('\n', end);
        let done = sales("s.csv", content).run("--input Sale=s.csv");
        assert_eq!(done.assert(1, &["line 4"]).stdout, "(1 \"a\nb\" 1 1.0)\n");
    }
}

#[test]
fn options_name_what_cannot_be_found() {
    let colons = CLEAN.replace(',', ":");
    sales("s.csv", &colons).run("--input Sale=s.csv").assert(1, &["line 1", "--delimiter"]);
    assert_two_sales("colons", "s.csv", colons, "--delimiter :");
    let far = "a note\n".repeat(150) + CLEAN;
    sales("s.csv", &far).run("--input Sale=s.csv").assert(1, &["--header-line"]);
    sales("s.csv", CLEAN).run("--input Sale=s.csv --header-line 9").assert(1, &["ends before"]);
    assert_two_sales("a far header", "s.csv", far, "--header-line 151");
}

#[test]
fn rows_that_are_no_records_are_named() {
    for (content, words) in [
        (format!("{CLEAN}Total,,1450,1.75\n"), ["line 4", "row of totals"]),
        (CLEAN.replace("kg\n", "kg\ns,,ct,kg\n"), ["line 2", "row of units"]),
        (CLEAN.replace("at,shop,cents,kg\n", ""), ["line 1", "needs a header"]),
        (CLEAN.replace("at,shop", "at,Shop,SHOP"), ["line 1", "two columns"]),
        (CLEAN.replace("0.25", "0,25"), ["line 3", "5 cells"]),
    ] {
        sales("s.csv", content).run("--input Sale=s.csv").assert(1, &words);
    }
}

#[test]
fn text_that_only_nearly_matches_the_rules_is_warned_of() {
    let rules = format!("{} (defrule near (Sale (shop \"köln\")) => (println near))", super::RULES);
    let done = sales("s.csv", CLEAN).with("rules.clp", rules).run("--input Sale=s.csv");
    assert_eq!(done.assert(0, &["line 2", "`Köln`", "`köln`"]).lines(), TWO_SALES);
}

#[test]
fn an_allowed_value_may_come_in_another_letter_case() {
    let rules = "(deftemplate T (slot a (allowed-values paid Open McKay x X)))
        (defrule r (T (a ?a)) => (println ?a)) (defrule name (T (a McKay)) =>)";
    let run = |content| sales("t.csv", content).with("rules.clp", rules).run("--input T=t.csv");
    let done = run("a\nPAID\nopen\nMCKAY\nx\nX\n");
    assert_eq!((done.sorted_lines(), &*done.stderr), (vec!["McKay", "Open", "X", "paid", "x"], ""));
    run("a\npaid.\n").assert(1, &["line 2", "one of (paid Open"]);
}

#[test]
fn an_empty_file_is_warned_of() {
    for name in ["s.csv", "s.jsonl", "s"] {
        sales(name, "").run(&format!("--input Sale={name}")).assert(0, &["the file is empty"]);
    }
}

#[test]
fn a_string_keeps_the_spaces_inside_its_quotes() {
    let done = sales("s.csv", "at,shop,cents,kg\n1,\" a \",1,1\n").run("--input Sale=s.csv");
    assert_eq!(done.assert(0, &["line 2", "keeps the spaces"]).lines(), ["(1 \" a \" 1 1.0)"]);
}

#[test]
fn a_missing_column_is_found_far_down_a_mixed_table() {
    let sale = "Sale,1,a,1\n";
    let table = format!("@type,at,shop,cents\n{}Till,,a,\n", sale.repeat(100_000));
    let till = "(deftemplate Till (slot shop) (slot cent)) (defrule till (Till (cent 0)) =>)";
    let project = sales("s.csv", table).with("rules.clp", [super::RULES, till].concat());
    let done = project.run("--input s.csv");
    assert_eq!(done.assert(1, &["line 1", "--map 'cent=cents'"]).stdout, "");
}
