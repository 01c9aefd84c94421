//! JSON as programs write it and as people edit it.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rete_tests::command::Project;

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

/// A named encoding has every record read in full, which makes it the oracle.
#[test]
fn records_that_are_much_alike_give_what_each_gives_alone() {
    let rules = "(deftemplate E (declare (time at) (expires 1s)) (slot at (type INTEGER))
          (slot n (type INTEGER)) (slot s (type STRING)) (slot any) (multislot all) (slot lost))
        (defrule r (E (n ?n) (s ?s) (any ?any) (all $?all) (lost ?lost)) => (println (create$ ?n ?s ?any ?lost ?all)))";
    let shapes = [
        r#"{"at":1,"n":N,"in":{"s":S,"other":V},"any":V,"all":V}"#,
        r#"{"@op": "assert", "at": 1, "n": N, "in": null, "any": V}"#,
        r#"{"@op": "retract", "at": 1, "n": N, "in": null, "any": V}"#,
        r#"{"at":1,"n":N,"n":N,"in":{"s":S},"in.s":S}"#,
    ];
    let odd = r#"0 -0 007 -07 1.0 1.5 1e3 12x - 99999999999999999999 null NaN true tru "" "7" "a\"b" "\u00e9\ud800"
        "é" "NA" "open [1,"a"] [] [[1]] {} {"s":"x"} [1, 1}{"n":2"#;
    let odd = Vec::from_iter(odd.split_whitespace().chain([" 1", "1\n", "\"a\tb\"", "1\r"]));
    for (seed, end) in [(1, "\n"), (2, "\r\n")] {
        let (mut random, mut text) = (StdRng::seed_from_u64(seed), String::new());
        for shape in shapes.iter().cycle().take(40).flat_map(|it| [it; 100]) {
            for letter in shape.chars() {
                match letter {
                    'N' | 'S' | 'V' if random.random_ratio(1, 12) => {
                        text += odd.choose(&mut random).unwrap()
                    }
                    'N' | 'V' => text += &random.random_range(-5000..5000).to_string(),
                    'S' => text += "\"text\"",
                    _ => text.push(letter),
                }
            }
            text += end;
        }
        let project = Project::new(rules).with("in.jsonl", text);
        let [quick, full] = ["", "--encoding utf-8"].map(|more| {
            let done =
                project.run(&format!("--input E=in.jsonl --map s=in.s --rejects bad {more}"));
            (done.stdout, project.read("bad"), done.stderr)
        });
        assert!(full.0.lines().count() > 2000 && full.1.lines().count() > 100, "{}", full.1);
        assert!(quick == full, "seed {seed}");
    }
}
