//! Arithmetic and the functions of real numbers.

use std::f64::consts::{FRAC_PI_2, PI};

use super::{Builtin, MANY, Outcome, function, number};
use crate::value::{Number, Value};

/// The operators that fold over two or more numbers. Integers wrap, as in CLIPS.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Quotient,
    Remainder,
    Min,
    Max,
}

impl Arithmetic {
    pub const BY_ZERO: &str = "division by zero";

    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "+" => Self::Add,
            "-" => Self::Subtract,
            "*" => Self::Multiply,
            "/" => Self::Divide,
            "div" => Self::Quotient,
            "mod" => Self::Remainder,
            "min" => Self::Min,
            "max" => Self::Max,
            _ => return None,
        })
    }

    /// `None` on division by zero.
    #[inline(always)]
    pub fn apply(self, a: Number, b: Number) -> Option<Number> {
        use Number::{Float, Int};
        let (x, y) = (a.to_float(), b.to_float());
        let whole = |n| match n {
            Int(n) => n,
            Float(x) => x as i64,
        };
        Some(match (self, a, b) {
            (Self::Add, Int(a), Int(b)) => Int(a.wrapping_add(b)),
            // CLIPS sums from zero, so a sum is never -0.0.
            (Self::Add, ..) => Float(x + y + 0.0),
            (Self::Subtract, Int(a), Int(b)) => Int(a.wrapping_sub(b)),
            (Self::Subtract, ..) => Float(x - y),
            (Self::Multiply, Int(a), Int(b)) => Int(a.wrapping_mul(b)),
            (Self::Multiply, ..) => Float(x * y),
            (Self::Min, ..) => {
                if b < a {
                    b
                } else {
                    a
                }
            }
            (Self::Max, ..) => {
                if b > a {
                    b
                } else {
                    a
                }
            }
            (Self::Quotient, ..) if whole(b) == 0 => return None,
            (Self::Quotient, ..) => Int(whole(a).wrapping_div(whole(b))),
            _ if y == 0.0 => return None,
            (Self::Divide, ..) => Float(x / y),
            (Self::Remainder, Int(a), Int(b)) => Int(a.wrapping_rem(b)),
            (Self::Remainder, ..) => Float(x - (x / y).trunc() * y),
        })
    }

    fn fold(self, args: &[Value]) -> Outcome {
        let step =
            |total, next| self.apply(total, number(next)?).ok_or_else(|| Self::BY_ZERO.to_owned());
        args[1..].iter().try_fold(number(&args[0])?, step).map(Value::from)
    }
}

/// Defines the functions from one number to a float. Each gives NaN outside its domain.
macro_rules! with_float_functions {
    ($($name:literal => $compute:expr,)+ ; $($other:expr,)+) => {
        /// The function `name` as a plain computation, for compiled code.
        pub fn float_function(name: &str) -> Option<fn(f64) -> f64> {
            match name {
                $($name => Some($compute),)+
                _ => None,
            }
        }

        pub(super) const ALL: &[Builtin] =
            &[$($other,)+ $(function($name, 1, 1, |args| apply_float(args, $compute)),)+];
    };
}

with_float_functions! {
    "float" => |x| x,
    "sqrt" => f64::sqrt,
    "exp" => libm::exp,
    "log" => |x| libm::log(nonzero(x)),
    "log10" => |x| libm::log10(nonzero(x)),
    "sin" => libm::sin,
    "cos" => libm::cos,
    "tan" => |x| libm::sin(x) / away_from_zero(libm::cos(x)),
    "sec" => |x| 1.0 / away_from_zero(libm::cos(x)),
    "csc" => |x| 1.0 / away_from_zero(libm::sin(x)),
    "cot" => |x| libm::cos(x) / away_from_zero(libm::sin(x)),
    "asin" => libm::asin,
    "acos" => libm::acos,
    "atan" => libm::atan,
    "asec" => |x| libm::acos(1.0 / x),
    "acsc" => |x| libm::asin(1.0 / x),
    "acot" => |x| if x.abs() < 1e-25 { FRAC_PI_2 } else { libm::atan(1.0 / x) },
    "sinh" => libm::sinh,
    "cosh" => libm::cosh,
    "tanh" => libm::tanh,
    "sech" => |x| 1.0 / libm::cosh(x),
    "csch" => |x| 1.0 / libm::sinh(nonzero(x)),
    "coth" => |x| 1.0 / libm::tanh(nonzero(x)),
    "asinh" => libm::asinh,
    "acosh" => libm::acosh,
    "atanh" => |x| if x.abs() < 1.0 { libm::atanh(x) } else { f64::NAN },
    "asech" => |x| libm::acosh(1.0 / nonzero(x)),
    "acsch" => |x| libm::asinh(1.0 / nonzero(x)),
    "acoth" => |x| if x.abs() > 1.0 { libm::atanh(1.0 / x) } else { f64::NAN },
    "deg-rad" => |x| x * PI / 180.0,
    "rad-deg" => |x| x * 180.0 / PI,
    "deg-grad" => |x| x / 0.9,
    "grad-deg" => |x| x * 0.9,
    ;
    function("+", 2, MANY, |args| Arithmetic::Add.fold(args)),
    function("-", 2, MANY, |args| Arithmetic::Subtract.fold(args)),
    function("*", 2, MANY, |args| Arithmetic::Multiply.fold(args)),
    function("/", 2, MANY, |args| Arithmetic::Divide.fold(args)),
    function("div", 2, MANY, |args| Arithmetic::Quotient.fold(args)),
    function("mod", 2, 2, |args| Arithmetic::Remainder.fold(args)),
    function("min", 1, MANY, |args| Arithmetic::Min.fold(args)),
    function("max", 1, MANY, |args| Arithmetic::Max.fold(args)),
    function("abs", 1, 1, |args| Ok(number(&args[0])?.abs().into())),
    function("integer", 1, 1, |args| to_integer(&args[0], f64::trunc)),
    function("round", 1, 1, |args| to_integer(&args[0], f64::round)),
    function("pi", 0, 0, |_| Ok(Value::float(PI))),
    function("**", 2, 2, |args| apply_pair(args, |x, y| if x == 0.0 && y <= 0.0 { f64::NAN } else { libm::pow(x, y) })),
    function("atan2", 2, 2, |args| apply_pair(args, |y, x| if x == 0.0 && y == 0.0 { f64::NAN } else { libm::atan2(y, x) })),
}

impl Number {
    #[inline]
    pub fn abs(self) -> Self {
        match self {
            Self::Int(n) => Self::Int(n.wrapping_abs()),
            Self::Float(x) => Self::Float(x.abs()),
        }
    }
}

fn nonzero(x: f64) -> f64 {
    if x == 0.0 { f64::NAN } else { x }
}

fn away_from_zero(x: f64) -> f64 {
    if x.abs() < 1e-15 { f64::NAN } else { x }
}

fn defined(result: f64, args: &[Value]) -> Outcome {
    if result.is_nan() {
        return Err(format!(
            "it is not defined for {}",
            Value::multi(args).to_string().trim_matches(['(', ')'])
        ));
    }
    Ok(Value::float(result))
}

fn apply_float(args: &[Value], compute: fn(f64) -> f64) -> Outcome {
    defined(compute(number(&args[0])?.to_float()), args)
}

fn apply_pair(args: &[Value], compute: fn(f64, f64) -> f64) -> Outcome {
    defined(compute(number(&args[0])?.to_float(), number(&args[1])?.to_float()), args)
}

fn to_integer(value: &Value, round: fn(f64) -> f64) -> Outcome {
    match number(value)? {
        Number::Int(n) => Ok(Value::int(n)),
        Number::Float(x) if (i64::MIN as f64..i64::MAX as f64).contains(&x) => {
            Ok(Value::int(round(x) as i64))
        }
        Number::Float(_) => Err(format!("{value} does not fit in an integer")),
    }
}
