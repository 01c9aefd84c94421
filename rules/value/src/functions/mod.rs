//! The functions that rules can call, and those that are refused by name.

mod calendar;
mod catalog;
mod format;
mod matching;
mod math;
mod multifield;
mod patterns;
mod predicates;
mod refused;
mod required;
mod space;
mod text;

use crate::address::Prefix;
use crate::diagnostic::excerpt;
use crate::value::{Number, Value};
pub use catalog::{CATALOG, Description, Section};
pub use format::format;
pub use matching::{fold_case, takes_alternatives, text};
pub use math::{Arithmetic, float_function};
pub use multifield::collect;
pub use patterns::ConstantPattern;
pub use predicates::{Comparison, same_by_value};
pub use refused::refusal;
pub use required::{Clause, RequiredText, shortest};
pub use space::refuse_argument;
pub use text::tokens;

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
    FactIndex,
    Facts,
    Time,
    Read,
    ReadLine,
    Focus,
    PopFocus,
    GetFocus,
    GetFocusStack,
    ClearFocusStack,
}

impl Special {
    /// Whether it needs the terminal, the clock or the numbering of one process.
    pub fn is_local(self) -> bool {
        matches!(self, Self::FactIndex | Self::Facts | Self::Time | Self::Read | Self::ReadLine)
    }

    pub fn uses_focus(self) -> bool {
        matches!(
            self,
            Self::Focus
                | Self::PopFocus
                | Self::GetFocus
                | Self::GetFocusStack
                | Self::ClearFocusStack
        )
    }
}

const SPECIAL: [(&str, Special, Arity); 29] = [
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
    ("fact-index", Special::FactIndex, Arity(1, 1)),
    ("facts", Special::Facts, Arity(0, 0)),
    ("time", Special::Time, Arity(0, 0)),
    ("read", Special::Read, Arity(0, 1)),
    ("readline", Special::ReadLine, Arity(0, 1)),
    ("focus", Special::Focus, Arity(1, MANY)),
    ("pop-focus", Special::PopFocus, Arity(0, 0)),
    ("get-focus", Special::GetFocus, Arity(0, 0)),
    ("get-focus-stack", Special::GetFocusStack, Arity(0, 0)),
    ("clear-focus-stack", Special::ClearFocusStack, Arity(0, 0)),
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

/// The queries over sets of facts, which have a syntax of their own too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FactQuery {
    Any,
    FindFirst,
    FindAll,
    DoForFirst,
    DoForAll,
    DelayedDoForAll,
}

impl FactQuery {
    const NAMED: [(&str, Self); 6] = [
        ("any-factp", Self::Any),
        ("find-fact", Self::FindFirst),
        ("find-all-facts", Self::FindAll),
        ("do-for-fact", Self::DoForFirst),
        ("do-for-all-facts", Self::DoForAll),
        ("delayed-do-for-all-facts", Self::DelayedDoForAll),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|it| it.0 == name).map(|it| it.1)
    }

    pub fn has_actions(self) -> bool {
        matches!(self, Self::DoForFirst | Self::DoForAll | Self::DelayedDoForAll)
    }
}

/// The families that CLIPS does not have.
const ADDED: [&[Builtin]; 5] =
    [space::ALL, matching::TESTS, matching::CUTS, patterns::ALL, calendar::ALL];

fn builtins() -> impl Iterator<Item = &'static Builtin> {
    [predicates::ALL, math::ALL, text::ALL, multifield::ALL].into_iter().chain(ADDED).flatten()
}

pub fn builtin(name: &str) -> Option<&'static Builtin> {
    builtins().find(|builtin| builtin.name == name)
}

pub fn special(name: &str) -> Option<(Special, Arity)> {
    SPECIAL.iter().find(|(known, ..)| *known == name).map(|&(_, special, arity)| (special, arity))
}

/// Every name that can start a call.
pub fn names() -> impl Iterator<Item = &'static str> {
    builtins()
        .map(|builtin| builtin.name)
        .chain(SPECIAL.map(|(name, ..)| name))
        .chain(SYNTAX)
        .chain(FactQuery::NAMED.map(|(name, _)| name))
}

/// Whether CLIPS has no function of this name, although rules here can call it.
pub fn is_added(name: &str) -> bool {
    matches!(name, "now" | "==") || ADDED.into_iter().flatten().any(|it| it.name == name)
}

/// Whether a deffunction may not take this name. Only the core of CLIPS is kept from programs, so that
/// a new function here breaks none.
pub fn is_reserved(name: &str) -> bool {
    let is_optional = special(name).is_some_and(|(it, _)| it.is_local() || it.uses_focus());
    !is_added(name)
        && !is_optional
        && FactQuery::named(name).is_none()
        && names().any(|known| known == name)
}

/// Whether a string that is written in a call of `name` keeps the backslashes that escape nothing.
pub fn keeps_backslashes(name: &str) -> bool {
    [matching::TESTS, matching::CUTS, patterns::ALL].into_iter().flatten().any(|it| it.name == name)
}

/// Why the constant `value` cannot be the pattern, the range, the zone or the format that is the argument
/// `at` of the function `name`.
pub fn refuse_constant(name: &str, at: usize, value: &Value) -> Option<String> {
    match (name, at) {
        ("in-cidr", 1..) => Prefix::of_range(value).err(),
        (_, 0) => patterns::Syntax::of(name)?.compile(value).err(),
        _ => calendar::refuse_argument(name, at, value),
    }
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
        "t" | "T" | "stdout" | "wdisplay" | "wdialog" | "wtrace" => Ok(Channel::Output),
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
