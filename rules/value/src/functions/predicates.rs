//! Comparisons and tests of type.

use super::{Builtin, MANY, Outcome, function, integer, number};
use crate::value::{Number, Value, View};

/// The comparisons of numbers by value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Less,
    AtMost,
    Greater,
    AtLeast,
    Equal,
    Unequal,
}

impl Comparison {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "<" => Self::Less,
            "<=" => Self::AtMost,
            ">" => Self::Greater,
            ">=" => Self::AtLeast,
            "=" => Self::Equal,
            "<>" => Self::Unequal,
            _ => return None,
        })
    }

    #[inline(always)]
    pub fn holds(self, a: Number, b: Number) -> bool {
        match (a, b) {
            (Number::Int(a), Number::Int(b)) => self.between(a, b),
            _ => self.between(a.to_float(), b.to_float()),
        }
    }

    #[inline(always)]
    fn between<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Less => a < b,
            Self::AtMost => a <= b,
            Self::Greater => a > b,
            Self::AtLeast => a >= b,
            Self::Equal => a == b,
            Self::Unequal => a != b,
        }
    }

    /// Whether each argument is compared with the first, rather than with the one before.
    pub fn is_against_first(self) -> bool {
        matches!(self, Self::Equal | Self::Unequal)
    }

    fn chain(self, args: &[Value]) -> Outcome {
        let mut left = number(&args[0])?;
        for arg in &args[1..] {
            let right = number(arg)?;
            if !self.holds(left, right) {
                return Ok(Value::FALSE);
            }
            left = if self.is_against_first() { left } else { right };
        }
        Ok(Value::TRUE)
    }
}

pub fn same_by_value(a: &Value, b: &Value) -> bool {
    match (a.as_number().zip(b.as_number()), a.as_multi().zip(b.as_multi())) {
        (Some((a, b)), _) => a == b,
        (_, Some((a, b))) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_by_value(a, b))
        }
        _ => a == b,
    }
}

fn all_differ(args: &[Value]) -> bool {
    args.iter().enumerate().all(|(i, a)| args[..i].iter().all(|b| !same_by_value(a, b)))
}

macro_rules! is {
    ($name:literal, $kind:pat) => {
        function($name, 1, 1, |args| Ok(matches!(args[0].view(), $kind).into()))
    };
}

pub(super) const ALL: &[Builtin] = &[
    function("<", 2, MANY, |args| Comparison::Less.chain(args)),
    function("<=", 2, MANY, |args| Comparison::AtMost.chain(args)),
    function(">", 2, MANY, |args| Comparison::Greater.chain(args)),
    function(">=", 2, MANY, |args| Comparison::AtLeast.chain(args)),
    function("=", 2, MANY, |args| Comparison::Equal.chain(args)),
    function("<>", 2, MANY, |args| Comparison::Unequal.chain(args)),
    function("eq", 2, MANY, |args| Ok(args[1..].iter().all(|arg| *arg == args[0]).into())),
    function("neq", 2, MANY, |args| Ok(args[1..].iter().all(|arg| *arg != args[0]).into())),
    function("==", 2, MANY, |args| {
        Ok(args[1..].iter().all(|arg| same_by_value(arg, &args[0])).into())
    }),
    function("!=", 2, MANY, |args| Ok(all_differ(args).into())),
    function("not", 1, 1, |args| Ok((!args[0].is_true()).into())),
    function("evenp", 1, 1, |args| Ok((integer(&args[0])? % 2 == 0).into())),
    function("oddp", 1, 1, |args| Ok((integer(&args[0])? % 2 != 0).into())),
    function("type", 1, 1, |args| Ok(Value::symbol(args[0].type_name()))),
    function("void", 0, 0, |_| Ok(Value::VOID)),
    function("pointerp", 1, 1, |_| Ok(Value::FALSE)),
    function("external-addressp", 1, 1, |_| Ok(Value::FALSE)),
    is!("numberp", View::Int(_) | View::Float(_)),
    is!("integerp", View::Int(_)),
    is!("floatp", View::Float(_)),
    is!("lexemep", View::Symbol(_) | View::String(_)),
    is!("symbolp", View::Symbol(_)),
    is!("stringp", View::String(_)),
    is!("multifieldp", View::Multi(_)),
    is!("fact-addressp", View::Fact(_)),
];
