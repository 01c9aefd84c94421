//! Sequences, branches, loops and `bind`.

use rete_program::{Expr, Op};
use rete_value::Value;
use rete_value::diagnostic::Span;
use rete_value::functions;

use super::{Code, Compiler};
use super::{Context, Flow, Host, Stop};

/// Runs one turn of a loop; `None` after a `break`.
#[inline(always)]
pub(super) fn turn<H: Host, T>(body: &Code<H, T>, cx: &mut H::Context<'_>) -> Flow<Option<T>> {
    cx.vm().spend_turn()?;
    let depth = cx.vm().stack_len();
    match body(cx) {
        Ok(value) => Ok(Some(value)),
        Err(Stop::Break) => {
            cx.vm().truncate_stack(depth);
            Ok(None)
        }
        Err(stop) => Err(stop),
    }
}

fn bound<H: Host>((code, span): &(Code<H, Value>, Span), cx: &mut H::Context<'_>) -> Flow<i64> {
    let value = code(cx)?;
    if cx.vm().is_unknown(&value) {
        return Err(Stop::Unknown);
    }
    functions::integer(&value).map_err(|why| cx.vm().fail_in("loop-for-count", *span, why))
}

impl<H: Host> Compiler<'_, H> {
    /// `expr` for its effects alone.
    pub fn statement(&self, expr: &Expr) -> Code<H, ()> {
        match (&expr.op, expr.args.as_slice()) {
            (Op::Sequence, all) => self.sequence(all, Self::statement),
            (Op::If, args) => self.branch(args, Self::statement),
            (&Op::SetLocal(local), [value]) => {
                let value = self.value(value);
                Box::new(move |cx| {
                    let value = value(cx)?;
                    cx.vm().set_local(local, value);
                    Ok(())
                })
            }
            _ => {
                let value = self.value(expr);
                Box::new(move |cx| value(cx).map(drop))
            }
        }
    }

    fn sequence<T: 'static>(
        &self,
        all: &[Expr],
        last: fn(&Self, &Expr) -> Code<H, T>,
    ) -> Code<H, T> {
        let before: Vec<_> = all[..all.len() - 1].iter().map(|expr| self.statement(expr)).collect();
        let last = last(self, &all[all.len() - 1]);
        Box::new(move |cx| {
            before.iter().try_for_each(|statement| statement(cx))?;
            last(cx)
        })
    }

    fn branch<T: 'static>(&self, args: &[Expr], arm: fn(&Self, &Expr) -> Code<H, T>) -> Code<H, T> {
        let (test, then, otherwise) =
            (self.test(&args[0]), arm(self, &args[1]), arm(self, &args[2]));
        Box::new(move |cx| if test(cx)? { then(cx) } else { otherwise(cx) })
    }

    /// The argument of `expr`, or `absent` if it has none.
    fn optional(&self, expr: &Expr, absent: Value) -> Code<H, Value> {
        expr.args.first().map_or_else(|| super::constant::<H>(absent), |value| self.value(value))
    }

    pub(super) fn control(&self, expr: &Expr) -> Code<H, Value> {
        let args = expr.args.as_slice();
        match expr.op {
            Op::Sequence => self.sequence(args, Self::value),
            Op::If => self.branch(args, Self::value),
            Op::SetLocal(local) => {
                let value = self.optional(expr, Value::VOID);
                Box::new(move |cx| {
                    value(cx).inspect(|value| cx.vm().set_local(local, value.clone()))
                })
            }
            Op::SetGlobal(global) => {
                let value =
                    self.optional(expr, self.program.globals[global as usize].first.clone());
                Box::new(move |cx| {
                    value(cx).inspect(|value| cx.vm().set_global(global, value.clone()))
                })
            }
            Op::Return => {
                let value = self.optional(expr, Value::VOID);
                Box::new(move |cx| {
                    let value = value(cx)?;
                    Err(cx.vm().give_back(value))
                })
            }
            Op::While => {
                let (test, body) = (self.test(&args[0]), self.statement(&args[1]));
                Box::new(move |cx| {
                    while test(cx)? && turn::<H, _>(&body, cx)?.is_some() {}
                    Ok(Value::FALSE)
                })
            }
            Op::Count(local) => {
                let [from, to] = [&args[0], &args[1]].map(|arg| (self.value(arg), arg.span));
                let body = self.statement(&args[2]);
                Box::new(move |cx| {
                    for i in bound::<H>(&from, cx)?..=bound::<H>(&to, cx)? {
                        cx.vm().set_local(local, Value::int(i));
                        if turn::<H, _>(&body, cx)?.is_none() {
                            break;
                        }
                    }
                    Ok(Value::FALSE)
                })
            }
            Op::Each(local) => self.each(local, args),
            Op::Switch => self.switch(args),
            _ => Box::new(|_| Err(Stop::Break)),
        }
    }

    fn each(&self, local: u32, args: &[Expr]) -> Code<H, Value> {
        let (source, body, span) = (self.value(&args[0]), self.value(&args[1]), args[0].span);
        Box::new(move |cx| {
            let (source, mut last) = (source(cx)?, Value::FALSE);
            let fields =
                functions::fields(&source).map_err(|why| cx.vm().fail_in("foreach", span, why))?;
            for (field, index) in fields.iter().zip(1..) {
                cx.vm().set_local(local, field.clone());
                cx.vm().set_local(local + 1, Value::int(index));
                match turn::<H, _>(&body, cx)? {
                    Some(value) => last = value,
                    None => return Ok(Value::VOID),
                }
            }
            Ok(last)
        })
    }

    fn switch(&self, args: &[Expr]) -> Code<H, Value> {
        let all: Vec<_> = args.iter().map(|arg| self.value(arg)).collect();
        Box::new(move |cx| {
            let value = all[0](cx)?;
            for case in all[1..].chunks_exact(2) {
                if case[0](cx)? == value {
                    return case[1](cx);
                }
            }
            all[all.len() - 1](cx)
        })
    }
}
