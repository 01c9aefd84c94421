//! Parquet as three other libraries write it; see `tests/parquet/write.py`.

use rete_tests::command::root;

use crate::echo;

const SALE: &str =
    "(declare (time at)) (slot at (type FLOAT)) (slot shop (type STRING)) (slot kg) (slot price)
    (slot count) (slot paid) (multislot tags) (slot name) (slot day)";

fn file(name: &str) -> Vec<u8> {
    std::fs::read(root().join(format!("tests/parquet/{name}.parquet"))).unwrap()
}

#[test]
fn each_writer_s_file_gives_the_same_facts() {
    for name in ["pyarrow", "int96", "polars", "duckdb"] {
        let done = echo(SALE, "sales", file(name), &["--map", "name=buyer.name"]);
        let expected = [
            r#"(60.0)("Köln")(0.1)(2.5)(4000000000)(TRUE)(x nil y)(a)(86400)"#,
            "(61.0)(nil)(nil)(-12.0)(0)(FALSE)()(nil)(86400)",
            r#"(62.5)("a, b")(-2.0)(nil)(1)(nil)()(nil)(86400)"#,
        ];
        assert_eq!(done.assert(0, &[]).lines(), expected, "{name}");
        let third = echo("(slot count) (slot tag)", "sales", file(name), &["--map", "tag=tags[2]"]);
        assert_eq!(third.sorted_lines(), ["(0)(nil)", "(1)(nil)", "(4000000000)(y)"], "{name}");
    }
}

#[test]
fn rows_and_lists_stay_whole_across_pages_batches_and_groups() {
    let done = echo(
        "(declare (time at)) (slot at) (multislot tags (type INTEGER)) (slot shop)",
        "l.parquet",
        file("long"),
        &[],
    );
    let row = |n: usize| {
        format!(
            "({n})({})(80000000-0000-0000-0000-000000000001)",
            vec![n.to_string(); n % 3].join(" ")
        )
    };
    assert_eq!(done.assert(0, &[]).lines(), Vec::from_iter((0..5000).map(row)));
}

#[test]
fn what_cannot_be_read_is_named() {
    let whole = file("pyarrow");
    echo(SALE, "s.parquet", &whole, &[])
        .assert(1, &["`name` is missing", "--map 'name=buyer.name'"]);
    echo(SALE, "s.parquet", &whole, &["--map", "name=buyer"]).assert(1, &["`buyer.name`"]);
    echo("(slot unread)", "s.parquet", &whole, &[])
        .assert(1, &["line 1, column 11 (`unread`)", "no slot can hold"]);
    echo(SALE, "s.parquet", &whole[..whole.len() / 2], &[])
        .assert(1, &["cannot read s.parquet", "must be whole"]);
}
