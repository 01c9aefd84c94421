//! What the compiler says of a faulty module or declaration.

use rete_rules::{Builder, Rules};

use crate::{assert_says, compile, with_module};

const F: &str = r#"(func (export "twice") (param i32) (result i32) (local.get 0))"#;
const USE: &str = "(defrule r => (twice 1))";

/// Asserts one error, so that a fault is not reported again at each call.
#[track_caller]
fn assert_refused(builder: Builder, words: &[&str]) {
    let error = builder.compile().unwrap_err();
    assert_eq!(error.0.len(), 1, "{error}");
    words.iter().chain(&["rules.clp:1:"]).for_each(|words| assert_says(&error, words));
}

#[test]
fn a_faulty_module_is_refused_with_its_cause() {
    let rules = format!(
        "(defwasm m (module \"m.wat\") (fuel 1000) (function twice (INTEGER) INTEGER)) {USE}"
    );
    for (fields, words) in [
        ("\n(func (i32.frob))", &["not a valid module", "at m.wat:2:8"][..]),
        ("(func (result i32))", &["not a valid module", "type mismatch"]),
        ("(func (drop (v128.const i64x2 0 0)))", &["not a valid module", "SIMD"]),
        (r#"(import "env" "log" (func))"#, &["imports `env.log`", "without WASI"]),
        ("(memory 2000)", &["more than its 64 MiB", "(memory 125)"]),
        ("(table 100000 funcref)", &["cannot start", "65536 elements"]),
        ("(func $s (loop (br 0))) (start $s)", &["cannot start", "1000 fuel"]),
        (&F.replace("twice", "twise"), &["exports no function `twice`", "did you mean `twise`?"]),
        (r#"(memory (export "twice") 1)"#, &["exports no function `twice`"]),
        (&F.replace("i32", "f64"), &["is (f64) -> (f64)", "needs (i32|i64) -> (i32|i64)"]),
        (&F.replace("param i32", "param i32 i32"), &["is (i32, i32) -> (i32)"]),
        (r#"(func (export "twice") (param i32))"#, &["is (i32) -> ()"]),
    ] {
        assert_refused(with_module(fields, &rules), words);
    }
    let builder = || Rules::builder().source("rules.clp", &rules);
    for bytes in [&b""[..], b"\0asm\x01\0\0\0\x01", b"\x7fELF\xff"] {
        assert_refused(builder().file("m.wat", bytes), &["not a valid module"]);
    }
    assert_refused(builder(), &["`m.wat` has not been given"]);
}

#[test]
fn text_needs_a_memory_that_is_exported_and_can_grow() {
    let rules = "(defwasm m (module \"m.wat\") (function twice (STRING) INTEGER))";
    let function = F.replace("param i32", "param i32 i32");
    for (memory, words) in [
        ("(memory 1)", "no memory is exported"),
        ("(memory (export \"memory\") 1 1)", "cannot grow"),
    ] {
        assert_refused(with_module(&[memory, &function].concat(), rules), &[words]);
    }
}

#[test]
fn a_faulty_declaration_is_refused_with_its_remedy() {
    let (module, twice) = ("(module \"m.wat\")", "(function twice (INTEGER) INTEGER)");
    for (clauses, words) in [
        (twice.to_owned(), "`m` has no `module`"),
        (format!("(module) {twice}"), "write `(module \"FILE\")`"),
        (format!("{module} {module} {twice}"), "`module` is given twice"),
        (format!("{module} {twice} (fule 1)"), "did you mean `fuel`?"),
        (format!("{module} {twice} (fuel 0)"), "from 1 to 2000000000"),
        (format!("{module} {twice} (memory 5000)"), "from 1 to 1024"),
        (format!("{module} (function twice (INT) INTEGER)"), "write one of INTEGER, FLOAT"),
        (format!("{module} (function twice (INTEGER))"), "write `(function NAME (TYPE...) TYPE"),
        (format!("{module} {twice} {twice}"), "there is another function `twice`"),
        (format!("{module} {twice} (function abs () FLOAT)"), "`abs` is a built-in function"),
        (format!("{module} {twice}) (deffunction twice (?x)"), "has a function `twice` too"),
        (format!("{module} {twice}) (defrule s => (twice)"), "`twice` takes 1 argument, not 0"),
        (format!("{module} {twice}) (defrule s => (twise 1)"), "did you mean `twice`?"),
    ] {
        assert_refused(with_module(F, &format!("(defwasm m {clauses}) {USE}")), &[words]);
    }
}

#[test]
fn a_path_starts_from_the_folder_of_its_rules() {
    let rules =
        format!("(defwasm m (module \"./m.wat\") (function twice (INTEGER) INTEGER)) {USE}");
    let builder = Rules::builder().source("a/rules.clp", rules).file("m.wat", "wrong");
    assert_eq!(compile(builder.file("a/m.wat", format!("(module {F})"))).start().finish(), []);
}
