//! Times in other units, in two columns and in local zones.

use crate::echo;

const SECONDS: &str = "(declare (time at)) (slot at (type NUMBER))";

#[test]
fn numbers_count_the_unit_of_the_option_and_keep_all_digits_in_a_fine_slot() {
    for (name, text) in [
        ("in.csv", "at\n1710320400123456\n"),
        ("in.jsonl", "{\"at\": 1710320400123456}"),
        ("in.jsonl", "{\"at\": \"1710320400123456\"}"),
    ] {
        assert_eq!(
            echo(SECONDS, name, text, &["--time-unit", "us"]).lines(),
            ["(1710320400.12346)"]
        );
        let nanos = echo(
            "(declare (time at ns)) (slot at (type INTEGER))",
            name,
            text,
            &["--time-unit", "us"],
        );
        assert_eq!(nanos.lines(), ["(1710320400123456000)"]);
        assert_eq!(
            echo("(declare (time at us)) (slot at)", name, text, &[]).lines(),
            ["(1710320400123456)"]
        );
        echo("(declare (time at)) (slot at (type INTEGER))", name, text, &["--time-unit", "us"])
            .assert(1, &["(time SLOT us)"]);
        echo(SECONDS, name, text, &[]).assert(1, &["--time-unit"]);
    }
}

#[test]
fn a_date_and_a_time_in_two_columns_are_one_time() {
    let (csv, json) =
        ("Date;Time\n13.03.2024;9:00\n", r#"{"Date": "2024-03-13 00:00:00", "Time": "09:00:00"}"#);
    for (name, text) in [("in.csv", csv), ("in.json", json)] {
        echo(SECONDS, name, text, &[]).assert(1, &["--map 'at=Date+Time'"]);
        for (map, expected) in [
            ("at=Date+Time", "(1710320400)"),
            ("at=Date", "(1710320400)"),
            ("at=Time", "(1710320400)"),
            ("at=Date+", "(1710288000)"),
        ] {
            let done = echo(SECONDS, name, text, &["--map", map]);
            assert_eq!(
                (done.lines(), done.stderr.contains("together")),
                (vec![expected], !map.contains('+')),
                "{name} {map}"
            );
        }
    }
    echo(SECONDS, "in.csv", "d,t\n2024-03-13,\n", &["--map", "at=d+t"])
        .assert(1, &["`t` has no time of day"]);
    echo(SECONDS, "in.csv", "d,t\n2024-03-13,9:00\n", &["--map", "at=d+x"])
        .assert(1, &["`x` is missing"]);
}

#[test]
fn local_times_follow_the_clocks_through_the_hour_that_repeats() {
    let berlin = ["--time-zone", "Europe/Berlin"];
    let clocks = ["01:50", "02:10", "02:50", "02:49:30", "02:05", "02:55", "03:00", "03:00Z"];
    let text = String::from_iter(clocks.map(|it| format!("2024-10-27 {it}\n")));
    let done = echo(SECONDS, "in.csv", format!("at\n{text}"), &[&berlin[..], &["--sort"]].concat());
    // Midnight in UTC is 02:00 of summer time.
    let expected = [-600, 600, 2970, 3000, 3900, 6900, 7200, 10800]
        .map(|it| format!("({})", 1_729_987_200 + it));
    assert_eq!(done.assert(0, &["the clocks repeat"]).lines(), expected);
    for (text, format) in [
        ("13.03.2024 10:00", None),
        ("Mar 13, 2024 9:00 AM GMT", None),
        ("10h00 2024-03-13", Some("%Hh%M %F")),
    ] {
        let options = Vec::from_iter(
            berlin.into_iter().chain(format.into_iter().flat_map(|it| ["--time-format", it])),
        );
        assert_eq!(
            echo(SECONDS, "in.csv", format!("at\n\"{text}\"\n"), &options).lines(),
            ["(1710320400)"],
            "{text}"
        );
    }
    echo(SECONDS, "in.csv", "at\n2024-03-31 02:30\n", &berlin)
        .assert(1, &["line 2", "does not exist"]);
    echo(SECONDS, "in.csv", "at\n", &["--time-zone", "Europe/Berlim"])
        .assert(2, &["Europe/Berlin"]);
}
