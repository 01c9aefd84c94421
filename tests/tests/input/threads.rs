//! A large file gives the same facts, rejects and warnings on several threads as on one.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rete_tests::command::Project;

const RULES: &str = r#"
(deftemplate Sale (declare (time at) (expires 1s)) (slot at (type INTEGER)) (slot shop (type STRING)) (slot kg (type NUMBER) (default 1)))
(defrule sale (Sale (at ?at) (shop ?shop) (kg ?kg)) => (println ?at " " ?shop " " ?kg))
(defrule open (Sale (shop "open")) => (println open))"#;
/// Enough for several pieces.
const RECORDS: u64 = 60_000;

/// Each of `odd` lines comes a few times among the `usual` ones, with its time in place of `AT`.
fn assert_alike(name: &str, head: &str, usual: &[&str], odd: &[&str], options: &str) {
    for (seed, end) in [(1, "\n"), (2, "\r\n")] {
        let (mut random, mut text) = (StdRng::seed_from_u64(seed), head.to_owned());
        for at in 0..RECORDS {
            let lines = if at > RECORDS / 3 && random.random_ratio(odd.len() as u32, 8_000) {
                odd
            } else {
                usual
            };
            text += &(lines.choose(&mut random).unwrap().replace("AT", &at.to_string()) + end);
        }
        let project = Project::new(RULES).with(name, text);
        let [one, four] = [1, 4].map(|threads| {
            let done = project.run(&format!(
                "--input Sale={name} --rejects bad.jsonl --shards 1 --threads {threads} {options}"
            ));
            (done.stdout, done.stderr, project.read("bad.jsonl"))
        });
        assert!(one.0.lines().count() as u64 > RECORDS * 9 / 10 && !one.2.is_empty(), "{}", one.1);
        assert_eq!((&one.1, &one.2), (&four.1, &four.2), "{name}, seed {seed}");
        assert!(one.0 == four.0, "{name}, seed {seed}");
    }
}

#[test]
fn csv_with_lines_inside_cells_and_all_that_a_reader_learns_late() {
    let usual = ["AT,\"north\",7", "AT,a shop with a long name,12", "AT,\"x\nAT,y,3\n\",4"];
    let odd = [
        "AT,Open,2",
        "AT,Total,5",
        "AT,b,\"1,500\"",
        "AT,b,2.5",
        "AT,b",
        "",
        "AT,\"c\"d,1",
        "at,shop,kg",
    ];
    assert_alike("in.csv", "at,shop,kg\n", &usual, &odd, "");
}

#[test]
fn json_with_keys_that_come_and_go() {
    let usual = [
        r#"{"at": AT, "shop": "a", "kg": 2}"#,
        "{\"at\": AT,\n\"shop\": \"b\", \"in\":\n{\"at\": 1, \"shop\": \"c\"}\n, \"kg\": 3}",
    ];
    let odd = [
        r#"{"at": AT, "shop": "d"}"#,
        r#"{"at": AT, "kgs": 1, "kAT": 0}"#,
        r#"{"at": AT, "kg": "x"}"#,
        "",
    ];
    assert_alike("in.jsonl", "", &usual, &odd, "");
}

#[test]
fn logs_whose_columns_change() {
    let odd = ["#unset_field\t5", "#unset_field\t-", "AT\tshort", "AT\tx\theavy"];
    assert_alike(
        "in.log",
        "#separator \\x09\n#fields\tat\tshop\tkg\n",
        &["AT\tthe first shop\t5"],
        &odd,
        "",
    );
    assert_alike(
        "in.txt",
        "",
        &["AT:the_first_shop"],
        &["AT:Open", "no"],
        "--pattern ^(?<at>[0-9]+):(?<shop>.*)",
    );
}
