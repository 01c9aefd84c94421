//! Encodings and line ends, of input, rules and models alike.

use std::io::Write;

use rete_tests::command::{Project, root};

use super::{assert_two_sales, sales};

const FILES: [(&str, &str); 3] = [
    ("s.csv", "at,shop,cents,kg\n60,Köln,250,1.5\n61,Café €,1200,0.25\n"),
    (
        "s.jsonl",
        "{\"at\":60,\"shop\":\"Köln\",\"cents\":250,\"kg\":1.5}\n\
         {\"at\":61,\"shop\":\"Café €\",\"cents\":1200,\"kg\":0.25}\n",
    ),
    (
        "s.fct",
        "; two\n(Sale (at 60) (shop Köln) (cents 250) (kg 1.5))\n\
         (Sale (at 61) (shop \"Café €\") (cents 1200) (kg 0.25))\n",
    ),
];

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn windows_1252(text: &str) -> Vec<u8> {
    text.chars().map(|c| if c == '€' { 0x80 } else { u8::try_from(c).unwrap() }).collect()
}

/// `text` in each form of Unicode that editors save.
fn unicode_forms(text: &str) -> [(&'static str, Vec<u8>); 5] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("CR", text.replace('\n', "\r").into()),
        ("UTF-16LE", utf16(&windows, u16::to_le_bytes)),
        ("UTF-16BE", utf16(&windows, u16::to_be_bytes)),
        ("UTF-8 with a mark", windows.into()),
    ]
}

#[test]
fn input_is_read_in_each_form_of_unicode_packed_or_not() {
    for (name, text) in FILES {
        for (kind, bytes) in unicode_forms(text) {
            assert_two_sales(kind, name, &bytes, "");
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(&bytes).unwrap();
            assert_two_sales(kind, "s.gz", gzip.finish().unwrap(), "");
        }
    }
}

#[test]
fn characters_that_straddle_the_read_buffer_are_whole() {
    let rows: String = (0..9000).map(|n| format!("{n},🚚🚚🚚,1,1\r\n")).collect();
    let content = utf16(&format!("\u{feff}at,shop,cents,kg\r\n{rows}"), u16::to_le_bytes);
    let expected: Vec<_> = (0..9000).map(|n| format!("({n} \"🚚🚚🚚\" 1 1.0)")).collect();
    assert_eq!(sales("s.csv", content).run("--input Sale=s.csv").lines(), expected);
}

#[test]
fn an_encoding_without_a_mark_is_not_guessed() {
    for (name, text) in FILES {
        for (bytes, label) in
            [(windows_1252(text), "windows-1252"), (utf16(text, u16::to_le_bytes), "utf-16le")]
        {
            let done = sales(name, &bytes).run(&format!("--input Sale={name}"));
            assert_eq!(done.assert(1, &[name, "line ", "--encoding"]).stdout, "");
            assert_two_sales(name, name, bytes, &format!("--encoding {label}"));
        }
    }
}

#[test]
fn another_script_needs_its_encoding_named() {
    let project = sales("s.csv", b"at,shop,cents,kg\n1,\xcc\xee\xf1\xea\xe2\xe0,1,1\n");
    project.run("--input Sale=s.csv").assert(1, &["s.csv, line 2", "--encoding"]);
    let named = project.run("--input Sale=s.csv --encoding windows-1251");
    assert_eq!(named.lines(), ["(1 \"Москва\" 1 1.0)"]);
    project.run("--input Sale=s.csv --encoding utf-8").assert(1, &["line 2", "not UTF-8"]);
    sales("s.csv", b"at,shop,cents,kg\n1,\x81,1,1\n")
        .run("--input Sale=s.csv --encoding shift_jis")
        .assert(1, &["line 2", "not Shift_JIS"]);
    project.run("--input Sale=s.csv --encoding utf-9").assert(2, &["shift_jis"]);
}

#[test]
fn what_is_no_text_is_named() {
    for (content, words) in [
        (&b"PK\x03\x04\x14\0"[..], "save the sheet as CSV"),
        (b"\xff\xfe\0\0a\0\0\0", "UTF-32"),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b", "cannot read"),
    ] {
        sales("s.csv", content).run("--input Sale=s.csv").assert(1, &["s.csv", words]);
    }
}

#[test]
fn rules_are_read_in_each_encoding() {
    let rules = "; Grüße\n(defrule r ; one\n  => (println \"Café €\nzwei\"))\n";
    for (kind, bytes) in unicode_forms(rules) {
        let done = Project::new("").with("rules.clp", bytes).run("");
        assert_eq!(done.assert(0, &[]).stdout, "Café €\nzwei\n", "{kind}");
    }
    for (_, bytes) in unicode_forms("; one\n\n(defrule r => (nothing))\n") {
        Project::new("").with("rules.clp", bytes).run("").assert(1, &["rules.clp:3:"]);
    }
    let project = Project::new("").with("rules.clp", b";\r\n; \xcc\xee\xf1\xea\xe2\xe0\r\n");
    project.run("").assert(1, &["rules.clp", "line 2", "save the file as UTF-8"]);
}

#[test]
fn models_are_read_in_each_encoding() {
    let read = |name| std::fs::read_to_string(root().join("examples/comfort").join(name)).unwrap();
    let model = format!("# in °C\n{}", read("comfort.fll"));
    let run = |model| {
        let project = Project::new(&read("rules.clp")).with("in.csv", read("readings.csv"));
        project.with("comfort.fll", model).run("--input Reading=in.csv")
    };
    for (kind, bytes) in unicode_forms(&model) {
        assert_eq!(
            run(bytes).sorted_lines(),
            Vec::from_iter(read("expected.txt").lines()),
            "{kind}"
        );
    }
    run(b"\n# \xcc\xee\xf1\xea\xe2\xe0".to_vec()).assert(1, &["comfort.fll", "line 2", "UTF-8"]);
}
