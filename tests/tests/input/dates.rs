//! The spellings of a time.

use rete_tests::command::{Done, Project};

/// Prints each time in seconds.
fn times(cells: &[&str], options: &str) -> Done {
    let rules = "(deftemplate T (declare (time at) (expires 1s)) (slot at (type FLOAT)))
                 (defrule r (T (at ?at)) => (println (integer ?at)))";
    let content = format!("at;note\n{};\n", cells.join(";\n"));
    Project::new(rules).with("t.csv", content).run(&format!("--input T=t.csv {options}"))
}

#[test]
fn each_spelling_gives_its_moment() {
    for cell in [
        "2024-03-13T14:05:00Z",
        "2024-03-13 14:05",
        "2024-03-13 15:05:00+01:00",
        "20240313T140500Z",
        "2024/03/13 14:05:00",
        "13.03.2024 14:05",
        "13/03/2024 14:05:00",
        "3/13/2024 2:05 PM",
        "3/13/24 14:05",
        "13-Mar-2024 14:05",
        "March 13, 2024 at 2:05\u{202f}pm",
        "13th March 2024, 14:05",
        "Wed, 13 Mar 2024 09:05:00 -0500",
        "Wed Mar 13 14:05:00 UTC 2024",
        "13/Mar/2024:14:05:00 +0000",
    ] {
        assert_eq!(times(&[cell], "").lines(), ["1710338700"], "{cell}");
    }
}

#[test]
fn another_date_in_the_file_settles_the_order() {
    assert_eq!(times(&["03/04/2024", "13/04/2024"], "").lines(), ["1712102400", "1712966400"]);
    assert_eq!(times(&["03/04/2024", "03/13/2024"], "").lines(), ["1709510400", "1710288000"]);
    times(&["13/03/2024", "04/14/2024"], "").assert(1, &["line 3", "another order"]);
}

#[test]
fn an_ambiguous_date_names_the_option_that_settles_it() {
    let words = ["t.csv, line 2, column 1", "`03/04/2024`", "--date-order dmy", "--date-order mdy"];
    assert_eq!(times(&["03/04/2024", "03/05/2024"], "").assert(1, &words).stdout, "");
    assert_eq!(times(&["03/04/2024"], "--date-order dmy").lines(), ["1712102400"]);
    assert_eq!(times(&["03/04/2024"], "--date-order mdy").lines(), ["1709510400"]);
    assert_eq!(times(&["24/03/04"], "--date-order ymd").lines(), ["1709510400"]);
    times(&["13/04/2024"], "--date-order mdy").assert(1, &["does not fit --date-order mdy"]);
}

#[test]
fn the_days_of_a_spreadsheet_are_not_taken_for_seconds() {
    let cell = ["45364.5868055556"];
    times(&cell, "").assert(1, &["line 2", "--time-format serial", "--time-format number"]);
    assert_eq!(times(&cell, "--time-format serial").lines(), ["1710338700"]);
    assert_eq!(times(&cell, "--time-format number").lines(), ["45364"]);
}

#[test]
fn a_zone_by_name_is_not_guessed() {
    times(&["13 Mar 2024 14:05 CST"], "").assert(1, &["line 2", "--time-format"]);
}
