//! Decimal marks, groups of thousands and signs.

use rete_tests::command::{Done, Project};

/// Prints each cell of a column whose slot has this type.
fn column(types: &str, delimiter: char, cells: &[&str], options: &str) -> Done {
    let rules = format!(
        "(deftemplate T (declare (time at) (expires 1s)) (slot at) (slot x (type {types})))
         (defrule r (T (x ?x)) => (println ?x))"
    );
    let rows = cells.iter().enumerate().map(|(at, cell)| format!("{at}{delimiter}{cell}\n"));
    let content = format!("at{delimiter}x\n{}", rows.collect::<String>());
    Project::new(&rules).with("t.csv", content).run(&format!("--input T=t.csv {options}"))
}

#[test]
fn each_spelling_gives_its_number() {
    for (types, delimiter, cells, expected) in [
        ("FLOAT", ',', &["1.234", "\"1,234.5\"", "+2"][..], &["1.234", "1234.5", "2.0"][..]),
        ("FLOAT", ',', &["\"1,5\"", "\"0,25\""], &["1.5", "0.25"]),
        ("FLOAT", ';', &["1.234,5", "1,234", "1,5E+03"], &["1234.5", "1.234", "1500.0"]),
        ("FLOAT", ',', &["−1.5", "(2.5)", "3.5-"], &["-1.5", "-2.5", "-3.5"]),
        ("INTEGER", ';', &["1 234", "1'234", "1\u{a0}234"], &["1234"; 3]),
        ("INTEGER", ',', &["3.0", "3e0", "003", "３"], &["3"; 4]),
        ("INTEGER", ',', &["\"90,000\"", "\"1,250\""], &["90000", "1250"]),
        ("INTEGER", ';', &["3,0", "1.234.567", "1.000"], &["3", "1234567", "1000"]),
        ("?VARIABLE", ';', &["1,5", "2", "10.0.0.1"], &["1.5", "2", "10.0.0.1"]),
        ("?VARIABLE", ',', &["\"1,2\"", "1.5", "2.125"], &["1,2", "1.5", "2.125"]),
        ("STRING", ';', &["1,5", "007"], &["1,5", "007"]),
    ] {
        assert_eq!(column(types, delimiter, cells, "").lines(), expected, "{cells:?}");
    }
}

#[test]
fn a_later_number_settles_an_earlier_one() {
    assert_eq!(column("FLOAT", ';', &["1.234", "0,5"], "").lines(), ["1234.0", "0.5"]);
    assert_eq!(column("FLOAT", ';', &["1.234", "0.5"], "").lines(), ["1.234", "0.5"]);
    assert_eq!(column("FLOAT", '\t', &["1,234", "0.5"], "").lines(), ["1234.0", "0.5"]);
}

#[test]
fn an_ambiguous_number_names_the_option_that_settles_it() {
    for (cell, point, comma) in [("1.234", "1.234", "1234.0"), ("1,234", "1234.0", "1.234")] {
        let words = ["t.csv, line 2, column 2", cell, "--decimal point", "--decimal comma"];
        assert_eq!(column("FLOAT", ';', &[cell], "").assert(1, &words).stdout, "");
        assert_eq!(column("FLOAT", ';', &[cell], "--decimal point").lines(), [point]);
        assert_eq!(column("FLOAT", ';', &[cell], "--decimal comma").lines(), [comma]);
    }
}

#[test]
fn a_point_in_an_integer_slot_is_ambiguous_unless_commas_separate_the_cells() {
    for delimiter in [';', '\t'] {
        column("INTEGER", delimiter, &["1.250"], "").assert(1, &["ambiguous"]);
        assert_eq!(column("INTEGER", delimiter, &["1.250"], "--decimal comma").lines(), ["1250"]);
    }
    column("INTEGER", ',', &["1.250"], "").assert(1, &["does not fit", "--decimal comma"]);
}

#[test]
fn mixed_marks_and_units_are_refused() {
    column("FLOAT", ';', &["1,5", "2.5"], "").assert(1, &["line 3", "--decimal"]);
    for cell in ["5%", "$5", "5 kg", "1,2,3", "#DIV/0!", "1e999"] {
        column("FLOAT", ';', &[cell], "").assert(1, &["line 2", cell]);
    }
}

#[test]
fn an_integer_past_64_bits_keeps_its_digits() {
    let rules = r#"(deftemplate T (slot id) (multislot ids))
        (defrule r (T (id ?id) (ids $?ids)) => (println ?id " " (symbolp ?id) " " (implode$ ?ids)))
        (defrule named (T (id "77777777777777777777")) => (println named))"#;
    let long = "9".repeat(400);
    for id in ["9223372036854775808", "98765432109876543211", "-9223372036854775809", &long] {
        let (known, expected) = ("77777777777777777777", format!("{id} TRUE 1 {id}"));
        for (name, content) in [
            ("t.jsonl", format!("{{\"id\":{id},\"ids\":[1,{id}],\"x\":NaN}}\n{{\"id\":{known}}}")),
            ("t.csv", format!("id,ids\n{id},1 {id}\n{known},\n")),
            ("t.fct", format!("(T (id {id}) (ids 1 {id})) (T (id {known}))")),
        ] {
            let done = Project::new(rules).with(name, content).run(&format!("--input T={name}"));
            let mut lines = [&expected, "77777777777777777777 FALSE ", "named"];
            lines.sort_unstable();
            assert_eq!(done.sorted_lines(), lines, "{name}");
        }
    }
}

#[test]
fn only_a_float_slot_rounds_an_integer_past_64_bits() {
    let digits = "100000000000000000001";
    for (name, content) in [
        ("t.jsonl", format!("{{\"x\":{digits}}}")),
        ("t.csv", format!("x\n{digits}\n")),
        ("t.fct", format!("(T (x {digits}))")),
    ] {
        let run = |kind: &str| {
            let rules = format!(
                "(deftemplate T (slot x (type {kind}))) (defrule r (T (x ?x)) => (println ?x))"
            );
            Project::new(&rules).with(name, &content).run(&format!("--input T={name}"))
        };
        assert_eq!(run("FLOAT").lines(), ["1e+20"], "{name}");
        assert_eq!(run("STRING").lines(), [digits], "{name}");
        run("INTEGER").assert(1, &["64 bits", "STRING"]);
        run("NUMBER").assert(1, &["64 bits", "STRING"]);
    }
}
