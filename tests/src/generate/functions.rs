//! Random deffunctions, and calls of them, of the module and of `random`.

use super::schema::{Kind, Schema};
use super::scope::Scope;

pub const MODULE: &str = include_str!("module.wat");

const DEFWASM: &str = "(defwasm small (module \"module.wat\")
  (function wasm-mix (INTEGER INTEGER) INTEGER) (function wasm-share (INTEGER) INTEGER)
  (function wasm-odd (INTEGER) BOOLEAN) (function wasm-half (FLOAT) FLOAT)
  (function wasm-sum (FLOATS) FLOAT) (function wasm-count (INTEGER) INTEGER))";

/// The draws that programs make, whose results are known, each with one in its place that is open.
pub const DRAWS: [(&str, &str); 4] = [
    ("(random 1 1)", "(random 0 2)"),
    ("(random 2 2)", "(random 1 3)"),
    ("(random 0 0)", "(random 0 1)"),
    ("(symbolp (gensym))", "(gensym)"),
];

/// The definitions of all that the `rules` call.
pub fn definitions(schema: &Schema, rules: &str) -> Vec<String> {
    let mut definitions = Vec::from_iter(rules.contains("(wasm-").then(|| DEFWASM.to_owned()));
    if !schema.extras.functions {
        return definitions;
    }
    let mut scope = Scope::new(schema, 1);
    scope.variables.extend(["?a", "?b"].map(|name| (name.to_owned(), Kind::Number)));
    let (formula, test) = (|| scope.formula(), || scope.comparison("?a", Kind::Number));
    let exit = schema.dice.pick(&["(break)", "(return ?b)"]);
    // Each takes `?a` and `?b` unless it says otherwise, and calls only itself and those after it.
    let mut all = vec![
        (
            "tell",
            format!(
                "(loop-for-count (?i 1 2) (printout t \"told \" ?i \" \" ?a crlf))
  (printout t \"and \" {} crlf) ?b",
                formula()
            ),
        ),
        ("fits", format!("({} {} (< (blend ?b ?a) 2))", schema.dice.pick(&["and", "or"]), test())),
        (
            "descend",
            "(if (<= ?a 0) then ?b
  else (mod (+ (blend ?a ?b) (descend (min (- ?a 1) 3) ?b)) 3))"
                .into(),
        ),
        (
            "tally",
            format!(
                "(bind ?c ?b)
  (loop-for-count (?i 1 (integer (min ?a 4))) do (bind ?c (mod (+ ?c (* ?i {})) 4))) ?c",
                formula()
            ),
        ),
        (
            "drain",
            format!(
                "(bind ?c 0)
  (while (and (> ?a 0) (< ?c 3)) do (bind ?a (- ?a 1)) (bind ?c (+ ?c 1)) (if {} then {exit})) ?c",
                test()
            ),
        ),
        ("total", "(foreach ?x ?b (bind ?a (+ ?a ?x))) (mod ?a 3)".into()),
        ("blend", formula()),
    ];
    if let Some(site) = schema.extras.site {
        all.push(("near", site.bound(&scope, "?a ?b ?c ?d", None, false)));
    }
    for (name, body) in all {
        let parameters = match name {
            "total" => "?a $?b",
            "near" => "?a ?b ?c ?d",
            _ => "?a ?b",
        };
        let call = format!("({name} ");
        if rules.contains(&call) || definitions.iter().any(|it| it.contains(&call)) {
            definitions.push(format!("(deffunction {name} ({parameters}) {body})"));
        }
    }
    definitions
}

impl Scope<'_> {
    /// Now and then a call that gives a number from a finite set, if the program has such functions.
    pub fn numeric_call(&self, a: &str) -> Option<String> {
        let (dice, extras) = (self.dice, &self.schema.extras);
        let b = self.operand(Kind::Number);
        Some(match dice.below(10) {
            0..3 if extras.draws => format!("(mod (+ {a} {}) 3)", dice.pick(&DRAWS[..3]).0),
            0..6 if extras.module => match dice.below(5) {
                0 | 1 => format!("(wasm-mix (integer {a}) (integer {b}))"),
                2 => format!("(wasm-share (integer {a}))"),
                _ => format!("(wasm-count (integer {a}))"),
            },
            3 if extras.functions => format!("(total {a} {b} {})", self.operand(Kind::Number)),
            4..9 if extras.functions => {
                format!("({} {a} {b})", dice.pick(&["blend", "descend", "tally", "drain"]))
            }
            _ => return None,
        })
    }

    /// Now and then a test of a number by a call, if the program has such functions.
    pub fn testing_call(&self, name: &str) -> Option<String> {
        let (dice, extras) = (self.dice, &self.schema.extras);
        let (other, order) = (self.operand(Kind::Number), dice.pick(&["<=", ">=", "<>"]));
        Some(match dice.below(12) {
            0 | 1 if extras.functions => format!("(fits {name} {other})"),
            2 if extras.module => format!("(wasm-odd (integer {name}))"),
            3 if extras.module => format!("({order} (wasm-half {name}) 0.5)"),
            4 if extras.module => format!("({order} (wasm-sum (create$ {name} {other} 0.5)) 2.5)"),
            _ => format!("({order} {} 1)", self.numeric_call(name)?),
        })
    }

    /// Now and then an action that prints what a function gives, or calls one that prints.
    pub fn printing_call(&self) -> Option<String> {
        let (dice, extras) = (self.dice, &self.schema.extras);
        let (a, b) = (self.operand(Kind::Number), self.operand(Kind::Number));
        Some(match dice.below(10) {
            0 if extras.functions => format!("(tell {a} {b})"),
            1 if extras.functions => format!("(printout t \"so \" (tell {a} {b}) crlf)"),
            2..5 if extras.draws => format!("(printout t \"drew \" {} crlf)", DRAWS[3].0),
            5..8 => format!("(printout t \"got \" {} crlf)", self.numeric_call(&a)?),
            _ => return None,
        })
    }
}
