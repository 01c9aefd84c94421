//! Arithmetic and comparison on machine numbers.

use rete_program::{Expr, Op};
use rete_value::diagnostic::Span;
use rete_value::functions::{self, Arithmetic, Comparison};
use rete_value::{Number, Value};

use super::{Cell, Code, Compiler, has_expansion};
use super::{Context, Flow, Host, Stop};

/// An argument that must be a number. Leaves are read in place, without a call.
struct Operand<H: Host> {
    source: Source<H>,
    function: &'static str,
    span: Span,
}

enum Source<H: Host> {
    Const(Number),
    Field(Cell),
    Local(u32),
    Computed(Code<H, Number>),
    Other(Code<H, Value>),
}

impl<H: Host> Operand<H> {
    #[inline(always)]
    fn get(&self, cx: &mut H::Context<'_>) -> Flow<Number> {
        let value = match &self.source {
            Source::Const(number) => return Ok(*number),
            Source::Field(cell) => cx.vm().field(*cell),
            Source::Local(local) => cx.vm().local(*local),
            Source::Computed(code) => return code(cx),
            Source::Other(code) => return self.convert(code, cx),
        };
        match value.as_number() {
            Some(number) => Ok(number),
            None => Err(self.refuse(&value.clone(), cx)),
        }
    }

    #[inline(never)]
    fn convert(&self, code: &Code<H, Value>, cx: &mut H::Context<'_>) -> Flow<Number> {
        let value = code(cx)?;
        value.as_number().ok_or_else(|| self.refuse(&value, cx))
    }

    #[cold]
    fn refuse(&self, value: &Value, cx: &mut H::Context<'_>) -> Stop {
        if cx.vm().is_unknown(value) {
            return Stop::Unknown;
        }
        cx.vm().fail_in(self.function, self.span, functions::expected("a number", value))
    }
}

/// Expands to a `match` with one copy of `$body` for each variant, in which `$name` is a constant.
macro_rules! specialise {
    ($value:expr, $name:ident: $kind:ident [$($variant:ident)+] => $body:expr) => {
        match $value {
            $($kind::$variant => {
                const $name: $kind = $kind::$variant;
                $body
            })+
        }
    };
}

impl<H: Host> Compiler<'_, H> {
    fn operand(&self, expr: &Expr, function: &'static str) -> Operand<H> {
        let source = match &expr.op {
            Op::Const(value) if let Some(number) = value.as_number() => Source::Const(number),
            Op::Field { place, .. } => Source::Field(self.cell(*place)),
            Op::Local(local) => Source::Local(*local),
            _ => match self.arithmetic(expr, |number| number) {
                Some(code) => Source::Computed(code),
                None => Source::Other(self.value(expr)),
            },
        };
        Operand { source, function, span: expr.span }
    }

    /// `expr` as a number that is passed to `finish`, if it is arithmetic.
    pub(super) fn arithmetic<T: 'static>(
        &self,
        expr: &Expr,
        finish: impl Fn(Number) -> T + Send + Sync + 'static,
    ) -> Option<Code<H, T>> {
        let (builtin, span) = match &expr.op {
            Op::Builtin(builtin) if !has_expansion(expr) => (*builtin, expr.span),
            _ => return None,
        };
        let name = builtin.name;
        let by_zero = move |cx: &mut H::Context<'_>| {
            cx.vm().fail_in(name, span, Arithmetic::BY_ZERO.to_owned())
        };
        Some(match (Arithmetic::named(name), expr.args.as_slice()) {
            (Some(op), [a, b]) => {
                let (a, b) = (self.operand(a, name), self.operand(b, name));
                specialise!(op, OP: Arithmetic [Add Subtract Multiply Divide Quotient Remainder Min Max] => {
                    Box::new(move |cx| {
                        let result = OP.apply(a.get(cx)?, b.get(cx)?);
                        result.map(&finish).ok_or_else(|| by_zero(cx))
                    })
                })
            }
            (Some(op), args) => {
                let all: Vec<_> = args.iter().map(|arg| self.operand(arg, name)).collect();
                Box::new(move |cx| {
                    let mut total = all[0].get(cx)?;
                    for next in &all[1..] {
                        total = op.apply(total, next.get(cx)?).ok_or_else(|| by_zero(cx))?;
                    }
                    Ok(finish(total))
                })
            }
            (None, [a]) if name == "abs" => {
                let a = self.operand(a, name);
                Box::new(move |cx| Ok(finish(a.get(cx)?.abs())))
            }
            (None, [a]) => {
                let compute = functions::float_function(name)?;
                let a = self.operand(a, name);
                Box::new(move |cx| {
                    let argument = a.get(cx)?;
                    let result = compute(argument.to_float());
                    if result.is_nan() {
                        // The plain function words the error.
                        (builtin.run)(&[argument.into()])
                            .map_err(|why| cx.vm().fail_in(name, span, why))?;
                    }
                    Ok(finish(Number::Float(result)))
                })
            }
            _ => return None,
        })
    }

    /// The comparison `name` of `args`, if it is one.
    pub(super) fn comparison(&self, name: &'static str, args: &[Expr]) -> Option<Code<H, bool>> {
        let op = Comparison::named(name)?;
        let all: Vec<_> = args.iter().map(|arg| self.operand(arg, name)).collect();
        Some(match <[Operand<H>; 2]>::try_from(all) {
            Ok([a, b]) => {
                specialise!(op, OP: Comparison [Less AtMost Greater AtLeast Equal Unequal] => {
                    Box::new(move |cx| Ok(OP.holds(a.get(cx)?, b.get(cx)?)))
                })
            }
            Err(all) => Box::new(move |cx| {
                let (mut left, mut otherwise) = (cx.if_known(|it| all[0].get(it))?, Ok(true));
                for next in &all[1..] {
                    let right = cx.if_known(|it| next.get(it))?;
                    match left.zip(right) {
                        Some((left, right)) if !op.holds(left, right) => return Ok(false),
                        Some(_) => {}
                        None => otherwise = Err(Stop::Unknown),
                    }
                    left = if op.is_against_first() { left } else { right };
                }
                otherwise
            }),
        })
    }
}
