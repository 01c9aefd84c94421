//! The spellings of a time.

use rete_tests::command::{Done, Project};

use super::sales;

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

#[test]
fn a_zone_with_a_name_is_never_read_as_utc() {
    let run = |format: &str, time: &str| {
        let project = sales("s.csv", format!("at,shop,cents,kg\n{time},a,1,1\n"));
        let mut command = project.command("run rules.clp --input Sale=s.csv --time-format");
        Done::of(command.arg(format!("%d.%m.%Y %H:%M{format}")))
    };
    let at = |zone: &str| format!("01.01.1970 02:00{zone}");
    for (format, zone, seconds) in [
        (" UTC", " UTC", 7200),
        ("Z", "Z", 7200),
        (" Uhr", " Uhr", 7200),
        (" %Z", " GMT", 7200),
        (" %Q", " Etc/UTC", 7200),
        (" %Q", " +0100", 3600),
        (" %z %Z", " +0100 CET", 3600),
        (" %:z (CET)", " +01:00 (CET)", 3600),
        (" GMT%z", " GMT+0100", 3600),
    ] {
        assert_eq!(
            run(format, &at(zone)).lines(),
            [format!("({seconds} \"a\" 1 1.0)")],
            "{format}"
        );
    }
    for (format, zone) in
        [(" %Z", " CST"), (" %Q", " CET"), (" %Q", " Europe/Oslo"), (" %:Q", " Asia/Tokyo")]
    {
        run(format, &at(zone)).assert(1, &["line 2", &format!("zone `{}`", zone.trim()), "%z"]);
    }
    for zone in [" CST", " cet", "AEDT", " Europe/Oslo", " Eastern Time", " +0100", " GMT-5"] {
        run(zone, &at(zone)).assert(2, &["would be read as UTC", "%z"]);
    }
}
