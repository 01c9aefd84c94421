//! The functions that rules can call, and those that are refused by name.

mod format;
mod math;
mod multifield;
mod predicates;
mod refused;
mod space;
mod text;

use crate::diagnostic::excerpt;
use crate::value::{Number, Value};
pub use format::format;
pub use math::{Arithmetic, float_function};
pub use multifield::collect;
pub use predicates::{Comparison, same_by_value};
pub use refused::refusal;
pub use space::refuse_argument;

/// A value, or why there is none.
pub type Outcome<T = Value> = Result<T, String>;

/// A function of its arguments alone.
#[derive(Debug)]
pub struct Builtin {
    pub name: &'static str,
    pub arity: Arity,
    /// Called only with a number of arguments that `arity` allows.
    pub run: fn(&[Value]) -> Outcome,
}

/// The least and the most arguments.
#[derive(Clone, Copy, Debug)]
pub struct Arity(usize, usize);

const MANY: usize = usize::MAX;

const fn function(
    name: &'static str,
    least: usize,
    most: usize,
    run: fn(&[Value]) -> Outcome,
) -> Builtin {
    Builtin { name, arity: Arity(least, most), run }
}

impl Builtin {
    /// About how many bytes a call has read and written.
    #[inline]
    pub fn work(&self, args: &[Value], result: &Value) -> usize {
        let read: usize = args.iter().map(Value::content_bytes).sum();
        if read > 0 && self.takes_constant_time() { 0 } else { read + result.content_bytes() }
    }

    fn takes_constant_time(&self) -> bool {
        let is_type_test = self.name.ends_with('p') && self.name != "subsetp";
        is_type_test
            || matches!(self.name, "length$" | "nth$" | "first$" | "str-byte-length" | "eq" | "neq")
            || matches!(self.name, "==" | "!=" | "not" | "type")
    }
}

impl Arity {
    pub fn of(parameters: usize, rest: bool) -> Self {
        Self(parameters, if rest { MANY } else { parameters })
    }

    #[inline]
    pub fn check(self, name: &str, given: usize) -> Outcome<()> {
        let expected = match self {
            Self(least, most) if (least..=most).contains(&given) => return Ok(()),
            Self(1, 1) => "1 argument".to_owned(),
            Self(least, MANY) => format!("{least} or more arguments"),
            Self(least, most) if least == most => format!("{least} arguments"),
            Self(least, most) => format!("{least} to {most} arguments"),
        };
        Err(format!("`{name}` takes {expected}, not {given}"))
    }
}

/// The functions that need more than the values of their arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    And,
    Or,
    Printout,
    Print,
    Println,
    Format,
    Retract,
    Halt,
    Random,
    Seed,
    Gensym,
    Now,
    Sort,
    Funcall,
    FactExists,
    FactRelation,
    FactSlotNames,
    FactSlotValue,
}

const SPECIAL: [(&str, Special, Arity); 19] = [
    ("and", Special::And, Arity(1, MANY)),
    ("or", Special::Or, Arity(1, MANY)),
    ("printout", Special::Printout, Arity(1, MANY)),
    ("print", Special::Print, Arity(0, MANY)),
    ("println", Special::Println, Arity(0, MANY)),
    ("format", Special::Format, Arity(2, MANY)),
    ("retract", Special::Retract, Arity(1, MANY)),
    ("halt", Special::Halt, Arity(0, 0)),
    ("random", Special::Random, Arity(0, 2)),
    ("seed", Special::Seed, Arity(1, 1)),
    ("gensym", Special::Gensym, Arity(0, 0)),
    ("gensym*", Special::Gensym, Arity(0, 0)),
    ("now", Special::Now, Arity(0, 0)),
    ("sort", Special::Sort, Arity(1, MANY)),
    ("funcall", Special::Funcall, Arity(1, MANY)),
    ("fact-existp", Special::FactExists, Arity(1, 1)),
    ("fact-relation", Special::FactRelation, Arity(1, 1)),
    ("fact-slot-names", Special::FactSlotNames, Arity(1, 1)),
    ("fact-slot-value", Special::FactSlotValue, Arity(2, 2)),
];

/// The forms with a syntax of their own.
const SYNTAX: [&str; 14] = [
    "progn",
    "bind",
    "if",
    "while",
    "loop-for-count",
    "foreach",
    "progn$",
    "switch",
    "return",
    "break",
    "assert",
    "modify",
    "duplicate",
    "expand$",
];

fn builtins() -> impl Iterator<Item = &'static Builtin> {
    [predicates::ALL, math::ALL, text::ALL, multifield::ALL, space::ALL].into_iter().flatten()
}

pub fn builtin(name: &str) -> Option<&'static Builtin> {
    builtins().find(|builtin| builtin.name == name)
}

pub fn special(name: &str) -> Option<(Special, Arity)> {
    SPECIAL.iter().find(|(known, ..)| *known == name).map(|&(_, special, arity)| (special, arity))
}

/// Every name that can start a call.
pub fn names() -> impl Iterator<Item = &'static str> {
    builtins().map(|builtin| builtin.name).chain(SPECIAL.map(|(name, ..)| name)).chain(SYNTAX)
}

/// Whether a deffunction may not take this name. CLIPS programs are free to define what CLIPS
/// does not have.
pub fn is_reserved(name: &str) -> bool {
    let is_ours = matches!(name, "now" | "==") || space::ALL.iter().any(|it| it.name == name);
    !is_ours && names().any(|known| known == name)
}

/// Where printed text goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Output,
    Error,
    Nowhere,
}

pub fn channel(name: &str) -> Outcome<Channel> {
    match name {
        "t" | "stdout" | "wdisplay" | "wdialog" | "wtrace" => Ok(Channel::Output),
        "stderr" | "stdwrn" | "werror" | "wwarning" => Ok(Channel::Error),
        "nil" => Ok(Channel::Nowhere),
        _ => Err(format!("cannot print to `{name}`; write `t` for standard output, or `stderr`")),
    }
}

#[cold]
pub fn expected(what: &str, found: &Value) -> String {
    format!("expected {what}, not {}", excerpt(found))
}

pub fn number(value: &Value) -> Outcome<Number> {
    value.as_number().ok_or_else(|| expected("a number", value))
}

pub fn integer(value: &Value) -> Outcome<i64> {
    value.as_int().ok_or_else(|| expected("an integer", value))
}

pub fn lexeme(value: &Value) -> Outcome<&str> {
    value.as_text().ok_or_else(|| expected("a string or a symbol", value))
}

pub fn fields(value: &Value) -> Outcome<&[Value]> {
    value.as_multi().ok_or_else(|| expected("a multifield", value))
}
