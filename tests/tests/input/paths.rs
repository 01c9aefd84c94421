//! Paths into nested JSON, and records inside other objects.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::echo;

const TWO: &str = "(declare (time at)) (slot at) (slot x)";

#[test]
fn paths_reach_into_objects_arrays_and_keys_with_dots() {
    let record = r#"{"at": 1, "id.orig": {"h": "a"}, "User": {"tags": ["t0", "t1"]}, "hosts": [{"ip": 1}, {}, {"ip": 3}], "m": [[5, 6]]}"#;
    let slots = "(slot a) (slot b) (multislot c) (slot d) (slot e) (multislot f)";
    let maps = [
        "a=id.orig.h",
        "b=user.tags[1]",
        "c=hosts[].ip",
        "d=hosts[2].ip",
        "E.e=m[0][1]",
        "f=User.tags",
    ];
    let done = echo(slots, "in.json", record, &maps.map(|it| ["--map", it]).concat());
    assert_eq!((done.lines(), &*done.stderr), (vec!["(a)(t1)(1 3)(3)(6)(t0 t1)"], ""));
}

fn tree(rng: &mut StdRng, depth: u32) -> Value {
    match rng.random_range(0..if depth == 0 { 2 } else { 6 }) {
        0 => rng.random_range(0..1000).into(),
        1 => Value::Null,
        2 => (0..rng.random_range(0..3)).map(|_| tree(rng, depth - 1)).collect(),
        _ => {
            let keys =
                Vec::from_iter(["a", "b", "c\"}"].into_iter().filter(|_| rng.random_bool(0.8)));
            keys.into_iter().map(|key| (key, tree(rng, depth - 1))).collect()
        }
    }
}

#[test]
fn random_records_give_what_another_parser_finds_at_each_path_in_every_wrapping() {
    let mut rng = StdRng::seed_from_u64(1);
    let records = Vec::from_iter((0..3000).map(|at| json!({"at": at, "r": tree(&mut rng, 3)})));
    for (path, pointer) in
        [("r.a.b.a", "/r/a/b/a"), ("r[1].b.a", "/r/1/b/a"), ("r.b[0].a", "/r/b/0/a")]
    {
        let shown = |it: &Value| {
            it.pointer(pointer).filter(|it| !it.is_null()).map_or("nil".into(), Value::to_string)
        };
        let expected =
            Vec::from_iter(records.iter().map(|it| format!("({})({})", it["at"], shown(it))));
        assert!(expected.iter().filter(|it| !it.contains("nil")).count() > 10);
        let lines = |wrap: fn(&[Value]) -> Value, size| {
            String::from_iter(records.chunks(size).map(|it| format!("{}\n", wrap(it))))
        };
        for (text, at) in [
            (lines(|it| it[0].clone(), 1), None),
            (format!("{:#}", json!(records)), None),
            (
                lines(
                    |it| json!({"a": [{"data": 1}], "data": {"Items": it, "z": {"]": "}"}}, "z": []}),
                    1400,
                ),
                Some("data.items"),
            ),
            (lines(|it| json!({"after": it[0], "before": {"at": 0}}), 1), Some("after")),
        ] {
            let map = format!("x={path}");
            let options = Vec::from_iter(
                ["--map", &map].into_iter().chain(at.into_iter().flat_map(|it| ["--records", it])),
            );
            let done = echo(TWO, "in.json", text, &options);
            assert!(
                done.lines() == expected && done.stderr.is_empty(),
                "{path} {at:?}: {}",
                done.stderr
            );
        }
    }
}

#[test]
fn a_wrong_path_gets_the_nearest_real_one() {
    let text = "{\"at\": 1}\n{\"at\": 2, \"userIdentity\": {\"userName\": \"a\"}}";
    for (map, status, words) in [
        ("x=userIdentity", 1, "such as `userIdentity.userName`"),
        ("x=userIdentity.userNme", 0, "did you mean `userIdentity.userName`?"),
        ("x=user.userName", 0, "did you mean `userIdentity.userName`?"),
        ("x=other", 0, "they have at, userIdentity.userName"),
    ] {
        echo(TWO, "in.jsonl", text, &["--map", map]).assert(status, &[words]);
    }
    echo("(slot userName)", "in.jsonl", "{\"who\": {\"userName\": 1}}", &[])
        .assert(1, &["--map 'userName=who.userName'"]);
    let wrapped = r#"{"Records": [{"at": 1, "x": 2}]}"#;
    echo(TWO, "in.json", wrapped, &[]).assert(1, &["add --records Records"]);
    echo(TWO, "in.json", wrapped, &["--records", "Record"]).assert(1, &["did you mean `Records`?"]);
    for end in [1, 2] {
        echo(TWO, "in.json", &wrapped[..wrapped.len() - end], &["--records", "Records"])
            .assert(1, &["never closed"]);
    }
}
