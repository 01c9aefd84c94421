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
