//! JSON as programs write it and as people edit it.

use super::{assert_two_sales, sales};

const FIRST: &str = r#"{"at":60,"shop":"Köln","cents":250,"kg":1.5}"#;
const SECOND: &str = r#"{"at":61,"shop":"Café €","cents":1200,"kg":0.25}"#;

#[test]
fn each_layout_gives_the_facts_of_the_clean_file() {
    let lines = format!("{FIRST}\n{SECOND}\n");
    let indented = lines.replace('{', "{\n  ").replace(',', ",\n  ").replace('}', "\n}");
    for (kind, content) in [
        ("an array", format!("[{FIRST},{SECOND}]")),
        ("an array with a last comma", format!("[\n{FIRST},\n{SECOND},\n]\n")),
        ("commas after lines", lines.replace('\n', ",\n")),
        ("indented objects", indented),
        ("joined files", format!("\u{feff}{FIRST}\r\n\u{feff}{SECOND}\r\n")),
        ("numbers as text", lines.replace("250", "\"250\"").replace("1.5", "\" 1.5\"")),
        ("whole floats", lines.replace("250", "250.0")),
        ("letter case", lines.replace("shop", "Shop")),
        ("escapes", lines.replace('ö', "\\u00f6")),
        ("NaN in another key", lines.replace('}', ",\"x\":NaN}")),
    ] {
        for name in ["s.jsonl", "s.json", "s.txt"] {
            assert_two_sales(kind, name, &content, "");
        }
    }
}

#[test]
fn a_broken_line_does_not_take_the_next_with_it() {
    let project = sales("s.jsonl", format!("{{\"at\":59,\n{FIRST}\n{{'at':60}}\n{SECOND}\n"));
    let done = project.run("--input Sale=s.jsonl --rejects r");
    assert_eq!(done.assert(0, &["2 bad"]).lines(), super::TWO_SALES);
}

#[test]
fn a_comment_is_named_unless_the_option_skips_it() {
    let content = format!("// sales\n{FIRST}\n// more, [\n{SECOND}");
    sales("s.txt", &content).run("--input Sale=s.txt").assert(1, &["line 1", "--comment"]);
    assert_two_sales("comments", "s.txt", &content, "--comment //");
}
