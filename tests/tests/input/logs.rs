//! Files without a header, the logs of Zeek, web servers and syslog, patterns, and files that grow.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rete_tests::command::Project;

use crate::echo;

const THREE: &str = "(declare (time at)) (slot at) (slot a) (slot b)";

#[test]
fn csv_may_lack_its_header_and_the_ends_of_rows_and_have_comments() {
    for mark in [",", ";", "\t"] {
        let text = "# made, today\n1,x,y\n# a \"note\n2,x\n3,,z".replace(',', mark);
        let options = ["--columns", "at,a,b", "--comment", "#", "--short-rows"];
        assert_eq!(
            echo(THREE, "in.csv", &text, &options).lines(),
            ["(1)(x)(y)", "(2)(x)(nil)", "(3)(nil)(z)"]
        );
        echo(THREE, "in.csv", &text, &options[..4]).assert(1, &["line 4", "--short-rows"]);
    }
    echo(THREE, "in.csv", "1,x,y\n", &[]).assert(1, &["--columns"]);
    echo(THREE, "in.csv", "at,a,b\n1,x,y\n# end\n", &[]).assert(1, &["--comment '#'"]);
}

#[test]
fn zeek_says_how_its_cells_are_read_also_when_logs_are_joined() {
    let head = "#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n#fields\tts\tname\tok\tttls\n#types\ttime\tstring\tbool\tvector[interval]\n";
    let text = format!(
        "{head}1.250\t\"a\\x09\\xc3\\xa9\\\\\tT\t1.500,-\n2.0\t(empty)\t-\t(empty)\n#close\tx\n#separator \\x09\n#fields\tttls\tok\tname\tts\n#types\tset[count]\tbool\tstring\ttime\n-\tF\t007\t3\n"
    );
    let slots =
        "(declare (time at)) (slot at) (slot name (type STRING)) (slot ok) (multislot ttls)";
    for name in ["dns.log", "dns.tsv"] {
        let done = echo(slots, name, &text, &[]);
        assert_eq!(
            done.assert(0, &[]).lines(),
            ["(1.25)(\"\"a\té\\\")(TRUE)(1.5 nil)", "(2.0)(\"\")(nil)()", "(3)(\"007\")(FALSE)()"]
        );
    }
    echo(slots, "dns.log", format!("{head}1.0\tcut"), &[]).assert(1, &["line 7", "2 cells"]);
}

#[test]
fn the_access_log_is_known_by_its_first_line() {
    let text = concat!(
        "::1 - a b [13/Mar/2024:10:00:00 +0100] \"GET /a?b=\\\"c HTTP/2.0\" 200 12 \"-\" \"x \\\"y\\\"\" 0.3\n",
        "192.0.2.1 - - [13/Mar/2024:09:00:01 +0000] \"\\x16\\x03\" 400 -\n",
    );
    let slots = "(declare (time at)) (slot at) (slot client) (slot user) (slot path) (slot status) (slot bytes) (slot agent)";
    let expected = [
        r#"(1710320400)(::1)("a b")("/a?b="c")(200)(12)("x "y"")"#,
        "(1710320401)(192.0.2.1)(nil)(nil)(400)(nil)(nil)",
    ];
    assert_eq!(echo(slots, "access.log.1", text, &[]).lines(), expected);
    echo(slots, "access.log", format!("{text}junk\n"), &[])
        .assert(1, &["line 3", "--skip-unmatched"]);
}

#[test]
fn what_stands_before_the_time_of_an_access_log_is_told_apart() {
    let slots = "(slot vhost) (slot client) (slot proxies) (slot user) (slot agent)";
    let read = |start: &str| {
        let line =
            format!(r#"{start} [13/Mar/2024:10:00:00 +0100] "GET / HTTP/1.1" 200 1 "-" "a\x22b""#);
        echo(slots, "access.log", line, &["--format", "access-log"])
    };
    for (start, expected) in [
        ("shop:443 192.0.2.1 - -", "(shop:443)(192.0.2.1)(nil)(nil)"),
        ("192.0.2.1 - - b", r#"(nil)(192.0.2.1)(nil)("- b")"#),
        ("shop 192.0.2.1 - a[b", "(shop)(192.0.2.1)(nil)(a[b)"),
        ("192.0.2.1, ::1,::2 - -", "(nil)(192.0.2.1)(::1,::2)(nil)"),
    ] {
        assert_eq!(read(start).lines(), [format!(r#"{expected}("a"b")"#)]);
    }
    read("Mar 13 10:00:00 h nginx: 192.0.2.1 - -").assert(1, &["does not fit"]);
}

#[test]
fn syslog_may_lack_its_host_and_a_leap_day_needs_a_leap_year() {
    let text = "Feb 28 23:59:59 sshd[5]: a: b\nFeb 29 00:00:00 h c: d\n";
    let read = |year| {
        let slots = "(declare (time at)) (slot at) (slot host) (slot program)";
        echo(slots, "messages", text, &["--year", year])
    };
    assert_eq!(read("2024").lines(), ["(1709164799)(nil)(sshd)", "(1709164800)(h)(c)"]);
    read("2025").assert(1, &["line 2", "--year"]);
}

#[test]
fn syslog_is_read_in_both_forms_and_its_years_roll_over() {
    let text = "Dec 31 23:59:59 h sshd[7]: a: b\n<13>Jan  1 00:00:00 h kernel: c\n2024-01-01T01:00:01.5+01:00 h no tag\n\
        <165>1 2024-01-01T00:00:02Z h app - ID47 [x@1 k=\"]\\\"\"] d\n";
    let done = echo(
        "(declare (time at)) (slot at) (slot program) (slot pid) (slot message)",
        "messages",
        text,
        &["--year", "2023"],
    );
    let expected = [
        r#"(1704067199)(sshd)(7)("a: b")"#,
        "(1704067200)(kernel)(nil)(c)",
        r#"(1704067201.5)(nil)(nil)("no tag")"#,
        "(1704067202)(app)(nil)(d)",
    ];
    assert_eq!(done.lines(), expected);
}

#[test]
fn a_pattern_names_the_columns() {
    let (text, pattern) = (
        "t=1 user x\r\nnoise\nt=2 user y from z\n",
        r"t=(?<at>\d+) user (?<a>\w+)(?: from (?<b>\w+))?",
    );
    assert_eq!(
        echo(THREE, "in.txt", text, &["--pattern", pattern, "--skip-unmatched"]).lines(),
        ["(1)(x)(nil)", "(2)(y)(z)"]
    );
    echo(THREE, "in.txt", text, &["--pattern", pattern])
        .assert(1, &["line 2", "does not fit --pattern"]);
    echo(THREE, "in.txt", text, &["--pattern", r"(\d+)"]).assert(2, &["(?<slot>...)"]);
    echo(THREE, "in.txt", text, &["--pattern", r"(?<at>\d+) (?<aa>.)"])
        .assert(1, &["`a` is missing"]);
}

#[test]
fn a_file_is_followed_through_rotation_and_truncation_and_a_quiet_one_holds_nothing_back() {
    let rules = "(deftemplate E (declare (time at)) (slot at)) (deftemplate T (slot n))
        (defrule r (T (n ?n)) (E (at ?at)) => (println ?n ?at))";
    let project = Project::new(rules)
        .with("t.csv", "n\n#\n")
        .with("a.csv", "at\n1\n3\n")
        .with("quiet.csv", "at\n2\n");
    let mut command = project.command(
        "run rules.clp --follow --input T=t.csv --input E=a.csv --input E=quiet.csv --lateness 0",
    );
    let path = command.get_current_dir().unwrap().join("a.csv");
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut expect =
        |wanted: &[&str]| assert_eq!(Vec::from_iter(lines.by_ref().take(wanted.len())), wanted);
    expect(&["#1", "#2", "#3"]);
    let mut file = std::fs::File::options().append(true).open(&path).unwrap();
    file.write_all(b"4\n5").unwrap();
    expect(&["#4"]);
    std::fs::rename(&path, path.with_extension("1")).unwrap();
    file.write_all(b"0\n51").unwrap();
    std::fs::write(&path, "at\n52\n53\n").unwrap();
    expect(&["#50", "#51", "#52", "#53"]);
    file.write_all(b"54\n").unwrap();
    expect(&["#54"]);
    std::fs::write(&path, "at\n55\n").unwrap();
    expect(&["#55"]);
    std::fs::write(&path, "at\n56\n57\n").unwrap();
    expect(&["#56", "#57"]);
    kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGINT).unwrap();
    assert!(child.wait().unwrap().success());
}
