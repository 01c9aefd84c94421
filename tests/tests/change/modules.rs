//! A rule changes with the modules that it calls.

use rete_dataflow::Spec;

use crate::host::Act::{Change, Feed, Said};
use crate::host::{play, spec};

fn version(path: &str, factor: u32, fuel: u32) -> Spec {
    let mut spec = spec(&format!(
        "(defwasm fixed (module \"fixed.wat\") (function same (INTEGER) INTEGER (export \"f\")))
        (defwasm m (module \"{path}\") (fuel {fuel}) (function f (INTEGER) INTEGER))
        (deffunction through (?n) (f ?n))
        (defrule a (n ?n&:(> (f ?n) 2)) => (println a ?n))
        (defrule b (n ?n) => (println b (through ?n)))
        (defrule c (n ?n) => (println c (funcall f ?n)))
        (defrule d (n ?n) => (println d (same ?n)))"
    ));
    let module = |path: &str| {
        let factor = if path == "fixed.wat" { 1 } else { factor };
        let body = format!("(i64.mul (local.get 0) (i64.const {factor}))");
        Ok(format!("(module (func (export \"f\") (param i64) (result i64) {body}))").into_bytes())
    };
    spec.read_modules(module).unwrap();
    spec
}

#[test]
fn another_hash_or_limit_changes_the_callers_and_another_path_does_not() {
    play(
        &version("m.wat", 2, 100),
        &[
            Feed(&["(n 1)"], &["b2", "c2", "d1"]),
            Change(version("moved.wat", 2, 100), &[]),
            Said("kept 4 rules: a, b, c, d"),
            Change(version("moved.wat", 3, 100), &["a1", "b3", "c3"]),
            Said("kept 1 rule: d"),
            Change(version("moved.wat", 3, 200), &["a1", "b3", "c3"]),
            Feed(&["(n 2)"], &["a2", "b6", "c6", "d2"]),
        ],
    );
}
