//! Many rules that test one text or address, and joins with a table of ranges.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_tests::inline::spec;

use crate::{compare, pick};

const TEMPLATES: &str =
    "(deftemplate E (declare (time at) (expires 40s)) (slot at) (slot k) (slot s))
    (deftemplate T (slot k) (slot s))";
const WORDS: [&str; 10] =
    ["root", "Root", "admin", "k", "straße", "ſ", "\u{212a}ill", "kill", "404", "É"];

fn word(random: &mut StdRng) -> &'static str {
    pick(random, &WORDS)
}

fn text_test(random: &mut StdRng) -> String {
    let (a, b) = (word(random), word(random));
    let case = pick(random, &["", "-ignore-case"]);
    match random.random_range(0..12) {
        0 => format!("(contains{case} ?s \"{a}\" \"{b}\")"),
        1 => format!("(starts-with{case} ?s \"{a}\")"),
        2 => format!("(ends-with{case} ?s \"{a}\")"),
        3 => format!("(eq-ignore-case ?s \"{a}\")"),
        4 => format!("(wildcard-match{case} \"*{a}?*{b}\" ?s)"),
        5 => format!("(not (contains ?s \"{a}\"))"),
        6 => format!(
            "({} {} {})",
            pick(random, &["and", "or"]),
            text_test(random),
            text_test(random)
        ),
        _ => {
            let shape = pick(
                random,
                &[
                    "A.*B",
                    "^A|B$",
                    "(?i)A B",
                    r"\bA\b",
                    "(A)?B",
                    "(A|B){2}",
                    r"^\d+$",
                    "(?i)[a-k]A",
                    "A*",
                ],
            );
            format!("(regex-match \"{}\" ?s)", shape.replace('A', a).replace('B', b))
        }
    }
}

#[test]
fn an_index_of_texts_changes_no_firing() {
    let mut printed = 0;
    for seed in rete_tests::seeds(0..40) {
        let random = &mut StdRng::seed_from_u64(seed);
        let rules = (0..random.random_range(5..60)).map(|n| {
            format!("(defrule r{n} (E (s ?s&:{})) => (println {n} ?s))\n", text_test(random))
        });
        let rules = String::from_iter(rules);
        let facts = Vec::from_iter((0..150).map(|at| {
            let words = Vec::from_iter((0..random.random_range(0..4)).map(|_| word(random)));
            let text = format!("\"{}\"", words.join(pick(random, &["", " "])));
            format!(
                "(E (at {at}) (s {}))",
                pick(random, &["nil", "404", "root", &text, &text, &text, &text, &text])
            )
        }));
        printed += compare(&spec(&format!("{TEMPLATES}{rules}")), &facts, seed).0;
    }
    assert!(printed > 1000);
}

fn address(random: &mut StdRng) -> String {
    let (a, b) = (random.random_range(0..8), random.random_range(0..4) * 64);
    match random.random_range(0..8) {
        0 => format!("::ffff:10.0.{a}.{b}"),
        1 | 2 => format!("2001:db8:{a}::{b}"),
        _ => format!("10.0.{a}.{b}"),
    }
}

fn range(random: &mut StdRng) -> String {
    let first = address(random);
    let lengths: &[_] = if first.contains(':') {
        &["/0", "/46", "/48", "/120", ""]
    } else {
        &["/0", "/22", "/23", "/24", "/25", "/26", ""]
    };
    format!("\"{first}{}\"", pick(random, lengths))
}

#[test]
fn an_index_of_addresses_changes_no_firing() {
    let table = "(T (k ?k) (s ?range&:(in-cidr ?ip ?range)))";
    let joins = [
        format!("(E (k ?k) (s ?ip)) {table}"),
        format!("(E (k ?k) (s ?ip)) (not {table})"),
        format!("(E (s ?ip)) (exists {table})"),
        "(T (s ?range)) (E (s ?ip&:(in-cidr ?ip ?range)))".into(),
        "(T (s ?ip)) (not (E (s ?own&:(in-cidr ?own ?ip))))".into(),
    ];
    let mut printed = 0;
    for seed in rete_tests::seeds(0..40) {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut rules = format!(
            "{TEMPLATES} (defrule join {} => (println ?ip))",
            joins[seed as usize % joins.len()]
        );
        for n in 0..seed % 3 * 12 {
            rules += &format!(
                "(defrule r{n} (E (s ?ip&:(in-cidr ?ip {} {}))) => (println {n} ?ip))",
                range(random),
                range(random)
            );
        }
        let (mut facts, mut rows) = (Vec::new(), Vec::new());
        for at in 0..250 {
            let key = random.random_range(0..2);
            facts.push(match random.random_range(0..20) {
                0..5 => {
                    rows.push(format!("(T (k {key}) (s {}))", range(random)));
                    rows[rows.len() - 1].clone()
                }
                5..8 if !rows.is_empty() => {
                    format!("-{}", rows.swap_remove(random.random_range(0..rows.len())))
                }
                8 => format!("(E (at {at}) (k {key}))"),
                _ => format!("(E (at {at}) (k {key}) (s \"{}\"))", address(random)),
            });
        }
        printed += compare(&spec(&rules), &facts, seed).0;
    }
    assert!(printed > 1000);
}
